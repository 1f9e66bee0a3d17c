"""What an order costs. No database here."""

from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import NamedTuple

from common import currency, limits
from common.refusals import Code, Refusal
from orders.line_items import LineItem
from orders.taking.requests import Wanted
from orders.taking.sale_rules import Offer


class Quote(NamedTuple):
    line_items: list[LineItem]
    shipping: Decimal | None  # None if nothing ships.
    amount: Decimal


def price(wanted: Sequence[Wanted], shipping: Decimal | None, offers: Mapping[int, Offer]) -> Quote | Refusal:
    """A given price stands in place of its item's, and a given shipping in place of the highest of the items'."""
    own_shippings = [own for each in wanted if (own := offers[each.goods_id].shipping) is not None]
    all_ship = shipping is not None and not own_shippings  # This shop keeps shipping on its orders, not on its items.
    line_items = []
    for goods_id, quantity, given in wanted:
        offer = offers[goods_id]
        item = goods_id, offer.sku, offer.name, all_ship or offer.shipping is not None
        unit_price = offer.price if given is None else given
        line_items.append(LineItem(*item, quantity, unit_price, given is not None, ordered=quantity))
    if shipping is None:
        shipping = max(own_shippings, default=None)
    amount = sum((item.price * item.quantity for item in line_items), shipping or Decimal(0))
    if amount > limits.MAX_ORDER_AMOUNT:
        return Refusal(Code.INVALID_REQUEST, f"lineItems: an order may cost {limits.MAX_ORDER_AMOUNT} at most")
    if any(item.price_is_given for item in line_items) and (refusal := too_little(amount)):
        return refusal
    return Quote(line_items, shipping, amount)


def too_little(amount: Decimal) -> Refusal | None:
    """An item's own price can always be charged. Given prices may add up to an amount that cannot."""
    if not amount:
        return Refusal(Code.INVALID_REQUEST, "price: an order must cost something, with its shipping")
    try:
        currency.require_chargeable(amount)
    except Refusal as refusal:
        return refusal
    return None
