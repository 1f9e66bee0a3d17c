"""An order's line items, in Python and in SQL. Each has its SKU, name and price as they were when it joined the order.

Only this module knows that they are stored in two ways. A cart, and an order whose units were adjusted, has a JSON
array in `stored_line_items`. An order for one item has it in columns, with its name in the table `item_name`, since a
sale's orders would otherwise take twice the space. That line item ships if the order has a `shipping`.
"""

import hashlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from decimal import Decimal
from typing import Any, NamedTuple

from common.databases import as_json
from orders.statuses import ENDED


class LineItem(NamedTuple):
    goods_id: int
    sku: str | None
    name: str
    ships: bool
    quantity: int  # A swap moves units to another line item. One that has none left is stored, but not shown.
    price: Decimal  # Of one unit.
    price_is_given: bool = False  # By the order's request, in place of the item's.
    returned: int = 0
    written_off: int = 0  # Returned or swapped without a restock, so they count as sold for good.
    ordered: int = 0  # The quantity in the request that placed the order, by which a repeat is recognised.

    @property
    def kept(self) -> int:
        return self.quantity - self.returned


# Each field's SQL type, and its value if the order `o` has its only line item in columns.
_FIELDS = {
    "goods_id": ("bigint", "o.goods_id"),
    "sku": ("text", "o.sku"),
    "name": ("text", "(SELECT name FROM item_name WHERE id = o.item_name_id)"),
    "ships": ("bool", "o.shipping IS NOT NULL"),
    "quantity": ("int", "o.quantity"),
    "price": ("numeric", "o.price"),
    "price_is_given": ("bool", "o.price_is_given IS TRUE"),
    "returned": ("int", "0"),
    "written_off": ("int", "0"),
    "ordered": ("int", "o.quantity"),
}
_TYPED_FIELDS = ", ".join(f"{name} {kind}" for name, (kind, _) in _FIELDS.items())

# The columns of `orders` that `to_columns` fills, with their types.
COLUMNS = {
    "goods_id": "bigint",
    "quantity": "int",
    "sku": "text",
    "item_name_id": "bigint",
    "price": "numeric",
    "price_is_given": "bool",
    "stored_line_items": "jsonb",
}


def of_order(order: Any) -> list[LineItem]:
    """Those of an `Order`."""
    if order.stored_line_items is not None:
        return [LineItem(**fields)._replace(price=Decimal(fields["price"])) for fields in order.stored_line_items]
    item = order.goods_id, order.sku, order.item_name.name, order.shipping is not None
    return [LineItem(*item, order.quantity, order.price, bool(order.price_is_given), ordered=order.quantity)]


def to_columns(line_items: Sequence[LineItem]) -> tuple[object, ...]:
    """The values of COLUMNS for a new order. Its transaction must also run WRITE_NAMES."""
    if len(line_items) > 1:
        return None, None, None, None, None, None, as_json(_as_stored(line_items))
    [item] = line_items
    return item.goods_id, item.quantity, item.sku, _id_of(item.name), str(item.price), item.price_is_given or None, None


WRITE_NAMES = """
    INSERT INTO item_name (id, name) SELECT * FROM json_to_recordset(%(names)s) AS new (id bigint, name text)
    ON CONFLICT DO NOTHING
"""


def names_of(orders: Iterable[Sequence[LineItem]]) -> str:
    """The parameter `names` of WRITE_NAMES. They are sorted, so that two transactions cannot deadlock on them."""
    names = {line_items[0].name for line_items in orders if len(line_items) == 1}
    return as_json([{"id": _id_of(name), "name": name} for name in sorted(names)])


def _id_of(name: str) -> int:
    """A hash, so that intake need not look it up while it holds the item's lock."""
    return int.from_bytes(hashlib.sha256(name.encode()).digest()[:8], "big", signed=True)


# The assignments that replace the line items of the order `o`, if the row `r` has the fields of `replacing`.
REPLACE = {
    "stored_line_items": "coalesce(r.line_items, o.stored_line_items)",
    "goods_id": "CASE WHEN r.line_items IS NULL THEN o.goods_id ELSE r.goods_id END",
    "quantity": "CASE WHEN r.line_items IS NULL THEN o.quantity ELSE r.quantity END",
}


def replacing(line_items: Sequence[LineItem]) -> dict[str, object]:
    only, *others = [item for item in line_items if item.quantity]
    of_the_only_one = {} if others else {"goods_id": only.goods_id, "quantity": only.quantity}
    return {"line_items": _as_stored(line_items), **of_the_only_one}


def _as_stored(line_items: Iterable[LineItem]) -> list[dict[str, Any]]:
    return [line_item._asdict() | {"price": str(line_item.price)} for line_item in line_items]


# The rest is SQL over the order `o`. This follows `FROM orders AS o,` and gives a row `li` for each line item.
LINE_ITEMS = f"""LATERAL (
    SELECT {", ".join(f"{value} AS {name}" for name, (_, value) in _FIELDS.items())}, 1::bigint AS position
    WHERE o.stored_line_items IS NULL
    UNION ALL
    SELECT * FROM ROWS FROM (jsonb_to_recordset(o.stored_line_items) AS ({_TYPED_FIELDS})) WITH ORDINALITY
    WHERE o.stored_line_items IS NOT NULL
) AS li"""

READS = f"{', '.join(COLUMNS)}, shipping"  # The columns that `o` needs for it.
IS_PLAIN = "o.stored_line_items IS NULL"  # It has one line item, whose units no adjustment has changed.

# The name of a plain order's line item, where `o` is a WITH query. The names are read once for all its orders.
PLAIN_NAME = """
    (SELECT jsonb_object_agg(id, name) FROM item_name WHERE id = ANY (ARRAY(SELECT DISTINCT item_name_id FROM o)))
    ->> o.item_name_id::text
"""


def joined(text_of: Callable[[Mapping[str, str]], str]) -> str:
    """A text for each line item that is shown, with commas between. `text_of` is given the SQL of each field.

    For a plain order this runs no subquery, so it suits statements that every order of a sale passes through.
    """
    return f"""CASE WHEN {IS_PLAIN} THEN {text_of({name: value for name, (_, value) in _FIELDS.items()})} ELSE (
        SELECT string_agg({text_of({name: f"li.{name}" for name in _FIELDS})}, ',' ORDER BY li.position)
        FROM {LINE_ITEMS} WHERE li.quantity > 0
    ) END"""


def has_item(order: str, goods_id: str) -> str:
    """Whether the order shows this item among its line items. Both arguments are SQL."""
    path = "'$[*] ? (@.goods_id == $id && @.quantity > 0)'"
    return f"""coalesce({order}.goods_id = {goods_id},
        jsonb_path_exists({order}.stored_line_items, {path}, jsonb_build_object('id', {goods_id})))"""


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
