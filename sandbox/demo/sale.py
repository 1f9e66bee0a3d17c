"""The demo's sale: who comes, and what becomes of them."""

import asyncio
import time
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn

from sandbox.load import shop
from sandbox.load.client import Target
from sandbox.load.crowd import ACCEPTED, Crowd, Purchase
from sandbox.load.sale import Sale

GOODS_ID = 1
PRICE = Decimal("99.00")
PROGRESS_SECONDS = 0.1
# Of every 20 buyers, one has no account, one lacks a cent, and one has exactly the price.
BALANCES = [None, PRICE - Decimal("0.01"), PRICE, *[Decimal("250.00")] * 17]


@dataclass(frozen=True)
class Plan:
    buyers: int
    units: int
    connections: int
    close_delay: int

    @property
    def seconds(self) -> float:
        """The bound on each stage, far above what a slow machine needs."""
        return 120 + self.close_delay + self.buyers / 100

    def balances(self) -> Iterator[tuple[str, Decimal]]:
        for number in range(1, self.buyers + 1):
            if (balance := BALANCES[number % len(BALANCES)]) is not None:
                yield _buyer(number), balance

    def purchases(self) -> Iterator[Purchase]:
        return (Purchase(_buyer(number), GOODS_ID) for number in range(1, self.buyers + 1))


async def hold_sale(plan: Plan, target: Target, console: Console) -> Sale[Plan]:
    await shop.open_item(target, GOODS_ID, name="Limited sneakers", price=PRICE, stock=plan.units)
    crowd = Crowd([target], plan.purchases(), seconds=plan.seconds, connections=plan.connections)
    rush = asyncio.create_task(crowd.run())
    try:
        item = await _watch(plan, target, crowd, rush, console)
        await rush
    finally:
        rush.cancel()
    order_sns = [str(outcome.order_sn) for outcome in crowd.accepted()]
    return Sale(plan, crowd, item, await shop.read_orders(target, order_sns, seconds=plan.seconds))


async def _watch(
    plan: Plan, target: Target, crowd: Crowd, rush: "asyncio.Task[None]", console: Console
) -> dict[str, Any]:
    """Show progress until every buyer is answered and no order holds a unit. Returns the item then."""
    deadline = time.monotonic() + 2 * plan.seconds
    columns = TextColumn("{task.description}"), BarColumn(), MofNCompleteColumn()
    with Progress(*columns, console=console, auto_refresh=False) as progress:
        answered = progress.add_task("Buyers answered", total=plan.buyers)
        sold = progress.add_task("Units sold", total=plan.units)
        finished = progress.add_task("Orders paid or closed", total=plan.units)
        while True:
            rush_was_over = rush.done()
            item = await shop.read_item(target, GOODS_ID)
            accepted = crowd.told[ACCEPTED]
            progress.update(answered, completed=len(crowd.outcomes))
            progress.update(sold, completed=item["sold"])
            progress.update(finished, completed=max(0, accepted - item["frozenStock"]), total=accepted)
            progress.refresh()
            if (rush_was_over and not item["frozenStock"]) or time.monotonic() > deadline:
                return item
            await asyncio.sleep(PROGRESS_SECONDS)


def _buyer(number: int) -> str:
    return f"buyer-{number}"
