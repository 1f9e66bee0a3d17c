"""A sale that a crowd has held over the API, and what can be said of it. The demo and rehearsals report on one."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Generic, TypeVar

from sandbox.load.crowd import ACCEPTED, SOLD_OUT, Crowd

PlanT = TypeVar("PlanT")


@dataclass(frozen=True)
class Sale(Generic[PlanT]):
    """`item` and `orders` are the API's documents."""

    plan: PlanT
    crowd: Crowd
    item: dict[str, Any]
    orders: list[dict[str, Any]]
    served: int = 0  # Entries that got an order from the waiting list.

    @property
    def answered(self) -> int:
        """Buyers who got an order or were told "sold out"."""
        return self.crowd.told[ACCEPTED] + self.crowd.told[SOLD_OUT]

    @property
    def answers_per_second(self) -> float:
        return self.answered / (self.crowd.finished - self.crowd.started)

    @property
    def statuses(self) -> Counter[str]:
        return Counter(order["status"] for order in self.orders)

    @property
    def declines(self) -> Counter[str]:
        return Counter(order["failureReason"] for order in self.orders if order["failureReason"])


def payment_spans(orders: Iterable[dict[str, Any]]) -> list[tuple[float, float]]:
    """When each paid order was accepted and when it was paid, both by the database's clock."""
    return [(_time(order["createdAt"]), _time(order["paidAt"])) for order in orders if order["paidAt"]]


def paid_per_second(orders: Iterable[dict[str, Any]]) -> float:
    if not (spans := payment_spans(orders)):
        return 0
    return len(spans) / max(max(end for _, end in spans) - min(start for start, _ in spans), 0.001)


def _time(text: str) -> float:
    return datetime.fromisoformat(text).timestamp()
