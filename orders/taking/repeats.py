"""Recognising an order request that was carried out before, by its buyer and its Idempotency-Key."""

from collections.abc import Sequence
from decimal import Decimal

from common.databases import ORDERS, as_array, query, wait_for_standby
from common.refusals import Refusal, key_reused
from orders.addresses import is_address
from orders.documents import OrderDocument, read_orders
from orders.models import Adjustment, Order
from orders.taking.placing import NewOrder
from orders.taking.pricing import Quote
from orders.taking.requests import OrderRequest

FIND_BY_KEY = """
    SELECT o.order_sn::text FROM unnest(%(user_ids)s::text[], %(keys)s::text[]) AS wanted (user_id, key),
    LATERAL (SELECT order_sn FROM orders WHERE user_id = wanted.user_id AND idempotency_key = wanted.key LIMIT 1) AS o
"""


class OrdersByKey:
    """The orders that one batch's keys belong to. Make it inside the batch's transaction."""

    def __init__(self, keyed: Sequence[OrderRequest]) -> None:
        self._orders: dict[tuple[str, str | None], NewOrder] = {}
        self._corrected: set[str] = set()  # Orders that no longer have the details with which they were placed.
        if not keyed:
            return
        user_ids, keys = as_array([r.user_id for r in keyed]), as_array([r.idempotency_key or "" for r in keyed])
        if found := {order_sn for (order_sn,) in query(ORDERS, FIND_BY_KEY, user_ids=user_ids, keys=keys)}:
            wait_for_standby(ORDERS)  # The first try may have committed on the primary alone.
            documents = read_orders(found)
            corrections = Adjustment.objects.filter(order_id__in=found).exclude(corrected=[])
            self._corrected = set(map(str, corrections.values_list("order_id", flat=True)))
            for order in Order.objects.filter(pk__in=found).select_related("item_name"):
                self.add(_as_placed(order, documents[str(order.pk)]))

    def add(self, order: NewOrder) -> None:
        self._orders[order.request.user_id, order.request.idempotency_key] = order

    def answer_to(self, request: OrderRequest) -> OrderDocument | Refusal | None:
        """None if the key is new."""
        if (earlier := self._orders.get((request.user_id, request.idempotency_key))) is None:
            return None
        is_repeat = (
            (request.reference, request.card_id) == (earlier.request.reference, earlier.request.card_id)
            and _has_the_same_terms(request, earlier.quote)
            and (earlier.document.get("orderSn") in self._corrected or _has_the_same_details(request, earlier.request))
        )
        return earlier.document if is_repeat else key_reused()


def _as_placed(order: Order, document: OrderDocument) -> NewOrder:
    """A swap may since have changed what the order shows."""
    details = {"ship_to": order.ship_to, "metadata": order.metadata}
    card_id = str(order.card_id) if order.card_id else None
    request = OrderRequest(order.user_id, (), order.reference, order.idempotency_key, card_id=card_id, **details)
    ordered = [item for item in order.all_line_items if item.ordered]
    return NewOrder(request, Quote(ordered, order.shipping, order.amount), document)


def _has_the_same_terms(request: OrderRequest, quote: Quote) -> bool:
    """Line items may come in any order. The items' own prices may have changed since."""
    prices = {item.goods_id: {item.price, item.price if item.price_is_given else None} for item in quote.line_items}
    return (
        {each.goods_id: each.quantity for each in request.wanted} == {i.goods_id: i.ordered for i in quote.line_items}
        and all(each.price in prices[each.goods_id] for each in request.wanted)
        and request.shipping in (None, quote.shipping or Decimal(0))
    )


def _has_the_same_details(request: OrderRequest, earlier: OrderRequest) -> bool:
    may_be_from_the_pay_page = not request.ship_to or (is_address(earlier.ship_to) and not is_address(request.ship_to))
    is_the_same_address = request.ship_to == earlier.ship_to or may_be_from_the_pay_page
    return is_the_same_address and (request.metadata or {}) == (earlier.metadata or {})
