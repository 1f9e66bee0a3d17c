"""Checks of drops and lines. Each comparison is made in one statement, and so in one snapshot."""

from collections.abc import Iterator
from typing import Any

from common.databases import ORDERS, query
from operations.audit.orders_side import all_rows
from operations.audit.report import Finding
from orders.line import places
from orders.line.documents import STATUS_NAMES
from orders.line.serving import order_key
from orders.line_items import HELD_UNITS, LINE_ITEMS
from orders.models import EntryStatus

# An order carries its entry's id in its key, so no two entries can pass with one order. Erasing a user removes keys.
# A swap can change an order's item, so only an order that was never adjusted must still have the entry's.
SERVED_WITHOUT_THEIR_ORDER = f"""
    SELECT e.entry_id::text, e.order_sn::text FROM entries AS e LEFT JOIN orders AS o USING (order_sn)
    WHERE e.entry_id > %(after)s AND e.status = {EntryStatus.SERVED} AND (
        o.user_id IS DISTINCT FROM e.user_id OR o.idempotency_key <> '{order_key("")}' || e.entry_id OR (
            (o.goods_id, o.quantity) IS DISTINCT FROM (e.goods_id, e.quantity)
            AND NOT EXISTS (SELECT FROM adjustment AS a WHERE a.order_sn = o.order_sn)
        )
    )
    ORDER BY e.entry_id LIMIT %(page)s
"""

ORDERED_BUT_NOT_SERVED = f"""
    SELECT e.entry_id::text, o.order_sn::text FROM entries AS e JOIN orders AS o
        ON (o.user_id, o.goods_id, o.quantity) = (e.user_id, e.goods_id, e.quantity)
        AND o.idempotency_key = '{order_key("")}' || e.entry_id
    WHERE e.entry_id > %(after)s AND e.status <> {EntryStatus.SERVED}
        AND o.created_at <= coalesce(e.finished_at, 'infinity')
    ORDER BY e.entry_id LIMIT %(page)s
"""

CHARGED_MORE_THAN_SHOWN = """
    SELECT e.entry_id::text, o.amount, e.price * e.quantity + coalesce(e.shipping, 0)
    FROM entries AS e JOIN orders AS o USING (order_sn)
    WHERE e.entry_id > %(after)s AND o.amount > e.price * e.quantity + coalesce(e.shipping, 0)
    ORDER BY e.entry_id LIMIT %(page)s
"""

LINES_THAT_DISAGREE = f"""
    SELECT * FROM (
        SELECT g.id, ARRAY[g.waiting, coalesce(g.smallest_entry, 0), g.entries_in_draw, g.entries_by_arrival] AS kept,
            coalesce(e.counts, '{{0, 0, 0, 0}}') AS found
        FROM goods AS g LEFT JOIN (
            SELECT goods_id AS id, ARRAY[
                count(*) FILTER (WHERE status = {EntryStatus.WAITING}),
                coalesce(min(quantity) FILTER (WHERE status = {EntryStatus.WAITING}), 0),
                count(*) FILTER (WHERE in_draw),
                count(position) FILTER (WHERE NOT in_draw)
            ] AS counts
            FROM entries GROUP BY goods_id
        ) AS e USING (id)
    ) AS lines
    WHERE id > %(after)s AND kept <> found ORDER BY id LIMIT %(page)s
"""

# Each drawn entry stands where the published rule puts it, both in the stored order and in its own row.
DRAWS_OUT_OF_ORDER = f"""
    SELECT g.id, count(*) FROM goods AS g, LATERAL (
        SELECT * FROM (
            SELECT entry_id, position, row_number() OVER (ORDER BY {places.draw_key("entry_id")}) AS by_rule
            FROM entries WHERE goods_id = g.id AND in_draw
        ) AS e FULL JOIN (
            SELECT entry_id, first_position + number - 1 AS stored
            FROM drawn_order, unnest(entry_ids) WITH ORDINALITY AS drawn (entry_id, number) WHERE goods_id = g.id
        ) AS d USING (entry_id)
    ) AS e
    WHERE g.id > %(after)s AND g.drawn_at IS NOT NULL AND (
        stored IS DISTINCT FROM by_rule OR position IS DISTINCT FROM CASE WHEN stored <= placed_through THEN stored END
    )
    GROUP BY g.id ORDER BY g.id LIMIT %(page)s
"""

# Lowering a limit, or adding an item, takes no order back. So only a buyer who has ordered since can be at fault.
BUYERS_OVER_A_DROPS_LIMIT = f"""
    SELECT min(o.order_sn::text), o.user_id, d.id, sum({HELD_UNITS}), d.limit_per_user
    FROM orders AS o, {LINE_ITEMS}, goods AS g, drops AS d
    WHERE g.id = li.goods_id AND d.id = g.drop_id AND d.limit_per_user IS NOT NULL AND {HELD_UNITS} > 0
    GROUP BY d.id, o.user_id
    HAVING sum({HELD_UNITS}) > d.limit_per_user AND max(o.created_at) > d.limit_since
        AND min(o.order_sn::text) > %(after)s
    ORDER BY 1 LIMIT %(page)s
"""


def findings() -> Iterator[Finding]:
    for entry_id, order_sn in all_rows(SERVED_WITHOUT_THEIR_ORDER):
        yield Finding("entry_order", entry_id, f"entry {entry_id} is served, but {order_sn} is not its order")
    for entry_id, order_sn in all_rows(ORDERED_BUT_NOT_SERVED):
        yield Finding("entry_order", entry_id, f"entry {entry_id} has the order {order_sn}, but is not served")
    for entry_id, amount, shown in all_rows(CHARGED_MORE_THAN_SHOWN):
        yield Finding("entry_price", entry_id, f"entry {entry_id} showed {shown}, but its order costs {amount}")
    for id, *counts in all_rows(LINES_THAT_DISAGREE, after=0):
        kept, found = ("{} waiting, for {} or more, {} in the draw and {} by arrival".format(*n) for n in counts)
        yield Finding("line", str(id), f"item {id} counts {kept}, but its entries are {found}")
    for id, count in all_rows(DRAWS_OUT_OF_ORDER, after=0):
        yield Finding("draw", str(id), f"{count} entries of item {id} are not where its draw's rule puts them")
    for _, user_id, drop_id, units, limit in all_rows(BUYERS_OVER_A_DROPS_LIMIT):
        yield Finding(
            "drop_limit", user_id, f"user {user_id!r} holds {units} of drop {drop_id}, whose limit is {limit}"
        )


def totals() -> dict[str, dict[str, Any]]:
    """Nothing for a shop that has never had an entry."""
    by_status = dict(query(ORDERS, "SELECT status, count(*) FROM entries GROUP BY status"))
    return {"entries": {name: by_status.get(status, 0) for status, name in STATUS_NAMES.items()}} if by_status else {}
