"""Placing orders: stock frozen, order and pay message written, many requests to one transaction."""

from collections import Counter
from collections.abc import Sequence
from decimal import Decimal

from common import tracing
from common.databases import ORDERS, StandbyWait, ignoring_lock_timeout, keeping_plans, query, transactional
from common.refusals import Refusal
from common.web.batcher import Later
from orders import addresses
from orders.documents import OrderDocument
from orders.items import demand
from orders.items.catalog import goods_not_found
from orders.locks import BusyItems, take_free_items, wait_for_items
from orders.models import tallies
from orders.taking import offers, placing, pricing
from orders.taking.holdings import Holdings, Pacing
from orders.taking.offers import CAN_SELL as CAN_SELL
from orders.taking.repeats import OrdersByKey
from orders.taking.requests import OrderRequest as OrderRequest
from orders.taking.requests import Wanted as Wanted
from orders.taking.sale_rules import card_required, naming

LOCK_TIMEOUT_MS = 100  # The longest that one locked item holds up requests for the others.

Placement = OrderDocument | Refusal | Later

NOTE_FIRST_SELL_OUT = "UPDATE goods SET sold_out_at = %(now)s WHERE id = %(id)s AND sold_out_at IS NULL"

_pacing = Pacing()
_busy_items = BusyItems()


def place_orders(requests: Sequence[OrderRequest]) -> list[Placement]:
    """Decide each request in turn. Returns after the commit.

    LATER means that an item or its drop is locked, or that the buyer is being paced.
    """
    if not (paused := _pacing.paused()):
        return _place_and_count(requests)
    others = [request for request in requests if request.user_id not in paused]
    outcomes = iter(_place_and_count(others) if others else ())
    return [Later.LATER if request.user_id in paused else next(outcomes) for request in requests]


def place_for_line(requests: Sequence[OrderRequest]) -> list[Placement]:
    """For entries whose turn has come, in the caller's transaction. Every rule applies but the line's own."""
    return _Batch(requests, _items_of(requests), busy=set(), direct=False).place()


@keeping_plans()
def _place_and_count(requests: Sequence[OrderRequest]) -> list[Placement]:
    traced = ({"traceparent": request.traceparent} for request in requests)
    with tallies.timed("intake", len(requests)), tracing.batch("intake", len(requests), traced):
        batch, outcomes = _place_around_busy_items(requests)
    if batch is None:
        return outcomes
    _busy_items.proved_free(batch.locked)
    _pacing.note(batch.holdings.orders_read)
    if placed := len(batch.accepted):
        tallies.add("orders.placed", placed)
    if placed < len(requests):
        demand.count_refusals((no.facts.get("goodsId"), no.code) for no in outcomes if isinstance(no, Refusal))
    return outcomes


def _place_around_busy_items(requests: Sequence[OrderRequest]) -> tuple["_Batch | None", list[Placement]]:
    ids = _items_of(requests)
    for _ in range(2 if len(ids) > 1 else 1):  # The second try waits for no item.
        with ignoring_lock_timeout():
            return _place(requests, ids, _busy_items.among(ids))
        _busy_items.timed_out(ids)
    return None, [Later.LATER] * len(requests)


# A batch that only refuses promises nothing, so it need not wait for the standby.
@transactional(ORDERS, LOCK_TIMEOUT_MS, wait=StandbyWait.AFTER_WRITES)
def _place(requests: Sequence[OrderRequest], ids: set[int], busy: set[int]) -> tuple["_Batch", list[Placement]]:
    batch = _Batch(requests, ids, busy, direct=True)
    return batch, batch.place()


def _items_of(requests: Sequence[OrderRequest]) -> set[int]:
    return {each.goods_id for request in requests for each in request.wanted}


class _Batch:
    """One transaction's requests. Making it locks their items and reads all that the decisions need."""

    def __init__(self, requests: Sequence[OrderRequest], ids: set[int], busy: set[int], *, direct: bool) -> None:
        self._requests, self._direct = requests, direct
        self.accepted: list[placing.NewOrder] = []

        can_sell = offers.CAN_SELL_DIRECTLY if direct else CAN_SELL
        locks = [wait_for_items(can_sell, "quiet"), *([take_free_items(can_sell, "busy")] if busy else [])]
        early = _items_of([request for request in requests if request.early])
        self.locked, self._offers = offers.lock_and_read(
            ids, locks, direct=direct, quiet=[*ids - busy], busy=[*busy], early=[*early]
        )
        self._quotes: dict[tuple[tuple[Wanted, ...], Decimal | None], pricing.Quote | Refusal] = {}

        self._limited = {id: self._offers[id] for id in self.locked if self._offers[id].limits_buyers}
        may_be_limited = requests if self._limited else ()
        user_ids = {r.user_id for r in may_be_limited for each in r.wanted if each.goods_id in self._limited}
        self.holdings = Holdings(user_ids, self._limited.values())

        # Most of a crowd has no order yet and asks once. Such a buyer repeats no key.
        # Checking their keys and limits all the same takes 4% more CPU for each order in the benchmark `hot`.
        ask_again = {user_id for user_id, times in Counter([r.user_id for r in requests]).items() if times > 1}
        self._newcomers = user_ids - self.holdings.orders_read.keys() - ask_again

        # Keys are read after items: whoever sees the last unit gone also sees the order that took it.
        self._by_key = OrdersByKey(
            [r for r in requests if r.idempotency_key is not None and r.user_id not in self._newcomers]
        )

    def place(self) -> list[Placement]:
        outcomes = [self._decide(request) for request in self._requests]
        if self.accepted:
            placing.write(self.accepted, next(iter(self._offers.values())).now)
        for offer in self._offers.values():
            if offer.id in self.locked and not offer.stock:
                query(ORDERS, NOTE_FIRST_SELL_OUT, id=offer.id, now=offer.now)
        return outcomes

    def _decide(self, request: OrderRequest) -> Placement:
        user_id, wanted = request.user_id, request.wanted
        may_repeat = request.idempotency_key is not None and user_id not in self._newcomers
        if may_repeat and (answer := self._by_key.answer_to(request)) is not None:
            return answer
        for goods_id, quantity, _ in wanted:
            if obstacle := self._obstacle(request, goods_id, quantity):
                return obstacle
        terms = wanted, request.shipping
        if (quote := self._quotes.get(terms)) is None:
            quote = self._quotes[terms] = pricing.price(*terms, self._offers)
        if isinstance(quote, Refusal):
            return quote
        by_card = request.card_id and self._direct  # An entry's address was checked when it was made.
        if by_card and (refusal := addresses.missing_for_a_card(request.ship_to, quote.shipping is not None)):
            return refusal
        if self._limited and (refusal := self._count_against_limits(user_id, wanted)):
            return refusal
        for goods_id, quantity, _ in wanted:
            self._offers[goods_id].freeze(quantity)
        order = placing.NewOrder(request, quote, {})
        self.accepted.append(order)
        if may_repeat:
            self._by_key.add(order)
        document: OrderDocument = order.document
        return document

    def _count_against_limits(self, user_id: str, wanted: Sequence[Wanted]) -> Refusal | None:
        if user_id in self._newcomers and len(wanted) == 1 == wanted[0].quantity:
            return None  # One unit passes any limit, and this buyer asks no more in this batch.
        limited = [(self._limited[id], quantity) for id, quantity, _ in wanted if id in self._limited]
        refusal = self.holdings.over_a_limit(user_id, limited) or self.holdings.too_many_unpaid(user_id, limited)
        if refusal is None:
            self.holdings.add(user_id, limited, unpaid_orders=1)
        return refusal

    def _obstacle(self, request: OrderRequest, goods_id: int, quantity: int) -> Refusal | Later | None:
        offer = self._offers.get(goods_id)
        if offer is None or (request.by_buyer and not offer.listed):
            return naming(goods_id, goods_not_found(goods_id))
        if goods_id in self.locked:
            lacks_a_card = offer.needs_a_card and request.card_id is None
            return offer.refusal_for_anyone(quantity, request.early) or (
                card_required(goods_id) if lacks_a_card else None
            )
        # Whoever holds the lock may be committing the order that this key repeats.
        may_be_a_repeat = request.idempotency_key is not None and offer.may_have_a_sale_in_flight(request.early)
        return Later.LATER if may_be_a_repeat else offer.refusal_for_anyone(quantity, request.early) or Later.LATER
