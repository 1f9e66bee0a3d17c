"""One transaction's changes to checkouts, refunds and the ledger."""

from collections.abc import Collection, Iterable
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Any, NamedTuple

from django.db import models

from common.databases import PAYMENTS, query
from common.protocol.records import RefundSource, ResultRecord
from payments import ledger, results
from payments.cards import states
from payments.ledger import LedgerRow
from payments.models import Checkout, ProviderCall, Refund, TranType
from payments.money import OrderMoney, Takings

# One lock for all card work, since a pay and a reverse request may race before there is a row to lock.
# It is held for milliseconds, and providers allow some hundred calls a second.
LOCK_CHECKOUTS = "SELECT pg_advisory_xact_lock(hashtext('seckill checkouts')); SELECT clock_timestamp()"

LOCK_TIMEOUT_MS = 5000  # Behind another worker's whole batch.

# A revision is at least the seconds since then. So it goes on rising after a restore has turned this database back.
FIRST_REVISION_AT = datetime(2026, 1, 1, tzinfo=UTC)

# A report lists all of an order's refunds. While more than so many wait for the provider, one a second is enough.
LONG_QUEUE_OF_REFUNDS, REPORT_GAP = 10, timedelta(seconds=1)


class _Loaded(NamedTuple):
    order: OrderMoney
    figures: object  # These two as they were when it was loaded.
    outcomes: list[ResultRecord | None]


def read_orders(order_sns: Collection[str], *, by_card: bool = True) -> dict[str, OrderMoney]:
    """Checkouts are read first, so that outside the lock a report's revision is never newer than its refunds."""
    orders = {order_sn: OrderMoney(order_sn) for order_sn in order_sns}
    for checkout in Checkout.objects.filter(order_sn__in=order_sns).order_by("attempt") if by_card else ():
        checkout.order = orders[str(checkout.order_sn)]
        checkout.order.checkouts.append(checkout)
    for refund in Refund.objects.filter(order_sn__in=order_sns):
        orders[str(refund.order_sn)].refunds.append(refund)
    for order_sn, outcomes in ledger.outcomes_by_order(order_sns).items():
        orders[order_sn].outcomes = outcomes
    return orders


def order_sns_of(checkout_ids: Collection[int]) -> set[str]:
    return set(map(str, Checkout.objects.filter(pk__in=checkout_ids).values_list("order_sn", flat=True)))


class Batch:
    """Make one inside a transaction, load each order at most once, change what it gives out, and `save`.

    Without `by_card` it sees no checkouts and takes no lock, so the caller's locks on accounts must keep it apart.
    """

    def __init__(self, *, by_card: bool = True) -> None:
        self.now: datetime = query(PAYMENTS, LOCK_CHECKOUTS if by_card else "SELECT clock_timestamp()")[0][0]
        self._by_card = by_card
        self._last_tick: datetime = self.now
        self._loaded: list[_Loaded] = []
        self._refunds: dict[int, Refund] = {}  # Those to store, by identity.
        self._rows: list[LedgerRow] = []

    def orders(self, order_sns: Collection[str]) -> dict[str, OrderMoney]:
        orders = read_orders(order_sns, by_card=self._by_card)
        for order in orders.values():
            self._loaded.append(_Loaded(order, results.figures_of(order), [*map(results.outcome, order.checkouts)]))
        return orders

    def checkouts(self, ids: Collection[int]) -> list[Checkout]:
        orders = self.orders(order_sns_of(ids)).values()
        return [checkout for order in orders for checkout in order.checkouts if checkout.pk in ids]

    def forget(self) -> None:
        """Before anything was changed, so that the same orders can be loaded again."""
        self._loaded.clear()

    def tick(self) -> datetime:
        """A time later than the last, so that what one batch does to refunds keeps its order."""
        self._last_tick += timedelta(microseconds=1)
        return self._last_tick

    def add_refund(
        self, takings: Takings, key: str, source: RefundSource, amount: Decimal, number: int | None = None
    ) -> Refund:
        refund = Refund(order_sn=takings.order.order_sn, attempt=takings.attempt, key=key, source=source)
        takings.order.refunds.append(refund)
        self.change(refund, amount=amount, number=number, created_at=self.tick())
        return refund

    def change(self, refund: Refund, **values: object) -> None:
        for name, value in values.items():
            if getattr(refund, name) != value:
                setattr(refund, name, value)
                self._refunds[id(refund)] = refund

    def book(
        self, takings: Takings, trantype: TranType, amount: Decimal, attempt: int | None = None, **details: Any
    ) -> None:
        """To the buyer who paid, whatever a request says: an erasure may have given them another id."""
        order = takings.order
        user_id = details.pop("user_id", None) or (takings.checkout or order.charge or order.outcomes[0]).user_id
        self._rows.append(row := LedgerRow(order.order_sn, attempt, user_id, amount, trantype, **details))
        if attempt is not None:
            order.outcomes.append(row)

    def answer(self, order: OrderMoney) -> None:
        """Have the runner send the order's results, and repeat the report among them until a receipt comes."""
        if order.live:
            order.live.reply_at = self.now
        if (reporter := order.reporter) and reporter.revision:
            reporter.reply_at, reporter.received = self.now, min(reporter.received, reporter.revision - 1)

    def save(self) -> None:
        for order, figures, outcomes in self._loaded:
            if order.reporter and results.figures_of(order) != figures:
                self._revise(order, order.reporter)
            for checkout in order.checkouts:
                self._schedule_call(checkout)
                if results.outcome(checkout) not in (None, *outcomes):
                    checkout.reply_at = self.now
                elif results.waits_for_a_call(checkout) and not checkout.reply_at:
                    checkout.reply_at = self.now + results.next_notice_in(checkout)
        store_rows(Checkout, (checkout for each in self._loaded for checkout in each.order.checkouts))
        store_rows(Refund, self._refunds.values())
        ledger.append(self._rows)

    def _revise(self, order: OrderMoney, reporter: Checkout) -> None:
        reporter.revision = max(reporter.revision + 1, int((self.now - FIRST_REVISION_AT).total_seconds()))
        at = self.now + REPORT_GAP if len(order.own.unsent) > LONG_QUEUE_OF_REFUNDS else self.now
        reporter.reply_at = min(reporter.reply_at or at, at) if at > self.now else at

    def _schedule_call(self, checkout: Checkout) -> None:
        call = states.next_call(checkout)
        if call != checkout.call:
            checkout.turn = 0  # Only its first call waits in a crowd. That one's pace spreads the later ones.
        checkout.schedule(call, self.now)
        if call == ProviderCall.LOOK_UP and not checkout.failures:
            checkout.due_at = checkout.look_at


def store_rows(model: type[models.Model], rows: Iterable[models.Model]) -> None:
    changing = [field.name for field in model._meta.concrete_fields if not field.primary_key]
    model._default_manager.bulk_create(rows, update_conflicts=True, unique_fields=["id"], update_fields=changing)
