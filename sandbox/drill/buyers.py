"""The drill's buyers, let in at the pace of its faults."""

import asyncio
import time
from contextlib import closing, suppress

from sandbox.drill.plan import Buyer, Plan
from sandbox.drill.visits import CardErrand, Complaint, Errand, Visit
from sandbox.load import shop
from sandbox.load.client import Connection, Target, share_out
from sandbox.stripe_stand_in import StandIn

CONNECTIONS = 300
PACE_SECONDS = 0.01


class Buyers:
    """`run` sends the plan's buyers in order, as `admit` lets them in."""

    def __init__(self, plan: Plan, target: Target, stand_in: StandIn | None = None) -> None:
        self.visits: list[Visit] = []
        self.admitted = 0
        self.answered = 0  # Admitted buyers who know whether they have an order.
        self.left = 0
        self._plan = plan
        self._target = target
        self._stand_in = stand_in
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
                await errand.follow_habit()
                await errand.await_answer(*errand.visit.may_end, final=True)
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

    def _errand(self, connection: Connection, buyer: Buyer) -> Errand:
        self.visits.append(Visit(buyer))
        if self._stand_in:
            return CardErrand(connection, self.visits[-1], self._stand_in)
        return Errand(connection, self.visits[-1])
