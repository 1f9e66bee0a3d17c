"""How calls to the provider are going, at a cost that does not grow with the number of payments."""

from collections import Counter
from dataclasses import dataclass

from django.conf import settings

from common.databases import PAYMENTS, StandbyWait, as_array, query, transactional
from common.protocol.records import RefundStatus
from payments import notifications
from payments.cards import provider_state
from payments.models import ProviderCall
from payments.providers import takes_cards

COUNT_UP_TO = 50_000
FAILURES_OF_A_STUCK_CALL = 5
UNHELD_SECONDS = 10  # A worker that was restarted takes the lease over sooner.

_IS_DUE = "call = kind AND (due_at <= now() OR failures > 0)"
WAITING = f"""
    SELECT kind, count(due_at), coalesce(extract(epoch FROM now() - min(due_at)), 0)::float8
    FROM unnest(%(kinds)s::text[]) AS kind LEFT JOIN LATERAL (
        (SELECT due_at FROM checkout WHERE {_IS_DUE} ORDER BY turn, due_at LIMIT {COUNT_UP_TO})
        UNION ALL (SELECT due_at FROM card WHERE {_IS_DUE} ORDER BY due_at LIMIT {COUNT_UP_TO})
    ) AS due ON true GROUP BY kind
"""

_MOST_STUCK = f"WHERE failures >= {FAILURES_OF_A_STUCK_CALL} ORDER BY failures DESC LIMIT 1"
STANDING = f"""
    WITH held AS (SELECT until FROM lease WHERE job = '{provider_state.LEASE_JOB}')
    SELECT (SELECT trouble FROM provider_state, held WHERE until > now()),
        (SELECT broken FROM provider_state),
        EXISTS (SELECT FROM provider_state WHERE test_keys),
        EXISTS (SELECT FROM held WHERE until > now() - interval '{UNHELD_SECONDS} seconds'),
        coalesce((SELECT last_error FROM checkout {_MOST_STUCK}), (SELECT last_error FROM card {_MOST_STUCK})),
        ARRAY(
            SELECT name FROM tally
            WHERE name IN ('{notifications.VERIFIED}', '{notifications.REFUSED}', '{notifications.UNREADABLE}')
                AND last_at > now() - interval '10 minutes'
        )
"""

# For the audit: the orders among these whose money is still moving, or whose report is on its way.
CHECKOUTS_UNDER_WAY = f"""
    SELECT order_sn::text FROM checkout WHERE order_sn = ANY (%(order_sns)s::uuid[]) AND (
        call IS NOT NULL OR (revision > received AND NOT orphaned)
    ) UNION SELECT order_sn::text FROM refund
    WHERE order_sn = ANY (%(order_sns)s::uuid[]) AND status = '{RefundStatus.PENDING}'
"""


@dataclass(frozen=True)
class ProviderFacts:
    cause: str | None  # Set when the provider is why orders wait, or would.
    waiting: dict[str, int]  # By kind of call.
    oldest_seconds: float
    note: str | None  # Worth a look, but a stranger can bring it about.
    broken: str | None = None  # What the worker's check of the provider found. It is a cause too.
    test_keys: bool = False

    @property
    def queue_seconds(self) -> float:
        """How long the calls that wait will take at the rate limit. Each prepared charge is yet to be made."""
        calls = Counter(self.waiting)
        calls[ProviderCall.CHARGE] += calls[ProviderCall.PREPARE]
        return float(max(calls.values()) / settings.PROVIDER_CALLS_PER_SECOND)


def provider_facts() -> ProviderFacts | None:
    return _read() if takes_cards() else None


@transactional(PAYMENTS, wait=StandbyWait.AFTER_WRITES)
def _read() -> ProviderFacts:
    rows = query(PAYMENTS, WAITING, kinds=as_array(ProviderCall.values))
    waiting = {kind: count for kind, count, _ in rows}
    oldest = max(0.0, *(seconds for _, _, seconds in rows))
    [(trouble, broken, test_keys, is_held, stuck, lately)] = query(PAYMENTS, STANDING)
    cause = None
    if trouble:
        cause = f"The payment provider is failing. {trouble}"
    elif not is_held and oldest > UNHELD_SECONDS:
        cause = "No payments worker is calling the payment provider."
    elif broken:
        cause = f"The payment provider failed its check. {broken}"
    elif stuck:
        cause = f"A call to the payment provider keeps failing. {stuck}"
    note = None
    if lately == [notifications.REFUSED]:
        note = "Every webhook of the last 10 minutes had a wrong signature: check the provider's webhook secret."
    elif notifications.UNREADABLE in lately and notifications.VERIFIED not in lately:
        note = (
            "The provider's webhooks are signed, but cannot be read. At Stripe, choose snapshot events, not thin ones."
        )
    return ProviderFacts(cause, waiting, oldest, note, broken, test_keys)
