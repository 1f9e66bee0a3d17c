"""How an entry leaves its line. `finish` is the only code that changes one."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from common.databases import ORDERS, as_array, as_json, query, transactional
from common.refusals import Code, Refusal
from orders import events
from orders.line.documents import STATUS_NAMES, EntryDocument, entry_not_found, read_entries
from orders.models import EntryStatus

VERSION = 2  # In its event. An entry is made, and then changes once.
ANNOUNCED = (EntryStatus.SERVED, EntryStatus.PASSED, EntryStatus.ENDED)
_FINISHED = tuple(status.value for status in EntryStatus if status != EntryStatus.WAITING)

# An entry that leaves before the start gives up its turn. From the start on, the draw lists it whatever it does.
# The guard names the finished states, not the open one, so that the planner cannot choose a partial index.
FINISH = f"""
    WITH finished AS (
        UPDATE entries AS e SET status = r.status, order_sn = r.order_sn, reason = r.reason,
            finished_at = statement_timestamp(),
            turn = CASE WHEN e.turn > 0 OR NOT (
                SELECT drawn_at IS NULL AND statement_timestamp() < starts_at FROM goods WHERE id = e.goods_id
            ) THEN e.turn END
        FROM jsonb_to_recordset(%(rows)s) AS r (entry_id uuid, status smallint, order_sn uuid, reason text)
        WHERE e.entry_id = r.entry_id AND e.status NOT IN {_FINISHED}
        RETURNING e.entry_id, e.goods_id, e.status, e.turn
    ), counted AS (
        UPDATE goods SET waiting = waiting - gone.entries, entries_in_draw = entries_in_draw - gone.withdrawn
        FROM (
            SELECT goods_id, count(*) AS entries, count(*) FILTER (WHERE turn IS NULL) AS withdrawn
            FROM finished GROUP BY goods_id
        ) AS gone
        WHERE id = gone.goods_id
    )
    SELECT entry_id::text, status FROM finished
"""

LOCK_THEIR_ITEMS = f"""
    SELECT id FROM goods WHERE id = ANY (ARRAY(
        SELECT goods_id FROM entries WHERE entry_id = ANY (%(entry_ids)s::uuid[]) AND status NOT IN {_FINISHED}
    ))
    ORDER BY id FOR NO KEY UPDATE
"""


class Outcome(NamedTuple):
    entry_id: str
    status: EntryStatus
    order_sn: str | None = None
    reason: str | None = None


def finish(outcomes: Sequence[Outcome]) -> int:
    """The caller holds the items' locks. Returns how many of the entries were still waiting."""
    if not outcomes:
        return 0
    finished = query(ORDERS, FINISH, rows=as_json([outcome._asdict() for outcome in outcomes]))
    for status, count in Counter(status for _, status in finished).items():
        events.count_after_commit(f"entries.{STATUS_NAMES[status]}", count)
    if events.wanted() and (announced := [entry_id for entry_id, status in finished if status in ANNOUNCED]):
        entries = read_entries(announced)
        events.publish([events.event("entry", entry_id, VERSION, entries[entry_id]) for entry_id in announced])
    return len(finished)


@transactional(ORDERS)
def cancel(entry_ids: Sequence[str]) -> list[EntryDocument | Refusal]:
    """For each, the entry as it then stands or a Refusal. Asking again is harmless."""
    query(ORDERS, LOCK_THEIR_ITEMS, entry_ids=as_array(entry_ids))
    finish([Outcome(entry_id, EntryStatus.CANCELLED) for entry_id in set(entry_ids)])
    entries = read_entries(entry_ids)
    return [_if_cancelled(entries.get(entry_id)) for entry_id in entry_ids]


def _if_cancelled(entry: EntryDocument | None) -> EntryDocument | Refusal:
    if entry is None:
        return entry_not_found()
    if entry["status"] == "cancelled":
        return entry
    instead = f" Cancel its order {entry['orderSn']} instead." if entry["orderSn"] else ""
    return Refusal(Code.INVALID_STATE, f"The entry is {entry['status']} and cannot be cancelled now.{instead}")
