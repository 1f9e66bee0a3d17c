"""Where entries stand, as SQL whose cost does not grow with the line."""

from orders.models import EntryStatus, Line

# Of the entry `e` for the item `g`. It counts from 1 and never changes.
POSITION = f"""
    CASE WHEN g.line = '{Line.RAFFLE}' AND g.drawn_at IS NULL THEN NULL
        WHEN e.turn > 0 THEN g.entries_in_draw + e.turn
        WHEN e.turn < 0 THEN (
            SELECT entries_before + (
                SELECT count(*) FROM entries AS near WHERE near.goods_id = g.id AND near.turn BETWEEN m.turn AND e.turn
            )
            FROM (
                SELECT * FROM draw_mark WHERE goods_id = g.id AND draw_mark.turn <= e.turn ORDER BY turn DESC LIMIT 1
            ) AS m
        )
    END
"""

IS_IN_ORDER = f"(line <> '{Line.RAFFLE}' OR drawn_at IS NOT NULL)"  # Of an item.
WAITING_FOR_ITEM = f"entries WHERE goods_id = g.id AND status = {EntryStatus.WAITING}"


def head(columns: str, count: str, max_quantity: str) -> str:
    """The first `count` entries that wait for the item `g` and want at most `max_quantity`. `columns` has `turn`.

    It merges the heads of the quantities that are wanted, and so never steps over entries that want more.
    With `=` in place of BETWEEN, the planner could walk the index of all turns, served ones included.
    """
    return f"""
        WITH RECURSIVE wanted (quantity) AS (
            VALUES (0) UNION ALL
            SELECT (SELECT quantity FROM {WAITING_FOR_ITEM} AND quantity > wanted.quantity ORDER BY quantity LIMIT 1)
            FROM wanted WHERE quantity < {max_quantity}
        )
        SELECT first.* FROM wanted, LATERAL (
            SELECT {columns} FROM {WAITING_FOR_ITEM} AND quantity BETWEEN wanted.quantity AND wanted.quantity
            ORDER BY quantity, turn LIMIT {count}
        ) AS first
        WHERE wanted.quantity BETWEEN 1 AND {max_quantity} ORDER BY turn LIMIT {count}
    """
