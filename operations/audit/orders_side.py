"""Checks within the orders database. Each comparison is made in one statement, and so in one snapshot."""

from collections.abc import Iterator
from typing import Any

from common.databases import ORDERS, query
from common.protocol.records import RefundStatus
from operations.audit.report import Finding
from orders.line_items import FROZEN_UNITS, IS_PLAIN, LINE_ITEMS, SOLD_UNITS
from orders.models import OrderStatus
from orders.models.order import REFUNDED_AMOUNT_SQL
from orders.numbers import BEFORE_ALL
from orders.outbox.reading import LACKS_A_REQUEST, REFUND_LACKS_A_REQUEST

PAGE = 10_000

ITEMS_THAT_DISAGREE = f"""
    WITH held AS (
        SELECT li.goods_id AS id, sum({FROZEN_UNITS}) AS frozen, sum({SOLD_UNITS}) AS sold
        FROM orders AS o, {LINE_ITEMS} GROUP BY li.goods_id
    ), stocked AS (SELECT goods_id AS id, sum(quantity) AS units FROM stock_movement GROUP BY goods_id)
    SELECT * FROM (
        SELECT id, g.stock, g.frozen_stock, g.sold,
            coalesce(stocked.units, 0) AS units, coalesce(held.frozen, 0) AS held, coalesce(held.sold, 0) AS paid
        FROM goods AS g FULL JOIN held USING (id) LEFT JOIN stocked USING (id)
    ) AS item
    WHERE id > %(after)s
        AND (stock IS NULL OR stock + frozen_stock + sold <> units OR frozen_stock <> held OR sold <> paid)
    ORDER BY id LIMIT %(page)s
"""

ORDERS_THAT_NOTHING_MOVES = f"""
    SELECT order_sn::text, status FROM orders AS o WHERE order_sn > %(after)s AND {LACKS_A_REQUEST}
    ORDER BY o.order_sn LIMIT %(page)s
"""

# A swap keeps the price that was paid, so the sum holds after any adjustment.
ORDERS_THAT_DO_NOT_ADD_UP = f"""
    SELECT o.order_sn::text, o.amount, parts.amount FROM orders AS o, LATERAL (
        SELECT coalesce(sum(li.quantity * li.price), 0) + coalesce(o.shipping, 0) AS amount FROM {LINE_ITEMS}
    ) AS parts
    WHERE o.order_sn > %(after)s AND parts.amount <> o.amount
    ORDER BY o.order_sn LIMIT %(page)s
"""

# For each item of an order, what its line items show less what its adjustments did must be nothing.
LINE_ITEMS_UNLIKE_THEIR_ADJUSTMENTS = f"""
    WITH returns AS (
        SELECT a.order_sn, r.* FROM adjustment AS a,
            jsonb_to_recordset(a.returns) AS r ("goodsId" bigint, quantity int, restock bool, "replaceWith" bigint)
    ), differences (order_sn, goods_id, swapped_in, returned, written_off) AS (
        SELECT o.order_sn, li.goods_id, li.quantity - li.ordered, li.returned, li.written_off
        FROM orders AS o, {LINE_ITEMS} WHERE NOT {IS_PLAIN}
        UNION ALL
        SELECT order_sn, "goodsId", CASE WHEN "replaceWith" IS NULL THEN 0 ELSE quantity END,
            CASE WHEN "replaceWith" IS NULL THEN -quantity ELSE 0 END, CASE WHEN restock THEN 0 ELSE -quantity END
        FROM returns
        UNION ALL
        SELECT order_sn, "replaceWith", -quantity, 0, 0 FROM returns WHERE "replaceWith" IS NOT NULL
    )
    SELECT DISTINCT ON (d.order_sn) order_sn::text, goods_id FROM differences AS d WHERE order_sn > %(after)s
    GROUP BY d.order_sn, goods_id HAVING (sum(swapped_in), sum(returned), sum(written_off)) <> (0, 0, 0)
    ORDER BY d.order_sn, goods_id LIMIT %(page)s
"""

_COUNTS = f"a.status = '{RefundStatus.SUCCEEDED}' AND NOT a.stray"
ORDERS_UNLIKE_THEIR_REFUNDS = f"""
    SELECT a.order_sn::text, coalesce(sum(a.amount) FILTER (WHERE {_COUNTS}), 0.00), {REFUNDED_AMOUNT_SQL}
    FROM refund AS a LEFT JOIN orders AS o ON o.order_sn = a.order_sn WHERE a.order_sn > %(after)s
    GROUP BY a.order_sn, o.refunded_amount
    HAVING coalesce(sum(a.amount) FILTER (WHERE {_COUNTS}), 0) <> {REFUNDED_AMOUNT_SQL}
    ORDER BY a.order_sn LIMIT %(page)s
"""

REFUNDS_THAT_NOTHING_MOVES = f"""
    SELECT DISTINCT ON (a.order_sn) order_sn::text, amount FROM refund AS a
    WHERE order_sn > %(after)s AND {REFUND_LACKS_A_REQUEST} ORDER BY a.order_sn LIMIT %(page)s
"""


def findings() -> Iterator[Finding]:
    yield from _stock_findings()
    for order_sn, status in all_rows(ORDERS_THAT_NOTHING_MOVES):
        yield Finding("stuck", order_sn, f"order {order_sn} is {OrderStatus(status).label} but has no open request")
    for order_sn, amount, parts in all_rows(ORDERS_THAT_DO_NOT_ADD_UP):
        detail = f"order {order_sn} has the amount {amount}, but its line items and shipping come to {parts}"
        yield Finding("line_items", order_sn, detail)
    for order_sn, goods_id in all_rows(LINE_ITEMS_UNLIKE_THEIR_ADJUSTMENTS):
        detail = f"order {order_sn} shows other returns or swaps of item {goods_id} than its adjustments made"
        yield Finding("returns", order_sn, detail)
    for order_sn, refunds, shown in all_rows(ORDERS_UNLIKE_THEIR_REFUNDS):
        yield Finding("wrong_refund", order_sn, f"order {order_sn} has refunds of {refunds}, but shows {shown}")
    for order_sn, amount in all_rows(REFUNDS_THAT_NOTHING_MOVES):
        yield Finding("stuck", order_sn, f"order {order_sn} has a pending refund of {amount} with no open request")


def all_rows(sql: str, after: object = BEFORE_ALL, database: str = ORDERS) -> Iterator[Any]:
    """Those of a statement that is paged by its first column."""
    while rows := query(database, sql, after=after, page=PAGE):
        yield from rows
        after = rows[-1][0]


def _stock_findings() -> Iterator[Finding]:
    for id, stock, frozen, sold, units, held, paid in all_rows(ITEMS_THAT_DISAGREE, after=0):
        if stock is None:
            yield Finding("item_missing", str(id), f"item {id} has orders but does not exist")
            continue
        if stock + frozen + sold != units:
            detail = f"item {id} has {stock} in stock + {frozen} frozen + {sold} sold, but {units} were stocked"
            yield Finding("units", str(id), detail)
        if frozen != held:
            yield Finding("frozen", str(id), f"item {id} has {frozen} frozen, but unpaid orders hold {held}")
        if sold != paid:
            yield Finding("sold", str(id), f"item {id} has {sold} sold, but paid orders hold {paid}")


def totals() -> dict[str, dict[str, Any]]:
    by_status = dict(query(ORDERS, "SELECT status, count(*) FROM orders GROUP BY status"))
    [units] = query(ORDERS, "SELECT sum(stock), sum(frozen_stock), sum(sold) FROM goods")
    return {
        "orders": {str(name): by_status.get(status, 0) for status, name in OrderStatus.choices},
        "units": {name: int(count or 0) for name, count in zip(("stock", "frozen", "sold"), units, strict=True)},
    }
