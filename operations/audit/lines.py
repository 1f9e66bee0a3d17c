"""Checks of drops and lines. Each comparison is made in one statement, and so in one snapshot."""

from collections.abc import Iterator
from typing import Any

from common.databases import ORDERS, query
from operations.audit.orders_side import FIRST_UUID
from operations.audit.report import Finding
from orders.line.documents import STATUS_NAMES
from orders.line.serving import order_key
from orders.models import EntryStatus, OrderStatus

PAGE = 10_000

# An order carries its entry's id in its key, so no two entries can pass with one order. Erasing a user removes keys.
SERVED_WITHOUT_THEIR_ORDER = f"""
    SELECT e.entry_id::text, e.order_sn::text FROM entries AS e LEFT JOIN orders AS o USING (order_sn)
    WHERE e.entry_id > %(after)s AND e.status = {EntryStatus.SERVED} AND (
        (o.user_id, o.goods_id, o.quantity) IS DISTINCT FROM (e.user_id, e.goods_id, e.quantity)
        OR o.idempotency_key <> '{order_key("")}' || e.entry_id
    )
    ORDER BY e.entry_id LIMIT %(page)s
"""

ORDERED_BUT_NOT_SERVED = f"""
    SELECT e.entry_id::text, o.order_sn::text FROM entries AS e JOIN orders AS o
        ON (o.user_id, o.goods_id) = (e.user_id, e.goods_id) AND o.idempotency_key = '{order_key("")}' || e.entry_id
    WHERE e.entry_id > %(after)s AND e.status <> {EntryStatus.SERVED}
        AND o.created_at <= coalesce(e.finished_at, 'infinity')
    ORDER BY e.entry_id LIMIT %(page)s
"""

LINES_THAT_DISAGREE = f"""
    SELECT g.id, g.waiting, g.entries_in_draw, g.entries_by_arrival,
        coalesce(e.waiting, 0), coalesce(e.in_draw, 0), coalesce(e.by_arrival, 0)
    FROM goods AS g LEFT JOIN (
        SELECT goods_id AS id, count(*) FILTER (WHERE status = {EntryStatus.WAITING}) AS waiting,
            count(*) FILTER (WHERE turn < 0) AS in_draw, count(*) FILTER (WHERE turn > 0) AS by_arrival
        FROM entries GROUP BY goods_id
    ) AS e USING (id)
    WHERE g.id > %(after)s AND (g.waiting, g.entries_in_draw, g.entries_by_arrival)
        <> (coalesce(e.waiting, 0), coalesce(e.in_draw, 0), coalesce(e.by_arrival, 0))
    ORDER BY g.id LIMIT %(page)s
"""

# Lowering a limit, or adding an item, takes no order back. So only a buyer who has ordered since can be at fault.
BUYERS_OVER_A_DROPS_LIMIT = f"""
    SELECT min(o.order_sn::text), o.user_id, d.id, sum(o.quantity), d.limit_per_user
    FROM drops AS d JOIN goods AS g ON g.drop_id = d.id JOIN orders AS o ON o.goods_id = g.id
    WHERE d.limit_per_user IS NOT NULL AND o.status NOT IN ({OrderStatus.CLOSED}, {OrderStatus.REFUNDED})
    GROUP BY d.id, o.user_id
    HAVING sum(o.quantity) > d.limit_per_user AND max(o.created_at) > d.limit_since
        AND min(o.order_sn::text) > %(after)s
    ORDER BY 1 LIMIT %(page)s
"""


def findings() -> Iterator[Finding]:
    for entry_id, order_sn in _rows(SERVED_WITHOUT_THEIR_ORDER, FIRST_UUID):
        yield Finding("entry_order", entry_id, f"entry {entry_id} is served, but {order_sn} is not its order")
    for entry_id, order_sn in _rows(ORDERED_BUT_NOT_SERVED, FIRST_UUID):
        yield Finding("entry_order", entry_id, f"entry {entry_id} has the order {order_sn}, but is not served")
    for id, *counts in _rows(LINES_THAT_DISAGREE, 0):
        kept, found = ("{} waiting, {} in the draw and {} by arrival".format(*n) for n in (counts[:3], counts[3:]))
        yield Finding("line", str(id), f"item {id} counts {kept}, but its entries are {found}")
    for _, user_id, drop_id, units, limit in _rows(BUYERS_OVER_A_DROPS_LIMIT, FIRST_UUID):
        yield Finding(
            "drop_limit", user_id, f"user {user_id!r} holds {units} of drop {drop_id}, whose limit is {limit}"
        )


def totals() -> dict[str, dict[str, Any]]:
    """Nothing for a shop that has never had an entry."""
    by_status = dict(query(ORDERS, "SELECT status, count(*) FROM entries GROUP BY status"))
    return {"entries": {name: by_status.get(status, 0) for status, name in STATUS_NAMES.items()}} if by_status else {}


def _rows(sql: str, after: object) -> Iterator[Any]:
    while rows := query(ORDERS, sql, after=after, page=PAGE):
        yield from rows
        after = rows[-1][0]
