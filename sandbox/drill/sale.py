"""The drill's sale: a rush of buyers for each fault to land in, and a trickle until the pipeline recovers."""

import asyncio
import random
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

from operations.audit.report import Finding
from sandbox.drill import comparison
from sandbox.drill.buyers import Buyers
from sandbox.drill.drop import Drop
from sandbox.drill.faults import Fault, Scene
from sandbox.drill.plan import Buyer, Plan
from sandbox.embedded.servers import Servers
from sandbox.load import checkout
from sandbox.load.client import Target
from sandbox.running.stack import Stack
from sandbox.stripe_stand_in import StandIn

RUSH_PER_SECOND = 1500
RUSH_SHARE = 0.7  # Of the buyers between two faults. The others trickle in during the recovery.
SHORTEST_RUSH_SECONDS = 0.5
TRICKLE_SECONDS = 6
STANDSTILL_SECONDS = 90  # With no order or message finishing for this long, the rest are stuck.
POLL_SECONDS = 0.01


class InjectedFault(NamedTuple):
    what: str
    orders_under_way: int  # Awaiting the payment service, or the API's answer, just before it landed.
    recovery_seconds: float  # Until a new order was paid.


class Sale:
    def __init__(
        self,
        plan: Plan,
        servers: Servers,
        stack: Stack,
        on_fault: Callable[[int, InjectedFault], None],
        drop: Drop | None = None,
        stand_in: StandIn | None = None,
    ) -> None:
        self._target = Target(stack.url, stack.service_key)
        self.buyers = Buyers(plan, self._target, stand_in)
        self.injected: list[InjectedFault] = []
        self.findings: list[Finding] = []
        self._plan = plan
        self._servers = servers
        self._stack = stack
        self._on_fault = on_fault
        self._drop = drop or Drop(seed=0, fans=0)
        self._stand_in = stand_in

    async def hold(self, faults: Sequence[Fault], chance: random.Random) -> None:
        await self.buyers.open_items()
        await self._drop.open(self._target)
        crowd = asyncio.create_task(self.buyers.run())
        fans = asyncio.create_task(self._drop.run(self._target, lambda: self.buyers.admitted / len(self._plan.buyers)))
        paying = asyncio.create_task(self._pay_for_fans())
        try:
            await self._conduct(faults, chance, crowd)
            if not self.findings:
                await self.buyers.admit(len(self._plan.buyers), RUSH_PER_SECOND)
                await asyncio.gather(crowd, fans)
                await self._come_to_rest()
                self._note_deaths()
        finally:
            for task in (crowd, fans, paying):
                task.cancel()

    async def _pay_for_fans(self) -> None:
        if self._stand_in:
            await checkout.keep_paying(self._target, self._stand_in, lambda order: order["userId"] in self._drop.payers)

    async def _conduct(self, faults: Sequence[Fault], chance: random.Random, crowd: asyncio.Task[None]) -> None:
        stretch = len(self._plan.buyers) // max(1, len(faults))
        for number, (fault, scout) in enumerate(zip(faults, self._plan.scouts, strict=True)):
            # A generator for each fault, so that no choice depends on how an earlier fault was timed.
            scene = Scene(self._servers, self._stack, random.Random(chance.getrandbits(64)), self._stand_in)
            flow = asyncio.create_task(self._flow(number * stretch, stretch))
            try:
                lands_after = (number + chance.uniform(0.3, 0.6) * RUSH_SHARE) * stretch
                while self.buyers.answered < lands_after and not self.findings:
                    if crowd.done():
                        crowd.result()  # It failed, and nobody will be answered any more.
                    await asyncio.sleep(POLL_SECONDS)
                    self._note_deaths()
                if not self.findings:
                    await self._strike(fault, scene, scout)
            finally:
                flow.cancel()
            if self.findings:
                return

    async def _flow(self, before: int, stretch: int) -> None:
        rush = int(stretch * RUSH_SHARE)
        await self.buyers.admit(before + rush, min(RUSH_PER_SECOND, rush / SHORTEST_RUSH_SECONDS))
        await self.buyers.admit(before + stretch, (stretch - rush) / TRICKLE_SECONDS)

    async def _strike(self, fault: Fault, scene: Scene, scout: Buyer) -> None:
        # This read holds up the loop, and so the buyers: the rush is still on when the fault lands.
        under_way = comparison.count(self._stack.env, comparison.COUNT_AWAITING_ANSWER)
        under_way += self.buyers.admitted - self.buyers.answered
        began = time.monotonic()
        self._note_deaths()  # Before the fault can restart a role and so hide its death.
        what = await asyncio.to_thread(fault.strike, scene)
        if not await self.buyers.scout(scout):
            self.findings.append(Finding("no_recovery", what, f"no new order was paid after this fault: {what}"))
            self._note_deaths()
        self.injected.append(InjectedFault(what, under_way, time.monotonic() - began))
        self._on_fault(len(self.injected), self.injected[-1])
        await asyncio.sleep(fault.rest_seconds)

    async def _come_to_rest(self) -> None:
        fewest, since = None, time.monotonic()
        while unfinished := self._count_unfinished():
            if fewest is None or unfinished < fewest:
                fewest, since = unfinished, time.monotonic()
            elif time.monotonic() > since + STANDSTILL_SECONDS:
                return
            await asyncio.sleep(0.25)

    def _count_unfinished(self) -> int:
        """Also the orders whose money has moved at the provider without their knowing yet."""
        env = self._stack.env
        unheard = list(comparison.compare_with_provider(env, self._stand_in.account.held())) if self._stand_in else []
        return comparison.count(env, comparison.COUNT_UNFINISHED) + len(unheard)

    def _note_deaths(self) -> None:
        for name, process in self._stack.processes.items():
            if process.died:
                self.findings.append(Finding("role_died", name, str(process.failure("ended by itself"))))
                process.kill()
