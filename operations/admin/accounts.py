"""Buyers' accounts and the ledger."""

from decimal import Decimal
from typing import Any

from django import forms
from django.contrib import admin
from django.db.models import Q
from django.http import HttpRequest

from common import limits
from common.refusals import Code, Refusal
from operations import exporting
from operations.admin import columns
from operations.admin.actions import OnceOnly, action, locked
from operations.admin.exports import ExportingAdmin
from operations.admin.filters import EntryTypeFilter
from operations.admin.lists import ListAdmin
from operations.admin.searching import Term
from operations.admin.validators import not_zero, one_line
from orders.models import Order
from payments import accounts
from payments.models import Pay, TranType, User


class NewAccountForm(forms.ModelForm[User]):
    id = forms.CharField(
        max_length=limits.MAX_USER_ID_LENGTH,
        validators=[one_line],
        help_text="The shop's own id for the buyer. The account opens empty; top it up afterwards.",
    )
    name = forms.CharField(max_length=limits.MAX_TEXT_LENGTH, validators=[one_line], required=False)


class TopUpForm(OnceOnly):
    consequence = "Each account gets this amount, as a ledger entry that stays for ever."
    amount = forms.DecimalField(
        min_value=-limits.MAX_AMOUNT,
        max_value=limits.MAX_AMOUNT,
        decimal_places=2,
        validators=[not_zero],
        help_text="A negative amount takes money back, but never below zero.",
    )


@action("Top up", "top_up", confirm=TopUpForm)
def top_up(user: User, amount: Decimal, key: str) -> str | None:
    is_repeat = Pay.objects.filter(user_id=locked(user).id, idempotency_key=key).exists()
    balance = accounts.top_up(user.id, amount, key).balance
    return None if is_repeat else f"Topped up {amount:+.2f}, to {balance:.2f}."


@admin.register(User)
class UserAdmin(ListAdmin):
    list_display = ["id", "name", "balance", "related"]
    ordering = ["pk"]
    search_help_text = "An exact user id, or an order number or message id to find its buyer."
    actions = [top_up]
    form = NewAccountForm
    import_url_name = "import-users"

    def matching(self, term: Term) -> Q:
        buyers = Order.objects.filter(order_sn__in=term.order_sns).values_list("user_id", flat=True)
        return Q(id__in=[*term.texts, *buyers])

    def describe(self, row: User) -> str:
        return f"{row.id}{f' ({row.name})' if row.name else ''}, with a balance of {row.balance}"

    @admin.display(description="see")
    def related(self, user: User) -> str:
        return columns.links(
            orders=columns.list_url("orders_order", q=user.id), ledger=columns.list_url("payments_pay", q=user.id)
        )

    def has_add_permission(self, request: HttpRequest) -> bool:
        return self.may(request, "add")

    def get_fields(self, request: HttpRequest, obj: Any = None) -> list[Any]:
        return super().get_fields(request, obj) if obj else ["id", "name"]

    def save_model(self, request: HttpRequest, obj: User, form: NewAccountForm, change: bool) -> None:
        if not accounts.open_accounts([accounts.NewAccount(obj.id, form.cleaned_data["name"], Decimal(0))]):
            raise Refusal(Code.INVALID_STATE, f"User {obj.id} exists already.")


@admin.register(Pay)
class LedgerAdmin(ExportingAdmin):
    list_display = [
        "id",
        columns.time("created_at", "made"),
        columns.column("trantype", "type", lambda trantype: TranType(trantype).label),
        "amount",
        "status",
        "reason",
        columns.user,
        columns.order("xid"),
    ]
    details = ["attempt", "idempotency_key"]
    list_filter = [EntryTypeFilter, "status", "reason"]
    search_help_text = "An exact order number, user id, message id or payment reference."
    export = exporting.PAYMENTS

    def matching(self, term: Term) -> Q:
        return Q(xid__in=term.order_sns) | Q(user_id__in=term.texts) | Q(id__in=term.numbers)
