"""What a buyer, a shop or a line asks intake for."""

from collections.abc import Mapping
from decimal import Decimal
from typing import NamedTuple

from common.values import ShipTo


class Wanted(NamedTuple):
    goods_id: int
    quantity: int = 1
    price: Decimal | None = None  # Of one unit, in place of the item's.


class OrderRequest(NamedTuple):
    user_id: str
    wanted: tuple[Wanted, ...]  # No item may appear twice.
    reference: str | None = None
    idempotency_key: str | None = None
    traceparent: str | None = None  # Set only if the request is being traced.
    by_buyer: bool = False  # Without the service key, so that an unlisted item is not found.
    shipping: Decimal | None = None  # In place of the highest of the items'.
    early: bool = False  # It need not wait for its items' start.
    ship_to: ShipTo | None = None
    metadata: Mapping[str, str] | None = None
    card_id: str | None = None  # A saved card, to which the first attempt is charged.
