"""An order's adjustments as the API shows them."""

from collections.abc import Collection, Mapping, Sequence
from typing import Annotated, Literal

from pydantic import Field
from typing_extensions import TypedDict

from common.batches import grouped
from common.protocol.records import RefundSource, RefundStatus
from common.values import MoneyText
from orders import events
from orders.after_sale.refunds import of_adjustments
from orders.documents import TimeText, time_text
from orders.models import Adjustment, Refund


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
    corrected: Annotated[list[Literal["shipTo", "metadata"]], Field(description="The order shows the new values.")]
    note: str | None
    refundStatus: Literal["pending", "succeeded", "failed"] | None
    failureReason: str | None
    createdAt: TimeText


def document_of(adjustment: Adjustment, refund: Refund | None) -> AdjustmentDocument:
    return {
        "orderSn": str(adjustment.order_id),
        "number": adjustment.number,
        "refund": f"{refund.amount:.2f}" if refund else None,
        "paidOutside": refund is not None and refund.source == RefundSource.OUTSIDE,
        "returns": adjustment.returns,
        "corrected": adjustment.corrected,
        "note": adjustment.note,
        "refundStatus": refund and refund.status,  # type: ignore[typeddict-item]
        "failureReason": refund.reason if refund and refund.status == RefundStatus.FAILED else None,
        "createdAt": time_text(adjustment.created_at),
    }


def documents_of(adjustments: Sequence[Adjustment]) -> list[AdjustmentDocument]:
    """Reads their refunds."""
    order_sns, numbers = {each.order_id for each in adjustments}, {each.number for each in adjustments}
    rows = grouped((row.order_sn, row) for row in Refund.objects.filter(order_sn__in=order_sns, number__in=numbers))
    refunds = {order_sn: of_adjustments(rows[order_sn]) for order_sn in order_sns}
    return [document_of(each, refunds[each.order_id].get(each.number)) for each in adjustments]


def for_events(numbers: Mapping[str, Collection[int]]) -> dict[str, list[AdjustmentDocument]]:
    """These adjustments of each order, if anyone receives events."""
    wanted = {order_sn: some for order_sn, some in numbers.items() if some and events.wanted()}
    found = Adjustment.objects.filter(order_id__in=wanted, number__in={n for some in wanted.values() for n in some})
    documents = documents_of([each for each in found if each.number in wanted[str(each.order_id)]])
    return grouped((document["orderSn"], document) for document in documents)
