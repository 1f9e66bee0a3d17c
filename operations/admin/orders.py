"""Orders, each with its timeline."""

from typing import Any

from django import forms
from django.conf import settings
from django.contrib import admin
from django.db.models import Q
from django.http import HttpRequest, HttpResponse
from django.urls import reverse

from common.refusals import Code, Refusal
from operations import exporting
from operations.admin import columns
from operations.admin.actions import Confirmation, action, locked
from operations.admin.exports import ExportingAdmin
from operations.admin.filters import (
    ItemFilter,
    MessageFilter,
    OrderStatusFilter,
    PlacedFilter,
    TroubleFilter,
    UserFilter,
)
from operations.admin.paging import IndexUse
from operations.admin.search_text import SearchText
from operations.display import money
from operations.timeline import trace
from orders import changes
from orders.models import Entry, Order, OrderStatus
from orders.outbox.replay import replay_order
from orders.statuses import RefundStatus
from orders.transitions import UNPAID
from payments.providers import takes_cards


class CancelForm(Confirmation):
    consequence = "Unpaid orders end, and their units go back into stock. A charge already under way is given back."


class RefundForm(Confirmation):
    consequence = "All that is left of each paid order's amount goes back to its buyer. This cannot be undone."
    restock = forms.BooleanField(
        required=False, label="Put the units back on sale", help_text="Leave this off if the goods have shipped."
    )


@action(
    "Replay",
    "replay",
    effect="Sends the order's latest request to payments again, in case it was lost. It never charges twice.",
)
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
    order = locked(order)
    if order.paid_at and order.status != OrderStatus.PAID:
        raise Refusal(Code.INVALID_STATE, _earlier_refund(order, restock))
    if order.status != OrderStatus.PAID:
        raise Refusal(Code.INVALID_STATE, f"The order is {order.get_status_display()} and cannot be refunded now.")
    _raise_refusal(changes.refund([str(order.order_sn)], restock))
    return f"Asked to refund {money(order.amount - order.refunded)}, {_restocking(restock)}."


def _refund_has_failed(order: Order) -> bool:
    return order.refund_status == RefundStatus.FAILED


@action("Retry the refund", "refund", suits=_refund_has_failed, effect="Asks payments to try the failed refund again.")
def retry_refund(order: Order) -> str:
    order = locked(order)
    if not _refund_has_failed(order):
        raise Refusal(Code.INVALID_STATE, "It has no failed refund.")
    _raise_refusal(changes.refund([str(order.order_sn)]))
    if locked(order).refund_retries == order.refund_retries:
        raise Refusal(Code.INVALID_STATE, "Its refund has been tried too often. Refund it at the provider.")
    return f"Asked to try the refund again, after: {order.refund_cause}."


def _earlier_refund(order: Order, restock: bool) -> str:
    said = f"A refund {_restocking(order.restock)} came first, and that stands."
    if _refund_has_failed(order):
        said += " It failed: use Retry the refund."
    if restock != order.restock:
        said += " No stock was changed now; to change it, use Restock on the item."
    return said


def _restocking(restock: bool) -> str:
    return "with restocking" if restock else "without restocking"


def _raise_refusal(outcomes: list[changes.OrderOrRefusal]) -> None:
    if isinstance(outcomes[0], Refusal):
        raise outcomes[0]


def _named_by(search: SearchText) -> Q:
    return Q(order_sn__in=search.order_sns) | Q(user_id__in=search.texts) | Q(reference__in=search.texts)


@admin.register(Order)
class OrderAdmin(ExportingAdmin):
    list_display = [
        "order_sn",
        "status",
        columns.time("created_at", "placed"),
        columns.user,
        columns.item,
        columns.column("quantity", "units", str),
        columns.money("amount", "amount"),
        columns.text("failure_reason", "failure reason"),
    ]
    details = [
        columns.money("refunded", "refunded"),
        columns.flag("disputed", "disputed"),
        "attempt",
        "reference",
        "idempotency_key",
        "payment_ref",
        columns.time("close_at", "time to pay until"),
        columns.time("paid_at", "paid"),
        columns.time("finished_at", "finished"),
        "related",
    ]
    list_filter = [UserFilter, MessageFilter, OrderStatusFilter, TroubleFilter, PlacedFilter, ItemFilter]
    search_help_text = "An order number or its last 8 characters, or an exact user id, reference or message id."
    actions = [replay, cancel, refund, retry_refund]
    change_form_template = "admin/seckill/order.html"
    export = exporting.ORDERS

    def matching(self, search: SearchText) -> Q:
        return _named_by(search) | (Q(order_sn__endswith=short) if (short := search.short_order_sn) else Q())

    def search_index_use(self, search: SearchText) -> IndexUse:
        return IndexUse.NONE if search.short_order_sn else IndexUse.FEW_ROWS

    def keys_listed_first(self, search: SearchText) -> list[Any]:
        """A user id or a reference may look like a short order number."""
        if not search.short_order_sn:
            return []
        return list(Order.objects.filter(_named_by(search)).values_list("pk", flat=True)[: self.list_per_page])

    def describe(self, row: Order) -> str:
        units = f"{row.quantity} of item {getattr(row, 'goods', row.goods_id)}"
        return f"{row}: {row.get_status_display()}, {money(row.amount)} for {units}, user {row.user_id}"

    @admin.display(description="see")
    def related(self, order: Order) -> str:
        of_order = {"messages": "orders_localmessage", "ledger": "payments_pay"}
        if takes_cards():
            of_order["checkouts"] = "payments_checkout"
        if settings.WEBHOOK_URL:
            of_order["webhooks"] = "orders_webhook"
        urls = {text: columns.list_url(model, q=order.order_sn) for text, model in of_order.items()}
        if entry := Entry.objects.filter(user_id=order.user_id, order_sn=order.order_sn).first():
            urls["entry"] = reverse("admin:orders_entry_change", args=[entry.pk])
        return columns.links(**urls)

    def render_change_form(self, request: HttpRequest, context: dict[str, Any], *args: Any, **kw: Any) -> HttpResponse:
        context["timeline"] = trace(str(context["original"].order_sn))
        return super().render_change_form(request, context, *args, **kw)
