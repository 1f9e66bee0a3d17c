"""Who may have a unit. No database here: the caller reads the facts under the item's lock and asks."""

from dataclasses import dataclass, field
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


def not_on_sale(code: Code) -> Refusal:
    return Refusal(code, _NOT_ON_SALE[code])


def card_required(goods_id: int) -> Refusal:
    return Refusal(Code.CARD_REQUIRED, "The item is sold only with a saved card. Send its cardToken.", goodsId=goods_id)


def over_a_limit(units: int, item_limit: int | None, units_of_drop: int, drop_limit: int | None) -> Refusal | None:
    if item_limit is not None and units > item_limit:
        return Refusal(Code.LIMIT_REACHED, f"A buyer may have {item_limit} of this item.")
    if drop_limit is not None and units_of_drop > drop_limit:
        return Refusal(Code.LIMIT_REACHED, f"A buyer may have {drop_limit} of this drop's items together.")
    return None


def naming(goods_id: int, refusal: Refusal) -> Refusal:
    """Say which item a new refusal is about, since a request may have several."""
    refusal.facts["goodsId"] = goods_id
    return refusal


@dataclass(slots=True)
class Offer:
    """An item as a buyer meets it at `now`, the database's time."""

    id: int
    name: str
    price: Decimal
    sku: str | None
    shipping: Decimal | None
    stock: int
    frozen_stock: int
    limit_per_user: int | None
    max_unpaid_orders: int | None
    paused: bool
    starts_at: datetime | None
    ends_at: datetime | None
    now: datetime
    listed: bool
    drop_id: int | None
    drop_limit: int | None
    # None of these three holds back the line's own orders.
    needs_a_card: bool
    needs_an_entry: bool
    smallest_entry: int | None  # The least quantity that a waiting entry wants.
    # Of any quantity, by whether the request is early. A verdict serves the rest of the batch, or until stock runs out.
    _refusals: dict[bool, Refusal | None] = field(default_factory=dict)

    @property
    def limits_buyers(self) -> bool:
        return self.limit_per_user is not None or self.max_unpaid_orders is not None or self.drop_limit is not None

    @property
    def is_kept_for_its_line(self) -> bool:
        """Whether a waiting entry can take the free units. Units that none can take stay on sale."""
        return self.smallest_entry is not None and self.smallest_entry <= self.stock

    @property
    def has_started(self) -> bool:
        return self.starts_at is None or self.starts_at <= self.now

    def may_have_a_sale_in_flight(self, early: bool) -> bool:
        """True after the end too: an order placed at the last moment may still be committing."""
        is_held_back = self.paused or self.needs_an_entry or self.is_kept_for_its_line
        return self.stock > 0 and (early or self.has_started) and not is_held_back

    def refusal_for_anyone(self, quantity: int, early: bool = False) -> Refusal | None:
        if early not in self._refusals or not (self.stock or self._refusals[early]):
            self._refusals[early] = self._refusal_of_any_quantity(early)
        if refusal := self._refusals[early]:
            return refusal
        return self._sold_out(f"Only {self.stock} left.") if quantity > self.stock else None

    def refusal_as_replacement(self, quantity: int) -> Refusal | None:
        """A swap needs free units and no more: a window, a pause or a raffle does not bar it."""
        if self.is_kept_for_its_line and not (self.ends_at and self.ends_at <= self.now):
            return self._sold_out("Entries wait for the item's free units.")
        return self._sold_out(f"Only {self.stock} left.") if quantity > self.stock else None

    def freeze(self, quantity: int) -> None:
        self.stock -= quantity
        self.frozen_stock += quantity

    def _refusal_of_any_quantity(self, early: bool) -> Refusal | None:
        code = why_not_on_sale(self.paused, None if early else self.starts_at, self.ends_at, self.now)
        if self.needs_an_entry and code is not Code.SALE_ENDED:
            detail = "The item is sold by raffle. Make an entry instead of an order."
            return Refusal(Code.ENTRY_REQUIRED, detail, goodsId=self.id)
        if code:
            return naming(self.id, not_on_sale(code))
        if self.stock and not self.is_kept_for_its_line:
            return None
        others_wait = self.smallest_entry is not None
        detail = "The item is sold out, and others wait in its line." if others_wait else "The item is sold out."
        # The web role gives a SoldOut to everyone who asks next. Of an item that is unlisted, or that early
        # orders have emptied before its start, others must hear something else.
        return self._sold_out(detail, SoldOut if self.listed and self.has_started else Refusal)

    def _sold_out(self, detail: str, kind: type[Refusal] = Refusal) -> Refusal:
        return kind(Code.SOLD_OUT, detail, frozenStock=self.frozen_stock, goodsId=self.id)
