"""The warehouse's exports: what buyers hold, and what changed in a period."""

from datetime import timedelta

from common import databases
from common.values import ShipTo
from operations.exporting.columns import Column, Kind
from operations.exporting.export import Export, Table
from orders import line_items
from orders.models import OrderStatus
from orders.models.order import PAID_PROMPTLY


def _orders_by(time: str, joined: str, condition: str, sql: str = "orders AS o") -> Table:
    """For a time that has an index."""
    return Table(databases.ORDERS, sql, time, time, timedelta(0), joined, condition)


def _paid_orders(joined: str, condition: str) -> list[Table]:
    """An index on `paid_at` would slow every sale. So only an order that was paid late is not found by its number."""
    promptly = f"{condition} AND o.paid_at IS NOT NULL AND o.paid_late_at IS NULL"
    by_number = Table(databases.ORDERS, "orders AS o", "o.order_sn", "o.created_at", PAID_PROMPTLY, joined, promptly)
    return [by_number, _orders_by("o.paid_late_at", joined, condition)]


_ORDER_SN = Column("orderSn", "o.order_sn::text")
_ITEM = [
    Column("goodsId", "li.goods_id::text", Kind.JSON),
    # The item may have got one since the order.
    Column("sku", "coalesce(li.sku, (SELECT sku FROM goods WHERE id = li.goods_id))", Kind.TEXT),
    Column("name", "li.name", Kind.TEXT),
]
_DISPUTE = Column("dispute", "o.dispute")
_DELIVERY = [
    *(Column(f"shipTo.{name}", f"o.ship_to ->> '{name}'", Kind.TEXT, True) for name in ShipTo.__annotations__),
    Column("metadata", "o.metadata::text", Kind.JSON, True),  # A shop may keep a gift message or a name in it.
]
_TO_SHIP = "CASE WHEN li.ships THEN li.quantity - li.returned ELSE 0 END"

LINE_ITEMS = Export(
    "line-items",
    _paid_orders(f"CROSS JOIN {line_items.LINE_ITEMS}", f"o.status = {OrderStatus.PAID} AND li.quantity > 0"),
    [
        _ORDER_SN,
        Column("paidAt", "o.paid_at", Kind.TIME),
        Column("userId", "user_id", Kind.TEXT),
        Column("reference", "o.reference", Kind.TEXT),
        *_ITEM,
        Column("quantity", "li.quantity", Kind.COUNT),
        Column("returned", "li.returned", Kind.COUNT),
        Column("toShip", _TO_SHIP, Kind.COUNT),
        Column("price", "li.price", Kind.MONEY),
        Column("currency", "%(currency)s::text"),
        _DISPUTE,
        Column("version", "o.version", Kind.COUNT),
        *_DELIVERY,
    ],
    time="o.paid_at",
    group="'all'::text",
    groups={"all": "to ship"},
    summed=_TO_SHIP,
    has_item="li.goods_id = %(goods_id)s",
    order_within_key=", o.order_sn, li.position",
)


def _changes(rows: str) -> str:
    """Joins each change `c` of the order `o`, and its item's line item `li`.

    After swaps an item can be in two line items. The first speaks for both, so that an item's changes add up.
    """
    return f"""
        CROSS JOIN LATERAL ({rows}) AS c (at, change, adjustment, position, goods_id, units)
        LEFT JOIN LATERAL (
            SELECT li.* FROM {line_items.LINE_ITEMS} WHERE li.goods_id = c.goods_id ORDER BY li.position LIMIT 1
        ) AS li ON true
    """


_SHIPS = "li.ships IS NOT false"  # A corrected address has no item.

_ORDERED = f"""
    SELECT o.paid_at, 'order', NULL::int, li.position, li.goods_id, li.ordered FROM {line_items.LINE_ITEMS}
    WHERE li.ordered > 0
"""

# What the adjustment `a` does to each item, as rows `move`. Units that come back after the whole order was withdrawn
# are no news.
_MOVES = """LATERAL (
    SELECT move.* FROM ROWS FROM (
        jsonb_to_recordset(a.returns) AS ("goodsId" bigint, quantity int, "replaceWith" bigint)
    ) WITH ORDINALITY AS r (old, units, new, n), LATERAL (
        VALUES ('withdrawn', 2 * n, old, -units), ('replacement', 2 * n + 1, new, units)
    ) AS move (change, position, goods_id, units)
    WHERE move.goods_id IS NOT NULL AND a.created_at < coalesce(o.withdrawn_at, 'infinity')
) AS move"""

_ADJUSTED = f"""
    SELECT a.created_at, change, a.number, position, goods_id, units FROM {_MOVES}
    UNION ALL
    SELECT a.created_at, 'address', a.number, 0, NULL, 0
    WHERE a.corrected <> '[]' AND EXISTS (SELECT FROM {line_items.LINE_ITEMS} WHERE li.ships)
"""

# A refund of the whole order withdraws all that its earlier changes add up to.
_WITHDRAWN = f"""
    SELECT o.withdrawn_at, 'withdrawn', NULL::int, goods_id, goods_id, -sum(units) FROM (
        SELECT li.goods_id, li.ordered AS units FROM {line_items.LINE_ITEMS}
        UNION ALL
        SELECT goods_id, units FROM adjustment AS a, {_MOVES} WHERE a.order_sn = o.order_sn
    ) AS earlier
    GROUP BY goods_id HAVING sum(units) > 0
"""

PICKING = Export(
    "picking",
    [
        *_paid_orders(_changes(_ORDERED), _SHIPS),
        _orders_by("a.created_at", _changes(_ADJUSTED), _SHIPS, "adjustment AS a JOIN orders AS o USING (order_sn)"),
        _orders_by("o.withdrawn_at", _changes(_WITHDRAWN), _SHIPS),
    ],
    [
        Column("at", "c.at", Kind.TIME),
        Column("change", "c.change"),
        _ORDER_SN,
        Column("adjustment", "c.adjustment", Kind.COUNT),
        *_ITEM,
        Column("units", "c.units", Kind.COUNT),
        _DISPUTE,
        *_DELIVERY,
    ],
    time="c.at",
    group="c.change",
    groups={"order": "ordered", "replacement": "replacements", "withdrawn": "withdrawn", "address": "addresses"},
    summed="c.units",
    has_item=f"coalesce(c.goods_id = %(goods_id)s, {line_items.has_item('o', '%(goods_id)s')})",
    order_within_key=", o.order_sn, c.adjustment, c.position",
)
