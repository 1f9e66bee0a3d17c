"""Placing orders: stock frozen, order and pay message written, many requests to one transaction."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from django.db import OperationalError

from common.databases import ORDERS, as_array, as_json, is_lock_timeout, query, transactional
from common.refusals import Code, Refusal, key_reused
from common.web.batcher import Later
from orders import placing
from orders.documents import ORDER_COLUMNS, OrderDocument, order_document
from orders.models import OrderStatus, tallies
from orders.sale_rules import Holdings, Offer

LOCK_TIMEOUT_MS = 100  # The longest that one locked item holds up requests for the others.


class OrderRequest(NamedTuple):
    goods_id: int
    user_id: str
    quantity: int = 1
    reference: str | None = None
    idempotency_key: str | None = None
    traceparent: str | None = None  # Set only if the request is being traced.
    by_buyer: bool = False  # Without the service key, so that an unlisted item is not found.


Placement = OrderDocument | Refusal | Later

# An item that cannot sell is not locked, so refusals never queue. One that has ended is: an order placed at
# the last moment may still be committing, and a repeat of its key must find it.
LOCK_ITEMS_THAT_CAN_SELL = """
    SELECT id FROM goods
    WHERE id = ANY (%(ids)s::bigint[]) AND stock > 0 AND NOT paused
        AND (starts_at IS NULL OR starts_at <= statement_timestamp())
    ORDER BY id FOR NO KEY UPDATE
"""

READ_OFFERS = """
    SELECT id, price, stock, frozen_stock, limit_per_user, max_unpaid_orders, paused, starts_at, ends_at,
        statement_timestamp()
    FROM goods WHERE id = ANY (%(ids)s::bigint[])
"""

FIND_ORDERS_BY_KEY = f"""
    SELECT {ORDER_COLUMNS}, o.idempotency_key
    FROM jsonb_to_recordset(%(keys)s) AS wanted (u text, k text),
    LATERAL (SELECT * FROM orders WHERE user_id = wanted.u AND idempotency_key = wanted.k LIMIT 1) AS o
"""

COUNT_HOLDINGS = f"""
    SELECT wanted.g, wanted.u, held.units, held.unpaid
    FROM jsonb_to_recordset(%(buyers)s) AS wanted (g bigint, u text),
    LATERAL (
        SELECT
            coalesce(sum(quantity) FILTER (WHERE status NOT IN ({OrderStatus.CLOSED}, {OrderStatus.REFUNDED})), 0)
                AS units,
            count(*) FILTER (WHERE paid_at IS NULL) AS unpaid
        FROM orders WHERE user_id = wanted.u AND goods_id = wanted.g HAVING count(*) > 0
    ) AS held
"""


def place_orders(requests: Sequence[OrderRequest]) -> list[Placement]:
    """Decide each request in turn. Returns after the commit. LATER means that the item is locked."""
    try:
        with tallies.timed("intake", len(requests)):
            outcomes, placed = _place(requests)
    except OperationalError as error:
        if is_lock_timeout(error):
            return [Later.LATER] * len(requests)
        raise
    if placed:
        tallies.add("orders.placed", placed)
    return outcomes


@transactional(ORDERS, LOCK_TIMEOUT_MS)
def _place(requests: Sequence[OrderRequest]) -> tuple[list[Placement], int]:
    items = {request.goods_id for request in requests}
    ids = as_array(items)
    # Alone, an item waits its turn for the lock. In company it is skipped, so that the others sell.
    lock = LOCK_ITEMS_THAT_CAN_SELL + (" SKIP LOCKED" if len(items) > 1 else "")
    locked = {goods_id for (goods_id,) in query(ORDERS, lock, ids=ids)}
    # Items are read before keys: whoever sees the last unit gone also sees the order that took it.
    offers = {row[0]: Offer(*row) for row in query(ORDERS, READ_OFFERS, ids=ids)}
    by_key = _orders_by_key(requests)
    holdings = _holdings(requests, {goods_id for goods_id in locked if offers[goods_id].limits_buyers})

    outcomes: list[Placement] = []
    accepted: list[tuple[OrderDocument, str | None]] = []
    for request in requests:
        goods_id, user_id, quantity, _, key, *_ = request
        if earlier := by_key.get((user_id, key)):
            outcomes.append(earlier if _is_repeat(request, earlier) else key_reused())
        elif (offer := offers.get(goods_id)) is None:
            outcomes.append(Refusal(Code.GOODS_NOT_FOUND, f"There is no item {goods_id}."))
        elif key is not None and goods_id not in locked and offer.may_have_a_sale_in_flight:
            outcomes.append(Later.LATER)
        elif refusal := offer.refusal_for_anyone(quantity):
            outcomes.append(refusal)
        elif goods_id not in locked:
            outcomes.append(Later.LATER)
        elif refusal := offer.sell(quantity, holdings[goods_id, user_id]):
            outcomes.append(refusal)
        else:
            order = placing.new_order(goods_id, user_id, quantity, request.reference, offer.price, offer.now)
            outcomes.append(order)
            accepted.append((order, key))
            if key is not None:
                by_key[user_id, key] = order
    if accepted:
        placing.write(accepted)
    return outcomes, len(accepted)


def _orders_by_key(requests: Sequence[OrderRequest]) -> dict[tuple[str, str | None], OrderDocument]:
    keys = [{"u": r.user_id, "k": r.idempotency_key} for r in requests if r.idempotency_key is not None]
    rows = query(ORDERS, FIND_ORDERS_BY_KEY, keys=as_json(keys)) if keys else []
    return {(row[1], row[-1]): order_document(row) for row in rows}


def _holdings(requests: Sequence[OrderRequest], limited: set[int]) -> dict[tuple[int, str], Holdings]:
    buyers = [{"g": r.goods_id, "u": r.user_id} for r in requests if r.goods_id in limited]
    rows = query(ORDERS, COUNT_HOLDINGS, buyers=as_json(buyers)) if buyers else []
    return defaultdict(Holdings, {(goods_id, user_id): Holdings(*held) for goods_id, user_id, *held in rows})


def _is_repeat(request: OrderRequest, order: OrderDocument) -> bool:
    same_goods = request.goods_id == order["goodsId"] and request.quantity == order["quantity"]
    return same_goods and request.reference == order["reference"]
