"""Where an order's money stands, whether it came from a balance or by card. Nothing here changes it."""

from dataclasses import dataclass, field
from decimal import Decimal

from common.protocol.records import DisputeStatus, RefundStatus
from common.protocol.refunds import NO_MONEY, total
from payments.ledger import LedgerRow
from payments.models import REVERSAL_ATTEMPT, Checkout, CheckoutState, Ending, Refund


@dataclass(eq=False)
class OrderMoney:
    """All that payments knows of one order."""

    order_sn: str
    outcomes: list[LedgerRow] = field(default_factory=list)  # Of its attempts, and of its reversal.
    checkouts: list[Checkout] = field(default_factory=list)
    refunds: list[Refund] = field(default_factory=list)  # Oldest first.

    @property
    def charge(self) -> LedgerRow | None:
        return next((row for row in self.outcomes if row.is_successful_charge), None)

    @property
    def reversal(self) -> LedgerRow | None:
        return next((row for row in self.outcomes if row.attempt == REVERSAL_ATTEMPT), None)

    @property
    def live(self) -> Checkout | None:
        """Its one checkout that is not declined."""
        return next((checkout for checkout in self.checkouts if checkout.state != CheckoutState.DECLINED), None)

    @property
    def reporter(self) -> Checkout | None:
        """The checkout whose row keeps the revision of the order's report, and has it repeated."""
        return max(self.checkouts, key=lambda checkout: checkout.revision, default=None)

    @property
    def own(self) -> "Takings":
        return Takings(self, self.live)

    @property
    def strays(self) -> "list[Takings]":
        """Payments on the pages of declined attempts. They buy nothing, although a later attempt may."""
        live = self.live
        return [Takings(self, checkout) for checkout in self.checkouts if checkout is not live and checkout.paid]

    def refund(self, key: str) -> Refund | None:
        return next((refund for refund in self.refunds if refund.key == key), None)


@dataclass
class Takings:
    """One payment for an order, and what has become of it. Without a checkout, it came from a balance."""

    order: OrderMoney
    checkout: Checkout | None

    @property
    def attempt(self) -> int | None:
        return self.checkout.attempt if self.checkout else None

    @property
    def paid(self) -> Decimal:
        if self.checkout:
            return self.checkout.paid
        return charge.amount if (charge := self.order.charge) else NO_MONEY

    @property
    def is_late(self) -> bool:
        """It came after its attempt was voided or declined, and goes back unasked."""
        return self.checkout is not None and self.checkout.state in (CheckoutState.DECLINED, CheckoutState.VOIDED)

    @property
    def must_go_back(self) -> bool:
        if self.checkout is None:
            return self.order.reversal is not None
        return bool(self.paid) and (self.is_late or self.checkout.ending == Ending.REVERSE)

    @property
    def refunds(self) -> list[Refund]:
        attempt = self.attempt
        return [refund for refund in self.order.refunds if refund.attempt == attempt]

    @property
    def refunded(self) -> Decimal:
        return total(self.refunds, RefundStatus.SUCCEEDED)

    @property
    def dispute(self) -> DisputeStatus | None:
        """Of several, an open one counts first, and then a lost one."""
        states = {each["state"] for each in self._disputes}
        return next((status for status in DisputeStatus if status in states), None)

    @property
    def net(self) -> Decimal:
        """What the shop holds of it now."""
        return self.paid - self.refunded - self._withheld(*DisputeStatus)

    @property
    def kept(self) -> Decimal:
        """What has not gone back to the buyer for good. An open dispute may yet be won."""
        return self.paid - self.refunded - self._withheld(DisputeStatus.LOST)

    @property
    def left(self) -> Decimal:
        """What a new refund could take."""
        return max(NO_MONEY, self.kept - total(self.refunds, RefundStatus.PENDING))

    @property
    def unsent(self) -> list[Refund]:
        """The refunds that the provider is to be asked for, in their turn. An open dispute holds them all up."""
        waiting = (refund for refund in self.refunds if refund.is_unmade and not refund.in_doubt_since)
        return [] if self.dispute == DisputeStatus.OPEN else list(waiting)

    @property
    def _disputes(self) -> list[dict[str, str]]:
        return list(self.checkout.disputes.values()) if self.checkout else []

    def _withheld(self, *states: DisputeStatus) -> Decimal:
        disputes = (each for each in self._disputes if each["state"] in states)
        return sum((Decimal(each["withdrawn"]) - Decimal(each["returned"]) for each in disputes), NO_MONEY)


def of(checkout: Checkout) -> Takings:
    return Takings(checkout.order, checkout)
