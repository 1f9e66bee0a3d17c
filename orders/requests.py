"""What a buyer, a shop or a line asks intake for."""

from collections.abc import Mapping
from decimal import Decimal
from typing import Any, NamedTuple

Wanted = tuple[tuple[int, int], ...]  # Each item's id with its quantity.


class Extras(NamedTuple):
    """What most orders in a sale do without."""

    other_items: Wanted = ()  # A cart's line items after the first. No item may appear twice.
    shipping: Decimal | None = None  # In place of the highest of the items'.
    ship_to: Mapping[str, Any] | None = None
    metadata: Mapping[str, str] | None = None
    price: Decimal | None = None  # In place of the first item's. Only an entry, which keeps its price, may give it.


class OrderRequest(NamedTuple):
    goods_id: int
    user_id: str
    quantity: int = 1
    reference: str | None = None
    idempotency_key: str | None = None
    traceparent: str | None = None  # Set only if the request is being traced.
    by_buyer: bool = False  # Without the service key, so that an unlisted item is not found.
    extras: Extras | None = None

    @property
    def line_items(self) -> Wanted:
        first = ((self.goods_id, self.quantity),)
        return first + self.extras.other_items if self.extras else first
