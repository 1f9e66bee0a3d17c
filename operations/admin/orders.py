"""Orders, each with its timeline."""

from typing import Any

from django import forms
from django.contrib import admin
from django.db.models import Q
from django.http import HttpRequest, HttpResponse

from common.refusals import Refusal
from operations import exporting
from operations.admin import columns
from operations.admin.actions import Confirmation, action, locked
from operations.admin.exports import ExportingAdmin
from operations.admin.filters import ItemFilter, OrderStatusFilter, PlacedFilter
from operations.admin.searching import Term
from operations.timeline import trace
from orders import changes
from orders.models import Order, OrderStatus
from orders.outbox.replay import replay_order
from orders.transitions import UNPAID


class CancelForm(Confirmation):
    consequence = "Unpaid orders end, and their units go back on sale. A charge already under way is given back."


class RefundForm(Confirmation):
    consequence = "Each paid order's whole amount goes back to its buyer. This cannot be undone."
    restock = forms.BooleanField(
        required=False, label="Put the units back on sale", help_text="Leave this off if the goods have shipped."
    )


@action("Replay", "replay")
def replay(order: Order) -> str:
    replay_order(str(order.order_sn))
    return "Replayed."


@action("Cancel", "cancel", confirm=CancelForm, suits=lambda order: order.status in UNPAID)
def cancel(order: Order) -> str | None:
    was_unpaid = locked(order).status in UNPAID
    _raise_refusal(changes.cancel([str(order.order_sn)]))
    return "Cancelled." if was_unpaid else None


@action("Refund", "refund", confirm=RefundForm, suits=lambda order: order.status == OrderStatus.PAID)
def refund(order: Order, restock: bool) -> str | None:
    was_paid = locked(order).status == OrderStatus.PAID
    _raise_refusal(changes.refund([str(order.order_sn)], restock))
    return f"Asked to refund {order.amount}, {'with' if restock else 'without'} restocking." if was_paid else None


def _raise_refusal(outcomes: list[changes.OrderOrRefusal]) -> None:
    if isinstance(outcomes[0], Refusal):
        raise outcomes[0]


@admin.register(Order)
class OrderAdmin(ExportingAdmin):
    list_display = [
        "order_sn",
        "status",
        columns.time("created_at", "placed"),
        columns.user,
        columns.item,
        "quantity",
        "amount",
        "failure_reason",
    ]
    details = [
        "attempt",
        "reference",
        "idempotency_key",
        "payment_ref",
        columns.time("close_at", "time to pay until"),
        columns.time("paid_at", "paid"),
        columns.time("finished_at", "finished"),
        "related",
    ]
    list_filter = [OrderStatusFilter, PlacedFilter, ItemFilter]
    search_help_text = "An exact order number, user id or message id."
    actions = [replay, cancel, refund]
    change_form_template = "admin/seckill/order.html"
    export = exporting.ORDERS

    def matching(self, term: Term) -> Q:
        return Q(order_sn__in=term.order_sns) | Q(user_id__in=term.texts)

    def describe(self, row: Order) -> str:
        units = f"{row.quantity} of item {row.goods_id}"
        return f"{row}: {row.get_status_display()}, {row.amount} for {units}, user {row.user_id}"

    @admin.display(description="see")
    def related(self, order: Order) -> str:
        return columns.links(
            messages=columns.list_url("orders_localmessage", q=order.order_sn),
            ledger=columns.list_url("payments_pay", q=order.order_sn),
        )

    def render_change_form(self, request: HttpRequest, context: dict[str, Any], *args: Any, **kw: Any) -> HttpResponse:
        context["timeline"] = trace(str(context["original"].order_sn))
        return super().render_change_form(request, context, *args, **kw)
