"""The JSON records between orders and payments. docs/payment-service.md is their contract."""

import re
from decimal import Decimal
from enum import IntEnum, StrEnum, auto
from typing import Annotated, NotRequired

from pydantic import (
    AfterValidator,
    AwareDatetime,
    BeforeValidator,
    Field,
    PlainValidator,
    StrictBool,
    StringConstraints,
)
from typing_extensions import TypedDict

from common import limits
from common.values import OrderAmount, OrderSn, RefundedAmount, UserId

SHIP_TO_FIELDS = ("name", "line1", "line2", "postalCode", "city", "state", "country", "email", "phone")


class ResultStatus(IntEnum):
    CHARGED = 0
    DECLINED = 1  # Without `attempt`, it may also answer a reverse request: the refund failed.
    VOIDED = 2
    REFUNDED = 3
    AWAITING_BUYER = 4  # Has `attempt` and `paymentUrl`.
    REPORT = 5  # How the order's refunds and disputes now stand. Has `revision`, and gets a receipt.
    WAITING = 6  # The request is stored, and waits its turn at the provider. Has `waitSeconds`.


class RefundStatus(StrEnum):
    """In the order in which they can follow each other: a refund that succeeded can still fail days later."""

    PENDING = auto()
    SUCCEEDED = auto()
    FAILED = auto()


class RefundSource(StrEnum):
    SHOP = auto()
    PROVIDER = auto()  # Made in its dashboard.
    OUTSIDE = auto()  # The shop paid it by other means, so it is only booked.
    LATE_PAYMENT = auto()  # Money that bought nothing, and goes back unasked.


class DisputeStatus(StrEnum):
    """An appeal can turn either verdict into the other."""

    OPEN = auto()
    LOST = auto()
    WON = auto()


def _storable(text: str | None) -> str | None:
    # A verdict about money is not thrown away because its wording is long.
    if text is None:
        return None
    if "\0" in text:
        raise ValueError("must not contain a NUL byte")
    return text[: limits.MAX_TEXT_LENGTH].encode(errors="replace").decode()


def _safe_to_link(url: str) -> str:
    # Wallets have schemes of their own, such as weixin://. A shop's page must never be sent to a script.
    if not re.match(r"(?!javascript:|vbscript:|data:)[a-z][a-z0-9+.-]*://", url, re.I) or not url.isprintable():
        raise ValueError("must be a URL such as https://pay.example.com/1")
    return url


def _if_well_formed(traceparent: object) -> object:
    # A malformed trace context must never cost a payment.
    return traceparent if isinstance(traceparent, str) and _TRACEPARENT.fullmatch(traceparent) else None


def storable_address(address: object) -> dict[str, str] | None:
    """The known fields, as short printable text. An odd address must never cost a payment."""
    if not isinstance(address, dict):
        return None
    texts = {field: text for field in SHIP_TO_FIELDS if isinstance(text := address.get(field), str)}
    cleaned = {field: _UNPRINTABLE.sub(" ", text[: limits.MAX_TEXT_LENGTH]).strip() for field, text in texts.items()}
    return {field: text for field, text in cleaned.items() if text} or None


def _signed_amount(value: object) -> Decimal:
    if isinstance(value, float) or not re.fullmatch(r"-?[0-9]{1,16}(\.[0-9]{1,2})?", str(value)):
        raise ValueError('must be an amount such as "12.50" or "-12.50"')
    return Decimal(str(value))


_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f\ud800-\udfff]")
_TRACEPARENT = re.compile(r"[0-9a-f]{2}-[0-9a-f]{32}-[0-9a-f]{16}-[0-9a-f]{2}")
Traceparent = Annotated[str | None, BeforeValidator(_if_well_formed)]
Attempt = Annotated[int, Field(strict=True, ge=1, le=limits.MAX_ATTEMPTS)]
Revision = Annotated[int, Field(strict=True, ge=1, lt=2**31)]
RefundNumber = Annotated[int, Field(strict=True, ge=1, lt=2**31)]
RefundId = Annotated[str, StringConstraints(strict=True, pattern=r"^[ -~]{1,400}$")]
NetAmount = Annotated[Decimal, PlainValidator(_signed_amount)]
PaymentUrl = Annotated[
    str, StringConstraints(strict=True, max_length=limits.MAX_URL_LENGTH), AfterValidator(_safe_to_link)
]
Remark = Annotated[
    str | None,
    BeforeValidator(lambda value: str(value) if type(value) is int else value),
    AfterValidator(_storable),
]


class OrderRecord(TypedDict):
    """All that a timer's record needs, and what every record has."""

    orderSn: OrderSn


class MoneyRecord(OrderRecord):
    userId: UserId
    amount: OrderAmount


class NumberedRefund(TypedDict):
    refundId: NotRequired[RefundId | None]  # Stays the same if a restore changes the number.
    number: RefundNumber
    refund: OrderAmount
    paidOutside: NotRequired[StrictBool | None]  # The shop gave it back by other means, so it is only booked.


class RefundRecord(OrderRecord, NumberedRefund):
    """Asks for part of a charge back. With no `amount`, it cannot pass for a reverse request."""

    userId: UserId


class ReverseRecord(MoneyRecord):
    expire: NotRequired[StrictBool | None]  # The buyer's time is up: void the order unless they have paid.
    retry: NotRequired[Attempt | None]  # Rises each time that someone asks for a failed refund again.
    refunds: NotRequired[list[NumberedRefund] | None]  # Asked for earlier. Their own requests may be overtaken.


class PayRecord(MoneyRecord):
    attempt: NotRequired[Attempt | None]
    traceparent: NotRequired[Traceparent]  # Of a sampled order. Its result carries it back.


class LineItemRecord(TypedDict):
    goodsId: NotRequired[int | None]
    sku: NotRequired[Remark]
    name: NotRequired[Remark]
    quantity: Annotated[int, Field(strict=True, ge=1, le=limits.MAX_QUANTITY)]
    price: RefundedAmount  # Which may be 0.00, as a gift's is.


class CheckoutRecord(PayRecord):
    """A pay record with what a provider's page shows. Records that were queued in format 1 have none of it."""

    currency: NotRequired[Remark]
    goodsId: NotRequired[int | None]
    name: NotRequired[Remark]
    quantity: NotRequired[int | None]
    reference: NotRequired[Remark]
    lineItems: NotRequired[list[LineItemRecord] | None]  # An order for one item may have only the fields above.
    shipping: NotRequired[RefundedAmount | None]
    payWithinSeconds: NotRequired[int | None]
    shipToCountries: NotRequired[list[str] | None]  # The page asks for an address in one of these.
    cardId: NotRequired[OrderSn | None]  # The buyer's saved card, which is charged in place of a page.


class RefundReport(TypedDict):
    number: RefundNumber | None
    status: RefundStatus
    reason: NotRequired[Remark]
    # Our own service lists every refund, also those without a number, and gives its whole row.
    refundId: NotRequired[RefundId | None]
    source: NotRequired[RefundSource]
    amount: NotRequired[RefundedAmount]
    stray: NotRequired[StrictBool]  # It is of a payment on a declined attempt's page.
    createdAt: NotRequired[AwareDatetime]
    failedAt: NotRequired[AwareDatetime | None]


class ResultRecord(OrderRecord):
    status: Annotated[int, Field(strict=True, ge=min(ResultStatus), le=max(ResultStatus))]
    attempt: NotRequired[Attempt | None]
    errorMessage: NotRequired[Remark]
    paymentRef: NotRequired[Remark]
    paymentUrl: NotRequired[PaymentUrl | None]
    shipTo: NotRequired[Annotated[dict[str, str] | None, PlainValidator(storable_address)]]
    traceparent: NotRequired[Traceparent]
    waitSeconds: NotRequired[Annotated[int, Field(strict=True, ge=0, le=limits.MAX_NOTICE_SECONDS)] | None]
    # Only in a report.
    revision: NotRequired[Revision | None]
    refundedAmount: NotRequired[RefundedAmount | None]
    netAmount: NotRequired[NetAmount | None]  # Negative if a dispute took the whole charge after a refund.
    strayAmount: NotRequired[NetAmount]  # Held from payments on declined attempts. Only our own service gives it.
    disputed: NotRequired[StrictBool | None]
    dispute: NotRequired[DisputeStatus | None]
    refunds: NotRequired[list[RefundReport] | None]
    refundStatus: NotRequired[RefundStatus | None]  # Of the whole refund. `succeeded` says the same as result 3.
    retry: NotRequired[Annotated[int, Field(strict=True, ge=0, lt=2**31)] | None]  # The last that was stored, or 0.


class ReceiptRecord(OrderRecord):
    """Answers a report, on the reverse queue. With no user and no amount, it cannot pass for a reverse request."""

    received: Revision


# A service need not send a report's `refundStatus` or `dispute`. These say what its other fields imply.


def refund_status_of(report: ResultRecord) -> RefundStatus | None:
    if "refundStatus" in report or not (reason := report.get("errorMessage")):
        return report.get("refundStatus")
    return RefundStatus.PENDING if reason.startswith("refund_pending") else RefundStatus.FAILED


def dispute_of(report: ResultRecord) -> DisputeStatus | None:
    return report.get("dispute") or (DisputeStatus.OPEN if report.get("disputed") else None)
