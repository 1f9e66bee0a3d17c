"""Entries as the API and the events show them."""

from bisect import bisect_left
from collections.abc import Iterable
from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import Field
from typing_extensions import TypedDict

from common import limits
from common.databases import ORDERS, as_array, query
from common.refusals import Code, Refusal
from orders.line import places
from orders.models import EntryStatus

EXACTLY_COUNTED = 100  # At the head of a line, for `ahead`.

StatusName = Literal["waiting", "served", "passed", "cancelled", "ended"]
STATUS_NAMES: dict[int, Any] = {status.value: status.label for status in EntryStatus}


class EntryDocument(TypedDict):
    entryId: Annotated[str, Field(json_schema_extra={"format": "uuid"})]
    goodsId: int
    userId: str
    quantity: int
    status: StatusName
    position: Annotated[int | None, Field(description="Its place, from 1, which never changes. Null before the draw.")]
    orderSn: Annotated[str | None, Field(description="Once it is served.")]
    reason: Annotated[str | None, Field(description="Why it was passed over or ended.")]
    createdAt: datetime
    ahead: Annotated[
        int | None,
        Field(description=f"While it waits: entries that wait before it. Past {EXACTLY_COUNTED}, an upper bound."),
    ]


_FIELDS = list(EntryDocument.__annotations__)
_ANY_QUANTITY = str(limits.MAX_QUANTITY)

READ_ENTRIES = f"""
    SELECT e.entry_id::text, e.goods_id, e.user_id, e.quantity, e.status, {places.POSITION}, e.order_sn::text,
        e.reason, e.created_at, NULL, e.turn
    FROM unnest(%(entry_ids)s::uuid[]) AS wanted (entry_id),
        LATERAL (SELECT * FROM entries WHERE entry_id = wanted.entry_id LIMIT 1) AS e,
        LATERAL (SELECT id, line, drawn_at, entries_in_draw FROM goods WHERE id = e.goods_id LIMIT 1) AS g
    WHERE %(waiting_too)s OR e.status <> {EntryStatus.WAITING}
"""

READ_HEADS = f"""
    SELECT g.id, g.waiting, e.turns, {places.POSITION} FROM goods AS g, LATERAL (
        SELECT coalesce(array_agg(turn ORDER BY turn), '{{}}') AS turns, max(turn) AS turn
        FROM ({places.head("turn", str(EXACTLY_COUNTED), _ANY_QUANTITY)}) AS head
    ) AS e
    WHERE g.id = ANY (%(ids)s::bigint[])
"""

READ_NEXT = f"""
    SELECT entry_id::text FROM goods AS g, LATERAL ({places.head("entry_id, turn", "%(count)s", _ANY_QUANTITY)}) AS head
    WHERE g.id = %(id)s AND {places.IS_IN_ORDER} ORDER BY turn
"""


def entry_not_found() -> Refusal:
    return Refusal(Code.ENTRY_NOT_FOUND, "There is no such entry.")


def read_entries(entry_ids: Iterable[str], *, waiting_too: bool = True) -> dict[str, EntryDocument]:
    entries: dict[str, EntryDocument] = {}
    in_line: list[tuple[Any, int]] = []
    for row in query(ORDERS, READ_ENTRIES, entry_ids=as_array(entry_ids), waiting_too=waiting_too):
        entry: Any = dict(zip(_FIELDS, row, strict=False))
        if entry["status"] == EntryStatus.WAITING and entry["position"]:
            in_line.append((entry, row[-1]))
        entry["status"] = STATUS_NAMES[entry["status"]]
        entries[entry["entryId"]] = entry
    if in_line:
        _count_those_ahead(in_line)
    return entries


def next_in_line(goods_id: int, count: int) -> list[EntryDocument]:
    """Nobody before a draw, whose order is secret until then."""
    entry_ids = [entry_id for (entry_id,) in query(ORDERS, READ_NEXT, id=goods_id, count=count)]
    entries = read_entries(entry_ids)
    return [entries[entry_id] for entry_id in entry_ids]


def _count_those_ahead(in_line: list[tuple[Any, int]]) -> None:
    """Exactly at the head. Behind it, every position in between is taken to be still waiting."""
    ids = as_array({entry["goodsId"] for entry, _ in in_line})
    heads = {goods_id: head for goods_id, *head in query(ORDERS, READ_HEADS, ids=ids)}
    for entry, turn in in_line:
        waiting, turns, last_position = heads[entry["goodsId"]]
        entry["ahead"] = bisect_left(turns, turn)
        if entry["ahead"] == EXACTLY_COUNTED:
            entry["ahead"] = min(EXACTLY_COUNTED + entry["position"] - last_position, waiting) - 1
