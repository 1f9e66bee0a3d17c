"""Recognising an order request that was carried out before, by its buyer and its Idempotency-Key."""

from collections.abc import Sequence
from decimal import Decimal

from common.databases import ORDERS, as_array, query, wait_for_standby
from common.refusals import Refusal, key_reused
from orders.documents import OrderDocument, read_orders
from orders.line_items import LINE_ITEMS
from orders.requests import Extras, OrderRequest, Wanted

FIND_BY_KEY = """
    SELECT wanted.user_id, wanted.key, o.order_sn::text
    FROM unnest(%(user_ids)s::text[], %(keys)s::text[]) AS wanted (user_id, key),
    LATERAL (SELECT order_sn FROM orders WHERE user_id = wanted.user_id AND idempotency_key = wanted.key LIMIT 1) AS o
"""

# A swap may since have changed what the order shows.
AS_ORDERED = f"""
    SELECT o.order_sn::text, ARRAY(SELECT ARRAY[li.goods_id, li.ordered] FROM {LINE_ITEMS} WHERE li.ordered > 0)
    FROM orders AS o WHERE order_sn = ANY (%(order_sns)s::uuid[])
"""


class OrdersByKey:
    """The orders that one batch's keys belong to. Make it inside the batch's transaction."""

    def __init__(self, keyed: Sequence[OrderRequest]) -> None:
        # With each order, what was ordered: as a request if this batch placed it.
        self._orders: dict[tuple[str, str | None], tuple[OrderDocument, OrderRequest | Wanted]] = {}
        if not keyed:
            return
        user_ids, keys = as_array([r.user_id for r in keyed]), as_array([r.idempotency_key or "" for r in keyed])
        if found := query(ORDERS, FIND_BY_KEY, user_ids=user_ids, keys=keys):
            wait_for_standby(ORDERS)  # The first try may have committed on the primary alone.
            orders = read_orders({order_sn for _, _, order_sn in found})
            ordered = dict(query(ORDERS, AS_ORDERED, order_sns=as_array(orders)))
            self._orders = {(user_id, key): (orders[sn], ordered[sn]) for user_id, key, sn in found}

    def add(self, request: OrderRequest, order: OrderDocument) -> None:
        self._orders[request.user_id, request.idempotency_key] = order, request

    def answer_to(self, request: OrderRequest) -> OrderDocument | Refusal | None:
        """None if the key is new."""
        if (earlier := self._orders.get((request.user_id, request.idempotency_key))) is None:
            return None
        order, ordered = earlier
        line_items = ordered.line_items if isinstance(ordered, OrderRequest) else ordered
        return order if _asks_for_the_same(request, order, line_items) else key_reused()


def _asks_for_the_same(request: OrderRequest, order: OrderDocument, ordered: Wanted) -> bool:
    """Line items may come in any order. An address that the request lacks may have come from the provider's page."""
    extras = request.extras or Extras()
    return (
        dict(request.line_items) == dict(ordered)
        and request.reference == order["reference"]
        and (extras.metadata or {}) == order["metadata"]
        and (not extras.ship_to or extras.ship_to == order["shipTo"])
        and (extras.shipping is None or extras.shipping == Decimal(order["shipping"] or 0))
    )
