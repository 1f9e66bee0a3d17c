"""What a payment provider must do. docs/providers.md says how to write one."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from decimal import Decimal
from enum import StrEnum, auto
from typing import TypeVar

from common import backoff, limits
from common.errors import ExplainedError
from common.protocol.records import DisputeStatus, RefundStatus

T = TypeVar("T")

# The names under which providers know them.
RefundState = RefundStatus
DisputeState = DisputeStatus

CHARGE_DISPUTED = "charge_disputed"  # A whole refund that is refused with these words is made once the dispute is won.
AMOUNT_TOO_SMALL = "amount_too_small"  # The check of a provider answers this refusal with a larger amount.


class ProviderError(ExplainedError):
    """The call is made again later. So is one that raises anything else but `Refused`."""


class Unavailable(ProviderError):
    """The provider as a whole is failing, so other calls slow down too."""


class Throttled(Unavailable):
    """Over the provider's rate limit."""


class KeySpent(Unavailable):
    """The provider would repeat this failure for the same idempotency key, so the next call gets a new one."""


class NotPermitted(Unavailable):
    """The provider does not accept our credentials for this call, and has done nothing."""


class Misconfigured(KeySpent):
    """The provider refuses a page because of the account or a setting, which must not cost the buyer their unit."""


class UnknownPayment(ProviderError):
    """The provider has no such session. That does not show that nobody can pay it."""


class Refused(ProviderError):
    """From `open`, `prepare_charge`, `refund` or `refund_part`: a definite no, after which no money moves."""


class Decline(StrEnum):
    """Why a saved card was not charged."""

    AUTHENTICATION_REQUIRED = auto()
    CARD_DECLINED = auto()
    CARD_REMOVED = auto()


class CardRefused(Refused):
    """From `prepare_charge`: the card is at fault, not the amount."""

    def __init__(self, reason: Decline) -> None:
        super().__init__(reason)
        self.reason = reason


class BadNotification(Exception):
    """It is not from the provider, or is too old."""


class UnreadableNotification(BadNotification):
    """It is from the provider, but in a form that names no payment."""


class SessionState(StrEnum):
    OPEN = auto()  # Also when it is not yet known whether the buyer paid.
    PAID = auto()
    CLOSED = auto()  # Unpaid, and can no longer be paid.
    SAVED = auto()  # A page of `save_card` has its card.


@dataclass(frozen=True)
class LineItem:
    name: str
    quantity: int
    price: Decimal  # Of one unit.


@dataclass(frozen=True)
class Purchase:
    order_sn: str
    attempt: int
    amount: Decimal  # The total, in major units.
    currency: str
    name: str
    quantity: int  # 1 if the order has several line items, or costs shipping.
    return_url: str
    line_items: Sequence[LineItem] = ()  # With `shipping`, they add up to `amount`.
    shipping: Decimal = Decimal(0)
    ship_to_countries: Sequence[str] = ()  # If there are any, the page should ask for an address in one of them.
    requested_at: datetime | None = None  # The same for every try of one key.
    pay_within: timedelta = timedelta(0)  # From then on, the page should stay payable for at least this long.
    deployment: str = ""  # Tells our sessions from those of another Seckill on the same account.


@dataclass(frozen=True)
class CardSetup:
    card_id: str
    currency: str
    return_url: str
    terms: str  # Tells the buyer when and for what the card may be charged, in at most 1,200 characters.
    requested_at: datetime | None = None  # The same for every try of one key.
    finish_within: timedelta = timedelta(0)
    deployment: str = ""


@dataclass(frozen=True)
class SavedCard:
    ref: str  # All that the provider needs to charge or remove it.
    brand: str
    last4: str
    expires: str  # As 2031-04.
    fingerprint: str | None = field(default=None, repr=False)  # The same whoever saves that card number.


@dataclass(frozen=True)
class Session:
    ref: str
    url: str
    warning: str | None = None  # For `seckill check_provider`: how the page differs from what the settings ask.


@dataclass(frozen=True)
class Refund:
    ref: str
    amount: Decimal
    state: RefundState
    reason: str | None = None  # Why it is pending, or failed.
    request_id: str | None = None  # As given to `refund_part`.
    made_at: datetime | None = None
    failed_at: datetime | None = None


@dataclass(frozen=True)
class Dispute:
    ref: str
    amount: Decimal
    state: DisputeState
    # The money that has moved so far. Without them, `amount` counts as withdrawn, and as returned once it is won.
    withdrawn: Decimal | None = None
    returned: Decimal = Decimal(0)
    withdrawn_at: datetime | None = None
    returned_at: datetime | None = None

    def money_moved(self) -> tuple[Decimal, Decimal]:
        if self.withdrawn is not None:
            return self.withdrawn, self.returned
        return self.amount, self.amount if self.state == DisputeState.WON else Decimal(0)


@dataclass(frozen=True)
class Payment:
    """A page or a prepared charge as it now stands. The fields from `ref` to `deployment` are for a paid one."""

    session_ref: str
    state: SessionState
    ref: str | None = None
    amount: Decimal = Decimal(0)
    currency: str = ""
    refunds: Sequence[Refund] = ()
    disputes: Sequence[Dispute] = ()
    paid_at: datetime | None = None
    ship_to: Mapping[str, str | None] | None = field(default=None, repr=False)  # With the API's names for its fields.
    deployment: str | None = None  # That of its purchase, if the provider keeps it.
    declined: Decline | None = None  # Of a charge. It stays OPEN until `close` has made sure that it cannot succeed.
    card: SavedCard | None = None  # With SAVED.


@dataclass(frozen=True)
class Movement:
    """Money into or out of the shop's balance at the provider, in its payout's currency."""

    type: str  # In the provider's words, such as charge, refund or fee.
    gross: Decimal
    fee: Decimal
    ref: str | None = None  # The payment's, the refund's or the dispute's, or else its own.
    payment_ref: str | None = None


@dataclass(frozen=True)
class Payout:
    ref: str
    arrives_at: datetime
    amount: Decimal
    currency: str
    movements: Iterable[Movement] = ()  # Read once, so it may be a generator.
    not_itemised: str | None = None  # Why the provider does not say what is in it.
    failed: bool = False


@dataclass(frozen=True)
class Hint:
    """Says only that a payment is worth looking up."""

    id: str  # The same for every copy of one notification.
    ref: str  # A session's or a payment's.


class Provider(ABC):
    """One instance serves a process, from many threads. Each call needs a timeout of its own."""

    acknowledgement = ""  # The body that answers a notification.
    checked_at_start = False  # Whether a worker that starts should make the calls of `seckill check_provider`.

    def check_worker_settings(self) -> None:  # noqa: B027
        """Raise ImproperlyConfigured if a setting that the calls need is missing."""

    def check_web_settings(self) -> None:  # noqa: B027
        """Raise ImproperlyConfigured if a setting that `verify` needs is missing."""

    def uses_test_keys(self) -> bool:
        return False

    def further_checks(self) -> Mapping[str, Callable[[], object]]:
        """For `seckill check_provider`: calls by name that move no money, and raise if the real one would fail."""
        return {}

    def further_card_checks(self) -> Mapping[str, Callable[[], object]]:
        """Likewise, for the calls that only saved cards need."""
        return {}

    def test_card(self) -> str | None:
        """With test keys, the ref of a card that `seckill check_provider` can charge and refund."""
        return None

    @abstractmethod
    def open(self, purchase: Purchase, key: str) -> Session:
        """Make a page on which the buyer can pay. A repeat with the same `key` gives the same one."""

    @abstractmethod
    def look_up(self, session_ref: str) -> Payment:
        """With all its refunds and disputes, whoever made them."""

    @abstractmethod
    def close(self, session_ref: str) -> Payment:
        """Stop the session from being paid, unless it is too late. It is asked again while the answer is OPEN."""

    @abstractmethod
    def refund(self, payment_ref: str, amount: Decimal, key: str) -> Sequence[Refund]:
        """Refund all that is left, which is `amount` as far as we know. Returns the refunds that cover it."""

    @abstractmethod
    def verify(self, body: bytes, header: Callable[[str], str | None]) -> Sequence[Hint]:
        """Read a notification, with no call to the provider. Raises BadNotification."""

    def refund_part(self, payment_ref: str, amount: Decimal, currency: str, request_id: str, key: str) -> Refund:
        """Refund exactly `amount`. From then on, `look_up` must list that refund with this `request_id`."""
        raise Refused("partial_refunds_unsupported")

    def changes(self, since: datetime) -> Iterable[Hint]:
        """The notifications sent since then. Without it, open sessions and pending refunds are polled."""
        return ()

    def payments(self, start: datetime | None, end: datetime | None) -> Iterable[Payment]:
        """For `seckill reconcile`: the paid sessions and charges that were opened in a period."""
        raise self._cannot("list its payments")

    def payouts(self, start: datetime | None, end: datetime | None) -> Iterable[Payout]:
        """For `seckill export payouts`: those that arrive in a period, oldest first."""
        raise self._cannot("list its payouts")

    # Saved cards need all of the next four.

    def save_card(self, setup: CardSetup, key: str) -> Session:
        """Make a page on which the buyer can save a card. `look_up` and `close` take its ref, and may say SAVED."""
        raise self._cannot("save cards")

    def prepare_charge(self, purchase: Purchase, card_ref: str, key: str) -> str:
        """Move no money yet. Returns a ref that `charge` takes, and `look_up` and `close` as they take a session's."""
        raise self._cannot("charge saved cards")

    def charge(self, session_ref: str) -> Payment:
        """Take the money while the buyer is away. However often this is called for one ref, it is taken once."""
        raise self._cannot("charge saved cards")

    def remove_card(self, card_ref: str) -> None:
        """From now on it cannot be charged. A card that is gone already is no error."""
        raise self._cannot("remove saved cards")

    def _cannot(self, what: str) -> ProviderError:
        return ProviderError(f"{type(self).__name__} cannot {what}.")


def implements(provider: Provider, method: str) -> bool:
    """Whether it has its own version of an optional method."""
    return getattr(type(provider), method) is not getattr(Provider, method)


def patiently(call: Callable[[], T], seconds: float) -> T:
    """Repeat a call that is throttled, for about so long."""
    give_up_at, failures = time.monotonic() + seconds, 0
    while True:
        try:
            return call()
        except Throttled:
            if time.monotonic() >= give_up_at:
                raise
        time.sleep(backoff.seconds(failures, 0.25, 2))
        failures += 1


def describe(error: BaseException) -> str:
    """As one short line, to store or to log."""
    text = str(error) if isinstance(error, ProviderError) else f"{type(error).__name__}: {error}".partition("\n")[0]
    return " ".join(text.split())[: limits.MAX_TEXT_LENGTH]
