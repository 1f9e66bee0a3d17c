"""Posting the webhooks that are due: claimed under a lease, signed, and marked with their outcomes."""

import logging
import time
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime

from django.conf import settings
from standardwebhooks import Webhook as Signer

from common.databases import ORDERS, as_json, query, transactional
from common.posting import Call, Outcome, post_all
from orders.models.webhook import WebhookStatus

logger = logging.getLogger(__name__)

CALL_SECONDS = 15.0
RUN_SECONDS = 10  # Then no more are claimed, so that the worker can stop.
LEASE_SECONDS = 60  # A claimed row waits for one call, makes its own, and is marked by the end of a third.
LONGEST_PAUSE_SECONDS = 60  # However long the outage, everything is due within this of the receiver's return.
FAILURES_ENDING_A_RUN = 16  # In a row. A dead receiver gets a few dozen calls a tick, not the whole backlog.

# Those that never failed go first, so that events which the receiver keeps refusing hold up no others.
CLAIM_DUE = f"""
    UPDATE webhook SET next_try_at = now() + interval '{LEASE_SECONDS} seconds'
    WHERE id = ANY (ARRAY(
        SELECT id FROM webhook WHERE status = {WebhookStatus.WAITING} AND next_try_at <= now()
        ORDER BY failures > 0, next_try_at LIMIT %(limit)s FOR NO KEY UPDATE SKIP LOCKED
    ))
    RETURNING id, event_id, content::text
"""

# "+ 0" keeps the planner on the primary key.
MARK = f"""
    UPDATE webhook AS w SET last_error = r.error, failures = failures + (r.error IS NOT NULL)::int,
        status = CASE WHEN r.error IS NULL THEN {WebhookStatus.DELIVERED} ELSE status END,
        finished_at = CASE WHEN r.error IS NULL THEN now() END,
        next_try_at = now()
            + least(2 ^ least(failures, 10), {LONGEST_PAUSE_SECONDS}) * (1 - random() / 4) * interval '1 second'
    FROM jsonb_to_recordset(%(outcomes)s) AS r (id bigint, error text)
    WHERE w.id = r.id AND w.status + 0 = {WebhookStatus.WAITING}
"""


def deliver_due() -> None:
    """Until nothing is due, the receiver seems to be down, or RUN_SECONDS have passed."""
    if not settings.WEBHOOK_URL:
        return
    stop_at = time.monotonic() + RUN_SECONDS
    unmarked: list[Outcome] = []
    failures_in_a_row = 0
    errors: set[str] = set()

    def calls() -> Iterator[Call]:
        while time.monotonic() < stop_at and failures_in_a_row < FAILURES_ENDING_A_RUN:
            claimed = _mark_and_claim(unmarked, settings.WEBHOOK_CONCURRENCY)
            unmarked.clear()
            yield from (_signed(*row) for row in claimed)
            if not claimed:
                return

    for outcome in post_all(settings.WEBHOOK_URL, calls(), parallel=settings.WEBHOOK_CONCURRENCY, seconds=CALL_SECONDS):
        unmarked.append(outcome)
        failures_in_a_row = failures_in_a_row + 1 if outcome.error else 0
        errors.update(filter(None, [outcome.error]))
    if unmarked:
        _mark_and_claim(unmarked, 0)
    if errors:
        logger.warning("Webhooks will be posted again later: %s", "; ".join(sorted(errors)[:3]))


@transactional(ORDERS)
def _mark_and_claim(outcomes: Sequence[Outcome], limit: int) -> list[tuple[int, str, str]]:
    return query(ORDERS, f"{MARK}; {CLAIM_DUE}", outcomes=as_json([o._asdict() for o in outcomes]), limit=limit)


def _signed(id: int, event_id: str, content: str) -> Call:
    """Signed as it leaves, since a receiver refuses an old timestamp."""
    now = datetime.now(UTC)
    headers = {
        "webhook-id": event_id,
        "webhook-timestamp": str(int(now.timestamp())),
        "webhook-signature": " ".join(Signer(key).sign(event_id, now, content) for key in settings.WEBHOOK_SECRETS),
    }
    return Call(id, content.encode(), headers)
