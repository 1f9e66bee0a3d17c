"""Where entries stand, as SQL whose cost does not grow with the line.

An entry that comes by arrival gets its position when it is made. A draw stores all its positions in `drawn_order`,
and they are copied into the entries' own rows as the line nears them. Rewriting a million entries at once would keep
the first winner waiting for half a minute.
"""

from orders.models import EntryStatus, Line

ENTRIES_PER_ROW = 100  # Of `drawn_order`. With more, PostgreSQL would store the ids out of line.
ROWS_PLACED_AT_ONCE = 20

IS_IN_ORDER = f"(line IS DISTINCT FROM '{Line.RAFFLE}' OR drawn_at IS NOT NULL)"  # Of an item.
WAITING_FOR_ITEM = f"entries WHERE goods_id = g.id AND status = {EntryStatus.WAITING}"


def draw_key(entry_id: str, beacon: str = "g.draw_beacon") -> str:
    """The published rule for the item `g`: the lowest key comes first. A raffle with no hash uses its seed alone."""
    sealed = f"g.entries_hash || ':' || coalesce({beacon}, '') || ':'"
    return f"sha256(convert_to(g.secret_seed || ':' || coalesce({sealed}, '') || {entry_id}, 'UTF8'))"


def drawn_position(entry_id: str) -> str:
    """Null if the draw of the item `g` does not have this entry."""
    return f"""(
        SELECT first_position + array_position(entry_ids, {entry_id}) - 1 FROM drawn_order
        WHERE goods_id = g.id AND first_key <= {draw_key(entry_id)} ORDER BY first_key DESC LIMIT 1
    )"""


# Of the entry `e` for the item `g`. It counts from 1 and never changes.
POSITION = f"""
    CASE WHEN NOT {IS_IN_ORDER} THEN NULL
        WHEN e.position IS NULL AND e.in_draw THEN {drawn_position("e.entry_id")}
        ELSE e.position
    END
"""

# The caller holds the item's lock.
PLACE_MORE = """
    WITH placed AS (
        UPDATE entries AS e SET position = d.first_position + drawn.number - 1
        FROM goods AS g, LATERAL (
            SELECT * FROM drawn_order WHERE goods_id = g.id AND first_position > g.placed_through
            ORDER BY first_position LIMIT %(rows)s
        ) AS d, unnest(d.entry_ids) WITH ORDINALITY AS drawn (entry_id, number)
        WHERE g.id = %(id)s AND e.entry_id = drawn.entry_id
        RETURNING e.position
    )
    UPDATE goods SET placed_through = coalesce((SELECT max(position) FROM placed), placed_through) WHERE id = %(id)s
"""


def head(columns: str, count: str, max_quantity: str) -> str:
    """The first `count` entries that wait for the item `g` and want at most `max_quantity`. `columns` has `position`.

    It merges the heads of the quantities that are wanted, and so never steps over entries that want more.
    With `=` in place of BETWEEN, the planner could walk the index of all positions, served ones included.
    Late arrivals do not count while a drawn entry, which stands before them, has no position in its row.
    """
    last = "CASE WHEN g.placed_through < g.entries_in_draw THEN g.placed_through ELSE 1::bigint << 62 END"
    return f"""
        WITH RECURSIVE wanted (quantity) AS (
            VALUES (0) UNION ALL
            SELECT (SELECT quantity FROM {WAITING_FOR_ITEM} AND quantity > wanted.quantity ORDER BY quantity LIMIT 1)
            FROM wanted WHERE quantity < {max_quantity}
        )
        SELECT first.* FROM wanted, LATERAL (
            SELECT * FROM (
                SELECT {columns} FROM {WAITING_FOR_ITEM} AND quantity BETWEEN wanted.quantity AND wanted.quantity
                ORDER BY quantity, position LIMIT {count}
            ) AS of_this_quantity
            WHERE position <= {last}
        ) AS first
        WHERE wanted.quantity BETWEEN 1 AND {max_quantity} ORDER BY position LIMIT {count}
    """
