"""What a payment provider must do. docs/cards.md says how to write one."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from enum import StrEnum, auto

from common.errors import ExplainedError


class ProviderError(ExplainedError):
    """The call is made again later. So is one that raises anything else but `Refused`."""


class Unavailable(ProviderError):
    """The provider as a whole is failing, so other calls slow down too."""


class Throttled(Unavailable):
    """Over the provider's rate limit."""


class KeySpent(Unavailable):
    """The provider would repeat this failure for the same idempotency key, so the next call gets a new one."""


class UnknownPayment(ProviderError):
    """The provider has no such session. That does not show that nobody can pay it."""


class Refused(ProviderError):
    """From `open` or `refund`: a definite no, after which no money moves."""


class BadNotification(Exception):
    """It is not from the provider, or is too old."""


class SessionState(StrEnum):
    OPEN = auto()  # Also when it is not yet known whether the buyer paid.
    PAID = auto()
    CLOSED = auto()  # Unpaid, and can no longer be paid.


class RefundState(StrEnum):
    """In the order in which they can follow each other."""

    PENDING = auto()
    SUCCEEDED = auto()
    FAILED = auto()


class DisputeState(StrEnum):
    """In the order in which they can follow each other. The money is withdrawn until the dispute is won."""

    OPEN = auto()
    LOST = auto()
    WON = auto()


@dataclass(frozen=True)
class Purchase:
    order_sn: str
    attempt: int
    amount: Decimal  # The total, in major units.
    currency: str
    name: str
    quantity: int
    return_url: str


@dataclass(frozen=True)
class Session:
    ref: str
    url: str


@dataclass(frozen=True)
class Refund:
    ref: str
    amount: Decimal
    state: RefundState
    reason: str | None = None  # Why it is pending, or failed.


@dataclass(frozen=True)
class Dispute:
    ref: str
    amount: Decimal
    state: DisputeState


@dataclass(frozen=True)
class Payment:
    """A session as it now stands. All after `state` is given once it is paid."""

    session_ref: str
    state: SessionState
    ref: str | None = None
    amount: Decimal = Decimal(0)
    currency: str = ""
    refunds: Sequence[Refund] = ()
    disputes: Sequence[Dispute] = ()


@dataclass(frozen=True)
class Hint:
    """Says only that a payment is worth looking up."""

    id: str  # The same for every copy of one notification.
    ref: str  # A session's or a payment's.


class Provider(ABC):
    """One instance serves a process, from many threads. Each call needs a timeout of its own."""

    acknowledgement = ""  # The body that answers a notification.

    def check_worker_settings(self) -> None:  # noqa: B027
        """Raise ImproperlyConfigured if a setting that the calls need is missing."""

    def check_web_settings(self) -> None:  # noqa: B027
        """Raise ImproperlyConfigured if a setting that `verify` needs is missing."""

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

    def changes(self, since: datetime) -> Iterable[Hint]:
        """The notifications sent since then. Without it, open sessions and pending refunds are polled."""
        return ()

    def payments(self, start: datetime | None, end: datetime | None) -> Iterable[Payment]:
        """For `seckill reconcile`: the paid sessions that were opened in a period."""
        raise ProviderError(f"{type(self).__name__} cannot list its payments.")
