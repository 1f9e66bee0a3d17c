"""Keeping one item of a batch from failing or holding up the others."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import TypeVar

from common.databases import ignoring_lock_timeout, query_in_transaction

T = TypeVar("T")
K = TypeVar("K")
R = TypeVar("R")

LOCKED_ROWS = """
    WITH free AS MATERIALIZED (
        SELECT {column} FROM {table} WHERE {column} = ANY (%(keys)s::{type}[]) FOR NO KEY UPDATE SKIP LOCKED
    )
    SELECT {column}::text FROM {table}
    WHERE {column} = ANY (%(keys)s::{type}[]) AND {column} NOT IN (SELECT {column} FROM free)
"""


def halving(
    handle: Callable[[Sequence[T]], Sequence[R]],
    items: Sequence[T],
    *,
    may_be_one_item: Callable[[Exception], bool],
    failed: Callable[[Sequence[T], Exception], Sequence[R]],
) -> list[R]:
    """Handle a batch, and halve it after an error that one item may have caused, until that item stands alone.

    `failed` gives the results for that item, or for a whole part after any other error.
    """
    try:
        return list(handle(items))
    except Exception as error:
        if len(items) < 2 or not may_be_one_item(error):
            return list(failed(items, error))
    results: list[R] = []
    for half in items[: len(items) // 2], items[len(items) // 2 :]:
        results += halving(handle, half, may_be_one_item=may_be_one_item, failed=failed)
    return results


def around_locks(
    handle: Callable[[Sequence[T]], R],
    items: Sequence[T],
    key: Callable[[T], K],
    locked: Callable[[list[K]], Collection[K]],
) -> tuple[R, list[T]]:
    """Run a transaction over a batch. After a lock timeout, run it again without the items whose keys are locked.

    Returns its result, and the items that were left out.
    """
    with ignoring_lock_timeout():
        return handle(items), []
    keys = locked([key(item) for item in items])
    return handle([item for item in items if key(item) not in keys]), [item for item in items if key(item) in keys]


def locked_rows(alias: str, table: str, column: str, sql_type: str, keys: Sequence[object]) -> set[str]:
    """The keys, as text, of those rows that another transaction has locked."""
    sql = LOCKED_ROWS.format(table=table, column=column, type=sql_type)
    return {key for (key,) in query_in_transaction(alias, sql, keys=list(keys))}


def grouped(pairs: Iterable[tuple[K, T]]) -> dict[K, list[T]]:
    """The values by key, in their order. Any other key gives an empty list."""
    groups = defaultdict(list)
    for key, value in pairs:
        groups[key].append(value)
    return groups
