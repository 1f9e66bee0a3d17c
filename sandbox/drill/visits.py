"""One buyer's requests over HTTP, and what the answers promised."""

import asyncio
import random
import time
from collections import Counter
from dataclasses import dataclass, field
from datetime import datetime
from decimal import Decimal
from typing import Any

from common.values import CENT
from sandbox.drill.plan import KEEP_THE_GOODS, OTHER_SIZE, SHORT_OF_A_CENT, Buyer, Habit
from sandbox.load import checkout, saved_cards
from sandbox.load.client import Connection
from sandbox.load.shop import Complaint
from sandbox.stripe_stand_in import StandIn

PATIENCE_SECONDS = 240.0  # For one buyer's whole visit; far longer than any fault lasts.
HOLD_SECONDS = 5
LOOK_SECONDS = 0.5

Document = dict[str, Any]


@dataclass(slots=True)
class Visit:
    """What must be true of a buyer's order, by the answers that they got."""

    buyer: Buyer
    order_sn: str | None = None
    may_end: set[str] = field(default_factory=set)  # The final states that agree with all it was told.
    units: Counter[int] = field(default_factory=Counter)  # By item, that are not on sale while the order is paid.
    given_back: Decimal = Decimal(0)  # Of an order that stays paid, through its payment.
    paid_outside: Decimal = Decimal(0)
    topped_up: Decimal = Decimal(0)
    over: bool = False  # The buyer will send nothing more.
    complaint: str | None = None  # An answer that was wrong in itself, or never came.
    story: list[tuple[float, str]] = field(default_factory=list)  # Each answer, with its `time.monotonic()`.

    def units_sold(self, status: str) -> Counter[int]:
        """If the order ends in this status."""
        stays_sold = status == "paid" or (status == "refunded" and self.buyer.habit in KEEP_THE_GOODS)
        return self.units if stays_sold else Counter()

    def spent(self, status: str) -> Decimal:
        """What has left the buyer's balance or card for good, if the order ends in this status."""
        return self.buyer.amount - self.given_back if status == "paid" else Decimal(0)


def payments_by_order(stand_in: StandIn) -> dict[str | None, str]:
    """An order's `paymentRef` will not do: it may come from an answer that the drill has repeated."""
    return {order_sn: payment for payment, order_sn in stand_in.account.orders_by_payment().items()}


class Visitor:
    """Sends one buyer's requests. Each is repeated until it has a definite answer."""

    def __init__(self, connection: Connection, visit: Visit) -> None:
        self.visit = visit
        self._buyer = visit.buyer
        self._connection = connection
        self._deadline = time.monotonic() + PATIENCE_SECONDS
        self._with_order: Document = {}

    async def order(self) -> None:
        buyer, visit = self._buyer, self.visit
        order = await self._place()
        if order is None:
            return
        visit.order_sn = order["orderSn"]
        visit.units = Counter({item.id: units for item, units in buyer.wants.items()})
        if buyer.habit is Habit.SHARES:
            visit.may_end = {"paid", "closed"}
        else:
            visit.may_end = {"closed" if buyer.habit in {*SHORT_OF_A_CENT, Habit.HAS_NO_ACCOUNT} else "paid"}
        if Decimal(order["amount"]) != buyer.amount:
            raise Complaint(f"was asked for {order['amount']}, not {buyer.amount}")

    async def follow_habit(self) -> None:
        visit = self.visit
        match habit := self._buyer.habit:
            case Habit.REPEATS:
                again = await self._place()
                if again is None or again["orderSn"] != visit.order_sn:
                    raise Complaint("did not get the same order for the same Idempotency-Key")
            case Habit.CANCELS:
                if await self._change("cancel", may_be_late=True):
                    visit.may_end = {"closed", "refunded"}
            case Habit.GIVES_UP:
                await self.await_status("pay_failed", "closed")
                await self._change("cancel")
            case Habit.TOPS_UP | Habit.PAYS_AGAIN:
                declined = await self.await_status("pay_failed", "closed")
                await self._ask("POST", f"/api/users/{self._buyer.user_id}/top-ups", {"amount": str(CENT)})
                visit.topped_up = CENT
                if habit is Habit.PAYS_AGAIN and await self._pay_again(declined):
                    visit.may_end = {"paid"}
            case _:
                await self._go_to_support()

    async def await_status(self, *expected: str, final: bool = False) -> Document:
        path = f"/api/orders/{self.visit.order_sn}?wait={HOLD_SECONDS}" + "&until=final" * final
        while True:
            order = await self._ask("GET", path)
            assert order is not None
            if order["status"] in expected:
                return order
            if order["status"] != "pending" and not (final and order["status"] == "awaiting_buyer"):
                raise Complaint(f"saw the order {order['status']}, not {' or '.join(expected)}")

    async def _go_to_support(self) -> None:
        """What the shop does to the order once it is paid."""
        visit, habit = self.visit, self._buyer.habit
        first = next(iter(self._buyer.wants)).id
        a_unit, a_cent = {"goodsId": first, "quantity": 1, "restock": True}, {"refund": str(CENT)}
        if habit is Habit.GETS_TWO_REFUNDS:
            numbers = [(await self._change_paid("adjustments", a_cent, key))["number"] for key in "abb"]
            if numbers != [1, 2, 2]:
                raise Complaint(f"got the adjustments {numbers} for two keys and a repeat")
            visit.given_back = 2 * CENT
        elif habit is Habit.IS_PAID_BACK_OUTSIDE:
            await self._change_paid("adjustments", a_cent | {"paidOutside": True})
            visit.paid_outside = CENT
        elif habit in (Habit.RETURNS_A_UNIT, Habit.RETURNS_A_UNIT_THEN_ALL):
            await self._change_paid("adjustments", a_cent | {"returns": [a_unit]})
            visit.given_back = CENT
            visit.units[first] -= 1
        elif habit is Habit.SWAPS:
            await self._change_paid("adjustments", {"returns": [a_unit | {"replaceWith": OTHER_SIZE}]})
            visit.units.update({first: -1, OTHER_SIZE: 1})
        if habit in (Habit.IS_REFUNDED, Habit.RETURNS_ALL, Habit.RETURNS_A_UNIT_THEN_ALL):
            await self._change_paid("refund", {"restock": habit is not Habit.IS_REFUNDED})
            visit.may_end = {"refunded"}

    async def _place(self) -> Document | None:
        buyer = self._buyer
        wanted = [
            {"goodsId": item.id, "quantity": units, "price": str(buyer.price_of(item)) if buyer.is_member else None}
            for item, units in buyer.wants.items()
        ]
        body = {"userId": buyer.user_id, "early": buyer.is_member, **self._with_order}
        body |= {"lineItems": wanted} if wanted[1:] else wanted[0]
        return await self._ask("POST", "/api/orders", body, "sold_out" if any(i.scarce for i in buyer.wants) else None)

    async def _pay_again(self, declined: Document) -> bool:
        """Whether the order got another attempt. A try whose answer was lost may have got it."""
        while answer := await self._change("pay", may_be_late=True):
            if answer["version"] > declined["version"]:
                return True
            # A read promises nothing: a failover took the decline back, and the first attempt is pending again.
            await self.await_status("pay_failed", "closed")
        return bool((await self.await_status("paid", "closed", "pay_failed"))["status"] == "paid")

    async def _change(
        self, verb: str, body: Any = None, key: str = "", *, may_be_late: bool = False
    ) -> Document | None:
        path = f"/api/orders/{self.visit.order_sn}/{verb}"
        return await self._ask("POST", path, body, "invalid_state" if may_be_late else None, key)

    async def _change_paid(self, verb: str, body: Document, key: str = "") -> Document:
        """A read promises nothing, so a failover may take `paid` back until the result has come once more."""
        for _ in range(3):
            await self.await_status("paid", final=True)
            if answer := await self._change(verb, body, key, may_be_late=True):
                return answer
        raise Complaint(f"was refused {verb} for a paid order")

    async def _ask(
        self, method: str, path: str, body: Any = None, refusal: str | None = None, key: str = ""
    ) -> Document | None:
        """The answer's document, or None for the one `refusal` that would be fair."""
        request = self._connection.target.encode(method, path, body, key=self._buyer.key + key)
        exchange = await self._connection.send_until_answered(request, self._deadline)
        if exchange.reply is None:
            raise Complaint(f"gave up on {method} {path}: {exchange.trouble or 'time ran out'}")
        document = exchange.reply.json()
        answer = f"{exchange.reply.status} {document.get('code') or document.get('status') or ''}".strip()
        retried = f", at try {exchange.attempts} after {exchange.trouble}" if exchange.attempts > 1 else ""
        self._note(f"{method} {path}: {answer}{retried}")
        if exchange.reply.status < 300:
            return document
        if refusal and document.get("code") == refusal:
            return None
        raise Complaint(f"got {answer} for {method} {path}")

    def _note(self, text: str) -> None:
        self.visit.story.append((time.monotonic(), text))


class CardVisitor(Visitor):
    """A buyer with a saved card, or at the provider's page. Whether it took their money decides how the order ends."""

    def __init__(self, connection: Connection, visit: Visit, stand_in: StandIn) -> None:
        super().__init__(connection, visit)
        self._stand_in = stand_in

    async def order(self) -> None:
        if number := self._buyer.card:
            token = await saved_cards.save(self._ask, self._stand_in, self._buyer.user_id, number)
            self._with_order = {"cardToken": token} if token else {}
        await super().order()

    async def follow_habit(self) -> None:
        habit, visit = self._buyer.habit, self.visit
        if habit is Habit.CANCELS:
            await super().follow_habit()
            return
        reason = saved_cards.WHY_DECLINED.get((self._buyer.card or "")[-4:])
        if self._with_order and not reason:
            await self.await_status("paid", final=True)
            if habit is not Habit.PAYS:
                await self._after_paying(payments_by_order(self._stand_in)[visit.order_sn])
            return
        visit.may_end = {"closed"}
        if self._with_order and (await self.await_status("pay_failed", "closed"))["failureReason"] != reason:
            raise Complaint(f"was not declined as {reason}")
        if habit is Habit.WALKS_AWAY:
            return
        if self._with_order:
            await self._change("pay", may_be_late=True)
        order = await self.await_status("awaiting_buyer", "closed", *["pay_failed"] * bool(self._with_order))
        if order["status"] == "pay_failed":  # A failover took the decline back, so it was too early to pay again.
            return
        if habit is Habit.PAYS_TOO_LATE:
            await self.await_status("closed", final=True)
            checkout.pay(self._stand_in, order["paymentUrl"], even_if_expired=True)
            return
        if habit is Habit.PAYS_AT_THE_DEADLINE:
            left = datetime.fromisoformat(order["closeAt"]).timestamp() - time.time()
            await asyncio.sleep(left + random.Random(self._buyer.key).uniform(-0.1, 0.4))
        if payment := checkout.pay(self._stand_in, order["paymentUrl"]):
            self._note(f"paid on the provider's page: {payment}")
            visit.may_end = {"paid"}
            await self._after_paying(payment)

    async def _after_paying(self, payment: str) -> None:
        visit, account = self.visit, self._stand_in.account
        match habit := self._buyer.habit:
            case Habit.PAYS_AND_CANCELS:
                if await self._change("cancel", may_be_late=True):
                    visit.may_end = {"refunded"}
            case Habit.REFUNDED_AT_THE_PROVIDER:
                await self.await_status("paid", final=True)
                account.refund(payment)
                visit.may_end = {"refunded"}
            case Habit.PARTLY_REFUNDED_AT_THE_PROVIDER:
                account.refund(payment, 1)
                visit.given_back = CENT
            case Habit.DISPUTES_IN_VAIN | Habit.CHARGES_BACK:
                await self.await_status("paid", final=True)
                dispute = account.dispute(payment)
                await asyncio.sleep(LOOK_SECONDS)
                account.close_dispute(dispute["id"], "lost" if habit is Habit.CHARGES_BACK else "won")
                visit.given_back = self._buyer.amount * (habit is Habit.CHARGES_BACK)
            case _:
                await super().follow_habit()
