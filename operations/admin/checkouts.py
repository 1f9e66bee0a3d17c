"""Attempts to pay at the provider, and the cards that buyers have saved there."""

from typing import Any

from django.contrib import admin
from django.db.models import Q
from django.http import HttpRequest

from common.protocol.records import DisputeStatus, RefundStatus
from operations.admin import columns
from operations.admin.filters import UserFilter
from operations.admin.lists import ListAdmin
from operations.admin.search_text import SearchText
from orders.models import Order
from payments import money
from payments.batch import read_orders
from payments.models import Card, Checkout


class CheckoutUserFilter(UserFilter):
    def condition(self, user_id: str) -> Q:
        return _of_buyers([user_id])


def _of_buyers(user_ids: list[str]) -> Q:
    """By way of their orders, because checkouts have no index by buyer."""
    return Q(order_sn__in=list(Order.objects.filter(user_id__in=user_ids).values_list("pk", flat=True)))


@admin.register(Checkout)
class CheckoutAdmin(ListAdmin):
    list_display = [
        "id",
        columns.order("order_sn"),
        "state_now",
        columns.money("amount", "amount"),
        columns.money("paid", "paid"),
        columns.column("call", "next call", str),
        columns.text("last_error", "last error"),
        columns.time("created_at", "made"),
    ]
    details = [
        "attempt",
        columns.user,
        "reason",
        "card_id",
        "session_ref",
        "payment_ref",
        columns.time("due_at", "next call due"),
        "failures",
    ]
    list_filter = [CheckoutUserFilter, "state", "call"]
    search_help_text = "An exact order number or user id, or the provider's id of the session or the payment."

    def prepare_page(self, request: HttpRequest, rows: list[Any]) -> None:
        orders = read_orders({str(checkout.order_sn) for checkout in rows})
        for checkout in rows:
            checkout.order = orders[str(checkout.order_sn)]

    @admin.display(description="state")
    def state_now(self, checkout: Checkout) -> str:
        """That of its page, or what has since become of its money."""
        if not hasattr(checkout, "order"):
            checkout.order = read_orders([order_sn := str(checkout.order_sn)])[order_sn]
        takings = money.of(checkout)
        if takings.dispute in (DisputeStatus.OPEN, DisputeStatus.LOST):
            return "Disputed" if takings.dispute == DisputeStatus.OPEN else "Charged back"
        if refunds := [refund for refund in takings.refunds if refund.amount]:
            if refunds[-1].status != RefundStatus.SUCCEEDED:
                return f"Refund {refunds[-1].status}"
            return "Refunded" if takings.refunded >= takings.paid else "Refunded in part"
        return checkout.get_state_display()

    def matching(self, search: SearchText) -> Q:
        at_provider = Q(session_ref__in=search.texts) | Q(payment_ref__in=search.texts)
        return Q(order_sn__in=search.order_sns) | at_provider | _of_buyers(search.texts)


@admin.register(Card)
class CardAdmin(ListAdmin):
    list_display = [
        columns.time("created_at", "begun"),
        columns.user,
        "status",
        "brand",
        "last4",
        "expires",
        columns.column("call", "next call", str),
        columns.text("last_error", "last error"),
    ]
    details = ["id", "session_ref"]
    list_filter = [UserFilter, "status"]
    search_help_text = "An exact user id or card id."

    def matching(self, search: SearchText) -> Q:
        return Q(pk__in=search.order_sns) | Q(user_id__in=search.texts)
