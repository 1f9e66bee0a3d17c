"""Turning away a crowd at a sold-out item without a transaction of intake for each batch of them."""

import time
from collections.abc import Sequence

from common.databases import ORDERS, as_array, query_each, reconnecting
from common.refusals import Refusal
from orders.intake import Placement
from orders.sale_rules import SoldOut

REMEMBER_SECONDS = 0.2  # So a released unit can go unnoticed for this long, by a request without a key.
CROWD = 50  # Requests in one batch. Fewer are cheap to answer exactly.

Keyed = tuple[int, str, str]  # A request's item, buyer and Idempotency-Key.

# The three go in one round trip. Keys are read after items: whoever sees the last unit gone also sees the order that
# took it. A first try that is still committing has left its units in stock, as far as others can see.
USE_INDEXES = "SET LOCAL enable_seqscan = off"
STILL_SOLD_OUT = "SELECT id FROM goods WHERE id = ANY (%(ids)s::bigint[]) AND (stock = 0 OR stock >= smallest_entry)"
KEYS_IN_USE = """
    SELECT position - 1 FROM unnest(%(user_ids)s::text[], %(keys)s::text[]) WITH ORDINALITY AS wanted (u, k, position),
    LATERAL (SELECT FROM orders WHERE user_id = wanted.u AND idempotency_key = wanted.k LIMIT 1) AS found
"""


class SoldOutItems:
    """The refusals that intake has just given to a crowd."""

    def __init__(self) -> None:
        self._refusals: dict[object, Refusal] = {}
        self._until = 0.0

    def learn(self, outcomes: Sequence[Placement]) -> None:
        if len(outcomes) >= CROWD:
            self._refusals = {no.facts["goodsId"]: no for no in outcomes if isinstance(no, SoldOut)}
            self._until = time.monotonic() + REMEMBER_SECONDS

    def refusal_for(self, goods_id: int) -> Refusal | None:
        return self._refusals.get(goods_id) if time.monotonic() < self._until else None


@reconnecting(ORDERS)
def still_refused(requests: Sequence[Keyed]) -> list[bool]:
    """A request with a key may repeat an accepted order, so memory alone cannot refuse it. This takes no lock."""
    ids, user_ids, keys = zip(*requests, strict=True)
    _, sold_out, in_use = query_each(
        ORDERS,
        [USE_INDEXES, STILL_SOLD_OUT, KEYS_IN_USE],
        ids=as_array(set(ids)),
        user_ids=as_array(user_ids),
        keys=as_array(keys),
    )
    refused = list(map({goods_id for (goods_id,) in sold_out}.__contains__, ids))
    for (position,) in in_use:
        refused[position] = False
    return refused
