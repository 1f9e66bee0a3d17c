"""The demo's sale: who comes, and what becomes of them."""

import asyncio
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from decimal import Decimal
from functools import partial
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn

from sandbox.load import checkout, saved_cards, shop
from sandbox.load.client import Target
from sandbox.load.crowd import Crowd, Purchase
from sandbox.load.sale import Sale
from sandbox.stripe_stand_in import StandIn, cards

GOODS_ID, SOCKS_ID = 1, 2
PRICE, SOCKS_PRICE = Decimal("99.00"), Decimal("9.00")
PROGRESS_SECONDS = 0.1
# Of every 20 buyers, one has no account, one lacks a cent, and one has exactly the price. With cards, the
# first two walk away from the checkout.
BALANCES = [None, PRICE - Decimal("0.01"), PRICE, *[Decimal("250.00")] * 17]
EXTRAS = [None, None, None, SOCKS_ID, None]  # Every fifth buyer has a cart.
SAVED_CARDS = range(7, 701, 7)  # The buyers who save one before the sale. It declines if they would walk away.


@dataclass(frozen=True)
class Plan:
    buyers: int
    units: int
    connections: int
    close_delay: int  # After a decline, and at the checkout.
    cards: bool = False

    @property
    def seconds(self) -> float:
        """The bound on each stage, far above what a slow machine needs."""
        return 120 + 10 * self.close_delay + self.buyers / 100 + self.cards * self.units / 20

    def balances(self) -> Iterator[tuple[str, Decimal]]:
        for number in range(1, self.buyers + 1):
            if (balance := BALANCES[number % len(BALANCES)]) is not None:
                yield _buyer(number), balance

    def will_pay(self, order: dict[str, Any]) -> bool:
        return _can_pay(int(order["userId"].rpartition("-")[2]))

    def purchases(self, card_tokens: Mapping[int, str | None]) -> Iterator[Purchase]:
        for number in range(1, self.buyers + 1):
            extra_id = EXTRAS[number % len(EXTRAS)]
            yield Purchase(_buyer(number), GOODS_ID, extra_id=extra_id, card_token=card_tokens.get(number))


async def hold_sale(plan: Plan, target: Target, console: Console, stand_in: StandIn | None = None) -> Sale[Plan]:
    await shop.open_item(target, GOODS_ID, name="Limited sneakers", price=PRICE, stock=plan.units, line="waitlist")
    await shop.open_item(target, SOCKS_ID, name="Socks", price=SOCKS_PRICE, stock=plan.buyers, shipping="4.90")
    purchases = plan.purchases(await _save_cards(plan, target, stand_in) if stand_in else {})
    crowd = Crowd([target], purchases, seconds=plan.seconds, connections=plan.connections, join_the_line=True)
    rush = asyncio.create_task(crowd.run())
    paying = asyncio.create_task(checkout.keep_paying(target, stand_in, plan.will_pay)) if stand_in else None
    try:
        item = await _watch(plan, target, crowd, rush, console)
        await rush
    finally:
        rush.cancel()
        if paying:
            paying.cancel()
    served = await shop.list_all(target, "/api/entries", goodsId=GOODS_ID, status="served")
    order_sns = [*(str(outcome.order_sn) for outcome in crowd.accepted()), *(entry["orderSn"] for entry in served)]
    return Sale(plan, crowd, item, await shop.read_orders(target, order_sns, seconds=plan.seconds), len(served))


async def _save_cards(plan: Plan, target: Target, stand_in: StandIn) -> dict[int, str | None]:
    """Returns their tokens, by buyer. Each card has a number of its own, so that each can enter the waiting list."""

    async def save(buyer: int) -> tuple[int, str | None]:
        number = saved_cards.number_like(cards.PAYS if _can_pay(buyer) else cards.DECLINED_LATER, buyer)
        return buyer, await saved_cards.save(partial(shop.call, target), stand_in, _buyer(buyer), number)

    async with asyncio.timeout(plan.seconds):
        return dict(await asyncio.gather(*(save(buyer) for buyer in SAVED_CARDS if buyer <= plan.buyers)))


async def _watch(
    plan: Plan, target: Target, crowd: Crowd, rush: "asyncio.Task[None]", console: Console
) -> dict[str, Any]:
    """Show progress until every buyer is answered, and no unit is held or has a taker. Returns the item then."""
    deadline = time.monotonic() + 2 * plan.seconds
    columns = TextColumn("{task.description}"), BarColumn(), MofNCompleteColumn()
    with Progress(*columns, console=console, auto_refresh=False) as progress:
        answered = progress.add_task("Buyers answered", total=plan.buyers)
        sold = progress.add_task("Units sold", total=plan.units)
        while True:
            rush_was_over = rush.done()
            item = await shop.read_item(target, GOODS_ID)
            progress.update(answered, completed=len(crowd.outcomes))
            progress.update(sold, completed=item["sold"])
            progress.refresh()
            at_rest = not item["frozenStock"] and not (item["stock"] and item["waiting"])
            if (rush_was_over and at_rest) or time.monotonic() > deadline:
                return item
            await asyncio.sleep(PROGRESS_SECONDS)


def _can_pay(number: int) -> bool:
    return (BALANCES[number % len(BALANCES)] or 0) >= PRICE


def _buyer(number: int) -> str:
    return f"buyer-{number}"
