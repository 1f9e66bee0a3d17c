"""Turning away a crowd at a sold-out item without a transaction of intake for each batch of them."""

import time
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from common.databases import ORDERS, as_array, query_each, reconnecting
from common.refusals import Code
from common.web import problems
from common.web.exchange import Answer
from orders.items import demand
from orders.taking.intake import Placement
from orders.taking.offers import READ_OFFERS
from orders.taking.sale_rules import Offer, SoldOut

REMEMBER_SECONDS = 0.2  # So a released unit can go unnoticed for this long, by a request without a key.
CROWD = 50  # Requests in one batch. Fewer are cheap to answer exactly.

Keyed = tuple[int, str, str]  # A request's item, buyer and Idempotency-Key.

USE_INDEXES = "SET LOCAL enable_seqscan = off"
KEYS_IN_USE = """
    SELECT position - 1 FROM unnest(%(user_ids)s::text[], %(keys)s::text[]) WITH ORDINALITY AS wanted (u, k, position),
    LATERAL (SELECT FROM orders WHERE user_id = wanted.u AND idempotency_key = wanted.k LIMIT 1) AS found
"""


class SoldOutItems:
    """The answers that a crowd has just been given, by item."""

    def __init__(self) -> None:
        self._answers: dict[int, tuple[Answer, float]] = {}

    def learn(self, outcomes: Sequence[Placement]) -> None:
        if len(outcomes) >= CROWD:
            self._remember(_answers_by_item(outcomes))

    def answer_for(self, goods_id: int) -> Answer | None:
        known = self._answers.get(goods_id)
        return known[0] if known and time.monotonic() < known[1] else None

    def recheck(self, requests: Sequence[Keyed]) -> list[Answer | None]:
        """A request with a key may repeat an accepted order, so memory alone cannot refuse it.

        None leaves a request to intake: its key is in use, or its item is no longer sold out.
        """
        ids, user_ids, keys = zip(*requests, strict=True)
        offers, repeats = _read(set(ids), user_ids, keys)
        sold_out = _answers_by_item(offer.refusal_for_anyone(1) for offer in offers)
        if len(requests) >= CROWD:
            self._remember(sold_out)
        answers, refused = list(map(sold_out.get, ids)), Counter(ids)
        for position in repeats:
            answers[position] = None
            refused[ids[position]] -= 1
        for goods_id in sold_out.keys() & +refused:
            demand.count_refusal(goods_id, Code.SOLD_OUT, refused[goods_id])
        return answers

    def _remember(self, answers: dict[int, Answer]) -> None:
        until = time.monotonic() + REMEMBER_SECONDS
        self._answers.update({goods_id: (answer, until) for goods_id, answer in answers.items()})


def _answers_by_item(outcomes: Iterable[object]) -> dict[int, Answer]:
    refusals: dict[Any, SoldOut] = {no.facts["goodsId"]: no for no in outcomes if isinstance(no, SoldOut)}
    return {goods_id: problems.as_answer(no) for goods_id, no in refusals.items()}


@reconnecting(ORDERS)
def _read(ids: set[int], user_ids: Sequence[str], keys: Sequence[str]) -> tuple[list[Offer], list[int]]:
    """The items, and the positions of the keys that are in use. This takes one round trip and no lock.

    Keys are read after items: whoever sees the last unit gone also sees the order that took it.
    """
    _, items, in_use = query_each(
        ORDERS,
        [USE_INDEXES, READ_OFFERS, KEYS_IN_USE],
        all_ids=as_array(ids),
        direct=True,
        user_ids=as_array(user_ids),
        keys=as_array(keys),
    )
    return [Offer(*row) for row in items], [position for (position,) in in_use]
