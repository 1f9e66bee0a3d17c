"""Placing orders: stock frozen, order and pay message written, many requests to one transaction."""

from collections.abc import Sequence

from django.db import OperationalError

from common import tracing
from common.databases import ORDERS, as_array, as_json, is_lock_timeout, query, query_each, transactional
from common.refusals import Refusal, key_reused
from common.web.batcher import Later
from orders import demand, placing
from orders.catalog import goods_not_found
from orders.documents import ORDER_COLUMNS, OrderDocument, order_document
from orders.holdings import Buyers, Pacing
from orders.locks import lock_items
from orders.models import Line, tallies
from orders.requests import Extras as Extras
from orders.requests import OrderRequest as OrderRequest
from orders.sale_rules import Offer

LOCK_TIMEOUT_MS = 100  # The longest that one locked item holds up requests for the others.


Placement = OrderDocument | Refusal | Later

# An item that cannot sell is not locked, so refusals never queue. One that has ended is: an order placed at
# the last moment may still be committing, and a repeat of its key must find it.
CAN_SELL = "stock > 0 AND NOT paused AND (starts_at IS NULL OR starts_at <= statement_timestamp())"
CAN_SELL_DIRECTLY = f"{CAN_SELL} AND waiting = 0 AND line IS DISTINCT FROM '{Line.RAFFLE}'"

# The clock is read once, after the wait for the lock.
READ_OFFERS = f"""
    SELECT id, price, stock, frozen_stock, limit_per_user, max_unpaid_orders, paused, starts_at, ends_at,
        (SELECT clock_timestamp()), listed, drop_id, (SELECT limit_per_user FROM drops WHERE id = drop_id),
        %(direct)s AND line IS NOT DISTINCT FROM '{Line.RAFFLE}', %(direct)s AND waiting > 0
    FROM goods WHERE id = ANY (%(ids)s::bigint[])
"""

FIND_ORDERS_BY_KEY = f"""
    SELECT {ORDER_COLUMNS}, o.idempotency_key
    FROM jsonb_to_recordset(%(keys)s) AS wanted (u text, k text),
    LATERAL (SELECT * FROM orders WHERE user_id = wanted.u AND idempotency_key = wanted.k LIMIT 1) AS o
"""

NOTE_FIRST_SELL_OUT = "UPDATE goods SET sold_out_at = %(now)s WHERE id = %(id)s AND sold_out_at IS NULL"

_pacing = Pacing()


def place_orders(requests: Sequence[OrderRequest]) -> list[Placement]:
    """Decide each request in turn. Returns after the commit.

    LATER means that the item or its drop is locked, or that the buyer is being paced.
    """
    if not (paused := _pacing.paused()):
        return _place_and_count(requests)
    others = [request for request in requests if request.user_id not in paused]
    outcomes = iter(_place_and_count(others) if others else ())
    return [Later.LATER if request.user_id in paused else next(outcomes) for request in requests]


def place_for_line(requests: Sequence[OrderRequest]) -> list[Placement]:
    """For entries whose turn has come, in the caller's transaction. Every rule applies but the line's own."""
    return _Batch(requests, direct=False).place()


def _place_and_count(requests: Sequence[OrderRequest]) -> list[Placement]:
    traced = ({"traceparent": request.traceparent} for request in requests)
    try:
        with tallies.timed("intake", len(requests)), tracing.batch("intake", len(requests), traced):
            batch, outcomes = _place(requests)
    except OperationalError as error:
        if is_lock_timeout(error):
            return [Later.LATER] * len(requests)
        raise
    _pacing.note(batch.buyers.orders_read)
    if batch.placed:
        tallies.add("orders.placed", batch.placed)
    if batch.placed < len(requests):
        pairs = zip(requests, outcomes, strict=True)
        demand.count_refusals((request.goods_id, no.code) for request, no in pairs if isinstance(no, Refusal))
    return outcomes


@transactional(ORDERS, LOCK_TIMEOUT_MS)
def _place(requests: Sequence[OrderRequest]) -> tuple["_Batch", list[Placement]]:
    batch = _Batch(requests, direct=True)
    return batch, batch.place()


class _Batch:
    """One transaction's requests. Making it locks their items and reads all that the decisions need."""

    def __init__(self, requests: Sequence[OrderRequest], *, direct: bool) -> None:
        self._requests = requests
        self._accepted: list[tuple[OrderDocument, str | None]] = []
        self._traced: list[tuple[OrderDocument, str | None, str]] = []

        ids = {request.goods_id for request in requests}
        lock = lock_items(CAN_SELL_DIRECTLY if direct else CAN_SELL, len(ids))
        locked, offers = query_each(ORDERS, [lock, READ_OFFERS], ids=as_array(ids), direct=direct)
        self._locked = {goods_id for (goods_id,) in locked}
        self._offers = {row[0]: Offer(*row) for row in offers}

        self._limited = {id: offer for id, offer in self._offers.items() if id in self._locked and offer.limits_buyers}
        user_ids = {r.user_id for r in requests if r.goods_id in self._limited} if self._limited else set()
        self.buyers = Buyers(user_ids, self._limited.values())

        # Keys are read after items: whoever sees the last unit gone also sees the order that took it.
        newcomers = user_ids - self.buyers.orders_read.keys()  # With no order, they have no key either.
        keyed = [r for r in requests if r.idempotency_key is not None and r.user_id not in newcomers]
        keys = [{"u": r.user_id, "k": r.idempotency_key} for r in keyed]
        earlier = query(ORDERS, FIND_ORDERS_BY_KEY, keys=as_json(keys)) if keys else []
        self._by_key = {(row[1], row[-1]): order_document(row) for row in earlier}

    @property
    def placed(self) -> int:
        return len(self._accepted) + len(self._traced)

    def place(self) -> list[Placement]:
        outcomes = [self._decide(request) for request in self._requests]
        if self._accepted:
            placing.write(self._accepted)
        if self._traced:
            placing.write_traced(self._traced)
        for offer in self._offers.values():
            if offer.id in self._locked and not offer.stock:
                query(ORDERS, NOTE_FIRST_SELL_OUT, id=offer.id, now=offer.now)
        return outcomes

    def _decide(self, request: OrderRequest) -> Placement:
        goods_id, user_id, quantity, _, key, _, by_buyer, _ = request
        if key is not None and (earlier := self._by_key.get((user_id, key))):
            return earlier if _is_repeat(request, earlier) else key_reused()
        offer = self._offers.get(goods_id)
        if offer is None or (by_buyer and not offer.listed):
            return goods_not_found(goods_id)
        if goods_id not in self._locked:
            # Whoever holds the lock may be committing the order that this key repeats.
            may_be_a_repeat = key is not None and offer.may_have_a_sale_in_flight
            return Later.LATER if may_be_a_repeat else offer.refusal_for_anyone(quantity) or Later.LATER
        if refusal := offer.refusal_for_anyone(quantity):
            return refusal
        if goods_id not in self._limited:
            offer.freeze(quantity)
        elif refusal := offer.sell(quantity, *self.buyers.holdings(user_id, offer)):
            return refusal
        return self._accept(request, offer)

    def _accept(self, request: OrderRequest, offer: Offer) -> OrderDocument:
        goods_id, user_id, quantity, reference, key, traceparent, _, _ = request
        order = placing.new_order(goods_id, user_id, quantity, reference, offer.price, offer.now)
        if traceparent is None:
            self._accepted.append((order, key))
        else:
            self._traced.append((order, key, traceparent))
        if key is not None:
            self._by_key[user_id, key] = order
        return order


def _is_repeat(request: OrderRequest, order: OrderDocument) -> bool:
    same_goods = request.goods_id == order["goodsId"] and request.quantity == order["quantity"]
    return same_goods and request.reference == order["reference"]
