"""An order's refunds. Every figure that the order shows of them is worked out here, from the rows."""

import hashlib
from collections.abc import Collection, Iterable
from datetime import datetime, timedelta
from decimal import Decimal

from django.db.models.functions import Now

from common import limits
from common.batches import grouped
from common.databases import ORDERS, as_json, query
from common.protocol.records import RefundSource, RefundStatus
from common.protocol.refunds import MADE_LATE, NO_MONEY, last_retry, total, whole_key
from orders.models import Order, OrderStatus, Refund
from orders.outbox import finishing, kinds, writing

PENDING, SUCCEEDED, FAILED = RefundStatus
REVERSED = (OrderStatus.REVERSING, OrderStatus.REFUNDED, OrderStatus.CLOSED)  # All its money must go back.

# The columns of an order that `save` stores.
_COLUMNS = (
    "refunded_amount",
    "refund_pending",
    "refund_owed",
    "refund_problem",
    "dispute",
    "disputed_amount",
    "stray_amount",
    "charged_while_unpaid",
    "payment_ref",
    "report_revision",
)
STORE_FIGURES = f"""
    UPDATE orders AS o SET {", ".join(f"{column} = r.{column}" for column in _COLUMNS)}
    FROM jsonb_populate_recordset(NULL::orders, %(rows)s) AS r WHERE o.order_sn = r.order_sn
"""


def id_of(order_sn: object, idempotency_key: str) -> str:
    """Of an adjustment's refund. It is the same when the adjustment is made again after a restore."""
    return hashlib.sha256(f"{order_sn} {idempotency_key}".encode()).hexdigest()[:16]


def of_adjustments(refunds: Iterable[Refund]) -> dict[int, Refund]:
    """By number. If a refund was given up and then made after all, it is the later row."""
    return {refund.number: refund for refund in refunds if refund.number}


class Books:
    """A locked order with its refunds, oldest first. Change them, and pass this to `save`."""

    def __init__(self, order: Order, refunds: list[Refund], now: datetime) -> None:
        self.order, self.refunds, self.now = order, refunds, now
        self.changed: dict[int, Refund] = {}  # By identity.
        self.dropped: list[Refund] = []
        self.answered_numbers: set[int] = set()  # The requests that payments has just answered.
        self.answered_retry: int | None = None
        self._stored, self._shown = self._columns(), self._figures()
        self._statuses = {number: refund.status for number, refund in of_adjustments(refunds).items()}

    def add(self, key: str, source: str, amount: Decimal, **values: object) -> Refund:
        self.now += timedelta(microseconds=1)  # So that what one transaction does keeps its order.
        self.refunds.append(refund := Refund(order_sn=self.order.pk, key=key, source=source, created_at=self.now))
        self.change(refund, amount=amount, **values)
        return refund

    def change(self, refund: Refund, **values: object) -> None:
        if values.get("status") == FAILED != refund.status:
            values.setdefault("failed_at", self.now)
        for name, value in values.items():
            if getattr(refund, name) != value:
                setattr(refund, name, value)
                self.changed[id(refund)] = refund

    def made_for(self, refund_id: str) -> list[Refund]:
        """After a restore, payments may have told of an adjustment's refund before the shop makes it again."""
        return [refund for refund in self.refunds if refund.key.partition(MADE_LATE)[0] == refund_id]

    def ask_for_part(self, refund_id: str, number: int, amount: Decimal, paid_outside: bool) -> None:
        source = RefundSource.OUTSIDE if paid_outside else RefundSource.SHOP
        for refund in self.made_for(refund_id) or [self.add(refund_id, source, amount)]:
            self.change(refund, number=number)
        self.derive()

    def ask_for_the_rest(self) -> bool:
        """Of a paid order, or again if money that must go back is owed. Returns whether there was cause to."""
        order = self.order
        retry = 0 if order.status == OrderStatus.PAID else (last_retry(self.refunds) or 0) + 1
        if retry and not (order.status in REVERSED and order.refund_owed and retry <= limits.MAX_ATTEMPTS):
            return False
        if not self.made_for(whole_key(retry)):
            self.add(whole_key(retry), RefundSource.SHOP, order.unrefunded)
        return True

    @property
    def rest_was_asked(self) -> bool:
        return any(refund.retry is not None and refund.amount for refund in self.refunds)

    @property
    def unanswered_rests(self) -> list[Refund]:
        return [r for r in self.refunds if r.status == PENDING and not r.reported and r.retry is not None]

    @property
    def moved_on(self) -> list[int]:
        """The numbers of the adjustments whose refunds have another status than when these were read."""
        return sorted(n for n, refund in of_adjustments(self.refunds).items() if refund.status != self._statuses.get(n))

    def derive(self) -> None:
        order, refunds = self.order, self.refunds
        refunded = total((refund for refund in refunds if not refund.stray), SUCCEEDED)
        if refunded or order.refunded_amount is not None:
            order.refunded_amount = refunded
        # A service that knows no partial refunds leaves them pending for ever, although its reversal has covered them.
        pending = min(total(refunds, PENDING), order.net_amount + (order.disputed_amount or 0))
        order.refund_pending = max(pending, NO_MONEY) or None
        failed = [refund for refund in refunds if refund.status == FAILED]
        must_go_back = order.status in REVERSED
        owed = order.unrefunded if failed and must_go_back else min(_not_made_good(refunds), order.unrefunded)
        order.refund_owed = owed or None
        held_up = failed if owed else [refund for refund in refunds if refund.status == PENDING and refund.amount]
        texts = (_words(refund, must_go_back) for refund in reversed(held_up))
        order.refund_problem = next((text for text in texts if text is not None), None) or None

    def _columns(self) -> dict[str, object]:
        return {column: getattr(self.order, column) for column in _COLUMNS}

    def _figures(self) -> object:
        order = self.order
        money = order.refunded, order.net_amount, order.refund_pending, order.refund_owed
        return money, order.refund_problem, order.dispute, order.payment_ref


def lock(order_sns: Collection[str]) -> dict[str, Books]:
    """Those that exist."""
    orders = Order.objects.filter(pk__in=order_sns).order_by("pk").select_for_update(no_key=True)
    locked = list(orders.annotate(now=Now()))
    refunds = grouped((refund.order_sn, refund) for refund in Refund.objects.filter(order_sn__in=order_sns))
    return {str(order.pk): Books(order, refunds[order.pk], order.now) for order in locked}


def save(every: Collection[Books]) -> set[str]:
    """Also writes and finishes their requests. Returns the orders that show a change: raise their versions."""
    for books in every:
        books.derive()
    changed = [refund for books in every for refund in books.changed.values()]
    asked = [refund for refund in changed if refund.pk is None and not refund.reported]
    if dropped := [refund.pk for books in every for refund in books.dropped]:
        Refund.objects.filter(pk__in=dropped).delete()
    changing = [field.name for field in Refund._meta.concrete_fields if not field.primary_key]
    Refund.objects.bulk_create(changed, update_conflicts=True, unique_fields=["id"], update_fields=changing)
    if rows := [{"order_sn": b.order.pk, **b._columns()} for b in every if b._columns() != b._stored]:
        query(ORDERS, STORE_FIGURES, rows=as_json(rows))

    finishing.finish_refund_requests({str(b.order.pk): (b.answered_numbers, b.answered_retry) for b in every})
    writing.write_refund_requests([refund.pk for refund in asked if refund.number])
    # A retry's message is there already if payments has lost that retry in a restore.
    writing.write(kinds.REFUND_AGAIN, [str(refund.order_sn) for refund in asked if refund.retry], writing.SEND_ANEW)
    # Each time, since a request for the rest is held back until all that was paid outside is booked.
    rests = [refund for books in every for refund in books.unanswered_rests]
    writing.write(kinds.REVERSE, [str(refund.order_sn) for refund in rests if refund.retry == 0])
    writing.write(kinds.REFUND_AGAIN, [str(refund.order_sn) for refund in rests if refund.retry])
    return {str(books.order.pk) for books in every if books._figures() != books._shown or books.moved_on}


def _not_made_good(refunds: Collection[Refund]) -> Decimal:
    """A refund makes good what had failed before it was asked for. One from before the failure had another cause."""
    events = [(refund.created_at, 0, -refund.amount) for refund in refunds]
    events += [(max(r.failed_at, r.created_at), 1, r.amount) for r in refunds if r.status == FAILED and r.failed_at]
    owed = NO_MONEY
    for _, _, change in sorted(events):
        owed = max(NO_MONEY, owed + change)
    return owed


def _words(refund: Refund, must_go_back: bool) -> str | None:
    """An order that stays paid has not failed, so it leaves the telling to `refundOwed` and to its refunds."""
    if refund.words is not None:
        return refund.words
    return f"refund_{refund.status}: {refund.reason}" if refund.reason and must_go_back else None
