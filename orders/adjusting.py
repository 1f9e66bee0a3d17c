"""Making adjustments: refunds of part of an order, returns and swaps, many to one transaction.

Units move in that transaction. Money follows through the outbox, and `adjustments` records how it went.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from typing import NamedTuple

from common import currency, limits
from common.databases import ORDERS, as_array, query, transactional
from common.protocol.records import DisputeStatus, RefundStatus
from common.refusals import Code, Refusal, key_reused
from orders import isolation, offers, stock, transitions
from orders.adjustments import AdjustmentDocument, ReturnDocument, by_order, document_of
from orders.catalog import goods_not_found
from orders.changes import order_not_found
from orders.holdings import Holdings
from orders.line_items import LineItem, replacing
from orders.locks import wait_for_items
from orders.models import Adjustment, Order, OrderStatus
from orders.outbox import writing
from orders.returns import Effect, effect_of
from orders.returns import Return as Return
from orders.sale_rules import Offer, naming
from orders.statuses import ENDED


class AdjustmentRequest(NamedTuple):
    order_sn: str
    key: str
    refund: Decimal | None = None
    paid_outside: bool = False
    returns: Sequence[Return] = ()
    note: str | None = None
    made_by: str | None = None  # The operator, if it comes from the admin.


class Adjusted(NamedTuple):
    document: AdjustmentDocument
    is_repeat: bool


class Left(NamedTuple):
    """What can still be refunded, and returned of each item."""

    money: Decimal
    units: dict[int, int]


SUM_UP = f"""
    SELECT sn::text, so_far.*, statement_timestamp() FROM unnest(%(order_sns)s::uuid[]) AS sn, LATERAL (
        SELECT coalesce(max(number), 0),
            coalesce(sum(refund) FILTER (WHERE refund_status = '{RefundStatus.PENDING}'), 0)
        FROM adjustment WHERE order_sn = sn
    ) AS so_far
"""

FIND_BY_KEY = """
    SELECT a.* FROM unnest(%(order_sns)s::uuid[], %(keys)s::text[]) AS wanted (sn, key),
    LATERAL (SELECT * FROM adjustment WHERE order_sn = wanted.sn AND idempotency_key = wanted.key LIMIT 1) AS a
"""


@transactional(ORDERS, isolation.LOCK_TIMEOUT_MS)
def adjust(requests: Sequence[AdjustmentRequest]) -> list[Adjusted | Refusal]:
    """Decide each request in turn. Of one that is refused, nothing applies."""
    batch = _Batch(requests)
    outcomes = [batch.decide(request) for request in requests]
    batch.write()
    return outcomes


def left_of(order: Order) -> Left:
    [state] = _read_states([order]).values()
    units: Counter[int] = Counter()
    for item in order.line_items if state.has_units else ():
        units[item.goods_id] += item.kept
    return Left(state.money_left, dict(units))


@dataclass(slots=True)
class _State:
    """An order, with the adjustments that it has had so far."""

    order: Order
    last_number: int
    pending_refunds: Decimal
    now: datetime
    new_line_items: list[LineItem] | None = None

    @property
    def changes(self) -> dict[str, object]:
        """For its row of the trigger ADJUSTED."""
        return replacing(self.new_line_items) if self.new_line_items else {}

    @property
    def money_left(self) -> Decimal:
        """A refund that has failed counts in neither figure, so its amount is free again."""
        return max(Decimal("0.00"), self.order.net_amount - self.pending_refunds)

    @property
    def has_units(self) -> bool:
        order = self.order
        return order.paid_at is not None and not (order.status in ENDED and order.restock)

    def why_no_refund(self, amount: Decimal, paid_outside: bool) -> str | None:
        order = self.order
        if order.dispute == DisputeStatus.OPEN:
            return "The payment is disputed. Nothing can be refunded until the dispute is decided."
        if not (paid_outside and order.refund_status == RefundStatus.FAILED):
            if order.paid_at is None:
                return f"The order is {order.get_status_display()} and was never paid."
            if order.status != OrderStatus.PAID and order.refund_status == RefundStatus.FAILED:
                return "The order's whole refund has failed. Try that again, or record that it was paid outside."
            if order.status != OrderStatus.PAID and (order.status == OrderStatus.REVERSING or order.refund_status):
                return "The order is being refunded as a whole."
        return f"Only {self.money_left} is left to refund." if amount > self.money_left else None

    def why_no_returns(self, returns: Sequence[Return]) -> str | None:
        status = self.order.get_status_display()
        if not self.has_units:
            return f"The order is {status} and has no units that could come back."
        if self.order.status != OrderStatus.PAID and any(each.replace_with for each in returns):
            return f"The order is {status}, so nothing can be swapped."
        return None


def _read_states(orders: Sequence[Order]) -> dict[str, _State]:
    by_number = {str(order.pk): order for order in orders}
    return {sn: _State(by_number[sn], *so_far) for sn, *so_far in query(ORDERS, SUM_UP, order_sns=as_array(by_number))}


class _Batch:
    """One transaction's requests. Making it locks their orders, and then the items that a swap needs."""

    def __init__(self, requests: Sequence[AdjustmentRequest]) -> None:
        order_sns = [request.order_sn for request in requests]
        orders = Order.objects.filter(pk__in=order_sns).order_by("pk").select_for_update(no_key=True)
        self._states = _read_states(list(orders.prefetch_related("item_name")))
        wanted = {"order_sns": as_array(order_sns), "keys": as_array(request.key for request in requests)}
        self._by_key = {(str(a.order_id), a.idempotency_key): a for a in Adjustment.objects.raw(FIND_BY_KEY, wanted)}
        self._made: list[Adjustment] = []
        self._to_stock: Counter[int] = Counter()

        swaps = [r for r in requests if r.order_sn in self._states and any(each.replace_with for each in r.returns)]
        self._locked: set[int] = set()
        self._offers: dict[int, Offer] = {}
        if swaps:  # All items at once, to keep the lock order. Without a swap, `stock.move` locks them later.
            ids = {id for r in requests for each in r.returns for id in (each.goods_id, each.replace_with) if id}
            self._locked, self._offers = offers.lock_and_read(ids, [wait_for_items("true")])
        self._holdings = Holdings({self._states[r.order_sn].order.user_id for r in swaps}, self._offers.values())

    def decide(self, request: AdjustmentRequest) -> Adjusted | Refusal:
        try:
            _require_sense(request)
            if (state := self._states.get(request.order_sn)) is None:
                return order_not_found()
            if earlier := self._by_key.get((request.order_sn, request.key)):
                return Adjusted(document_of(earlier), True) if _is_repeat(request, earlier) else key_reused()
            effect = self._check(request, state)
        except Refusal as refusal:
            return refusal
        return Adjusted(document_of(self._accept(request, state, effect)), False)

    def write(self) -> None:
        if not self._made:
            return
        made = by_order(Adjustment.objects.bulk_create(self._made))
        writing.write_refund_requests(sorted({str(each.order_id) for each in self._made if each.refund}))
        rows = [{"sn": order_sn, **self._states[order_sn].changes} for order_sn in sorted(made)]
        transitions.apply(transitions.Trigger.ADJUSTED, rows, adjustments=made)
        stock.move(from_frozen={}, to_stock=self._to_stock)

    def _check(self, request: AdjustmentRequest, state: _State) -> Effect | None:
        if state.last_number >= limits.MAX_ADJUSTMENTS:
            raise Refusal(Code.INVALID_STATE, f"An order may have {limits.MAX_ADJUSTMENTS} adjustments.")
        if request.refund and (why := state.why_no_refund(request.refund, request.paid_outside)):
            raise Refusal(Code.INVALID_STATE, why)
        if not request.returns:
            return None
        if why := state.why_no_returns(request.returns):
            raise Refusal(Code.INVALID_STATE, why)
        replacements = [self._replacement(each.replace_with) for each in request.returns if each.replace_with]
        line_items = state.new_line_items or state.order.all_line_items
        effect = effect_of(request.returns, line_items, self._offers)
        for offer in replacements:
            if (needed := -effect.to_stock[offer.id]) > 0 and (refusal := offer.refusal_as_replacement(needed)):
                raise refusal
        if replacements and (
            refusal := self._holdings.over_a_limit(state.order.user_id, self._with_offers(effect.held))
        ):
            raise refusal
        return effect

    def _replacement(self, goods_id: int) -> Offer:
        if goods_id not in self._offers:
            raise naming(goods_id, goods_not_found(goods_id))
        if goods_id not in self._locked:
            raise Refusal(Code.UNAVAILABLE, f"Item {goods_id} is just joining a drop. Try again.")
        return self._offers[goods_id]

    def _with_offers(self, units: Counter[int]) -> list[tuple[Offer, int]]:
        return [(self._offers[id], count) for id, count in units.items() if id in self._offers]

    def _accept(self, request: AdjustmentRequest, state: _State, effect: Effect | None) -> Adjustment:
        if effect:
            state.new_line_items = effect.line_items
            self._to_stock.update(effect.to_stock)
            for offer, units in self._with_offers(effect.to_stock):
                offer.stock += units
            if state.order.status not in ENDED:  # Its units have stopped counting already.
                self._holdings.add(state.order.user_id, self._with_offers(effect.held))
        state.last_number += 1
        state.pending_refunds += request.refund or 0
        adjustment = Adjustment(
            order_id=state.order.pk,
            number=state.last_number,
            idempotency_key=request.key,
            refund=request.refund,
            paid_outside=request.paid_outside,
            returns=_documents_of(request.returns),
            note=request.note,
            refund_status=RefundStatus.PENDING.value if request.refund else None,
            made_by=request.made_by,
            created_at=state.now,
        )
        self._made.append(adjustment)
        self._by_key[request.order_sn, request.key] = adjustment
        return adjustment


def _require_sense(request: AdjustmentRequest) -> None:
    if request.refund is not None:
        if request.refund <= 0 or request.refund != round(request.refund, 2):
            raise Refusal(Code.INVALID_REQUEST, "refund: must be above zero, with at most two decimal places")
        currency.require_whole_units(request.refund, "refund")
    elif request.paid_outside:
        raise Refusal(Code.INVALID_REQUEST, "refund: required with paidOutside, to say how much was paid")
    elif not request.returns:
        raise Refusal(Code.INVALID_REQUEST, "An adjustment needs a refund, returns or both.")
    if any(each.quantity < 1 for each in request.returns):
        raise Refusal(Code.INVALID_REQUEST, "returns: each quantity must be at least 1")


def _is_repeat(request: AdjustmentRequest, earlier: Adjustment) -> bool:
    asked = request.refund, request.paid_outside, _documents_of(request.returns), request.note
    return asked == (earlier.refund, earlier.paid_outside, earlier.returns, earlier.note)


def _documents_of(returns: Sequence[Return]) -> list[ReturnDocument]:
    return [
        {"goodsId": goods_id, "quantity": quantity, "restock": restock, "replaceWith": replace_with}
        for goods_id, quantity, restock, replace_with in returns
    ]
