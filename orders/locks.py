"""Locking items for intake and for their lines: drops by id, then items by id."""

# An item is locked only together with its drop, if it has one. PostgreSQL checks that again on the row that it
# locks, so an item that has just joined another drop is left out.
_LOCK_ITEMS = """
    WITH locked_drops AS MATERIALIZED (
        SELECT id FROM drops
        WHERE id = ANY (ARRAY(SELECT drop_id FROM goods WHERE id = ANY (%(ids)s::bigint[]) AND {condition}))
        ORDER BY id FOR NO KEY UPDATE {skip}
    )
    SELECT id FROM goods
    WHERE id = ANY (%(ids)s::bigint[]) AND {condition}
        AND (drop_id IS NULL OR drop_id = ANY (ARRAY(SELECT id FROM locked_drops)))
    ORDER BY id FOR NO KEY UPDATE {skip}
"""


def lock_items(condition: str, count: int) -> str:
    """SQL that locks those of the `count` items in `ids` that meet the condition, and gives their ids.

    With several items in the batch, SKIP LOCKED keeps one locked item from stalling the rest.
    """
    return _LOCK_ITEMS.format(condition=condition, skip="SKIP LOCKED" if count > 1 else "")
