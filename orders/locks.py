"""Taking locks in the one order that cannot deadlock: orders by number, then drops by id, then items by id."""

import time
from collections.abc import Collection

BUSY_SECONDS = 0.5  # Then intake waits for the item again.

# An item is locked only together with its drop, if it has one. PostgreSQL checks that again on the row that it
# locks, so an item that has just joined another drop is left out.
_LOCK_ITEMS = """
    WITH locked_drops AS MATERIALIZED (
        SELECT id FROM drops
        WHERE id = ANY (ARRAY(SELECT drop_id FROM goods WHERE id = ANY (%({ids})s::bigint[]) AND {condition}))
        ORDER BY id FOR NO KEY UPDATE {skip}
    )
    SELECT id FROM goods
    WHERE id = ANY (%({ids})s::bigint[]) AND {condition}
        AND (drop_id IS NULL OR drop_id = ANY (ARRAY(SELECT id FROM locked_drops)))
    ORDER BY id FOR NO KEY UPDATE {skip}
"""


def wait_for_items(condition: str, ids: str = "ids") -> str:
    """SQL that locks those items in the parameter `ids` that meet the condition, and gives their ids."""
    return _LOCK_ITEMS.format(condition=condition, ids=ids, skip="")


def take_free_items(condition: str, ids: str = "ids") -> str:
    """As `wait_for_items`, but it leaves out the items that someone else holds."""
    return _LOCK_ITEMS.format(condition=condition, ids=ids, skip="SKIP LOCKED")


def lock_items(condition: str, count: int) -> str:
    """With several items in the batch, one that is locked must not stall the rest."""
    return take_free_items(condition) if count > 1 else wait_for_items(condition)


class BusyItems:
    """The items that intake does not wait for, because a wait for them has just timed out.

    A cart needs all its locks at once, so intake normally waits for each in turn: if it skipped locked items, a cart of
    two hot ones would starve. But an item that stays locked must not hold up the others. So after a timeout the batch's
    items are taken only if they are free, and each that proves free is waited for again.
    """

    def __init__(self) -> None:
        self._ids: set[int] = set()
        self._until = 0.0

    def among(self, ids: Collection[int]) -> set[int]:
        """A batch for one item always waits, since it has no other to hold up."""
        return self._ids.intersection(ids) if len(ids) > 1 and time.monotonic() < self._until else set()

    def timed_out(self, ids: Collection[int]) -> None:
        self._ids = (self._ids if time.monotonic() < self._until else set()).union(ids)
        self._until = time.monotonic() + BUSY_SECONDS

    def proved_free(self, ids: Collection[int]) -> None:
        self._ids = self._ids.difference(ids)
