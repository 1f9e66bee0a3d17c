"""How an entry leaves its line."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from common.databases import ORDERS, as_array, as_json, ignoring_lock_timeout, query, transactional
from common.refusals import Code, Refusal
from common.web.batcher import Later
from orders import events
from orders.line import draw, identities, places
from orders.line.documents import STATUS_NAMES, EntryDocument, announce, entry_not_found, read_entries
from orders.locks import lock_items
from orders.models import EntryStatus
from orders.models.entry import CancelledBy
from orders.taking.intake import LOCK_TIMEOUT_MS

_FINISHED = tuple(status.value for status in EntryStatus if status != EntryStatus.WAITING)

# An entry that leaves before its raffle closes leaves the draw too. From then on, the draw lists it whatever it does.
# The guard names the finished states, not the open one, so that the planner cannot choose a partial index.
FINISH = f"""
    WITH finished AS (
        UPDATE entries AS e SET status = r.status, order_sn = r.order_sn, reason = r.reason, barred = r.barred,
            cancelled_by = r.cancelled_by, cancelled_by_name = r.cancelled_by_name,
            version = version + 1, finished_at = statement_timestamp(),
            in_draw = in_draw AND NOT (
                SELECT drawn_at IS NULL AND entries_hash IS NULL
                    AND (statement_timestamp() < starts_at OR {draw.IS_CALLED_OFF})
                FROM goods WHERE id = e.goods_id
            )
        FROM jsonb_to_recordset(%(rows)s) AS r (
            entry_id uuid, status smallint, order_sn uuid, reason text, cancelled_by text, cancelled_by_name text,
            barred bool
        )
        WHERE e.entry_id = r.entry_id AND e.status NOT IN {_FINISHED}
        RETURNING e.entry_id, e.goods_id, e.status, NOT e.in_draw AND e.position IS NULL AS is_withdrawn
    ), counted AS (
        UPDATE goods SET waiting = waiting - gone.entries, entries_in_draw = entries_in_draw - gone.withdrawn
        FROM (
            SELECT goods_id, count(*) AS entries, count(*) FILTER (WHERE is_withdrawn) AS withdrawn
            FROM finished GROUP BY goods_id
        ) AS gone
        WHERE id = gone.goods_id
    )
    SELECT entry_id::text, goods_id, status FROM finished
"""

NOTE_SMALLEST_ENTRIES = f"""
    UPDATE goods AS g SET smallest_entry = (SELECT quantity FROM {places.WAITING_FOR_ITEM} ORDER BY quantity LIMIT 1)
    WHERE id = ANY (%(ids)s::bigint[])
"""

# A fake buyer who withdrew, or won, a moment before the shop acted must not be able to return.
BAR_THE_FINISHED = f"""
    UPDATE entries AS e SET barred = true, reason = r.reason, cancelled_by_name = r.cancelled_by_name,
        cancelled_by = CASE WHEN e.status = {EntryStatus.CANCELLED} THEN r.cancelled_by END, version = version + 1
    FROM jsonb_to_recordset(%(rows)s) AS r (entry_id uuid, reason text, cancelled_by text, cancelled_by_name text)
    WHERE e.entry_id = r.entry_id AND e.status IN ({EntryStatus.CANCELLED}, {EntryStatus.SERVED}) AND NOT e.barred
    RETURNING e.entry_id::text, e.status
"""

FIND_THEIR_ITEMS = "SELECT entry_id::text, goods_id FROM entries WHERE entry_id = ANY (%(entry_ids)s::uuid[])"


class Departure(NamedTuple):
    entry_id: str
    status: EntryStatus = EntryStatus.CANCELLED
    order_sn: str | None = None
    reason: str | None = None
    cancelled_by: CancelledBy | None = None
    cancelled_by_name: str | None = None
    barred: bool = False


def finish(departures: Sequence[Departure]) -> int:
    """The caller holds the items' locks. Returns how many of the entries were still waiting."""
    finished = query(ORDERS, FINISH, rows=as_json([each._asdict() for each in departures])) if departures else []
    if finished:
        query(ORDERS, NOTE_SMALLEST_ENTRIES, ids=as_array({goods_id for _, goods_id, _ in finished}))
    for status, count in Counter(status for *_, status in finished).items():
        events.count_after_commit(f"entries.{STATUS_NAMES[status]}", count)
    announce([entry_id for entry_id, *_ in finished])
    return len(finished)


def cancel_each(departures: Sequence[Departure]) -> list[EntryDocument | Refusal | Later]:
    """For each, the entry as it then stands. Asking again is harmless. LATER means that its item is locked."""
    with ignoring_lock_timeout():
        return _cancel_each(departures)
    return [Later.LATER] * len(departures)


@transactional(ORDERS)
def cancel_as_staff(entry_id: str, name: str, reason: str | None, bar: bool) -> bool:
    """Returns whether that changed it. With `bar`, its buyer cannot enter the item or its drop again."""
    items = [goods_id for _, goods_id in query(ORDERS, FIND_THEIR_ITEMS, entry_ids=as_array([entry_id]))]
    by_staff = Departure(entry_id, reason=reason, cancelled_by=CancelledBy.STAFF, cancelled_by_name=name, barred=bar)
    is_changed = bool(query(ORDERS, lock_items("true", 1), ids=as_array(items)) and _cancel_and_bar([by_staff]))
    if isinstance(answer := _answer(by_staff, read_entries([entry_id])), Refusal):
        raise answer
    return is_changed


@transactional(ORDERS, LOCK_TIMEOUT_MS)
def _cancel_each(departures: Sequence[Departure]) -> list[EntryDocument | Refusal | Later]:
    by_id = {each.entry_id: each for each in sorted(departures, key=lambda each: each.barred)}  # A bar wins.
    item_of = dict(query(ORDERS, FIND_THEIR_ITEMS, entry_ids=as_array(by_id)))
    ids = set(item_of.values())
    locked = {goods_id for (goods_id,) in query(ORDERS, lock_items("true", len(ids)), ids=as_array(ids))}
    later = {entry_id for entry_id, goods_id in item_of.items() if goods_id not in locked}
    _cancel_and_bar([by_id[entry_id] for entry_id in item_of.keys() - later])
    entries = read_entries(by_id)
    return [Later.LATER if each.entry_id in later else _answer(each, entries) for each in departures]


def _cancel_and_bar(departures: Sequence[Departure]) -> int:
    """The caller holds the items' locks. Returns how many of the entries changed."""
    bars = [each._asdict() for each in departures if each.barred]
    barred = dict(query(ORDERS, BAR_THE_FINISHED, rows=as_json(bars))) if bars else {}
    identities.take_back(barred)
    announce([entry_id for entry_id, status in barred.items() if status == EntryStatus.CANCELLED])
    # A second `entry.served` would tell the shop of a second win.
    announce([entry_id for entry_id, status in barred.items() if status == EntryStatus.SERVED], "updated")
    return len(barred) + finish(departures)


def _answer(departure: Departure, entries: Mapping[str, EntryDocument]) -> EntryDocument | Refusal:
    if (entry := entries.get(departure.entry_id)) is None:
        return entry_not_found()
    if entry["status"] == "cancelled" or (departure.barred and entry["barred"]):
        return entry
    instead = f" Cancel its order {entry['orderSn']} instead." if entry["orderSn"] else ""
    return Refusal(Code.INVALID_STATE, f"The entry is {entry['status']} and cannot be cancelled now.{instead}")
