"""A raffle's draw: close the entries, publish the hash of their list, wait for the beacon, and store the order.

Each step is one transaction and gives the same result whoever runs it. So any number of workers may try at once, or
die on the way. A large raffle's steps sort without the item's lock. A small one takes all steps at once, under it.
"""

import hashlib
from collections.abc import Callable
from datetime import datetime
from typing import NamedTuple

from django.db.models import F, QuerySet

from common.databases import ORDERS, query, transactional
from common.outbound import drand
from common.postgres.deadline import ROLE_SECONDS, answer_deadline
from common.refusals import Code, Refusal
from orders import events
from orders.items.item_documents import item_document
from orders.line import places
from orders.models import Goods, Line
from orders.models.goods import DrawRule

LOCK_TIMEOUT_MS = 500
BEACON_DELAY_SECONDS = 60  # At least, from the hash to the round.
SMALL_RAFFLE = 1000  # Entries. Sorting them takes less time than two more transactions would.
HASHED_AT_ONCE = 20_000
SORTED_PER_SECOND = 20_000  # By the slowest server that is waited for. An ordinary one is 20 times as fast.

_ROUND_NOW = f"(floor((extract(epoch FROM clock_timestamp()) - {drand.GENESIS}) / {drand.PERIOD_SECONDS})::bigint + 1)"

IS_CALLED_OFF = "coalesce(ends_at <= starts_at, false)"
IS_DUE = f"""
    line = '{Line.RAFFLE}' AND drawn_at IS NULL AND starts_at <= clock_timestamp() AND NOT {IS_CALLED_OFF}
    AND coalesce(draw_round, 0) <= {_ROUND_NOW}
"""

LOCK_IF_DUE = f"""
    SELECT id, secret_seed, entries_in_draw, draw_rule, entries_hash, draw_round FROM goods
    WHERE id = %(id)s AND {IS_DUE} FOR NO KEY UPDATE
"""

# A raffle that nobody entered can be postponed, and entered, between two steps.
_IS_UNCHANGED = f"id = %(id)s AND {IS_DUE} AND secret_seed = %(seed)s AND entries_in_draw = %(entries)s"

# A bitmap scan reads the table's pages once and in order. A sort that outgrows its memory goes on on disk.
PREPARE_TO_SORT = """
    SET LOCAL statement_timeout = %(milliseconds)s;
    SET LOCAL enable_bitmapscan = on;
    SET LOCAL work_mem = '32MB';
    SELECT pg_try_advisory_xact_lock(hashtextextended('seckill draw: ' || %(step)s, %(id)s))
"""

OPEN_THE_LIST = """
    DECLARE list NO SCROLL CURSOR FOR
    SELECT entry_id::text FROM (SELECT entry_id FROM entries WHERE goods_id = %(id)s AND in_draw) AS e
    ORDER BY e.entry_id
"""
FETCH = "FETCH %(count)s FROM list"

# The round after the next, since the current one began up to a period ago and this has yet to be committed.
SEAL = f"""
    UPDATE goods SET entries_hash = %(hash)s,
        draw_round = CASE WHEN draw_rule = '{DrawRule.BEACON}' THEN {_ROUND_NOW} + %(rounds)s + 2 END
    WHERE {_IS_UNCHANGED} AND entries_hash IS NULL RETURNING id
"""

STORE_THE_ORDER = f"""
    INSERT INTO drawn_order (goods_id, first_position, first_key, entry_ids)
    SELECT %(id)s, min(position), (array_agg(key) FILTER (WHERE mod(position - 1, {places.ENTRIES_PER_ROW}) = 0))[1],
        array_agg(entry_id ORDER BY position)
    FROM (
        SELECT entry_id, key, row_number() OVER (ORDER BY key) AS position FROM (
            SELECT entry_id, {places.draw_key("entry_id", "%(beacon)s::text")} AS key
            FROM goods AS g JOIN entries ON goods_id = g.id WHERE g.id = %(id)s AND in_draw
        ) AS keyed
    ) AS drawn
    GROUP BY (position - 1) / {places.ENTRIES_PER_ROW}
    ON CONFLICT DO NOTHING
"""

PUBLISH = f"UPDATE goods SET drawn_at = clock_timestamp(), draw_beacon = %(beacon)s WHERE {_IS_UNCHANGED} RETURNING id"

READ_DRAWN = f"""
    WITH wanted AS MATERIALIZED (
        SELECT CASE WHEN %(after)s::uuid IS NULL THEN 0 ELSE {places.drawn_position("%(after)s::uuid")} END AS after
        FROM goods AS g WHERE id = %(id)s
    )
    SELECT entry_id::text FROM wanted, drawn_order, unnest(entry_ids) WITH ORDINALITY AS drawn (entry_id, number)
    WHERE goods_id = %(id)s AND first_position BETWEEN after - {places.ENTRIES_PER_ROW} AND after + %(count)s
        AND first_position + number - 1 > after
    ORDER BY first_position, number LIMIT %(count)s
"""


class _Raffle(NamedTuple):
    id: int
    seed: str
    entries: int
    rule: str
    entries_hash: str | None
    round_number: int | None
    beacon: str | None = None

    @property
    def needs_sealing(self) -> bool:
        return self.rule != DrawRule.UNSEALED and self.entries_hash is None


class DrawnIds(NamedTuple):
    entry_ids: list[str]
    has_more: bool


def draw(goods_id: int, signature_of: Callable[[int], str]) -> None:
    """Take the steps that are due. Raises BeaconUnavailable if `signature_of` a round does: there is no fallback."""
    if (raffle := _close(goods_id)) is None:
        return
    if raffle.needs_sealing and (not _sort_unlocked(_seal, raffle) or raffle.rule == DrawRule.BEACON):
        return
    if raffle.round_number is not None:
        raffle = raffle._replace(beacon=signature_of(raffle.round_number))
    _sort_unlocked(_store_and_publish, raffle)


def overdue(before: datetime) -> QuerySet[Goods]:
    """The raffles that should have been drawn by then. One that has a `draw_round` lacks its beacon."""
    last_round = (before.timestamp() - drand.GENESIS) // drand.PERIOD_SECONDS + 1
    started = Goods.objects.filter(line=Line.RAFFLE, drawn_at=None, starts_at__lt=before)
    return (
        started.exclude(ends_at__lte=F("starts_at"))
        .exclude(draw_round__gt=last_round)
        .exclude(draw_round__isnull=False, ends_at__lt=before)
    )


def drawn_entries(item: Goods, after: str | None, count: int) -> DrawnIds:
    """In the drawn order, from the one after the entry with this id."""
    if item.draw_seed is None:
        raise Refusal(Code.NOT_DRAWN, "The item has had no draw.")
    entry_ids = [entry_id for (entry_id,) in query(ORDERS, READ_DRAWN, id=item.id, after=after, count=count + 1)]
    return DrawnIds(entry_ids[:count], len(entry_ids) > count)


@transactional(ORDERS, LOCK_TIMEOUT_MS)
def _close(goods_id: int) -> _Raffle | None:
    """Returns the raffle if it has steps left.

    Whoever holds the item's lock after this finds that the start has passed, so the draw's entries are fixed.
    """
    if not (rows := query(ORDERS, LOCK_IF_DUE, id=goods_id)):
        return None
    raffle = _Raffle(*rows[0])
    if raffle.entries > SMALL_RAFFLE or raffle.rule == DrawRule.BEACON:
        return raffle
    if not raffle.needs_sealing or _seal(raffle):
        _store_and_publish(raffle)
    return None


@transactional(ORDERS, LOCK_TIMEOUT_MS)
def _sort_unlocked(step: Callable[[_Raffle], bool], raffle: _Raffle) -> bool:
    """Allows the step as long as its entries may take. Returns False if another worker is at it, or has done it.

    Each step has its own advisory lock, or a worker that came late to seal could turn away the one that had sealed.
    """
    seconds = ROLE_SECONDS + raffle.entries / SORTED_PER_SECOND
    milliseconds = round((seconds - 2) * 1000)
    [(is_ours,)] = query(ORDERS, PREPARE_TO_SORT, id=raffle.id, step=step.__name__, milliseconds=milliseconds)
    with answer_deadline(seconds):
        return bool(is_ours and step(raffle))


def _seal(raffle: _Raffle) -> bool:
    digest = hashlib.sha256()
    rows = query(ORDERS, f"{OPEN_THE_LIST}; {FETCH}", id=raffle.id, count=HASHED_AT_ONCE)
    while rows:
        digest.update("".join([f"{entry_id}\n" for (entry_id,) in rows]).encode())
        rows = query(ORDERS, FETCH, count=HASHED_AT_ONCE) if len(rows) == HASHED_AT_ONCE else []
    rounds = BEACON_DELAY_SECONDS // drand.PERIOD_SECONDS
    return bool(query(ORDERS, SEAL, hash=digest.hexdigest(), rounds=rounds, **raffle._asdict()))


def _store_and_publish(raffle: _Raffle) -> bool:
    # With one entry or more, the list can no longer change, so its order can be stored before the item is locked.
    if not query(ORDERS, f"{STORE_THE_ORDER}; {PUBLISH}" if raffle.entries else PUBLISH, **raffle._asdict()):
        return False
    query(ORDERS, places.PLACE_MORE, id=raffle.id, rows=places.ROWS_PLACED_AT_ONCE)
    if events.wanted():
        events.publish([events.event("item", raffle.id, 1, item_document(Goods.objects.get(id=raffle.id)), "drawn")])
    return True
