"""The requests that a check sends and the answers that it gets."""

import time
import uuid
from dataclasses import dataclass, field, replace
from decimal import Decimal
from typing import Self

from common.messaging.routes import QueueRoute
from common.protocol import topology
from common.protocol.records import RefundStatus, ResultRecord, ResultStatus

# Tells a check's orders, those of earlier runs too, from real ones, whose results it must not take.
ORDER_PREFIX = "c4ec4ed0-"


def new_order_sn() -> str:
    return ORDER_PREFIX + str(uuid.uuid4())[len(ORDER_PREFIX) :]


@dataclass(frozen=True)
class Request:
    order_sn: str
    user_id: str
    amount: Decimal
    attempt: int = 1
    is_reversal: bool = False
    expire: bool = False
    refund_number: int | None = None  # If set, this asks for `amount` back.
    paid_outside: bool = False
    currency: str | None = None
    extra: dict[str, object] = field(default_factory=dict)
    timestamp_ms: int = field(default_factory=lambda: time.time_ns() // 1_000_000)

    def reversal(self) -> Self:
        return replace(self, is_reversal=True, expire=False)

    def expiry(self) -> Self:
        return replace(self, is_reversal=True, expire=True)

    def partial_refund(self, number: int, amount: Decimal, paid_outside: bool = False) -> Self:
        return replace(self, refund_number=number, amount=amount, paid_outside=paid_outside)

    def refund_fields(self) -> dict[str, object]:
        return {"number": self.refund_number, "refund": f"{self.amount:.2f}", "paidOutside": self.paid_outside}

    def is_answered_by(self, answer: "Answer") -> bool:
        if self.refund_number:
            return answer.refunds.get(self.refund_number) in (RefundStatus.SUCCEEDED, RefundStatus.FAILED)
        if answer.status == ResultStatus.CHARGED and self.expire:
            return True
        is_to_reversal = answer.status in (ResultStatus.VOIDED, ResultStatus.REFUNDED)
        return answer.status != ResultStatus.REPORT and is_to_reversal == self.is_reversal

    @property
    def route(self) -> QueueRoute:
        if self.refund_number:
            return topology.REFUND
        return topology.REVERSE if self.is_reversal else topology.PAY

    def record(self) -> dict[str, object]:
        if self.refund_number:
            return {"orderSn": self.order_sn, "userId": self.user_id, **self.refund_fields()}
        record = {"orderSn": self.order_sn, "userId": self.user_id, "amount": f"{self.amount:.2f}"}
        if self.is_reversal:
            return {**record, **({"expire": True} if self.expire else {}), **self.extra}
        item = {"goodsId": 1, "name": "Seckill check", "quantity": 1, "reference": None, "currency": self.currency}
        return {**record, "timestamp": self.timestamp_ms, "attempt": self.attempt, **item, **self.extra}

    def __str__(self) -> str:
        if self.refund_number:
            return f"refund {self.refund_number} of order {self.order_sn}"
        what = (
            "the expire request" if self.expire else "the reversal" if self.is_reversal else f"attempt {self.attempt}"
        )
        return f"{what} of order {self.order_sn}"


@dataclass(frozen=True)
class Answer:
    status: ResultStatus
    attempt: int | None
    payment_ref: str | None
    reason: str | None
    url: str | None = None
    refunded: Decimal | None = None
    revision: int = 0
    refunds: dict[int, RefundStatus] = field(default_factory=dict)

    @classmethod
    def of(cls, record: ResultRecord) -> Self:
        """A report that the whole refund has succeeded counts as result 3."""
        is_refunded = record.get("refundStatus") == RefundStatus.SUCCEEDED
        return cls(
            ResultStatus.REFUNDED if is_refunded else ResultStatus(record["status"]),
            record.get("attempt"),
            record.get("paymentRef"),
            record.get("errorMessage"),
            record.get("paymentUrl"),
            record.get("refundedAmount"),
            record.get("revision") or 0,
            {number: each["status"] for each in record.get("refunds") or () if (number := each["number"])},
        )

    def __str__(self) -> str:
        fields = {"attempt": self.attempt, "paymentRef": self.payment_ref, "errorMessage": self.reason}
        details = ", ".join(f"{name} {value!r}" for name, value in fields.items() if value)
        return self.status.name.lower().replace("_", " ") + (f" ({details})" if details else "")
