"""Line items and adjustments in words, for the timeline and the admin."""

from collections.abc import Iterable, Iterator, Mapping
from decimal import Decimal

from operations.display import money
from orders.after_sale.returns import Return
from orders.line_items import LineItem

ItemNames = Mapping[int, str]


def item(goods_id: int, names: ItemNames) -> str:
    return f"item {goods_id} ({names[goods_id]})" if goods_id in names else f"item {goods_id}"


def corrections(corrected: Iterable[str]) -> Iterator[str]:
    return (f"Correct the {'address' if name == 'shipTo' else name}." for name in corrected)


def units(counts: Iterable[tuple[int, LineItem]]) -> str:
    return ", ".join(f"{count} of item {each.goods_id} ({each.name})" for count, each in counts if count)


def restocking(restock: bool) -> str:
    return "with restocking" if restock else "without restocking"


def adjustment(
    returns: Iterable[Return], refund: Decimal | None, paid_outside: bool, names: ItemNames
) -> Iterator[str]:
    """One sentence for each thing that it does."""
    for goods_id, quantity, restock, replace_with in returns:
        units = f"{quantity} of {item(goods_id, names)}"
        if replace_with:
            yield f"Swap {units} for {item(replace_with, names)}, {restocking(restock)}."
        else:
            yield f"Take back {units}, {restocking(restock)}."
    if refund:
        yield f"Record {money(refund)} as paid back by other means." if paid_outside else f"Refund {money(refund)}."
