"""The drill's drop: two sizes with waiting lists and one with a raffle, under one limit of a unit for each buyer."""

import asyncio
import hashlib
import random
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from functools import partial
from typing import Any, NamedTuple

from operations.audit.report import Finding
from orders.line import places
from orders.models import EntryStatus, OrderStatus
from sandbox.drill.comparison import read
from sandbox.drill.visits import PATIENCE_SECONDS
from sandbox.load import saved_cards, shop
from sandbox.load.client import Connection, Target, share_out
from sandbox.load.saved_cards import DECLINING
from sandbox.stripe_stand_in import StandIn
from sandbox.stripe_stand_in.cards import PAYS

DROP_ID, RAFFLE, WAITLISTS = 1, 11, (12, 13)
SIZES = (RAFFLE, *WAITLISTS)
PRICE = Decimal("120.00")
CONNECTIONS = 30
DRAW_AFTER_SECONDS = 20
TRIES_PER_FAN = 2
FANS_PER_UNIT = 8  # Of each size.
SHARE_WHO_NEVER_PAY = 0.3  # Their units go to the next in line.
SHARE_WITH_A_SAVED_CARD = 0.5  # With cards. It declines if they never pay.
FIRST_CARD_HOLDER = 10**10
SHARE_WHO_CANCEL = 0.2
SHARE_WHO_RETURN = 0.5  # Of those who cancel.

READ_ORDERS = f"SELECT order_sn::text, user_id, goods_id, status FROM orders WHERE goods_id IN {SIZES}"
READ_ENTRIES = f"""
    SELECT entry_id::text, user_id, goods_id, status, order_sn::text, {places.POSITION} AS place, version,
        created_at < starts_at, status = {EntryStatus.CANCELLED} AND finished_at < starts_at
    FROM entries AS e JOIN goods AS g ON g.id = e.goods_id ORDER BY place
"""
READ_SIZES = f"SELECT id, sold, secret_seed, entries_hash FROM goods WHERE id IN {SIZES}"


class StoredEntry(NamedTuple):
    id: str
    user_id: str
    goods_id: int
    status: int
    order_sn: str | None
    position: int | None
    version: int
    made_before_the_close: bool | None  # None in a waiting list.
    left_before_the_close: bool | None


@dataclass(slots=True)
class Try:
    """One fan's try for one size, and what they were told."""

    key: str
    user_id: str
    goods_id: int
    cancels: bool
    returns: bool = False
    card_token: str | None = None
    order_sn: str | None = None
    answers: list[dict[str, Any]] = field(default_factory=list)  # Each is an entry.
    complaint: str | None = None


class Drop:
    def __init__(self, seed: int, fans: int) -> None:
        chance = random.Random(f"drop {seed}")
        user_ids = [f"fan-{number}" for number in range(fans)]
        self.units = max(1, fans // FANS_PER_UNIT)
        self.payers = {user_id for user_id in user_ids if chance.random() > SHARE_WHO_NEVER_PAY}
        self.balances = dict.fromkeys(sorted(self.payers), PRICE * len(SIZES))  # So that only the limit stops them.
        self.tries = [
            Try(
                f"try-{number}",
                user_id,
                chance.choice(SIZES),
                cancels=chance.random() < SHARE_WHO_CANCEL,
                returns=chance.random() < SHARE_WHO_RETURN,
            )
            for user_id in user_ids
            for number in range(TRIES_PER_FAN)
        ]
        self._cards = {
            user_id: saved_cards.number_like(PAYS if user_id in self.payers else chance.choice(DECLINING), holder)
            for holder, user_id in enumerate(user_ids, FIRST_CARD_HOLDER)
            if chance.random() < SHARE_WITH_A_SAVED_CARD
        }
        self._tokens: dict[str, asyncio.Task[str | None]] = {}

    async def open(self, target: Target) -> None:
        await shop.call(target, "PUT", f"/api/drops/{DROP_ID}", {"name": "Drop", "limitPerUser": 1})
        draw = {"line": "raffle", "startsAt": datetime.now(UTC) + timedelta(seconds=DRAW_AFTER_SECONDS)}
        for size in SIZES:
            line: dict[str, Any] = draw if size == RAFFLE else {"line": "waitlist"}
            await shop.open_item(target, size, name="Size", price=PRICE, stock=self.units, dropId=DROP_ID, **line)

    async def run(self, target: Target, progress: Callable[[], float], stand_in: StandIn | None = None) -> None:
        """Fans come in step with `progress`, which goes from 0 to 1. One fan's tries race each other."""

        async def come(connection: Connection, numbered: tuple[int, Try]) -> None:
            place, each = numbered
            while progress() < place / len(self.tries):
                await asyncio.sleep(0.1)
            if stand_in and (number := self._cards.get(user_id := each.user_id)):
                if user_id not in self._tokens:
                    self._tokens[user_id] = asyncio.create_task(_save_card(connection, each, stand_in, number))
                each.card_token = await self._tokens[user_id]
            await _try(connection, each)

        await share_out(enumerate(self.tries), come, [target], CONNECTIONS)

    def compare(self, env: Mapping[str, str], *, cards: bool) -> Iterator[Finding]:
        """For a sale that has come to rest."""
        orders = {order_sn: rest for order_sn, *rest in read(env, "orders", READ_ORDERS)}
        entries = [StoredEntry(*row) for row in read(env, "orders", READ_ENTRIES)]
        yield from self._answer_findings(orders, {entry.id: entry for entry in entries})

        paid = [(user_id, size) for user_id, size, status in orders.values() if status == OrderStatus.PAID]
        bought, sold = Counter(user_id for user_id, _ in paid), Counter(size for _, size in paid)
        for user_id, units in bought.items():
            if units > (user_id in self.payers):
                yield Finding("over_the_limit", user_id, f"{user_id} bought {units} units of the drop")
        with_a_good_card = {each.user_id for each in self.tries if each.card_token} & self.payers
        for order_sn, (user_id, _, status) in orders.items():
            if user_id in with_a_good_card and status != OrderStatus.PAID:
                yield Finding("wrong_outcome", order_sn, f"the card of {user_id} was not charged for order {order_sn}")
        for size, counted, seed, entries_hash in read(env, "orders", READ_SIZES):
            if not sold[size] == counted <= self.units:
                yield Finding(
                    "wrong_stock", str(size), f"item {size} counts {counted} sold, and buyers hold {sold[size]}"
                )
            line = [entry for entry in entries if entry.goods_id == size]
            yield from _draw_findings(size, line, seed, entries_hash)
            yield from _line_findings(size, line)
        balances = defaultdict(Decimal, read(env, "payments", "SELECT id, balance FROM users"))
        for user_id, opening in ({} if cards else self.balances).items():
            if balances[user_id] != opening - PRICE * bought[user_id]:
                yield Finding(
                    "wrong_balance", user_id, f"{user_id} has {balances[user_id]} and {bought[user_id]} units"
                )

    def _answer_findings(self, orders: Mapping[str, Any], entries: Mapping[str, StoredEntry]) -> Iterator[Finding]:
        for each in self.tries:
            if each.complaint:
                yield Finding("wrong_answer", each.user_id, f"{each.user_id} {each.complaint}")
        answers = sorted((answer for each in self.tries for answer in each.answers), key=lambda a: a["version"])
        latest = {answer["entryId"]: answer for answer in answers}
        for entry_id, answer in latest.items():
            if entry_id not in entries:
                yield Finding("lost_entry", entry_id, f"entry {entry_id} was accepted but does not exist")
            elif not _can_follow(entries[entry_id], answer):
                label = EntryStatus(entries[entry_id].status).label
                yield Finding("wrong_entry", entry_id, f"entry {entry_id} was {answer['status']}, and is {label}")
        for entry_id in entries.keys() - latest.keys():
            yield Finding("extra_entry", entry_id, f"entry {entry_id} exists but no buyer was told of it")
        told = {*(each.order_sn for each in self.tries), *(entry.order_sn for entry in entries.values())} - {None}
        for order_sn in map(str, told ^ set(orders)):
            check = "extra_order" if order_sn in orders else "lost_order"
            yield Finding(check, order_sn, f"order {order_sn} of the drop is in the books or was told of, not both")
        for order_sn, (_, _, status) in orders.items():
            if status not in (OrderStatus.PAID, OrderStatus.CLOSED):
                yield Finding("stuck_order", order_sn, f"order {order_sn} is {OrderStatus(status).label}")


def _can_follow(entry: StoredEntry, answer: Mapping[str, Any]) -> bool:
    """From the newest state that its buyer was told of. Only being served or passed over happens unasked."""
    state = EntryStatus(entry.status).label, entry.version
    unasked = [(status, answer["version"] + 1) for status in ("served", "passed") if answer["status"] == "waiting"]
    return state in [(answer["status"], answer["version"]), *unasked]


def _draw_findings(size: int, line: list[StoredEntry], seed: str, entries_hash: str | None) -> Iterator[Finding]:
    """By the published rule, and by the entries' times, not by what the draw noted of them."""
    in_time = [entry for entry in line if entry.made_before_the_close]
    for user_id, ids in Counter(entry.user_id for entry in in_time).items():
        if ids > 1:
            yield Finding("second_chance", user_id, f"{user_id} had {ids} entry ids for item {size} before its close")
    drawn = sorted(entry.id for entry in in_time if not entry.left_before_the_close)
    if drawn and entries_hash != _sha256("".join(f"{entry_id}\n" for entry_id in drawn)):
        yield Finding("wrong_list", str(size), f"the hash of item {size} is not that of the entries at its close")
    drawn.sort(key=lambda entry_id: _sha256(f"{seed}:{entries_hash}::{entry_id}"))
    if [entry.id for entry in line[: len(drawn)]] != drawn:
        yield Finding("wrong_draw", str(size), f"the line of item {size} is not in the order of its draw")


def _line_findings(size: int, line: list[StoredEntry]) -> Iterator[Finding]:
    """Each entry wants one unit, so none may be overtaken."""
    positions = [entry.position for entry in line if not entry.left_before_the_close]
    if positions != list(range(1, len(positions) + 1)):
        yield Finding("wrong_position", str(size), f"the positions in the line of item {size} do not count from 1")
    waiting = [entry.status == EntryStatus.WAITING for entry in line if entry.status != EntryStatus.CANCELLED]
    if waiting != sorted(waiting):
        yield Finding("overtaken", str(size), f"an entry for item {size} waits although a later one had its turn")


def _sha256(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


async def _ask(
    connection: Connection, each: Try, method: str, path: str, body: object = None, *fair_refusals: str, key: str = ""
) -> dict[str, Any]:
    request = connection.target.encode(method, path, body, key=key or each.key)
    exchange = await connection.send_until_answered(request, time.monotonic() + PATIENCE_SECONDS)
    document = exchange.reply.json() if exchange.reply else {"code": exchange.trouble}
    if document.get("code") not in (None, *fair_refusals):
        each.complaint = f"got {document['code']} for {method} {path}"
    elif "code" not in document and path.startswith("/api/entries"):
        each.answers.append(document)
    return document


async def _save_card(connection: Connection, each: Try, stand_in: StandIn, number: str) -> str | None:
    try:
        return await saved_cards.save(partial(_ask, connection, each), stand_in, each.user_id, number)
    except shop.Complaint as error:
        each.complaint = str(error)
        return None


async def _try(connection: Connection, each: Try) -> None:
    post = partial(_ask, connection, each, "POST")
    wanted = {"goodsId": each.goods_id, "userId": each.user_id}
    wanted |= {"cardToken": each.card_token} if each.card_token else {}
    no_unit = ("sold_out", "entry_required", "sale_not_started")
    order = await post("/api/orders", wanted, "limit_reached", *no_unit)
    each.order_sn = order.get("orderSn")
    if order.get("code") not in no_unit:
        return
    entry = await post("/api/entries", wanted, "already_entered")
    if "code" not in entry and each.cancels:
        await post(f"/api/entries/{entry['entryId']}/cancel", None, "invalid_state")
        if each.returns:
            await post("/api/entries", wanted, "already_entered", key=f"{each.key}-again")
