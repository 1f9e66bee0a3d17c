"""Checks within the orders database. Each comparison is made in one statement, and so in one snapshot."""

from collections.abc import Iterator
from typing import Any

from common.databases import ORDERS, query
from common.messaging.outbox.models import FINISHED
from operations.audit.report import Finding
from orders.documents import STATUS_NAMES
from orders.models import OrderStatus
from orders.outbox import kinds

PAGE = 10_000
FIRST_UUID = "00000000-0000-0000-0000-000000000000"

_ENDED = f"status IN ({OrderStatus.CLOSED}, {OrderStatus.REFUNDED})"

ITEMS_THAT_DISAGREE = f"""
    WITH held AS (
        SELECT goods_id AS id,
            coalesce(sum(quantity) FILTER (WHERE paid_at IS NULL AND NOT {_ENDED}), 0) AS frozen,
            coalesce(sum(quantity) FILTER (WHERE paid_at IS NOT NULL AND NOT ({_ENDED} AND restock)), 0) AS sold
        FROM orders GROUP BY goods_id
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

# A declined order needs no message, nor does a buyer at checkout: a constraint gives each a close_at for the sweep.
ORDERS_THAT_NOTHING_MOVES = f"""
    SELECT order_sn::text, status FROM orders AS o
    WHERE order_sn > %(after)s
        AND (status IN ({OrderStatus.PENDING}, {OrderStatus.REVERSING})
            OR status = {OrderStatus.AWAITING_BUYER} AND payment_url IS NULL)
        AND (
            SELECT id FROM local_message AS m WHERE m.id = o.shared_message_id AND o.version = 1
                AND m.status NOT IN {FINISHED}
        ) IS NULL
        AND (
            SELECT id FROM local_message AS m
            WHERE m.message_id = o.order_sn::text || CASE o.status
                    WHEN {OrderStatus.PENDING} THEN ':{kinds.PAY}:' || o.attempt
                    WHEN {OrderStatus.REVERSING} THEN ':{kinds.REVERSE}:1' ELSE ':{kinds.EXPIRE}:1' END
                AND m.status NOT IN {FINISHED}
        ) IS NULL
    ORDER BY order_sn LIMIT %(page)s
"""


def stock_findings() -> Iterator[Finding]:
    after = 0
    while rows := query(ORDERS, ITEMS_THAT_DISAGREE, after=after, page=PAGE):
        for id, stock, frozen, sold, units, held, paid in rows:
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
        after = rows[-1][0]


def stuck_findings() -> Iterator[Finding]:
    after = FIRST_UUID
    while rows := query(ORDERS, ORDERS_THAT_NOTHING_MOVES, after=after, page=PAGE):
        for order_sn, status in rows:
            yield Finding("stuck", order_sn, f"order {order_sn} is {STATUS_NAMES[status]} but has no open request")
        after = rows[-1][0]


def totals() -> dict[str, dict[str, Any]]:
    by_status = dict(query(ORDERS, "SELECT status, count(*) FROM orders GROUP BY status"))
    [units] = query(ORDERS, "SELECT sum(stock), sum(frozen_stock), sum(sold) FROM goods")
    return {
        "orders": {name: by_status.get(status, 0) for status, name in STATUS_NAMES.items()},
        "units": {name: int(count or 0) for name, count in zip(("stock", "frozen", "sold"), units, strict=True)},
    }
