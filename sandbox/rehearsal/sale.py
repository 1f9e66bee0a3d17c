"""The rehearsal's item and buyers, and the sale between them."""

import asyncio
import math
import secrets
import time
from collections.abc import Callable, Iterator
from contextlib import closing, nullcontext
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Any

from common import limits
from sandbox.load import shop
from sandbox.load.client import Connection, Target
from sandbox.load.crowd import Crowd, Purchase
from sandbox.load.sale import Sale
from sandbox.rehearsal.pay_pages import paying

UNSETTLED = ("pending", "awaiting_buyer")
LOOK_SECONDS = 0.5
FIRST_ANSWER_SECONDS = 10
CLOCK_SKEW_SECONDS = 60


def _unused_goods_id() -> int:
    """From the upper half of the ids, far above where a shop counts."""
    return limits.MAX_ID - secrets.randbelow(limits.MAX_ID // 2)


@dataclass(frozen=True)
class Plan:
    orders: int
    units: int
    buyers: int
    connections: int
    rate: int | None
    seconds: int  # The bound on each stage: top-ups, orders, settlement.
    top_ups: bool
    price: Decimal
    pay_with: list[str]  # A command that pays at the URL added to it. Empty, no buyer is sent to a pay page.
    name: str = field(default_factory=lambda: f"rehearsal-{secrets.token_hex(8)}")
    goods_id: int = field(default_factory=_unused_goods_id)

    def balances(self) -> Iterator[tuple[str, Decimal]]:
        enough = self.price * math.ceil(self.orders / self.buyers)
        return ((self._buyer(number), enough) for number in range(min(self.buyers, self.orders)))

    def purchases(self) -> Iterator[Purchase]:
        return (Purchase(self._buyer(number), self.goods_id) for number in range(self.orders))

    def _buyer(self, number: int) -> str:
        return f"{self.name}-{number % self.buyers + 1}"


async def create_item(plan: Plan, target: Target) -> None:
    """It starts paused. Its id must be new, because a PUT would change an item that is there."""
    request = target.encode("GET", f"/api/goods/{plan.goods_id}")
    with closing(Connection(target)) as connection:
        look = await connection.send_until_answered(request, time.monotonic() + min(plan.seconds, FIRST_ANSWER_SECONDS))
    if look.reply is None:
        raise shop.ApiError(f"{target.url} does not answer: {look.trouble}")
    if look.reply.json().get("code") != "goods_not_found":
        raise shop.ApiError(f"{target.url} answered {look.reply.status} where Seckill would know no such item.")
    try:
        await shop.open_item(target, plan.goods_id, name=plan.name, price=plan.price, stock=plan.units, paused=True)
    except shop.ApiError as error:
        advice = " If the deployment takes cards, give --pay-with and a --price that its provider accepts."
        raise shop.ApiError(f"{error}{advice * ('answered 422' in str(error))}") from None


async def hold_sale(plan: Plan, target: Target, say: Callable[[str], None]) -> Sale[Plan]:
    if plan.top_ups:
        say(f"Topping up {min(plan.buyers, plan.orders):,} buyers")
        try:
            await shop.top_up(target, plan.balances(), seconds=plan.seconds)
        except shop.ApiError as error:
            raise shop.ApiError(f"{error}. If that server cannot see accounts, add --no-top-ups.") from None
    # Ends the sale even if this process is killed before it can.
    ends_at = datetime.now(UTC) + timedelta(seconds=plan.seconds + CLOCK_SKEW_SECONDS)
    await shop.call(target, "PUT", f"/api/goods/{plan.goods_id}", {"paused": False, "endsAt": ends_at})
    say(f"Sending {plan.orders:,} orders for {plan.units:,} units")
    crowd = Crowd([target], plan.purchases(), seconds=plan.seconds, connections=plan.connections, rate=plan.rate)
    async with paying(plan.pay_with, target, plan.goods_id, say) if plan.pay_with else nullcontext():
        await crowd.run()
        say("Waiting for the payments")
        orders = await _settled(plan, target, [str(outcome.order_sn) for outcome in crowd.accepted()])
    return Sale(plan, crowd, await shop.read_item(target, plan.goods_id), orders)


async def take_off_sale(plan: Plan, target: Target) -> None:
    path = f"/api/goods/{plan.goods_id}"
    item = await shop.call(target, "PUT", path, {"paused": True})
    if item["stock"]:
        await shop.call(target, "POST", f"{path}/restock", {"quantity": -item["stock"]})


async def _settled(plan: Plan, target: Target, order_sns: list[str]) -> list[dict[str, Any]]:
    """The orders once none is unsettled, or as they stand when time runs out."""
    deadline = time.monotonic() + plan.seconds
    orders: dict[str, dict[str, Any]] = {}
    frozen_before = None
    while order_sns:
        frozen = (await shop.read_item(target, plan.goods_id))["frozenStock"]
        is_last_look = time.monotonic() > deadline
        # Reading every order while settlement is under way would slow what is being measured.
        if frozen in (0, frozen_before) or is_last_look:
            read = await shop.read_orders(target, order_sns, seconds=max(plan.seconds, shop.CALL_SECONDS))
            orders |= {order["orderSn"]: order for order in read}
            order_sns = [order["orderSn"] for order in read if order["status"] in UNSETTLED]
        if is_last_look:
            break
        frozen_before = frozen
        await asyncio.sleep(LOOK_SECONDS)
    return list(orders.values())
