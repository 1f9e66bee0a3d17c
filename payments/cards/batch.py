"""One transaction's changes to checkouts, to their numbered refunds and to the ledger."""

from datetime import UTC, datetime
from decimal import Decimal
from typing import NamedTuple

from common.databases import PAYMENTS, query
from common.protocol.records import DisputeStatus, ResultRecord
from payments import ledger, partial_refunds
from payments.cards import money, states
from payments.cards.results import figures_of, results_of
from payments.ledger import LedgerRow
from payments.models import Checkout, CheckoutState, ProviderCall, TranType

# One lock for all card work, since a pay and a reverse request may race before there is a row to lock.
# It is held for milliseconds, and providers allow some hundred calls a second.
LOCK_CHECKOUTS = "SELECT pg_advisory_xact_lock(hashtext('seckill checkouts')); SELECT clock_timestamp()"

# A revision is at least the seconds since then. So it goes on rising after a restore has turned this database back.
FIRST_REVISION_AT = datetime(2026, 1, 1, tzinfo=UTC)

_CHANGING = [
    field.name for field in Checkout._meta.concrete_fields if field.name not in ("id", "order_sn", "attempt", "user_id")
]


class _Loaded(NamedTuple):
    checkout: Checkout
    figures: object  # These two as they were when it was loaded.
    results: list[ResultRecord]


class CheckoutBatch:
    """Make one inside a transaction, change the checkouts that it gives out, and `save`."""

    def __init__(self) -> None:
        self.now: datetime = query(PAYMENTS, LOCK_CHECKOUTS)[0][0]
        self._loaded: list[_Loaded] = []
        self._rows: list[LedgerRow] = []

    def load(self, **lookups: object) -> list[Checkout]:
        """Load each checkout at most once."""
        checkouts = list(Checkout.objects.filter(**lookups))
        partial_refunds.attach(checkouts)
        self._loaded += [_Loaded(checkout, figures_of(checkout), results_of(checkout)) for checkout in checkouts]
        return checkouts

    def add(self, checkout: Checkout) -> Checkout:
        checkout.partial_refunds = []
        self._loaded.append(_Loaded(checkout, figures_of(checkout), []))
        return checkout

    def book(
        self,
        checkout: Checkout,
        trantype: TranType,
        amount: Decimal,
        *,
        attempt: int | None = None,
        ref: str | None = None,
        reason: str | None = None,
        at: datetime | None = None,
        refund_number: int | None = None,
    ) -> None:
        order_sn, user_id = str(checkout.order_sn), checkout.user_id
        self._rows.append(LedgerRow(order_sn, attempt, user_id, amount, trantype, reason, None, ref, at, refund_number))

    def revise(self, checkout: Checkout) -> None:
        """Have a new report sent."""
        # The order may be paid by a later attempt, and would take a declined one's refund for its own.
        if checkout.state != CheckoutState.DECLINED:
            checkout.revision = max(checkout.revision + 1, int((self.now - FIRST_REVISION_AT).total_seconds()))

    def save(self) -> None:
        for checkout, figures, results in self._loaded:
            _store_standing(checkout)
            if figures_of(checkout) != figures:
                self.revise(checkout)
            self._schedule_call(checkout)
            if any(result not in results for result in results_of(checkout)):
                checkout.reply_at = self.now
        checkouts = [each.checkout for each in self._loaded]
        Checkout.objects.bulk_create(checkouts, update_conflicts=True, unique_fields=["id"], update_fields=_CHANGING)
        partial_refunds.save(refund for checkout in checkouts for refund in checkout.partial_refunds)
        ledger.append(self._rows)

    def _schedule_call(self, checkout: Checkout) -> None:
        call = states.next_call(checkout)
        if call != checkout.call:
            checkout.call, checkout.failures, checkout.last_error = call, 0, None
            checkout.due_at = self.now if call else None
        if call == ProviderCall.LOOK_UP and not checkout.failures:
            checkout.due_at = checkout.look_at


def _store_standing(checkout: Checkout) -> None:
    """As columns, which lists and monitoring can read without working them out."""
    checkout.refunded = money.refunded(checkout)
    checkout.disputed = money.dispute(checkout) in (DisputeStatus.OPEN, DisputeStatus.LOST)
    checkout.refund_status, reason = money.whole_refund(checkout)
    checkout.refund_problem = f"refund_{checkout.refund_status}: {reason}" if reason else None
