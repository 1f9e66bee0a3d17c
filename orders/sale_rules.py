"""Who may have a unit. No database here: intake reads the facts under the item's lock and asks."""

from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal

from common.refusals import Code, Refusal
from orders.models.goods import why_not_on_sale

_NOT_ON_SALE = {
    Code.SALE_ENDED: "The sale has ended.",
    Code.SALE_NOT_STARTED: "The sale has not started.",
    Code.SALE_PAUSED: "The sale is paused.",
}


class SoldOut(Refusal):
    """No unit at all is left, so it answers a request for any quantity."""

    def __init__(self, frozen_stock: int) -> None:
        super().__init__(Code.SOLD_OUT, "The item is sold out.", frozenStock=frozen_stock)


@dataclass(slots=True)
class Holdings:
    """One buyer's orders for one item."""

    units: int = 0  # In orders that are neither closed nor refunded.
    unpaid_orders: int = 0  # Never paid, closed ones included.


@dataclass(slots=True)
class Offer:
    """An item as intake sees it at `now`, the database's time."""

    id: int
    price: Decimal
    stock: int
    frozen_stock: int
    limit_per_user: int | None
    max_unpaid_orders: int | None
    paused: bool
    starts_at: datetime | None
    ends_at: datetime | None
    now: datetime
    _sold_out: SoldOut | None = None  # One serves the whole batch.

    @property
    def limits_buyers(self) -> bool:
        return self.limit_per_user is not None or self.max_unpaid_orders is not None

    @property
    def may_have_a_sale_in_flight(self) -> bool:
        """True after the end too: an order placed at the last moment may still be committing."""
        return self.stock > 0 and not self.paused and (self.starts_at is None or self.starts_at <= self.now)

    def refusal_for_anyone(self, quantity: int) -> Refusal | None:
        if self._sold_out:
            return self._sold_out
        if code := why_not_on_sale(self.paused, self.starts_at, self.ends_at, self.now):
            return Refusal(code, _NOT_ON_SALE[code])
        if not self.stock:
            self._sold_out = SoldOut(self.frozen_stock)
            return self._sold_out
        if quantity > self.stock:
            return Refusal(Code.SOLD_OUT, f"Only {self.stock} left.", frozenStock=self.frozen_stock)
        return None

    def sell(self, quantity: int, holdings: Holdings) -> Refusal | None:
        """Freeze the units for this buyer, unless a limit forbids it."""
        if self.limit_per_user is not None and holdings.units + quantity > self.limit_per_user:
            return Refusal(Code.LIMIT_REACHED, f"A buyer may have {self.limit_per_user} of this item.")
        if self.max_unpaid_orders is not None and holdings.unpaid_orders >= self.max_unpaid_orders:
            return Refusal(Code.LIMIT_REACHED, f"A buyer may leave {self.max_unpaid_orders} orders unpaid.")
        self.stock -= quantity
        self.frozen_stock += quantity
        holdings.units += quantity
        holdings.unpaid_orders += 1
        return None
