"""Making entries, many requests to one transaction, under the same locks as orders."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from django.db import OperationalError

from common.databases import ORDERS, as_array, as_json, is_lock_timeout, query, query_each, transactional
from common.refusals import Code, Refusal, key_reused
from common.web.batcher import Later
from orders import demand
from orders.catalog import goods_not_found
from orders.intake import LOCK_TIMEOUT_MS
from orders.line import draw
from orders.line.documents import EntryDocument, read_entries
from orders.line.nudge import nudge_after_commit
from orders.locks import lock_items
from orders.models import Line, tallies
from orders.models.goods import why_not_on_sale
from orders.numbers import new_order_sns
from orders.sale_rules import not_on_sale, over_a_limit


class EntryRequest(NamedTuple):
    goods_id: int
    user_id: str
    quantity: int = 1
    idempotency_key: str | None = None
    by_buyer: bool = False  # Without the service key, so that an unlisted item is not found.


Admission = EntryDocument | Refusal | Later

READ_LINES = """
    SELECT id, line, listed, drop_id, limit_per_user, (SELECT limit_per_user FROM drops WHERE id = drop_id), stock,
        starts_at, ends_at, (SELECT clock_timestamp()), secret_seed, drawn_at IS NOT NULL, waiting, entries_in_draw,
        entries_by_arrival
    FROM goods WHERE id = ANY (%(ids)s::bigint[])
"""

# `finished_at`, not the status: that leaves the planner the index by buyer, and not the one by item.
FIND_WAITING = """
    SELECT buyer, (SELECT drop_id FROM goods WHERE id = e.goods_id), e.entry_id::text, e.goods_id, e.quantity
    FROM unnest(%(buyers)s::text[]) AS buyer,
        LATERAL (SELECT * FROM entries WHERE user_id = buyer AND finished_at IS NULL OFFSET 0) AS e
"""

FIND_BY_KEY = """
    SELECT wanted.u, wanted.k, e.entry_id::text, e.goods_id, e.quantity
    FROM jsonb_to_recordset(%(keys)s) AS wanted (u text, k text),
        LATERAL (SELECT * FROM entries WHERE user_id = wanted.u AND idempotency_key = wanted.k LIMIT 1) AS e
"""

# The item's counts move by what was inserted, so the two cannot disagree.
WRITE = """
    WITH made AS (
        INSERT INTO entries (entry_id, user_id, goods_id, quantity, turn, idempotency_key, created_at)
        SELECT id, u, g, q, t, k, %(now)s
        FROM json_to_recordset(%(entries)s) AS new (id uuid, u text, g bigint, q int, t bigint, k text)
        RETURNING goods_id, turn
    )
    UPDATE goods SET waiting = waiting + more.drawn + more.arrived, entries_in_draw = entries_in_draw + more.drawn,
        entries_by_arrival = entries_by_arrival + more.arrived
    FROM (
        SELECT goods_id, count(*) FILTER (WHERE turn < 0) AS drawn, count(*) FILTER (WHERE turn > 0) AS arrived
        FROM made GROUP BY goods_id
    ) AS more
    WHERE id = more.goods_id
"""


class _Earlier(NamedTuple):
    """An entry that a request repeats."""

    entry_id: str
    goods_id: int
    quantity: int


def enter(requests: Sequence[EntryRequest]) -> list[Admission]:
    """Decide each request in turn. Returns after the commit. LATER means that the item or its drop is locked."""
    try:
        with tallies.timed("enter", len(requests)):
            outcomes = _enter(requests)
    except OperationalError as error:
        if is_lock_timeout(error):
            return [Later.LATER] * len(requests)
        raise
    if made := sum(isinstance(outcome, dict) for outcome in outcomes):
        tallies.add("entries.made", made)
    pairs = zip(requests, outcomes, strict=True)
    demand.count_refusals((request.goods_id, no.code) for request, no in pairs if isinstance(no, Refusal))
    repeated = {outcome.entry_id for outcome in outcomes if isinstance(outcome, _Earlier)}
    entries = read_entries(repeated) if repeated else {}  # After the commit, so that repeats hold no lock.
    return [entries[outcome.entry_id] if isinstance(outcome, _Earlier) else outcome for outcome in outcomes]


@transactional(ORDERS, LOCK_TIMEOUT_MS)
def _enter(requests: Sequence[EntryRequest]) -> list[Admission | _Earlier]:
    return _Batch(requests).enter()


@dataclass(slots=True)
class _Line:
    """An item's line at `now`, the database's time."""

    goods_id: int
    kind: str | None
    listed: bool
    drop_id: int | None
    limit_per_user: int | None
    drop_limit: int | None
    stock: int
    starts_at: datetime | None
    ends_at: datetime | None
    now: datetime
    seed: str
    is_drawn: bool
    waiting: int
    entries_in_draw: int
    entries_by_arrival: int

    @property
    def awaits_its_draw(self) -> bool:
        return self.kind == Line.RAFFLE and not self.is_drawn

    def refusal(self, quantity: int) -> Refusal | None:
        """A pause stops serving and not entering. What the buyer holds counts when their turn comes."""
        code = why_not_on_sale(False, None if self.kind == Line.RAFFLE else self.starts_at, self.ends_at, self.now)
        return not_on_sale(code) if code else over_a_limit(quantity, self.limit_per_user, quantity, self.drop_limit)

    def join(self, entry_id: str) -> tuple[int, int | None, int | None]:
        """The new entry's turn, its position, and how many wait ahead of it."""
        self.waiting += 1
        if self.awaits_its_draw and self.starts_at and self.now < self.starts_at:
            return draw.turn_in_draw(self.seed, entry_id), None, None
        self.entries_by_arrival += 1
        if self.awaits_its_draw:
            return self.entries_by_arrival, None, None
        return self.entries_by_arrival, self.entries_in_draw + self.entries_by_arrival, self.waiting - 1


class _Batch:
    """One transaction's requests. Making it locks their items and reads all that the decisions need."""

    def __init__(self, requests: Sequence[EntryRequest]) -> None:
        self._requests = requests
        self._rows: list[dict[str, object]] = []
        ids = {request.goods_id for request in requests}
        keys = [{"u": r.user_id, "k": r.idempotency_key} for r in requests if r.idempotency_key is not None]
        locked, lines, waiting, by_key = query_each(
            ORDERS,
            [lock_items("line IS NOT NULL", len(ids)), READ_LINES, FIND_WAITING, FIND_BY_KEY],
            ids=as_array(ids),
            buyers=as_array({request.user_id for request in requests}),
            keys=as_json(keys),
        )
        self._locked = {goods_id for (goods_id,) in locked}
        self._lines = {row[0]: _Line(*row) for row in lines}
        self._waiting = {_scope(user_id, entry[1], drop_id): _Earlier(*entry) for user_id, drop_id, *entry in waiting}
        self._by_key = {(user_id, key): _Earlier(*entry) for user_id, key, *entry in by_key}
        self._now = next((line.now for line in self._lines.values()), None)
        self._new_ids = iter(new_order_sns(self._now, len(requests)) if self._now else ())

    def enter(self) -> list[Admission | _Earlier]:
        outcomes = [self._decide(request) for request in self._requests]
        if self._rows:
            query(ORDERS, WRITE, entries=as_json(self._rows), now=self._now)
            if any(line.stock and line.waiting and not line.awaits_its_draw for line in self._lines.values()):
                nudge_after_commit()
        return outcomes

    def _decide(self, request: EntryRequest) -> Admission | _Earlier:
        goods_id, user_id, quantity, key, by_buyer = request
        if earlier := self._by_key.get((user_id, key)):
            return earlier if (earlier.goods_id, earlier.quantity) == (goods_id, quantity) else key_reused()
        line = self._lines.get(goods_id)
        if line is None or (by_buyer and not line.listed):
            return goods_not_found(goods_id)
        if line.kind is None:
            return Refusal(Code.NO_LINE, "The item has no raffle and no waiting list. Order it instead.")
        if goods_id not in self._locked:
            return Later.LATER
        if refusal := line.refusal(quantity):
            return refusal
        if (earlier := self._waiting.get(_scope(user_id, goods_id, line.drop_id))) is None:
            return self._accept(request, line)
        if earlier.goods_id == goods_id:
            return earlier
        detail = f"The buyer already waits for item {earlier.goods_id} of this drop. Cancel that entry first."
        return Refusal(Code.ALREADY_ENTERED, detail, entryId=earlier.entry_id)

    def _accept(self, request: EntryRequest, line: _Line) -> EntryDocument:
        goods_id, user_id, quantity, key, _ = request
        entry_id = next(self._new_ids)
        turn, position, ahead = line.join(entry_id)
        self._rows.append({"id": entry_id, "u": user_id, "g": goods_id, "q": quantity, "t": turn, "k": key})
        self._waiting[_scope(user_id, goods_id, line.drop_id)] = made = _Earlier(entry_id, goods_id, quantity)
        if key is not None:
            self._by_key[user_id, key] = made
        return {
            "entryId": entry_id,
            "goodsId": goods_id,
            "userId": user_id,
            "quantity": quantity,
            "status": "waiting",
            "position": position,
            "orderSn": None,
            "reason": None,
            "createdAt": line.now,
            "ahead": ahead,
        }


def _scope(user_id: str, goods_id: int, drop_id: int | None) -> tuple[str, int | None, int | None]:
    """A buyer has one waiting entry for a drop, or for an item that is in none."""
    return user_id, drop_id, goods_id if drop_id is None else None
