"""Entries as the API and the events show them."""

from bisect import bisect_left
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import Field
from typing_extensions import TypedDict

from common import limits
from common.databases import ORDERS, as_array, query
from common.refusals import Code, Refusal
from common.values import MoneyText, ShipTo
from orders import events
from orders.line import places
from orders.models import EntryStatus

EXACTLY_COUNTED = 100  # At the head of a line, for `ahead`.

StatusName = Literal["waiting", "served", "passed", "cancelled", "ended"]
STATUS_NAMES: dict[int, Any] = {status.value: status.label for status in EntryStatus}


class EntryDocument(TypedDict):
    entryId: str
    goodsId: int
    userId: str
    quantity: int
    price: Annotated[MoneyText, Field(description="Of one unit. Its order costs no more.")]
    shipping: Annotated[MoneyText | None, Field(description="Its order costs no more. Null if nothing ships.")]
    reference: str | None
    shipTo: ShipTo | None
    metadata: dict[str, str]
    status: StatusName
    position: Annotated[int | None, Field(description="Its place, from 1, which never changes. Null before the draw.")]
    orderSn: Annotated[str | None, Field(description="Once it is served.")]
    reason: Annotated[str | None, Field(description="Why it was passed over, ended or cancelled.")]
    cancelledBy: Literal["buyer", "shop", "staff"] | None
    barred: Annotated[bool, Field(description="Its buyer cannot enter this item, or its drop, again.")]
    version: Annotated[int, Field(description="Rises when its status changes or its buyer is barred.")]
    createdAt: datetime
    ahead: Annotated[
        int | None,
        Field(description=f"While it waits: entries that wait before it. Past {EXACTLY_COUNTED}, an upper bound."),
    ]


_FIELDS = list(EntryDocument.__annotations__)
_ANY_QUANTITY = str(limits.MAX_QUANTITY)

READ_ENTRIES = f"""
    SELECT e.entry_id::text, e.goods_id, e.user_id, e.quantity, e.price::text, e.shipping::text, e.reference,
        e.ship_to::json, e.metadata::json, e.status, {places.POSITION}, e.order_sn::text, e.reason, e.cancelled_by,
        e.barred, e.version, e.created_at, NULL
    FROM unnest(%(entry_ids)s::uuid[]) AS wanted (entry_id),
        LATERAL (SELECT * FROM entries WHERE entry_id = wanted.entry_id LIMIT 1) AS e,
        LATERAL (SELECT * FROM goods WHERE id = e.goods_id LIMIT 1) AS g
    WHERE %(waiting_too)s OR e.status <> {EntryStatus.WAITING}
"""

READ_HEADS = f"""
    SELECT id, waiting, CASE WHEN placed_through < entries_in_draw THEN placed_through END,
        ARRAY({places.head("position", str(EXACTLY_COUNTED), _ANY_QUANTITY)})
    FROM goods AS g WHERE id = ANY (%(ids)s::bigint[])
"""

READ_NEXT = f"""
    SELECT entry_id::text FROM goods AS g,
        LATERAL ({places.head("entry_id, position", "%(count)s", _ANY_QUANTITY)}) AS e
    WHERE g.id = %(id)s AND {places.IS_IN_ORDER} ORDER BY position
"""


def entry_not_found() -> Refusal:
    return Refusal(Code.ENTRY_NOT_FOUND, "There is no such entry.")


def read_entries(entry_ids: Iterable[str], *, waiting_too: bool = True) -> dict[str, EntryDocument]:
    entries: dict[str, EntryDocument] = {}
    for row in query(ORDERS, READ_ENTRIES, entry_ids=as_array(entry_ids), waiting_too=waiting_too):
        entry: Any = dict(zip(_FIELDS, row, strict=True))
        entry["status"], entry["metadata"] = STATUS_NAMES[entry["status"]], entry["metadata"] or {}
        entries[entry["entryId"]] = entry
    if in_line := [entry for entry in entries.values() if entry["status"] == "waiting" and entry["position"]]:
        _count_those_ahead(in_line)
    return entries


def next_in_line(goods_id: int, count: int) -> list[EntryDocument]:
    """Nobody before a draw."""
    entry_ids = [entry_id for (entry_id,) in query(ORDERS, READ_NEXT, id=goods_id, count=count)]
    entries = read_entries(entry_ids)
    return [entries[entry_id] for entry_id in entry_ids]


def announce(entry_ids: Sequence[str], what: str | None = None) -> None:
    """Write the events of entries whose version has just risen, in the transaction that raised it."""
    if entry_ids and events.wanted():
        entries = read_entries(entry_ids).values()
        events.publish([events.event("entry", entry["entryId"], entry["version"], entry, what) for entry in entries])


def _count_those_ahead(in_line: Sequence[Any]) -> None:
    """Exactly at the head. Behind it, every position in between is taken to be still waiting."""
    ids = as_array({entry["goodsId"] for entry in in_line})
    heads = {goods_id: head for goods_id, *head in query(ORDERS, READ_HEADS, ids=ids)}
    for entry in in_line:
        waiting, placed_through, positions = heads[entry["goodsId"]]
        counted_through = positions[-1] if len(positions) == EXACTLY_COUNTED else placed_through
        entry["ahead"] = bisect_left(positions, entry["position"])
        if counted_through is not None and entry["position"] > counted_through:
            entry["ahead"] = min(len(positions) + entry["position"] - counted_through, waiting) - 1
