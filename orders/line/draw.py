"""A raffle's draw. Each entry gets its turn from the seed when it is made, so drawing moves no entry.

What is left to do at the start is to wait for the last entries, mark the positions, and publish the seed.
"""

import hashlib
from typing import NamedTuple

from common.databases import ORDERS, query, transactional
from common.refusals import Code, Refusal
from orders.models import Entry, Goods, Line

LOCK_TIMEOUT_MS = 500
FIRST_TURN = -(2**63)
ENTRIES_PER_MARK = 32  # At most, on average: reading a position counts half as many.
ENTRIES_PER_STATEMENT = 2**20  # Counted in about a second, far within the statement timeout.

IS_DUE = f"line = '{Line.RAFFLE}' AND drawn_at IS NULL AND starts_at <= clock_timestamp()"

LOCK_IF_DUE = f"SELECT entries_in_draw FROM goods WHERE id = %(id)s AND {IS_DUE} FOR NO KEY UPDATE"

# Turns are spread evenly, so equal ranges of them hold about equally many entries and nothing has to be sorted.
# A bitmap scan reads the table's pages once and in order, where an index scan would jump about.
MARK_POSITIONS = """
    SET LOCAL enable_bitmapscan = on;
    SET LOCAL enable_indexscan = off;
    SET LOCAL work_mem = '32MB';
    WITH ranges AS (
        SELECT min(turn) AS turn, count(*) AS entries FROM entries
        WHERE goods_id = %(id)s AND turn BETWEEN %(first)s AND %(last)s GROUP BY turn >> %(shift)s
    ), marked AS (
        INSERT INTO draw_mark (goods_id, turn, entries_before)
        SELECT %(id)s, turn, %(before)s + sum(entries) OVER (ORDER BY turn) - entries FROM ranges
        ON CONFLICT (goods_id, turn) DO UPDATE SET entries_before = excluded.entries_before
    )
    SELECT coalesce(sum(entries), 0)::bigint FROM ranges
"""

PUBLISH = f"""
    UPDATE goods SET drawn_at = clock_timestamp() WHERE id = %(id)s AND {IS_DUE} AND entries_in_draw = %(counted)s
    RETURNING id
"""


class Page(NamedTuple):
    entry_ids: list[str]
    has_more: bool


def draw_key(seed: str, entry_id: str) -> bytes:
    """The published rule: the lowest comes first."""
    return hashlib.sha256(f"{seed}:{entry_id}".encode()).digest()


def turn_in_draw(seed: str, entry_id: str) -> int:
    """The key's first 63 bits, made negative. Turns are unique, so they order entries as the whole keys do.

    Should two entries get the same, the later one's transaction runs again, with a new id.
    """
    return FIRST_TURN + (int.from_bytes(draw_key(seed, entry_id)[:8]) >> 1)


def draw(goods_id: int) -> bool:
    """Whether this call published it. Any number of workers may try at once, or die on the way."""
    if (entries := _close(goods_id)) is None:
        return False
    shift = 63 - (entries // ENTRIES_PER_MARK).bit_length()
    width = 2**63 >> (entries // ENTRIES_PER_STATEMENT).bit_length()
    counted = 0
    for first in range(FIRST_TURN, 0, width):
        counted += _mark_positions(goods_id, first, first + width - 1, shift, counted)
    return _publish(goods_id, counted)


def drawn_entries(item: Goods, after: str | None, count: int) -> Page:
    """In the drawn order, from the one after the entry with this id."""
    if item.draw_seed is None:
        raise Refusal(Code.NOT_DRAWN, "The item has had no draw.")
    entries = Entry.objects.filter(goods=item, turn__lt=0).order_by("turn")
    if after is not None:
        entries = entries.filter(turn__gt=turn_in_draw(item.draw_seed, after))
    entry_ids = [str(entry_id) for entry_id in entries.values_list("entry_id", flat=True)[: count + 1]]
    return Page(entry_ids[:count], len(entry_ids) > count)


@transactional(ORDERS, LOCK_TIMEOUT_MS)
def _close(goods_id: int) -> int | None:
    """Whoever holds the item's lock after this finds that the start has passed, so the draw's entries are fixed."""
    rows = query(ORDERS, LOCK_IF_DUE, id=goods_id)
    return rows[0][0] if rows else None


@transactional(ORDERS, LOCK_TIMEOUT_MS)
def _mark_positions(goods_id: int, first: int, last: int, shift: int, before: int) -> int:
    [(entries,)] = query(ORDERS, MARK_POSITIONS, id=goods_id, first=first, last=last, shift=shift, before=before)
    return int(entries)


@transactional(ORDERS, LOCK_TIMEOUT_MS)
def _publish(goods_id: int, counted: int) -> bool:
    return bool(query(ORDERS, PUBLISH, id=goods_id, counted=counted))
