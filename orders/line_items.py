"""The one definition of an order's line items, in Python and in SQL.

An order for one item has it in its own columns. A cart, and an order whose units were adjusted, has a JSON array in
`stored_line_items`. Stock, limits, the audit and exports read both through this module.
"""

from collections.abc import Iterable
from decimal import Decimal
from typing import Any, NamedTuple

from orders.statuses import ENDED


class LineItem(NamedTuple):
    goods_id: int
    sku: str | None  # As it was when the item joined the order.
    quantity: int  # A swap moves units to another line item. One that has none left is stored, but not shown.
    price: Decimal
    returned: int = 0
    written_off: int = 0  # Returned or swapped without a restock, so they count as sold for good.
    ordered: int = 0  # The quantity in the request that placed the order, by which a repeat is recognised.

    @property
    def kept(self) -> int:
        return self.quantity - self.returned


def to_stored(line_items: Iterable[LineItem]) -> list[dict[str, Any]]:
    return [line_item._asdict() | {"price": str(line_item.price)} for line_item in line_items]


def from_stored(stored: Iterable[dict[str, Any]]) -> list[LineItem]:
    return [LineItem(**fields)._replace(price=Decimal(fields["price"])) for fields in stored]


# The rest is SQL over the order `o`.
ONLY_PRICE = """CASE WHEN o.quantity = 1 AND o.shipping IS NULL THEN o.amount
    ELSE round((o.amount - coalesce(o.shipping, 0)) / o.quantity, 2) END"""

# Follows `FROM orders AS o,` and gives a row `li` for each line item.
LINE_ITEMS = f"""LATERAL (
    SELECT 1 AS position, o.goods_id, o.sku::text, o.quantity, {ONLY_PRICE} AS price, 0 AS returned, 0 AS written_off,
        o.quantity AS ordered
    WHERE o.stored_line_items IS NULL
    UNION ALL
    SELECT position::int, goods_id, sku, quantity, price, returned, written_off, ordered
    FROM ROWS FROM (
        jsonb_to_recordset(o.stored_line_items)
        AS (goods_id bigint, sku text, quantity int, price numeric, returned int, written_off int, ordered int)
    ) WITH ORDINALITY AS stored (goods_id, sku, quantity, price, returned, written_off, ordered, position)
    WHERE o.stored_line_items IS NOT NULL
) AS li"""

_KEPT = "li.quantity - li.returned"
_HAS_ENDED = f"o.status IN ({', '.join(map(str, ENDED))})"

# What a line item adds to its buyer's limits, to its item's `frozen_stock`, and to its item's `sold`.
HELD_UNITS = f"CASE WHEN {_HAS_ENDED} THEN 0 ELSE {_KEPT} END"
FROZEN_UNITS = f"CASE WHEN o.paid_at IS NULL THEN {HELD_UNITS} ELSE 0 END"
SOLD_UNITS = f"li.written_off + CASE WHEN o.paid_at IS NULL OR ({_HAS_ENDED} AND o.restock) THEN 0 ELSE {_KEPT} END"


def shortest_time_to_pay(default_ms: str) -> str:
    """The order's time to pay in milliseconds. `default_ms` is SQL, for the items that have no time of their own."""
    own_ms = "(SELECT pay_within_seconds * 1000::bigint FROM goods WHERE id = li.goods_id)"
    return f"(SELECT min(coalesce({own_ms}, {default_ms})) FROM {LINE_ITEMS})"
