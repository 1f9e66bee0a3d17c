"""What returns and swaps do to an order's line items. No database here."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from common import limits
from common.refusals import Code, Refusal
from orders.line_items import LineItem
from orders.taking.sale_rules import Offer


class Return(NamedTuple):
    goods_id: int
    quantity: int
    restock: bool = False
    replace_with: int | None = None


class Effect(NamedTuple):
    line_items: list[LineItem]
    to_stock: Counter[int]  # Units by item. Those of a replacement are negative.
    held: Counter[int]  # What the buyer gains, or gives back if negative.


def effect_of(returns: Sequence[Return], line_items: Sequence[LineItem], offers: Mapping[int, Offer]) -> Effect:
    """Raises a Refusal if the order lacks the units. `offers` has both items of each swap."""
    effect = Effect(list(line_items), Counter(), Counter())
    for goods_id, quantity, restock, replace_with in returns:
        if quantity > (left := sum(item.kept for item in effect.line_items if item.goods_id == goods_id)):
            raise Refusal(Code.INVALID_STATE, f"The order has {left} of item {goods_id} left.", goodsId=goods_id)
        effect.held[goods_id] -= quantity
        if restock:
            effect.to_stock[goods_id] += quantity
        if replace_with is not None:
            effect.held[replace_with] += quantity
            effect.to_stock[replace_with] -= quantity
        # After a swap, an item can be in two line items, at two prices.
        for position, item in enumerate(list(effect.line_items)):
            if item.goods_id == goods_id and (units := min(quantity, item.kept)):
                quantity -= units
                _take_back(effect.line_items, position, units, restock, is_swap=replace_with is not None)
                if replace_with is not None:
                    _add(effect.line_items, _replacement(item, units, offers[goods_id], offers[replace_with]))
    if sum(item.quantity > 0 for item in effect.line_items) > limits.MAX_LINE_ITEMS:
        raise Refusal(Code.INVALID_STATE, f"An order may have {limits.MAX_LINE_ITEMS} line items.")
    return effect


def _replacement(item: LineItem, units: int, old: Offer, new: Offer) -> LineItem:
    """It keeps the price that was paid. If the old item ships only because its order said so, the new one does too."""
    ships = new.shipping is not None or (item.ships and old.shipping is None)
    return LineItem(new.id, new.sku, new.name, ships, units, item.price, item.price_is_given)


def _take_back(line_items: list[LineItem], position: int, units: int, restock: bool, *, is_swap: bool) -> None:
    item = line_items[position]
    item = item._replace(quantity=item.quantity - units) if is_swap else item._replace(returned=item.returned + units)
    line_items[position] = item if restock else item._replace(written_off=item.written_off + units)


def _add(line_items: list[LineItem], new: LineItem) -> None:
    for position, item in enumerate(line_items):
        if (item.goods_id, item.price) == (new.goods_id, new.price):
            line_items[position] = item._replace(quantity=item.quantity + new.quantity)
            return
    line_items.append(new)
