"""One buyer's requests over HTTP, and what the answers promised."""

import asyncio
import random
import time
from dataclasses import dataclass, field
from datetime import datetime
from decimal import Decimal
from typing import Any

from sandbox.drill.plan import CENT, SHORT_OF_A_CENT, Buyer, Habit
from sandbox.load import checkout
from sandbox.load.client import Connection
from sandbox.stripe_stand_in import StandIn

PATIENCE_SECONDS = 180.0  # For one buyer's whole visit; far longer than any fault lasts.
HOLD_SECONDS = 5


@dataclass(slots=True)
class Visit:
    buyer: Buyer
    order_sn: str | None = None
    may_end: set[str] = field(default_factory=set)  # The final states that agree with all it was told.
    topped_up: Decimal = Decimal(0)
    complaint: str | None = None  # An answer that was wrong in itself, or never came.


class Complaint(Exception):
    pass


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
                await self.await_answer("paid", final=True)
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

    async def await_answer(self, *expected: str, final: bool = False) -> dict[str, Any]:
        path = f"/api/orders/{self.visit.order_sn}?wait={HOLD_SECONDS}" + "&until=final" * final
        while True:
            order = await self._ask("GET", path)
            assert order is not None
            if order["status"] in expected:
                return order
            if order["status"] != "pending" and not (final and order["status"] == "awaiting_buyer"):
                raise self._complaint(f"saw the order {order['status']}, not {' or '.join(expected)}")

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
        exchange = await self._connection.send_until_answered(request, self._deadline)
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


class CardErrand(Errand):
    """A buyer who is sent to the provider's page. Whether it took their money decides how the order must end."""

    def __init__(self, connection: Connection, visit: Visit, stand_in: StandIn) -> None:
        super().__init__(connection, visit)
        self._stand_in = stand_in

    async def follow_habit(self) -> None:
        habit, visit = self._buyer.habit, self.visit
        if habit is Habit.CANCELS:
            await super().follow_habit()
            return
        visit.may_end = {"closed"}
        if habit is Habit.WALKS_AWAY:
            return
        order = await self.await_answer("awaiting_buyer", "closed")
        if habit is Habit.PAYS_TOO_LATE:
            await self.await_answer("closed", final=True)
            checkout.pay(self._stand_in, order["paymentUrl"], even_if_expired=True)
            return
        if habit is Habit.PAYS_AT_THE_DEADLINE:
            left = datetime.fromisoformat(order["closeAt"]).timestamp() - time.time()
            await asyncio.sleep(left + random.Random(self._buyer.key).uniform(-0.1, 0.4))
        if payment := checkout.pay(self._stand_in, order["paymentUrl"]):
            visit.may_end = {"paid"}
            await self._after_paying(payment)

    async def _after_paying(self, payment: str) -> None:
        if self._buyer.habit is Habit.PAYS_AND_CANCELS:
            if await self._change("cancel", may_be_late=True):
                self.visit.may_end = {"refunded"}
        elif self._buyer.habit is Habit.REFUNDED_AT_THE_PROVIDER:
            await self.await_answer("paid", final=True)
            self._stand_in.account.refund(payment)
            self.visit.may_end = {"refunded"}
        else:
            await super().follow_habit()
