"""Turning away a crowd at a sold-out item without asking the database for each of them."""

import time
from collections.abc import Sequence

from common.refusals import Refusal
from orders.intake import OrderRequest, Placement
from orders.sale_rules import SoldOut

REMEMBER_SECONDS = 0.2  # So a released unit can go unnoticed for this long.
CROWD = 50  # Requests in one batch. Fewer are cheap to answer exactly.


class SoldOutItems:
    """Only for requests without an Idempotency-Key: one with a key may be the repeat of an accepted order."""

    def __init__(self) -> None:
        self._refusals: dict[int, Refusal] = {}
        self._until = 0.0

    def learn(self, requests: Sequence[OrderRequest], outcomes: Sequence[Placement]) -> None:
        if len(requests) >= CROWD:
            self._refusals = {
                request.goods_id: outcome
                for request, outcome in zip(requests, outcomes, strict=True)
                if isinstance(outcome, SoldOut)
            }
            self._until = time.monotonic() + REMEMBER_SECONDS

    def refusal_for(self, goods_id: int) -> Refusal | None:
        return self._refusals.get(goods_id) if time.monotonic() < self._until else None
