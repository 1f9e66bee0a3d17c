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
    """No unit at all is to be had, so it answers anyone's request for any quantity."""

    def __init__(self, frozen_stock: int, detail: str = "The item is sold out.") -> None:
        super().__init__(Code.SOLD_OUT, detail, frozenStock=frozen_stock)


def not_on_sale(code: Code) -> Refusal:
    return Refusal(code, _NOT_ON_SALE[code])


def over_a_limit(units: int, item_limit: int | None, units_of_drop: int, drop_limit: int | None) -> Refusal | None:
    if item_limit is not None and units > item_limit:
        return Refusal(Code.LIMIT_REACHED, f"A buyer may have {item_limit} of this item.")
    if drop_limit is not None and units_of_drop > drop_limit:
        return Refusal(Code.LIMIT_REACHED, f"A buyer may have {drop_limit} of this drop's items together.")
    return None


@dataclass(slots=True)
class Holdings:
    """One buyer's orders for one item, or for one drop."""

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
    listed: bool = True
    drop_id: int | None = None
    drop_limit: int | None = None
    # Both are false for the line's own orders.
    needs_an_entry: bool = False
    others_wait: bool = False
    _refusal: Refusal | None = None  # Of any quantity. One serves the rest of the batch.

    @property
    def limits_buyers(self) -> bool:
        return self.limit_per_user is not None or self.max_unpaid_orders is not None or self.drop_limit is not None

    @property
    def may_have_a_sale_in_flight(self) -> bool:
        """True after the end too: an order placed at the last moment may still be committing."""
        has_started = self.starts_at is None or self.starts_at <= self.now
        return self.stock > 0 and has_started and not (self.paused or self.needs_an_entry or self.others_wait)

    def refusal_for_anyone(self, quantity: int) -> Refusal | None:
        self._refusal = self._refusal or self._refusal_of_any_quantity()
        if self._refusal is None and quantity > self.stock:
            return Refusal(Code.SOLD_OUT, f"Only {self.stock} left.", frozenStock=self.frozen_stock)
        return self._refusal

    def sell(self, quantity: int, holdings: Holdings, of_drop: Holdings | None = None) -> Refusal | None:
        """Freeze the units for this buyer, unless a limit forbids it."""
        of_drop = of_drop or Holdings()
        units, units_of_drop = holdings.units + quantity, of_drop.units + quantity
        if refusal := over_a_limit(units, self.limit_per_user, units_of_drop, self.drop_limit):
            return refusal
        if self.max_unpaid_orders is not None and holdings.unpaid_orders >= self.max_unpaid_orders:
            return Refusal(Code.LIMIT_REACHED, f"A buyer may leave {self.max_unpaid_orders} orders unpaid.")
        self.freeze(quantity)
        holdings.units, of_drop.units = units, units_of_drop
        holdings.unpaid_orders += 1
        return None

    def freeze(self, quantity: int) -> None:
        self.stock -= quantity
        self.frozen_stock += quantity

    def _refusal_of_any_quantity(self) -> Refusal | None:
        code = why_not_on_sale(self.paused, self.starts_at, self.ends_at, self.now)
        if self.needs_an_entry and code is not Code.SALE_ENDED:
            return Refusal(Code.ENTRY_REQUIRED, "The item is sold by raffle. Make an entry instead of an order.")
        if code:
            return not_on_sale(code)
        if self.stock and not self.others_wait:
            return None
        detail = "The item is sold out, and others wait in its line." if self.others_wait else "The item is sold out."
        # The web role gives a SoldOut to everyone who asks next, which would reveal an unlisted item.
        if self.listed:
            return SoldOut(self.frozen_stock, detail)
        return Refusal(Code.SOLD_OUT, detail, frozenStock=self.frozen_stock)
