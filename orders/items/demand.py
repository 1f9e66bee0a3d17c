"""The demand that was turned away: refused orders and entries, counted by item and code in the tallies."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Any

from common.refusals import Code
from orders.models import Tally, tallies

PREFIX = "refused:"

# Each of these is given only for an item that exists, so made-up item ids add no rows.
OF_ORDERS = (Code.SOLD_OUT, Code.LIMIT_REACHED, Code.SALE_NOT_STARTED, Code.SALE_ENDED, Code.SALE_PAUSED)
COUNTED = frozenset({*OF_ORDERS, Code.ENTRY_REQUIRED, Code.ALREADY_ENTERED, Code.DUPLICATE_ENTRY, Code.CARD_REQUIRED})


def count_refusal(goods_id: int, code: Code, requests: int = 1) -> None:
    """Costs a dictionary update, so it may be called on the event loop."""
    if code in COUNTED:
        tallies.add(f"{PREFIX}{goods_id}:{code}", requests)


def count_refusals(refused: Iterable[tuple[Any, Code]]) -> None:
    for (goods_id, code), requests in Counter(refused).items():
        count_refusal(goods_id, code, requests)


def refusals_by_item(goods_ids: Iterable[int]) -> dict[int, dict[Code, int]]:
    """Refused requests, not buyers, since the item was made. An item that has refused none is left out."""
    rows = Tally.objects.filter(name__in=[f"{PREFIX}{id}:{code}" for id in goods_ids for code in COUNTED])
    refusals: dict[int, dict[Code, int]] = defaultdict(dict)
    for name, count in rows.order_by("-count").values_list("name", "count"):
        _, goods_id, code = name.split(":")
        refusals[int(goods_id)][Code(code)] = count
    return dict(refusals)
