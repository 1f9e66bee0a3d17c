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

    @property
    def limits_buyers(self) -> bool:
        return self.limit_per_user is not None or self.max_unpaid_orders is not None

    def refusal_for_anyone(self, quantity: int) -> Refusal | None:
        if code := why_not_on_sale(self.paused, self.starts_at, self.ends_at, self.now):
            return Refusal(code, _NOT_ON_SALE[code])
        if quantity > self.stock:
            detail = f"Only {self.stock} left." if self.stock else "The item is sold out."
            return Refusal(Code.SOLD_OUT, detail, frozenStock=self.frozen_stock)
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
