"""The JSON records between orders and payments. docs/payment-service.md is their contract."""

import re
from enum import IntEnum
from typing import Annotated, NotRequired

from pydantic import AfterValidator, BeforeValidator, Field, StrictBool, StringConstraints
from typing_extensions import TypedDict

from common import limits
from common.values import OrderAmount, OrderSn, RefundedAmount, UserId


class ResultStatus(IntEnum):
    CHARGED = 0
    DECLINED = 1  # Without `attempt`, it may also answer a reverse request: the refund failed.
    VOIDED = 2
    REFUNDED = 3
    AWAITING_BUYER = 4  # Has `attempt` and `paymentUrl`.
    REPORT = 5  # Unasked: refunds and disputes as they now stand. Has `revision`, and is repeated until its receipt.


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


_TRACEPARENT = re.compile(r"[0-9a-f]{2}-[0-9a-f]{32}-[0-9a-f]{16}-[0-9a-f]{2}")
Traceparent = Annotated[str | None, BeforeValidator(_if_well_formed)]
Attempt = Annotated[int, Field(strict=True, ge=1, le=limits.MAX_ATTEMPTS)]
Revision = Annotated[int, Field(strict=True, ge=1, lt=2**31)]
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


class ReverseRecord(MoneyRecord):
    expire: NotRequired[StrictBool | None]  # The buyer's time is up: void the order unless they have paid.
    retry: NotRequired[Attempt | None]  # Rises each time that someone asks for a failed refund again.


class PayRecord(MoneyRecord):
    attempt: NotRequired[Attempt | None]
    traceparent: NotRequired[Traceparent]  # Of a sampled order. Its result carries it back.


class CheckoutRecord(PayRecord):
    """A pay record with what a provider's page shows. Records that were queued in format 1 have none of it."""

    currency: NotRequired[Remark]
    goodsId: NotRequired[int | None]
    name: NotRequired[Remark]
    quantity: NotRequired[int | None]
    reference: NotRequired[Remark]


class ResultRecord(OrderRecord):
    status: Annotated[int, Field(strict=True, ge=min(ResultStatus), le=max(ResultStatus))]
    attempt: NotRequired[Attempt | None]
    errorMessage: NotRequired[Remark]
    paymentRef: NotRequired[Remark]
    paymentUrl: NotRequired[PaymentUrl | None]
    revision: NotRequired[Revision | None]
    refundedAmount: NotRequired[RefundedAmount | None]
    disputed: NotRequired[StrictBool | None]
    traceparent: NotRequired[Traceparent]


class ReceiptRecord(OrderRecord):
    """Answers a report, on the reverse queue. With no user and no amount, it cannot pass for a reverse request."""

    received: Revision
