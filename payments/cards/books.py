"""One transaction's changes to checkouts and to the ledger."""

from collections.abc import Iterable
from datetime import datetime
from decimal import Decimal

from common.databases import PAYMENTS, query
from common.protocol.records import ResultRecord
from payments import ledger
from payments.cards import money
from payments.cards.results import results_of
from payments.ledger import Entry
from payments.models import Call, Checkout, CheckoutState, Ending, TranType

# One lock for all card work, since a pay and a reverse request may race before there is a row to lock.
# It is held for milliseconds, and providers allow some hundred calls a second.
LOCK_CHECKOUTS = "SELECT pg_advisory_xact_lock(hashtext('seckill checkouts')); SELECT clock_timestamp()"

_CHANGING = [
    field.name for field in Checkout._meta.concrete_fields if field.name not in ("id", "order_sn", "attempt", "user_id")
]


class Books:
    """Make one inside a transaction, change the checkouts that it gives out, and `save`."""

    def __init__(self) -> None:
        self.now: datetime = query(PAYMENTS, LOCK_CHECKOUTS)[0][0]
        self._results_before: list[tuple[Checkout, list[ResultRecord]]] = []
        self._entries: list[Entry] = []

    def load(self, **lookups: object) -> list[Checkout]:
        """Load each checkout at most once."""
        return self.track(Checkout.objects.filter(**lookups))

    def track(self, checkouts: Iterable[Checkout]) -> list[Checkout]:
        tracked = list(checkouts)
        self._results_before += [(checkout, results_of(checkout)) for checkout in tracked]
        return tracked

    def enter(
        self,
        checkout: Checkout,
        trantype: TranType,
        amount: Decimal,
        *,
        attempt: int | None = None,
        ref: str | None = None,
        reason: str | None = None,
    ) -> None:
        self._entries.append(
            Entry(str(checkout.order_sn), attempt, checkout.user_id, amount, trantype, reason, provider_ref=ref)
        )

    def save(self) -> None:
        for checkout, before in self._results_before:
            _update_report(checkout)
            self._schedule_call(checkout)
            if any(result not in before for result in results_of(checkout)):
                checkout.reply_at = self.now
        Checkout.objects.bulk_create(
            [checkout for checkout, _ in self._results_before],
            update_conflicts=True,
            unique_fields=["id"],
            update_fields=_CHANGING,
        )
        ledger.append(self._entries)

    def _schedule_call(self, checkout: Checkout) -> None:
        call = self._next_call(checkout)
        if call != checkout.call:
            checkout.call, checkout.failures, checkout.last_error = call, 0, None
            checkout.due_at = self.now if call else None
        if call == Call.LOOK_UP and not checkout.failures:
            checkout.due_at = checkout.look_at

    def _next_call(self, checkout: Checkout) -> Call | None:
        if checkout.state == CheckoutState.NEW:
            return Call.OPEN
        if checkout.url and checkout.ending != Ending.NONE:
            return Call.CLOSE
        if checkout.look_at and checkout.look_at <= self.now:  # Before a refund, which may have been made already.
            return Call.LOOK_UP
        if money.still_to_refund(checkout) and not checkout.refund_tried:
            return Call.REFUND
        return Call.LOOK_UP if checkout.look_at else None


def _update_report(checkout: Checkout) -> None:
    report = money.refunded(checkout), money.is_disputed(checkout), money.refund_problem(checkout)
    if report != (checkout.refunded, checkout.disputed, checkout.refund_problem):
        checkout.refunded, checkout.disputed, checkout.refund_problem = report
        # The order may be paid by a later attempt, and would take a declined one's refund for its own.
        if checkout.state != CheckoutState.DECLINED:
            checkout.revision += 1
