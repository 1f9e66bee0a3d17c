"""Making adjustments: refunds of part of an order, returns, swaps and corrections, many to one transaction.

Units move in that transaction. Money follows through the outbox, as a row of `refunds`.
"""

import hashlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from typing import NamedTuple

import orjson
from django.conf import settings
from django.db.models import prefetch_related_objects

from common import currency, limits
from common.batches import grouped
from common.databases import ORDERS, as_array, query, transactional
from common.protocol.records import DisputeStatus
from common.refusals import Code, Refusal, key_reused
from common.values import ShipTo
from orders import isolation, stock, transitions
from orders.addresses import is_address
from orders.after_sale import refunds
from orders.after_sale.adjustment_documents import AdjustmentDocument, ReturnDocument, document_of
from orders.after_sale.returns import Effect, effect_of
from orders.after_sale.returns import Return as Return
from orders.items.catalog import goods_not_found
from orders.line_items import LineItem, replacing
from orders.locks import wait_for_items
from orders.models import Adjustment, Order, OrderStatus
from orders.settling.changes import order_not_found
from orders.statuses import ENDED
from orders.taking import offers
from orders.taking.holdings import Holdings
from orders.taking.sale_rules import Offer, naming


class AdjustmentRequest(NamedTuple):
    order_sn: str
    key: str
    refund: Decimal | None = None
    paid_outside: bool = False
    returns: Sequence[Return] = ()
    note: str | None = None
    made_by: str | None = None  # The operator, if it comes from the admin.
    ship_to: ShipTo | None = None  # Each of these two replaces the order's.
    metadata: dict[str, str] | None = None

    @property
    def has_a_swap(self) -> bool:
        return any(each.replace_with for each in self.returns)

    @property
    def corrections(self) -> dict[str, object]:
        """By their names in the API."""
        given = {"shipTo": self.ship_to, "metadata": self.metadata}
        return {name: value for name, value in given.items() if value is not None}

    @property
    def correction_digest(self) -> str | None:
        text = orjson.dumps([self.order_sn, self.corrections], option=orjson.OPT_SORT_KEYS)
        return hashlib.sha256(text).hexdigest() if self.corrections else None


class Adjusted(NamedTuple):
    document: AdjustmentDocument
    is_repeat: bool


class Left(NamedTuple):
    """What can still be refunded, and returned of each item."""

    money: Decimal
    units: dict[int, int]


LAST_NUMBERS = """
    SELECT sn::text, (SELECT coalesce(max(number), 0) FROM adjustment WHERE order_sn = sn)
    FROM unnest(%(order_sns)s::uuid[]) AS sn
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


@transactional(ORDERS, isolation.LOCK_TIMEOUT_MS)
def rehearse(request: AdjustmentRequest) -> Adjusted | Refusal:
    """What `adjust` would answer now. Nothing is written."""
    return _Batch([request]).decide(request)


def left_of(order: Order) -> Left:
    """From the order's row alone, so from one moment."""
    units: Counter[int] = Counter()
    for item in order.line_items if _has_units(order) else ():
        units[item.goods_id] += item.kept
    return Left(order.refundable, dict(units))


def erased_key(order_sn: object, key: str) -> str:
    """What an erasure leaves of an adjustment's key: enough to know a repeat, and not the text."""
    return f"erased:{refunds.id_of(order_sn, key)}"


def _has_units(order: Order) -> bool:
    return order.paid_at is not None and not (order.status in ENDED and order.restock)


@dataclass(slots=True)
class _State:
    """An order, with the adjustments that it has had so far."""

    books: refunds.Books
    last_number: int
    new_line_items: list[LineItem] | None = None
    changes: dict[str, object] = field(default_factory=dict)  # For its row of the trigger ADJUSTED.

    @property
    def order(self) -> Order:
        return self.books.order

    def document_of(self, adjustment: Adjustment) -> AdjustmentDocument:
        return document_of(adjustment, refunds.of_adjustments(self.books.refunds).get(adjustment.number))

    def why_no_refund(self, amount: Decimal) -> str | None:
        order = self.order
        if order.dispute == DisputeStatus.OPEN:
            return "The payment is disputed. Nothing can be refunded until the dispute is decided."
        if order.paid_at is None and not order.refund_owed:
            return f"The order is {order.get_status_display()} and was never paid."
        if order.status != OrderStatus.PAID and order.refund_pending and not order.refund_owed:
            return "The order is being refunded as a whole."
        return f"Only {order.refundable} is left to refund." if amount > order.refundable else None

    def why_not_delivered(self, request: AdjustmentRequest, effect: Effect | None) -> str | None:
        if request.corrections and self.order.status != OrderStatus.PAID:
            return f"The order is {self.order.get_status_display()}, and only a paid one can be corrected."
        replacements = {each.replace_with for each in request.returns}
        ships = effect is not None and any(item.ships for item in effect.line_items if item.goods_id in replacements)
        if ships and settings.SHIP_TO_COUNTRIES and not is_address(request.ship_to or self.order.ship_to):
            return "The replacement ships, but the order has no address. Give it one first, or in this adjustment."
        return None

    def why_no_returns(self, request: AdjustmentRequest) -> str | None:
        status = self.order.get_status_display()
        if not _has_units(self.order):
            return f"The order is {status} and has no units that could come back."
        if self.order.status != OrderStatus.PAID and request.has_a_swap:
            return f"The order is {status}, so nothing can be swapped."
        return None


class _Batch:
    """One transaction's requests. Making it locks their orders, and then the items that a swap needs."""

    def __init__(self, requests: Sequence[AdjustmentRequest]) -> None:
        every = refunds.lock([request.order_sn for request in requests])
        prefetch_related_objects([books.order for books in every.values()], "item_name")
        self._states = {
            sn: _State(every[sn], last) for sn, last in query(ORDERS, LAST_NUMBERS, order_sns=as_array(every))
        }
        keys = [(r.order_sn, key) for r in requests for key in (r.key, erased_key(r.order_sn, r.key))]
        wanted = {"order_sns": as_array(order_sn for order_sn, _ in keys), "keys": as_array(key for _, key in keys)}
        self._by_key = {(str(a.order_id), a.idempotency_key): a for a in Adjustment.objects.raw(FIND_BY_KEY, wanted)}
        self._made: list[Adjustment] = []
        self._to_stock: Counter[int] = Counter()

        swaps = [r for r in requests if r.order_sn in self._states and r.has_a_swap]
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
            keys = request.key, erased_key(request.order_sn, request.key)
            if earlier := next(filter(None, (self._by_key.get((request.order_sn, key)) for key in keys)), None):
                document = state.document_of(earlier)
                is_repeat = _is_repeat(request, earlier, document)
                return Adjusted(document, True) if is_repeat else key_reused()
            effect = self._check(request, state)
            if why := state.why_not_delivered(request, effect):
                raise Refusal(Code.INVALID_STATE, why)
        except Refusal as refusal:
            return refusal
        return Adjusted(state.document_of(self._accept(request, state, effect)), False)

    def write(self) -> None:
        if not self._made:
            return
        Adjustment.objects.bulk_create(self._made)
        made = grouped((str(each.order_id), self._states[str(each.order_id)].document_of(each)) for each in self._made)
        refunds.save([self._states[order_sn].books for order_sn in made])
        rows = [{"sn": order_sn, **self._states[order_sn].changes} for order_sn in sorted(made)]
        transitions.apply(transitions.Trigger.ADJUSTED, rows, adjustments=made)
        stock.move(from_frozen={}, to_stock=self._to_stock)

    def _check(self, request: AdjustmentRequest, state: _State) -> Effect | None:
        if state.last_number >= limits.MAX_ADJUSTMENTS:
            raise Refusal(Code.INVALID_STATE, f"An order may have {limits.MAX_ADJUSTMENTS} adjustments.")
        if made := state.books.made_for(refunds.id_of(request.order_sn, request.key)):  # Before a restore.
            if request.refund != made[0].amount:
                raise key_reused()
        elif request.refund and (why := state.why_no_refund(request.refund)):
            raise Refusal(Code.INVALID_STATE, why)
        if not request.returns:
            return None
        if why := state.why_no_returns(request):
            raise Refusal(Code.INVALID_STATE, why)
        replacements = [self._replacement(each.replace_with) for each in request.returns if each.replace_with]
        line_items = state.new_line_items or state.order.all_line_items
        effect = effect_of(request.returns, line_items, self._offers)
        for offer in replacements:
            if (needed := -effect.to_stock[offer.id]) > 0 and (refusal := offer.refusal_as_replacement(needed)):
                raise refusal
        held = self._with_offers(effect.held)
        if replacements and (refusal := self._holdings.over_a_limit(state.order.user_id, held)):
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
            state.changes |= replacing(effect.line_items)
            self._to_stock.update(effect.to_stock)
            for offer, units in self._with_offers(effect.to_stock):
                offer.stock += units
            if state.order.status not in ENDED:  # Its units have stopped counting already.
                self._holdings.add(state.order.user_id, self._with_offers(effect.held))
        if request.ship_to is not None:
            state.changes["ship_to"] = state.order.ship_to = request.ship_to
        if request.metadata is not None:
            state.changes["metadata"] = request.metadata
        state.last_number += 1
        if request.refund:
            refund_id = refunds.id_of(request.order_sn, request.key)
            state.books.ask_for_part(refund_id, state.last_number, request.refund, request.paid_outside)
        adjustment = Adjustment(
            order_id=state.order.pk,
            number=state.last_number,
            idempotency_key=request.key,
            returns=_documents_of(request.returns),
            corrected=list(request.corrections),
            correction_digest=request.correction_digest,
            note=request.note,
            made_by=request.made_by,
            created_at=state.books.now,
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
    elif not (request.returns or request.corrections):
        raise Refusal(Code.INVALID_REQUEST, "An adjustment needs a refund, returns, shipTo or metadata.")
    if request.ship_to is not None and not is_address(request.ship_to):
        raise Refusal(Code.INVALID_REQUEST, "shipTo: replaces the whole address, so it needs line1 and country")
    if any(each.quantity < 1 for each in request.returns):
        raise Refusal(Code.INVALID_REQUEST, "returns: each quantity must be at least 1")


def _is_repeat(request: AdjustmentRequest, adjustment: Adjustment, earlier: AdjustmentDocument) -> bool:
    asked = request.refund and f"{request.refund:.2f}", request.paid_outside, _documents_of(request.returns)
    is_erased = adjustment.idempotency_key != request.key
    same_words = request.note == adjustment.note and request.correction_digest == adjustment.correction_digest
    return (is_erased or same_words) and asked == (earlier["refund"], earlier["paidOutside"], earlier["returns"])


def _documents_of(returns: Sequence[Return]) -> list[ReturnDocument]:
    return [
        {"goodsId": goods_id, "quantity": quantity, "restock": restock, "replaceWith": replace_with}
        for goods_id, quantity, restock, replace_with in returns
    ]
