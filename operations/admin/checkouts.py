"""Attempts to pay at the provider."""

from typing import Any

from django.contrib import admin
from django.db.models import Q, QuerySet
from django.http import HttpRequest

from operations.admin import columns
from operations.admin.lists import ListAdmin
from operations.admin.paging import Reach
from operations.admin.searching import Term
from payments.models import Checkout


class RefundProblemFilter(admin.SimpleListFilter):
    title = "refund"
    parameter_name = "refund"
    reach = Reach.IN_ORDER

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[Any, Any]]:
        return [("held_up", "failed or pending")]

    def queryset(self, request: HttpRequest, queryset: QuerySet[Any]) -> QuerySet[Any]:
        return queryset.filter(refund_problem__isnull=False) if self.value() else queryset


@admin.register(Checkout)
class CheckoutAdmin(ListAdmin):
    list_display = [
        "id",
        columns.order("order_sn"),
        "state",
        columns.money("amount", "amount"),
        columns.column("call", "next call", str),
        columns.text("last_error", "last error"),
        columns.text("refund_problem", "refund problem"),
        columns.time("created_at", "made"),
    ]
    details = [
        "attempt",
        columns.user,
        "reason",
        "session_ref",
        "payment_ref",
        columns.money("refunded", "refunded"),
        columns.flag("disputed", "disputed"),
        columns.time("due_at", "next call due"),
        "failures",
    ]
    list_filter = ["state", "call", RefundProblemFilter]
    search_help_text = "An exact order number, or the provider's id of the session or the payment."

    def matching(self, term: Term) -> Q:
        return Q(order_sn__in=term.order_sns) | Q(session_ref__in=term.texts) | Q(payment_ref__in=term.texts)
