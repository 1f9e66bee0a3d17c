"""Making entries, many requests to one transaction, under the same locks as orders."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from typing import NamedTuple

import orjson

from common.databases import ORDERS, as_array, as_json, ignoring_lock_timeout, query_each, transactional
from common.refusals import Code, Refusal, key_reused
from common.values import ShipTo
from common.web.batcher import Later
from orders import addresses
from orders.items import demand
from orders.items.catalog import goods_not_found
from orders.line import identities
from orders.line.documents import EntryDocument, announce, read_entries
from orders.line.nudge import nudge_after_commit
from orders.locks import lock_items
from orders.models import EntryStatus, Line, tallies
from orders.models.goods import why_not_on_sale
from orders.numbers import new_order_sns
from orders.taking import pricing
from orders.taking.intake import LOCK_TIMEOUT_MS
from orders.taking.sale_rules import card_required, not_on_sale, over_a_limit


class EntryRequest(NamedTuple):
    goods_id: int
    user_id: str
    quantity: int = 1
    idempotency_key: str | None = None
    by_buyer: bool = False  # Without the service key, so that an unlisted item is not found.
    reference: str | None = None
    ship_to: ShipTo | None = None
    metadata: dict[str, str] | None = None
    shipping: Decimal | None = None  # In place of the item's.
    price: Decimal | None = None  # Likewise.
    card_id: str | None = None
    identities: tuple[str, ...] = ()  # Keyed hashes: of the card's fingerprint, and of those that the shop gave.

    @property
    def fingerprint(self) -> str:
        """Equal for two requests that ask for the same."""
        details: list[object] = [self.reference, self.ship_to or None, self.metadata or None, self.shipping]
        if self.price is not None:  # Without one, it must equal the fingerprints that earlier releases stored.
            details.append(self.price)
        if self.identities:
            details += [self.card_id, sorted(self.identities)]
        if details.count(None) == len(details):
            return f"{self.goods_id}:{self.quantity}"
        digest = hashlib.sha256(orjson.dumps(details, default=str, option=orjson.OPT_SORT_KEYS))
        return f"{self.goods_id}:{self.quantity}:{digest.hexdigest()[:32]}"


Admission = EntryDocument | Refusal | Later

READ_LINES = """
    SELECT id, line, listed, drop_id, limit_per_user, (SELECT limit_per_user FROM drops WHERE id = drop_id), stock,
        price::text, shipping::text, starts_at, ends_at, (SELECT clock_timestamp()), entries_hash IS NOT NULL,
        drawn_at IS NOT NULL, waiting, entries_in_draw, entries_by_arrival, requires_card
    FROM goods WHERE id = ANY (%(ids)s::bigint[])
"""

# Each condition is that of a small index by buyer. `finished_at`, not the status, rules out the index by item.
FIND_EARLIER = f"""
    SELECT buyer, (SELECT drop_id FROM goods WHERE id = e.goods_id), e.entry_id::text, e.goods_id, e.status, e.barred
    FROM unnest(%(buyers)s::text[]) AS buyer, LATERAL (
        SELECT * FROM entries WHERE user_id = buyer AND finished_at IS NULL
        UNION ALL
        SELECT * FROM entries WHERE user_id = buyer
            AND (status = {EntryStatus.CANCELLED} AND NOT in_draw AND position IS NULL OR barred)
        OFFSET 0
    ) AS e
    ORDER BY e.entry_id
"""

FIND_BY_KEY = """
    SELECT wanted.u, wanted.k, found.entry_id::text, found.request
    FROM jsonb_to_recordset(%(keys)s) AS wanted (u text, k text),
        LATERAL (SELECT * FROM entry_key WHERE user_id = wanted.u AND key = wanted.k LIMIT 1) AS found
"""

_TERMS = ("quantity", "price", "price_is_fixed", "shipping", "shipping_is_fixed")
_GIVEN = (*_TERMS, "reference", "ship_to", "metadata", "card_id", "identities", "position")

# The item's counts move by what was written, so the two cannot disagree.
WRITE = f"""
    WITH made AS (
        INSERT INTO entries (entry_id, user_id, goods_id, in_draw, created_at, {", ".join(_GIVEN)})
        SELECT entry_id, user_id, goods_id, position IS NULL, %(now)s, {", ".join(_GIVEN)}
        FROM json_populate_recordset(NULL::entries, %(new)s)
        RETURNING goods_id, quantity, in_draw
    ), returned AS (
        UPDATE entries AS e SET status = {EntryStatus.WAITING}, in_draw = true, version = e.version + 1,
            finished_at = NULL, reason = NULL, cancelled_by = NULL, cancelled_by_name = NULL,
            {", ".join(f"{name} = given.{name}" for name in _GIVEN)}
        FROM json_populate_recordset(NULL::entries, %(returning)s) AS given WHERE e.entry_id = given.entry_id
        RETURNING e.goods_id, e.quantity, e.in_draw
    )
    UPDATE goods SET waiting = waiting + more.entries, smallest_entry = least(smallest_entry, more.smallest),
        entries_in_draw = entries_in_draw + more.drawn,
        entries_by_arrival = entries_by_arrival + more.entries - more.drawn
    FROM (
        SELECT goods_id, count(*) AS entries, count(*) FILTER (WHERE in_draw) AS drawn, min(quantity) AS smallest
        FROM (TABLE made UNION ALL TABLE returned) AS written GROUP BY goods_id
    ) AS more
    WHERE id = more.goods_id
"""

WRITE_KEYS = """
    INSERT INTO entry_key (user_id, key, entry_id, request)
    SELECT * FROM json_to_recordset(%(keys)s) AS new (u text, k text, e uuid, r text) ORDER BY u, k
"""


class _Stored(NamedTuple):
    """The answer is this entry, as it will be read after the commit."""

    entry_id: str


def enter(requests: Sequence[EntryRequest]) -> list[Admission]:
    """Decide each request in turn. Returns after the commit. LATER means that the item or its drop is locked."""
    outcomes: Sequence[Admission | _Stored] = [Later.LATER] * len(requests)
    with ignoring_lock_timeout(), tallies.timed("enter", len(requests)):
        outcomes = _enter(requests)
    if made := sum(isinstance(outcome, dict) for outcome in outcomes):
        tallies.add("entries.made", made)
    pairs = zip(requests, outcomes, strict=True)
    demand.count_refusals((request.goods_id, no.code) for request, no in pairs if isinstance(no, Refusal))
    stored = {outcome.entry_id for outcome in outcomes if isinstance(outcome, _Stored)}
    entries = read_entries(stored) if stored else {}  # After the commit, so that repeats hold no lock.
    return [entries[outcome.entry_id] if isinstance(outcome, _Stored) else outcome for outcome in outcomes]


@transactional(ORDERS, LOCK_TIMEOUT_MS)
def _enter(requests: Sequence[EntryRequest]) -> list[Admission | _Stored]:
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
    price: str
    shipping: str | None
    starts_at: datetime | None
    ends_at: datetime | None
    now: datetime
    is_sealed: bool
    is_drawn: bool
    waiting: int
    entries_in_draw: int
    entries_by_arrival: int
    requires_card: bool

    @property
    def awaits_its_draw(self) -> bool:
        return self.kind == Line.RAFFLE and not self.is_drawn

    @property
    def draw_is_open(self) -> bool:
        return self.awaits_its_draw and not self.is_sealed and self.starts_at is not None and self.now < self.starts_at

    def refusal(self, quantity: int) -> Refusal | None:
        """A pause stops serving and not entering. What the buyer holds counts when their turn comes."""
        code = why_not_on_sale(False, None if self.kind == Line.RAFFLE else self.starts_at, self.ends_at, self.now)
        return not_on_sale(code) if code else over_a_limit(quantity, self.limit_per_user, quantity, self.drop_limit)

    def join(self) -> int | None:
        """The new entry's position, unless the draw will give it one."""
        self.waiting += 1
        if self.draw_is_open:
            return None
        self.entries_by_arrival += 1
        return self.entries_in_draw + self.entries_by_arrival


class _Batch:
    """One transaction's requests. Making it locks their items and reads all that the decisions need."""

    def __init__(self, requests: Sequence[EntryRequest]) -> None:
        self._requests = requests
        self._new: list[dict[str, object]] = []
        self._returning: dict[str, dict[str, object]] = {}
        self._new_keys: list[dict[str, object]] = []
        ids = {request.goods_id for request in requests}
        keys = [{"u": r.user_id, "k": r.idempotency_key} for r in requests if r.idempotency_key is not None]
        locked, lines, earlier, by_key = query_each(
            ORDERS,
            [lock_items("line IS NOT NULL", len(ids)), READ_LINES, FIND_EARLIER, FIND_BY_KEY],
            ids=as_array(ids),
            buyers=as_array({request.user_id for request in requests}),
            keys=as_json(keys),
        )
        self._locked = {goods_id for (goods_id,) in locked}
        self._lines = {row[0]: _Line(*row) for row in lines}
        self._by_key = {(user_id, key): (entry_id, request) for user_id, key, entry_id, request in by_key}
        self._waiting: dict[_Scope, tuple[str, int]] = {}
        self._barred: dict[_Scope, str] = {}
        self._withdrawn: dict[tuple[str, int], str] = {}
        for user_id, drop_id, entry_id, goods_id, status, barred in earlier:
            if status == EntryStatus.WAITING:
                self._waiting[_scope(user_id, goods_id, drop_id)] = entry_id, goods_id
            elif barred:
                self._barred[_scope(user_id, goods_id, drop_id)] = entry_id
            else:
                self._withdrawn[user_id, goods_id] = entry_id
        self._hashes = {
            (r.goods_id, r.identities): identities.salted(r.identities, r.goods_id, self._lines[r.goods_id].drop_id)
            for r in requests
            if r.identities and r.goods_id in self._locked
        }
        self._holders = identities.Holders([each for hashes in self._hashes.values() for each in hashes])
        self._now = next((line.now for line in self._lines.values()), None)
        self._new_ids = iter(new_order_sns(self._now, len(requests)) if self._now else ())

    def enter(self) -> list[Admission | _Stored]:
        outcomes = [self._answer(request) for request in self._requests]
        writes = [WRITE] * bool(self._new or self._returning) + [WRITE_KEYS] * bool(self._new_keys)
        identities.forget(self._returning)
        if writes:
            new, returning = as_json(self._new), as_json(list(self._returning.values()))
            query_each(ORDERS, writes, new=new, returning=returning, keys=as_json(self._new_keys), now=self._now)
        self._holders.write()
        announce(list(self._returning))
        if self._new and any(line.stock and not line.awaits_its_draw for line in self._lines.values()):
            nudge_after_commit()
        return outcomes

    def _answer(self, request: EntryRequest) -> Admission | _Stored:
        """Every key that is answered with an entry is stored, or its retry after the entry's turn would enter anew."""
        user_id, key = request.user_id, request.idempotency_key
        if key is None:
            return self._decide(request)
        fingerprint = request.fingerprint
        if earlier := self._by_key.get((user_id, key)):
            return _Stored(earlier[0]) if earlier[1] == fingerprint else key_reused()
        outcome = self._decide(request)
        if isinstance(outcome, dict | _Stored):
            entry_id = outcome.entry_id if isinstance(outcome, _Stored) else outcome["entryId"]
            self._by_key[user_id, key] = entry_id, fingerprint
            self._new_keys.append({"u": user_id, "k": key, "e": entry_id, "r": fingerprint})
        return outcome

    def _decide(self, request: EntryRequest) -> Admission | _Stored:
        line = self._lines.get(request.goods_id)
        if line is None or (request.by_buyer and not line.listed):
            return goods_not_found(request.goods_id)
        if line.kind is None:
            return Refusal(Code.NO_LINE, "The item has no raffle and no waiting list. Order it instead.")
        if line.goods_id not in self._locked:
            return Later.LATER
        if refusal := line.refusal(request.quantity) or _too_little(request, line):
            return refusal
        scope = _scope(request.user_id, line.goods_id, line.drop_id)
        if barred := self._barred.get(scope):
            detail = "The shop cancelled this buyer's entry, and they cannot enter again."
            return Refusal(Code.INVALID_STATE, detail, entryId=barred)
        if scope not in self._waiting:
            return _lacking(request, line) or self._accept(request, line, scope)
        entry_id, goods_id = self._waiting[scope]
        if goods_id == line.goods_id:
            return _Stored(entry_id)
        detail = f"The buyer already waits for item {goods_id} of this drop. Cancel that entry first."
        return Refusal(Code.ALREADY_ENTERED, detail, entryId=entry_id)

    def _accept(self, request: EntryRequest, line: _Line, scope: "_Scope") -> EntryDocument | Refusal | _Stored:
        """Until the close, a buyer gets their withdrawn entry back, so that they cannot try one id after another."""
        hashes = self._hashes.get((line.goods_id, request.identities))
        if hashes and self._holders.has_another(hashes, request.user_id):
            return Refusal(Code.DUPLICATE_ENTRY, "Another buyer has entered with this card or identity.")
        position = line.join()
        withdrawn = self._withdrawn.get((request.user_id, line.goods_id)) if position is None else None
        entry_id = withdrawn or next(self._new_ids)
        price = line.price if request.price is None else f"{request.price:.2f}"
        shipping = line.shipping if request.shipping is None else f"{request.shipping:.2f}"
        self._waiting[scope] = entry_id, line.goods_id
        if hashes:
            self._holders.take(hashes, request.user_id, entry_id)
        row: dict[str, object] = {
            "entry_id": entry_id,
            "user_id": request.user_id,
            "goods_id": line.goods_id,
            "quantity": request.quantity,
            "price": price,
            "price_is_fixed": request.price is not None,
            "shipping": shipping,
            "shipping_is_fixed": request.shipping is not None,
            "reference": request.reference,
            "ship_to": request.ship_to or None,
            "metadata": request.metadata or None,
            "card_id": request.card_id,
            "identities": hashes,
            "position": position,
        }
        if withdrawn:
            self._returning[entry_id] = row
            return _Stored(entry_id)
        self._new.append(row)
        return {
            "entryId": entry_id,
            "goodsId": line.goods_id,
            "userId": request.user_id,
            "quantity": request.quantity,
            "price": price,
            "shipping": shipping,
            "reference": request.reference,
            "shipTo": request.ship_to or None,
            "metadata": request.metadata or {},
            "status": "waiting",
            "position": None if line.awaits_its_draw else position,
            "orderSn": None,
            "reason": None,
            "cancelledBy": None,
            "barred": False,
            "version": 1,
            "createdAt": line.now,
            "ahead": None if line.awaits_its_draw else line.waiting - 1,
        }


def _lacking(request: EntryRequest, line: _Line) -> Refusal | None:
    if request.card_id is None:
        return card_required(line.goods_id) if line.requires_card else None
    return addresses.missing_for_a_card(request.ship_to, line.shipping is not None or request.shipping is not None)


def _too_little(request: EntryRequest, line: _Line) -> Refusal | None:
    """Said now, and not only when the entry's turn has come."""
    if request.price is None:
        return None
    shipping = Decimal(line.shipping or 0) if request.shipping is None else request.shipping
    return pricing.too_little(request.price * request.quantity + shipping)


_Scope = tuple[str, int | None, int | None]


def _scope(user_id: str, goods_id: int, drop_id: int | None) -> _Scope:
    """A buyer has one waiting entry for a drop, or for an item that is in none."""
    return user_id, drop_id, goods_id if drop_id is None else None
