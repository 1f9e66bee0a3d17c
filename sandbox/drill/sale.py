"""The drill's sale: a rush of buyers for each round of faults, a trickle until the pipeline recovers, and a check."""

import asyncio
import time
from collections.abc import Callable, Sequence
from contextlib import closing
from random import Random
from typing import NamedTuple

from operations.audit.report import Finding
from sandbox.drill import comparison, failed_refunds
from sandbox.drill.buyers import Buyers
from sandbox.drill.comparison import Orders
from sandbox.drill.deployment import Deployment
from sandbox.drill.drop import Drop
from sandbox.drill.event_copy import EventCopy
from sandbox.drill.plan import Buyer, Plan
from sandbox.drill.schedule import Fault
from sandbox.load import checkout, shop
from sandbox.load.client import Target

RUSH_PER_SECOND = 1500
RUSH_SHARE = 0.7  # Of the buyers of a round. The others trickle in during the faults and the recovery.
SHORTEST_RUSH_SECONDS = 0.5
TRICKLE_SECONDS = 6
LONGEST_STAGGER_SECONDS = 2  # Between the first fault of a round and the others.
STANDSTILL_SECONDS = 60  # With no order or message finishing for this long, the rest are stuck.
LULL_SECONDS = 3  # After this long, those that are left may be waiting for the shop.
POLL_SECONDS = 0.01


class Round(NamedTuple):
    began: float  # Seconds into the sale.
    faults: list[str]
    orders_under_way: int  # Awaiting the payment service, or the API's answer, just before it began.
    recovery_seconds: float  # Until a new order was paid.


class Sale:
    def __init__(self, plan: Plan, drop: Drop, system: Deployment, on_round: Callable[[int, Round], None]) -> None:
        targets = [Target(url, system.stack.service_key) for url in system.stack.urls]
        self.buyers = Buyers(plan, targets, system.stand_in)
        self.buyers.visits = system.visits
        self.began = time.monotonic()
        self.rounds: list[Round] = []
        self.findings: list[Finding] = []
        self.orders: Orders = {}  # As the API last listed them.
        self._plan, self._drop, self._system, self._on_round = plan, drop, system, on_round
        self._target, self._env = targets[0], system.stack.env

    async def hold(self, rounds: Sequence[Sequence[Fault]], chance: Random) -> None:
        """Ends at the first check that finds anything."""
        await self.buyers.open_items()
        await self._drop.open(self._target)
        crowd = asyncio.create_task(self.buyers.run())
        fans = asyncio.create_task(self._drop.run(self._target, self._progress, self._system.stand_in))
        paying = asyncio.create_task(self._pay_for_fans())
        try:
            with closing(EventCopy(self._env)) as copy:
                for number, faults in enumerate(rounds):
                    # A generator for each round, so that no choice depends on how an earlier one was timed.
                    await self._hold_round(number, len(rounds), faults, Random(chance.getrandbits(64)), crowd)
                    if self.findings:
                        return
                await self.buyers.admit(len(self._plan.buyers), RUSH_PER_SECOND)
                await asyncio.gather(crowd, fans)
                await self._come_to_rest(copy)
        finally:
            for task in (crowd, fans, paying):
                task.cancel()

    def _progress(self) -> float:
        return self.buyers.admitted / len(self._plan.buyers)

    async def _pay_for_fans(self) -> None:
        if stand_in := self._system.stand_in:
            await checkout.keep_paying(self._target, stand_in, lambda order: order["userId"] in self._drop.payers)

    async def _hold_round(
        self, number: int, rounds: int, faults: Sequence[Fault], chance: Random, crowd: asyncio.Task[None]
    ) -> None:
        stretch = len(self._plan.buyers) // rounds
        flow = asyncio.create_task(self._flow(number * stretch, stretch))
        try:
            begins_after = (number + chance.uniform(0.3, 0.6) * RUSH_SHARE) * stretch
            while self.buyers.answered < begins_after and not self.findings:
                if crowd.done():
                    crowd.result()  # It failed, and nobody will be answered any more.
                await asyncio.sleep(POLL_SECONDS)
                self._note_deaths()
            if not self.findings:
                await self._inject(faults, chance, self._plan.probes[number])
                over = [visit for visit in self.buyers.visits if visit.over]
                self.findings += comparison.at_any_moment(self._plan, over, await self._list_orders())
        finally:
            flow.cancel()

    async def _flow(self, before: int, stretch: int) -> None:
        rush = int(stretch * RUSH_SHARE)
        await self.buyers.admit(before + rush, min(RUSH_PER_SECOND, rush / SHORTEST_RUSH_SECONDS))
        await self.buyers.admit(before + stretch, (stretch - rush) / TRICKLE_SECONDS)

    async def _inject(self, faults: Sequence[Fault], chance: Random, probe: Buyer) -> None:
        def inject(fault: Fault, chance: Random) -> str:
            time.sleep(0 if fault is faults[0] else chance.uniform(0, LONGEST_STAGGER_SECONDS))
            return fault.inject(self._system, chance)

        # This read holds up the loop, and so the buyers: the rush is still on when the first fault comes.
        under_way = comparison.count(self._env, comparison.COUNT_AWAITING_ANSWER)
        under_way += self.buyers.admitted - self.buyers.answered
        began = time.monotonic()
        self._note_deaths()  # Before a fault can restart a role and so hide its death.
        done = await asyncio.gather(*(asyncio.to_thread(inject, f, Random(chance.getrandbits(64))) for f in faults))
        if not await self.buyers.probe(probe):
            self.findings.append(Finding("no_recovery", probe.user_id, f"no new order was paid after: {done}"))
            self._note_deaths()
        self.rounds.append(Round(began - self.began, done, under_way, time.monotonic() - began))
        self._on_round(len(self.rounds), self.rounds[-1])
        await asyncio.sleep(max(fault.rest_seconds for fault in faults))

    async def _come_to_rest(self, copy: EventCopy) -> None:
        """Money may have moved at the provider, and events be on their way, while the tables look at rest."""
        fewest, since = None, time.monotonic()
        while time.monotonic() < since + STANDSTILL_SECONDS:
            left = (comparison.count(self._env, comparison.COUNT_UNFINISHED), 0)
            if not left[0] and (left := (0, len(await self._compare_outside(copy)))) == (0, 0):
                break
            if not left[0] or time.monotonic() > since + LULL_SECONDS:
                await self._make_failed_refunds_good()
            if fewest is None or left < fewest:
                fewest, since = left, time.monotonic()
            await asyncio.sleep(0.5)
        outside = await self._compare_outside(copy)
        self.findings += [*comparison.at_rest(self._env, self._plan, self.buyers.visits, self.orders), *outside]
        self._note_deaths()

    async def _make_failed_refunds_good(self) -> None:
        """Not while the provider has news of the order: a refund that was given up may just have been made."""
        if stand_in := self._system.stand_in:
            orders, visits = await self._list_orders(), self.buyers.visits
            behind = {each.subject for each in comparison.with_provider(orders, visits, stand_in.account.held())}
            await failed_refunds.make_good(self._target, (v for v in visits if v.order_sn not in behind), orders)

    async def _compare_outside(self, copy: EventCopy) -> list[Finding]:
        orders, stand_in = await self._list_orders(), self._system.stand_in
        money = comparison.with_provider(orders, self.buyers.visits, stand_in.account.held()) if stand_in else ()
        return [*money, *comparison.stuck_money(orders, self.buyers.visits), *copy.differences(orders)]

    async def _list_orders(self) -> Orders:
        self.orders = {order["orderSn"]: order for order in await shop.list_all(self._target, "/api/orders")}
        return self.orders

    def _note_deaths(self) -> None:
        for name, process in self._system.stack.processes.items():
            if process.died:
                self.findings.append(Finding("role_died", name, str(process.failure("ended by itself"))))
                process.kill()
