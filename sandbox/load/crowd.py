"""Buyers who order at once, retry as the API asks them to, and remember what they were told."""

import asyncio
import math
import time
import uuid
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import NamedTuple

from sandbox.load.client import Connection, Target, share_out

ACCEPTED = "accepted"
SOLD_OUT = "sold_out"
UNANSWERED = "unanswered"  # Time ran out, so the order may or may not exist.


class Purchase(NamedTuple):
    """Of one unit."""

    user_id: str
    goods_id: int
    extra_id: int | None = None  # One unit of this item makes the order a cart.
    card_token: str | None = None


class PurchaseResult(NamedTuple):
    purchase: Purchase
    key: str
    told: str  # ACCEPTED, UNANSWERED, or the problem's code, such as "sold_out".
    order_sn: str | None
    attempts: int
    began: float  # By `time.monotonic()`.
    seconds: float  # From `began` to the answer, retries included.


def nearest_rank(values: Sequence[float], percentile: float) -> float:
    return sorted(values)[max(0, math.ceil(len(values) * percentile / 100) - 1)] if values else math.nan


@dataclass(eq=False, repr=False)
class Crowd:
    """Sends `purchases` for at most `seconds`, at `rate` a second or as fast as they are answered.

    `outcomes` and `told` grow as it runs. A purchase not yet begun when time runs out has no outcome.
    With `join_the_line`, a buyer who is told "sold out" enters the item's waiting list, and `entered` counts them.
    """

    targets: Sequence[Target]
    purchases: Iterable[Purchase]
    _: KW_ONLY
    seconds: float
    connections: int = 500
    rate: float | None = None
    join_the_line: bool = False

    def __post_init__(self) -> None:
        self.outcomes: list[PurchaseResult] = []
        self.told: Counter[str] = Counter()
        self.entered = 0
        self.started = self.finished = 0.0
        self._key_prefix = uuid.uuid4().hex[:16]

    async def run(self) -> None:
        self.started = time.monotonic()
        await share_out(self._in_time(), self._buy, self.targets, self.connections)
        self.finished = time.monotonic()

    def accepted(self) -> list[PurchaseResult]:
        return [outcome for outcome in self.outcomes if outcome.told == ACCEPTED]

    def latency(self, percentile: float) -> float:
        """The seconds within which this percentage of the answered buyers had their answer."""
        return nearest_rank([outcome.seconds for outcome in self.outcomes if outcome.told != UNANSWERED], percentile)

    def _in_time(self) -> Iterator[tuple[int, Purchase]]:
        for number, purchase in enumerate(self.purchases):
            if max(time.monotonic(), self._due(number)) >= self.started + self.seconds:
                return
            yield number, purchase

    def _due(self, number: int) -> float:
        # A paced buyer's wait counts from when they were due, or a stalled server would hide its own stall.
        return self.started + number / self.rate if self.rate else time.monotonic()

    async def _buy(self, connection: Connection, job: tuple[int, Purchase]) -> None:
        number, purchase = job
        began = self._due(number)
        if self.rate:
            await asyncio.sleep(began - time.monotonic())
        key = f"{self._key_prefix}-{number}"
        who = {"userId": purchase.user_id} | ({"cardToken": purchase.card_token} if purchase.card_token else {})
        unit = {"goodsId": purchase.goods_id, "quantity": 1}
        wanted = {"lineItems": [unit, unit | {"goodsId": purchase.extra_id}]} if purchase.extra_id else unit
        request = connection.target.encode("POST", "/api/orders", {**who, **wanted}, key=key)
        exchange = await connection.send_until_answered(request, self.started + self.seconds)

        order_sn = None
        if exchange.reply is None:
            told = UNANSWERED
        elif exchange.reply.status == 202:
            told, order_sn = ACCEPTED, exchange.reply.json().get("orderSn")
        else:
            told = str(exchange.reply.json().get("code", f"http_{exchange.reply.status}"))
        seconds = max(0.0, time.monotonic() - began)
        self.outcomes.append(PurchaseResult(purchase, key, told, order_sn, exchange.attempts, began, seconds))
        self.told[told] += 1
        if told == SOLD_OUT and self.join_the_line:
            request = connection.target.encode("POST", "/api/entries", {**who, **unit}, key=key)
            reply = (await connection.send_until_answered(request, self.started + self.seconds)).reply
            self.entered += reply is not None and reply.status == 202
