"""One entry for each person: an entry holds its card's fingerprint, and the identities that the shop gave.

Only hashes are stored, salted for the drop. The entry lists its own, and `entry_identity` leads from each to the entry
that took it last. That entry's status says whether it still holds it, so leaving a line writes nothing here.
Everything but erasure runs under the drop's lock.
"""

import hashlib
from collections.abc import Collection, Iterable

from common.databases import ORDERS, as_array, query
from orders.models import EntryStatus

FIND_HOLDERS = f"""
    SELECT wanted, e.user_id FROM unnest(%(hashes)s::text[]) AS wanted,
        LATERAL (SELECT entry_id FROM entry_identity WHERE hash = wanted::uuid LIMIT 1) AS taken,
        LATERAL (SELECT * FROM entries WHERE entry_id = taken.entry_id LIMIT 1) AS e
    WHERE e.status IN ({EntryStatus.WAITING}, {EntryStatus.SERVED}) OR e.barred
"""

_TAKE = "INSERT INTO entry_identity (hash, entry_id) {} ON CONFLICT (hash) DO UPDATE SET entry_id = excluded.entry_id"
_OF_ENTRIES = """
    unnest(%(entry_ids)s::uuid[]) AS id, unnest((SELECT identities FROM entries WHERE entry_id = id)) AS own (hash)
"""
TAKE = _TAKE.format("SELECT * FROM unnest(%(hashes)s::uuid[], %(entry_ids)s::uuid[])")
TAKE_BACK = _TAKE.format(f"SELECT DISTINCT ON (hash) hash, id FROM {_OF_ENTRIES}")
FORGET = f"""
    DELETE FROM entry_identity
    WHERE hash = ANY (ARRAY(SELECT hash FROM {_OF_ENTRIES})) AND entry_id = ANY (%(entry_ids)s::uuid[])
"""


def salted(hashes: Iterable[str], goods_id: int, drop_id: int | None) -> list[str]:
    """So that nobody can follow a person from one drop to the next."""
    salt = f"drop {drop_id}" if drop_id else f"item {goods_id}"
    return [hashlib.blake2b(f"{salt}:{each}".encode(), digest_size=16).hexdigest() for each in hashes]


class Holders:
    """Which buyers hold a batch's hashes."""

    def __init__(self, hashes: Collection[str]) -> None:
        self._buyers: dict[str, str] = dict(query(ORDERS, FIND_HOLDERS, hashes=as_array(hashes))) if hashes else {}
        self._taken: dict[str, str] = {}

    def has_another(self, hashes: Iterable[str], user_id: str) -> bool:
        return any(self._buyers.get(each, user_id) != user_id for each in hashes)

    def take(self, hashes: Iterable[str], user_id: str, entry_id: str) -> None:
        """What a served entry of the same buyer holds stays with it, or cancelling the new one would free it."""
        for each in hashes:
            if each not in self._buyers:
                self._buyers[each], self._taken[each] = user_id, entry_id

    def write(self) -> None:
        if self._taken:
            query(ORDERS, TAKE, hashes=as_array(self._taken), entry_ids=as_array(self._taken.values()))


def take_back(entry_ids: Collection[str]) -> None:
    """For entries that are barred. Another may have taken their hashes since they were withdrawn."""
    if entry_ids:
        query(ORDERS, TAKE_BACK, entry_ids=as_array(entry_ids))


def forget(entry_ids: Collection[str]) -> None:
    """Before these entries' own lists are replaced or erased."""
    if entry_ids:
        query(ORDERS, FORGET, entry_ids=as_array(entry_ids))
