"""Orders, each with its timeline."""

import copy
from typing import Any
from uuid import UUID

from django.conf import settings
from django.contrib import admin
from django.core.exceptions import PermissionDenied
from django.db.models import Q, prefetch_related_objects
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseRedirect
from django.urls import URLPattern, path
from django.utils.html import format_html_join

from operations import exporting
from operations.admin import addresses, adjustments, columns, refunds
from operations.admin.actions import Confirmation, action, locked, raise_refusal
from operations.admin.corrections import CorrectionForm
from operations.admin.exports import ExportingAdmin
from operations.admin.filters import (
    LineItemFilter,
    MessageFilter,
    OrderStatusFilter,
    PlacedFilter,
    TroubleFilter,
    UserFilter,
)
from operations.admin.paging import IndexUse
from operations.admin.search_text import SearchText
from operations.display import money
from operations.timeline import tell, wording
from operations.timeline.facts import gather
from orders.line_items import LineItem
from orders.models import Entry, Order, OrderStatus
from orders.outbox.replay import replay_order
from orders.settling import changes
from orders.transitions import UNPAID
from payments.providers import takes_cards


class CancelForm(Confirmation):
    consequence = "Unpaid orders end, and their units go back into stock. A charge already under way is given back."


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
    raise_refusal(changes.cancel([str(order.order_sn)]))
    return "Cancelled." if was_unpaid else None


def _named_by(search: SearchText) -> Q:
    return Q(order_sn__in=search.order_sns) | Q(user_id__in=search.texts) | Q(reference__in=search.texts)


def _must_scan(search: SearchText) -> bool:
    """Addresses are spared if the text names an order. But a number may be one buyer's id and another's postal code."""
    if search.short_order_sn or not search.in_addresses or search.order_sns:
        return bool(search.short_order_sn)
    return bool(search.numbers) or not Order.objects.filter(_named_by(search)).exists()


def _link(line_item: LineItem) -> str:
    return columns.item_link(line_item.goods_id, line_item.name)


@admin.register(Order)
class OrderAdmin(ExportingAdmin):
    list_display = [
        "order_sn",
        refunds.status,
        columns.time("created_at", "placed"),
        columns.user,
        "items",
        columns.money("amount", "amount"),
        refunds.failure_reason,
    ]
    details = [
        columns.money("shipping", "shipping"),
        "dispute",
        columns.money("net_amount", "net amount"),
        "version",
        "attempt",
        "reference",
        "idempotency_key",
        "payment_ref",
        columns.time("close_at", "time to pay until"),
        columns.time("paid_at", "paid"),
        columns.time("finished_at", "finished"),
        "see",
    ]
    list_filter = [UserFilter, MessageFilter, OrderStatusFilter, TroubleFilter, PlacedFilter, LineItemFilter]
    search_help_text = "An order number or its last 8 characters, or an exact user id, reference or message id."
    actions = [replay, cancel, refunds.refund, refunds.retry_refund]
    change_form_template = "admin/seckill/order.html"
    export = exporting.ORDERS

    def matching(self, search: SearchText) -> Q:
        found = _named_by(search) | (Q(order_sn__endswith=short) if (short := search.short_order_sn) else Q())
        if search.in_addresses and _must_scan(search):
            found |= addresses.delivered_to(search.typed.strip())
        return found

    def search_index_use(self, search: SearchText) -> IndexUse:
        return IndexUse.NONE if _must_scan(search) else IndexUse.FEW_ROWS

    def keys_listed_first(self, search: SearchText) -> list[Any]:
        """A user id or a reference may look like a short order number, or like a postal code."""
        if not (search.short_order_sn or (search.numbers and search.in_addresses)):
            return []
        return list(Order.objects.filter(_named_by(search)).values_list("pk", flat=True)[: self.list_per_page])

    def prepare_page(self, request: HttpRequest, rows: list[Any]) -> None:
        prefetch_related_objects(rows, "item_name")

    def items(self, order: Order) -> str:
        rows = [(each.quantity, _link(each)) for each in order.line_items]
        return format_html_join("", '<div class="line-item">{}&nbsp;×&nbsp;{}</div>', rows)

    def get_readonly_fields(self, request: HttpRequest, obj: Any = None) -> list[Any]:
        shown = [each for each in super().get_readonly_fields(request, obj) if each != "items"]  # They have a table.
        return [*addresses.fields_for(request), *shown]

    def describe(self, row: Order) -> str:
        units = wording.units((each.quantity, each) for each in row.line_items)
        described = f"{row}: {row.get_status_display()}, {money(row.amount)} for {units}, user {row.user_id}."
        return f"{described} {refunds.so_far(row)}" if row.paid_at or row.net_amount else described

    def see(self, order: Order) -> str:
        of_order = {"messages": "orders_localmessage", "ledger": "payments_pay"}
        if takes_cards():
            of_order["checkouts"] = "payments_checkout"
        if settings.WEBHOOK_URL:
            of_order["webhooks"] = "orders_webhook"
        urls = {text: columns.list_url(model, q=order.order_sn) for text, model in of_order.items()}
        if entry := Entry.objects.filter(user_id=order.user_id, order_sn=order.order_sn).first():
            urls["entry"] = columns.page_url(entry)
        return columns.links(**urls)

    def render_change_form(self, request: HttpRequest, context: dict[str, Any], *args: Any, **kw: Any) -> HttpResponse:
        # All of the page tells of one moment. If its parts disagreed, a refund could look undone and be made again.
        facts = context.get("facts") or gather(str(context["original"].pk))
        order = context["original"] = context["adminform"].form.instance = facts.order or context["original"]
        context["timeline"] = tell(facts)
        context["refunds"] = [refunds.cells(each) for each in facts.refunds]
        context["line_items"] = [(_link(each), each, money(each.price)) for each in order.line_items]
        if self.may(request, "adjust"):
            context.setdefault("adjustment", adjustments.AdjustmentForm(order))
            if addresses.may_see(request) and order.status == OrderStatus.PAID:
                context.setdefault("correction", CorrectionForm(order))
        return super().render_change_form(request, context, *args, **kw)

    def own_urls(self) -> list[URLPattern]:
        views = {"adjust": adjustments.AdjustmentForm, "correct": CorrectionForm}
        return super().own_urls() + [
            path(f"<uuid:order_sn>/{verb}/", self.adjust_view, {"form": form}, name=f"orders_order_{verb}")
            for verb, form in views.items()
        ]

    def adjust_view(self, request: HttpRequest, order_sn: UUID, form: type[adjustments.OrderForm]) -> HttpResponse:
        may_see_it = self.has_view_permission(request) and (form is not CorrectionForm or addresses.may_see(request))
        if not (may_see_it and self.may(request, "adjust")):
            raise PermissionDenied
        facts = gather(str(order_sn))
        if (order := facts.order) is None:
            raise Http404
        if request.method != "POST":
            return HttpResponseRedirect(columns.page_url(order))
        answer = adjustments.submit(self, request, form(order, request.POST))
        if isinstance(answer, HttpResponse):
            return answer
        as_viewer = copy.copy(request)
        as_viewer.method = "GET"  # Django would take a POST for an attempt to save the order.
        return self.change_view(as_viewer, str(order_sn), extra_context={form.name_on_the_page: answer, "facts": facts})
