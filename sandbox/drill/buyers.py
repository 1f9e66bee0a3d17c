"""The drill's buyers. Each acts on its habit over HTTP, and notes what the answers promised."""

import asyncio
import time
from contextlib import closing, suppress
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

from sandbox.drill.plan import CENT, SHORT_OF_A_CENT, Buyer, Habit, Plan
from sandbox.load import shop
from sandbox.load.client import Connection, Target, share_out

CONNECTIONS = 300
PATIENCE_SECONDS = 180.0  # For one buyer's whole visit; far longer than any fault lasts.
HOLD_SECONDS = 5
PACE_SECONDS = 0.01


@dataclass(slots=True)
class Visit:
    buyer: Buyer
    order_sn: str | None = None
    may_end: set[str] = field(default_factory=set)  # The final states that agree with all it was told.
    topped_up: Decimal = Decimal(0)
    complaint: str | None = None  # An answer that was wrong in itself, or never came.


class Complaint(Exception):
    pass


class Buyers:
    """`run` sends the plan's buyers in order, as `admit` lets them in."""

    def __init__(self, plan: Plan, target: Target) -> None:
        self.visits: list[Visit] = []
        self.admitted = 0
        self.answered = 0  # Admitted buyers who know whether they have an order.
        self.left = 0
        self._plan = plan
        self._target = target
        self._tickets = asyncio.Semaphore(0)

    async def open_items(self) -> None:
        for item in self._plan.items:
            await shop.open_item(self._target, item.id, name=f"Item {item.id}", price=item.price, stock=item.units)

    async def run(self) -> None:
        await share_out(self._plan.buyers, self._come_when_admitted, [self._target], CONNECTIONS)

    async def admit(self, total: int, per_second: float) -> None:
        """Let buyers in at this rate, until `total` have been since the sale opened."""
        began, before = time.monotonic(), self.admitted
        while self.admitted < total:
            await asyncio.sleep(PACE_SECONDS)
            while self.admitted < min(total, before + (time.monotonic() - began) * per_second):
                self.admitted += 1
                self._tickets.release()

    async def scout(self, buyer: Buyer) -> bool:
        """Whether an order placed now gets its payment's answer."""
        with closing(Connection(self._target)) as connection:
            errand = self._errand(connection, buyer)
            with suppress(Complaint):
                await errand.order()
                await errand.await_answer("paid")
        return errand.visit.complaint is None

    async def _come_when_admitted(self, connection: Connection, buyer: Buyer) -> None:
        await self._tickets.acquire()
        errand = self._errand(connection, buyer)
        with suppress(Complaint):
            try:
                await errand.order()
            finally:
                self.answered += 1
            if errand.visit.order_sn:
                await errand.follow_habit()
        self.left += 1

    def _errand(self, connection: Connection, buyer: Buyer) -> "Errand":
        self.visits.append(Visit(buyer))
        return Errand(connection, self.visits[-1])


class Errand:
    """One buyer's requests. Each is repeated until it has a definite answer."""

    def __init__(self, connection: Connection, visit: Visit) -> None:
        self.visit = visit
        self._buyer = visit.buyer
        self._connection = connection
        self._deadline = time.monotonic() + PATIENCE_SECONDS

    async def order(self) -> None:
        buyer, visit = self._buyer, self.visit
        order = await self._place()
        if order is None:
            return
        visit.order_sn = order["orderSn"]
        if buyer.habit is Habit.SHARES:
            visit.may_end = {"paid", "closed"}
        else:
            visit.may_end = {"closed" if buyer.habit in {*SHORT_OF_A_CENT, Habit.HAS_NO_ACCOUNT} else "paid"}
        if Decimal(order["amount"]) != buyer.amount:
            raise self._complaint(f"was asked for {order['amount']}, not {buyer.amount}")

    async def follow_habit(self) -> None:
        visit = self.visit
        match habit := self._buyer.habit:
            case Habit.REPEATS:
                again = await self._place()
                if again is None or again["orderSn"] != visit.order_sn:
                    raise self._complaint("did not get the same order for the same Idempotency-Key")
            case Habit.CANCELS:
                if await self._change("cancel", may_be_late=True):
                    visit.may_end = {"closed", "refunded"}
            case Habit.RETURNS | Habit.RETURNS_TO_STOCK:
                await self.await_answer("paid")
                await self._change("refund", {"restock": habit is Habit.RETURNS_TO_STOCK})
                visit.may_end = {"refunded"}
            case Habit.GIVES_UP:
                await self.await_answer("pay_failed", "closed")
                await self._change("cancel")
            case Habit.TOPS_UP | Habit.PAYS_AGAIN:
                await self.await_answer("pay_failed", "closed")
                await self._ask("POST", f"/api/users/{self._buyer.user_id}/top-ups", {"amount": str(CENT)})
                visit.topped_up = CENT
                if habit is Habit.PAYS_AGAIN and await self._change("pay", may_be_late=True):
                    visit.may_end = {"paid"}

    async def await_answer(self, *expected: str) -> None:
        status = "pending"
        while status == "pending":
            order = await self._ask("GET", f"/api/orders/{self.visit.order_sn}?wait={HOLD_SECONDS}")
            assert order is not None
            status = order["status"]
        if status not in expected:
            raise self._complaint(f"saw the order {status}, not {' or '.join(expected)}")

    async def _place(self) -> dict[str, Any] | None:
        buyer = self._buyer
        body = {"goodsId": buyer.item.id, "userId": buyer.user_id, "quantity": buyer.quantity}
        return await self._ask("POST", "/api/orders", body, "sold_out" if buyer.item.scarce else None)

    async def _change(self, verb: str, body: Any = None, *, may_be_late: bool = False) -> bool:
        path = f"/api/orders/{self.visit.order_sn}/{verb}"
        return await self._ask("POST", path, body, "invalid_state" if may_be_late else None) is not None

    async def _ask(self, method: str, path: str, body: Any = None, refusal: str | None = None) -> dict[str, Any] | None:
        """The answer's document, or None for the one `refusal` that would be fair."""
        request = self._connection.target.encode(method, path, body, key=self._buyer.key)
        exchange = await self._connection.insist(request, self._deadline)
        if exchange.reply is None:
            raise self._complaint(f"gave up on {method} {path}: {exchange.trouble or 'time ran out'}")
        document = exchange.reply.json()
        if exchange.reply.status < 300:
            return document
        if refusal and document.get("code") == refusal:
            return None
        raise self._complaint(f"got {exchange.reply.status} {document.get('code')} for {method} {path}")

    def _complaint(self, text: str) -> Complaint:
        self.visit.complaint = text
        return Complaint(text)
