"""An order's adjustments as the API shows them, and recording what payments says of their refunds."""

from collections.abc import Sequence
from typing import Annotated, Literal

from pydantic import Field
from typing_extensions import TypedDict

from common.batches import grouped
from common.databases import as_json
from common.protocol.records import RefundStatus, ResultRecord
from common.values import MoneyText
from orders.documents import TimeText, time_text
from orders.locks import lock_orders
from orders.models import Adjustment


class ReturnDocument(TypedDict):
    goodsId: int
    quantity: int
    restock: bool
    replaceWith: int | None


class AdjustmentDocument(TypedDict):
    orderSn: str
    number: Annotated[int, Field(description="Counts from 1 in each order.")]
    refund: MoneyText | None
    paidOutside: bool
    returns: list[ReturnDocument]
    note: str | None
    refundStatus: Literal["pending", "succeeded", "failed"] | None
    failureReason: str | None
    createdAt: TimeText


# A refund can fail days after it succeeded, but a failed one never comes back. So reports may arrive in any order.
RECORD_OUTCOMES = f"""
    UPDATE adjustment AS a SET refund_status = r.status, answered_at = now(),
        failure_reason = CASE WHEN r.status = '{RefundStatus.FAILED}' THEN coalesce(r.reason, 'unknown') END
    FROM jsonb_to_recordset(%(rows)s) AS r (sn uuid, number int, status text, reason text)
    WHERE a.order_sn = r.sn AND a.number = r.number AND a.refund_status NOT IN (r.status, '{RefundStatus.FAILED}')
    RETURNING a.*
"""


def document_of(adjustment: Adjustment) -> AdjustmentDocument:
    return {
        "orderSn": str(adjustment.order_id),
        "number": adjustment.number,
        "refund": None if adjustment.refund is None else f"{adjustment.refund:.2f}",
        "paidOutside": adjustment.paid_outside,
        "returns": adjustment.returns,
        "note": adjustment.note,
        "refundStatus": adjustment.refund_status,  # type: ignore[typeddict-item]
        "failureReason": adjustment.failure_reason,
        "createdAt": time_text(adjustment.created_at),
    }


def by_order(adjustments: Sequence[Adjustment]) -> dict[str, list[AdjustmentDocument]]:
    in_turn = sorted(adjustments, key=lambda adjustment: adjustment.number)
    return dict(grouped((str(each.order_id), document_of(each)) for each in in_turn))


def record_outcomes(reports: Sequence[ResultRecord]) -> dict[str, list[AdjustmentDocument]]:
    """Inside a transaction. Returns the adjustments that changed, whose orders the caller must then announce."""
    rows = {
        (report["orderSn"], refund["number"]): {"sn": report["orderSn"], **refund}
        for status in (RefundStatus.SUCCEEDED, RefundStatus.FAILED)  # Of two outcomes, the failure is the later.
        for report in reports
        for refund in report.get("refunds") or ()
        if refund["status"] == status
    }
    if not rows:
        return {}
    lock_orders({report["orderSn"] for report in reports})
    return by_order(list(Adjustment.objects.raw(RECORD_OUTCOMES, {"rows": as_json(list(rows.values()))})))
