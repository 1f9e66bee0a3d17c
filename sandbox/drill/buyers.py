"""The drill's buyers, let in at the pace of its faults."""

import asyncio
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager

from sandbox.drill.plan import Buyer, Plan
from sandbox.drill.visits import CardVisitor, Visit, Visitor
from sandbox.load import shop
from sandbox.load.client import Connection, Target, share_out
from sandbox.stripe_stand_in import StandIn

CONNECTIONS = 300
PACE_SECONDS = 0.01


class Buyers:
    """`run` sends the plan's buyers in order, as `admit` lets them in."""

    def __init__(self, plan: Plan, targets: Sequence[Target], stand_in: StandIn | None = None) -> None:
        self.visits: list[Visit] = []
        self.admitted = 0
        self.answered = 0  # Admitted buyers who know whether they have an order.
        self.left = 0
        self._plan = plan
        self._targets = targets
        self._stand_in = stand_in
        self._tickets = asyncio.Semaphore(0)

    async def open_items(self) -> None:
        for id, price, units, shipping, _, has_started in self._plan.items:
            terms = {} if shipping is None else {"shipping": str(shipping)}
            terms |= {} if has_started else {"startsAt": "2999-01-01T00:00:00Z"}
            await shop.open_item(self._targets[0], id, name=f"Item {id}", price=price, stock=units, **terms)

    async def run(self) -> None:
        await share_out(self._plan.buyers, self._come_when_admitted, self._targets, CONNECTIONS)

    async def admit(self, total: int, per_second: float) -> None:
        """Let buyers in at this rate, until `total` have been since the sale opened."""
        began, before = time.monotonic(), self.admitted
        while self.admitted < total:
            await asyncio.sleep(PACE_SECONDS)
            while self.admitted < min(total, before + (time.monotonic() - began) * per_second):
                self.admitted += 1
                self._tickets.release()

    async def probe(self, buyer: Buyer) -> bool:
        """Whether an order placed now gets its payment's answer."""
        with closing(Connection(self._targets[0])) as connection, self._visiting(connection, buyer) as visitor:
            await visitor.order()
            await visitor.follow_habit()
            await visitor.await_status(*visitor.visit.may_end, final=True)
        return visitor.visit.complaint is None

    async def _come_when_admitted(self, connection: Connection, buyer: Buyer) -> None:
        await self._tickets.acquire()
        with self._visiting(connection, buyer) as visitor:
            try:
                await visitor.order()
            finally:
                self.answered += 1
            if visitor.visit.order_sn:
                await visitor.follow_habit()
        self.left += 1

    @contextmanager
    def _visiting(self, connection: Connection, buyer: Buyer) -> Iterator[Visitor]:
        visit = Visit(buyer)
        self.visits.append(visit)
        try:
            yield CardVisitor(connection, visit, self._stand_in) if self._stand_in else Visitor(connection, visit)
        except shop.Complaint as complaint:
            visit.complaint = str(complaint)
        visit.over = True
