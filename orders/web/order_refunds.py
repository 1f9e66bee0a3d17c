"""Listing an order's refunds."""

from typing import Annotated, Literal

from pydantic import Field
from typing_extensions import TypedDict

from common.databases import ORDERS, reconnecting
from common.refusals import Code, Refusal
from common.values import MoneyText
from common.web.routing import Access, Routes
from common.web.shapes import Filter
from common.web.threads import SHOP_THREADS, Threads
from common.web.tokens import Caller
from orders import isolation
from orders.documents import TimeText, time_text
from orders.models import Refund
from orders.settling.changes import order_not_found
from orders.web.order_lists import PAGE_SIZE
from orders.web.order_reads import order_sn_in

routes = Routes()

_BUYER_THREADS = Threads("refunds", count=1, backlog=1000)


class RefundDocument(TypedDict):
    amount: MoneyText
    status: Literal["pending", "succeeded", "failed"]
    reason: Annotated[str | None, Field(description="Why it is pending, or has failed.")]
    source: Literal["shop", "provider", "outside", "late_payment"]
    adjustment: Annotated[int | None, Field(description="The number of the adjustment that asked for it.")]
    createdAt: TimeText


class RefundFilter(Filter):
    cursor: Annotated[int | None, Field(ge=0, lt=2**31, description="The `nextCursor` of the page before.")] = None


class RefundPage(TypedDict):
    items: list[RefundDocument]
    nextCursor: str | None


def document_of(refund: Refund) -> RefundDocument:
    return {
        "amount": f"{refund.amount:.2f}",
        "status": refund.status,  # type: ignore[typeddict-item]
        "reason": refund.reason,
        "source": refund.source,  # type: ignore[typeddict-item]
        "adjustment": refund.number,
        "createdAt": time_text(refund.created_at),
    }


@reconnecting(ORDERS)
def page_of(order_sn: str, caller: Caller, start: int) -> RefundPage | Refusal:
    owner = isolation.owners_of([order_sn]).get(order_sn)
    if owner is None or not caller.may_act_for(owner):
        return order_not_found()
    found = list(Refund.objects.filter(order_sn=order_sn, amount__gt=0)[start : start + PAGE_SIZE + 1])
    cursor = str(start + PAGE_SIZE) if len(found) > PAGE_SIZE else None
    return {"items": [document_of(refund) for refund in found[:PAGE_SIZE]], "nextCursor": cursor}


@routes.get("/api/orders/{orderSn}/refunds", Access.TOKEN, codes=[Code.ORDER_NOT_FOUND])
async def list_refunds(caller: Caller, orderSn: str, query: RefundFilter) -> RefundPage | Refusal:
    """Every refund of the order, whoever made it. Oldest first, 100 to a page."""
    threads = SHOP_THREADS if caller.is_shop else _BUYER_THREADS
    return await threads.run(page_of, order_sn_in(orderSn), caller, query.cursor or 0)
