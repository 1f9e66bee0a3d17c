"""Buyers' accounts and the ledger."""

from decimal import Decimal
from typing import Any

from django import forms
from django.contrib import admin
from django.db.models import Q
from django.http import HttpRequest

from common import limits
from common.databases import PAYMENTS, query
from common.refusals import Code, Refusal
from operations import exporting
from operations.admin import columns, fields
from operations.admin.actions import OnceOnly, action, locked
from operations.admin.exports import ExportingAdmin
from operations.admin.filters import AccountFilter, LedgerTypeFilter, UserFilter
from operations.admin.lists import ListAdmin
from operations.admin.search_text import SearchText
from operations.display import money
from orders.models import Order
from payments import accounts
from payments.ledger import EFFECT_ON_BALANCE
from payments.models import Pay, PayStatus, TranType, User

BUYER_PAYS = (TranType.CHARGE, TranType.LATE_PAYMENT, TranType.FAILED_REFUND, TranType.DISPUTE_WON)

# A buyer's entries are written under the lock of their account, so ids are in the order of the balance's changes.
BALANCES_AFTER = f"""
    SELECT * FROM (SELECT id, sum({EFFECT_ON_BALANCE}) OVER (ORDER BY id) FROM pay WHERE user_id = %(user_id)s) AS each
    WHERE id = ANY (%(ids)s::bigint[])
"""


class NewAccountForm(forms.ModelForm[User]):
    id = fields.text(
        limits.MAX_USER_ID_LENGTH,
        help_text="The shop's own id for the buyer. The account opens empty; top it up afterwards.",
    )
    name = fields.text(required=False)


class TopUpForm(OnceOnly):
    consequence = "Each account gets this amount, as a ledger entry that stays for ever."
    names_the_operator = True
    amount = forms.DecimalField(
        min_value=-limits.MAX_AMOUNT,
        max_value=limits.MAX_AMOUNT,
        decimal_places=2,
        validators=[fields.not_zero],
        help_text="A negative amount takes money back, but never below zero.",
    )
    note = fields.text(label="Why", required=False, empty_value=None, help_text="The ledger keeps it with your name.")

    def clean_note(self) -> str | None:
        note: str | None = self.cleaned_data["note"]
        if not note and self.cleaned_data.get("amount", 0) < 0:
            raise forms.ValidationError("Say why the money is taken back.")
        return note


@action("Top up", "top_up", confirm=TopUpForm)
def top_up(user: User, amount: Decimal, key: str, note: str | None, operator: str) -> str | None:
    is_repeat = Pay.objects.filter(user_id=locked(user).id, idempotency_key=key).exists()
    balance = accounts.top_up(user.id, amount, key, made_by=operator, note=note).balance
    return None if is_repeat else f"Topped up {money(amount, signed=True)}, to {money(balance)}."


@admin.register(User)
class UserAdmin(ListAdmin):
    list_display = [
        columns.text("id", "user id"),
        columns.text("name", "name"),
        columns.money("balance", "balance"),
        "see",
    ]
    list_filter = [AccountFilter]
    ordering = ["pk"]
    search_help_text = "An exact user id, part of a name, or an order number or message id to find its buyer."
    searches_names = True
    has_forms_to = ("add",)
    actions = [top_up]
    form = NewAccountForm
    import_url_name = "import-users"

    def matching(self, search: SearchText) -> Q:
        return Q(id__in=self.keys_listed_first(search)) | Q(name__icontains=search.typed.strip())

    def keys_listed_first(self, search: SearchText) -> list[Any]:
        buyers = Order.objects.filter(order_sn__in=search.order_sns).values_list("user_id", flat=True)
        return [*search.texts, *buyers]

    def describe(self, row: User) -> str:
        return f"{row.id}{f' ({row.name})' if row.name else ''}, with a balance of {money(row.balance)}"

    def see(self, user: User) -> str:
        return columns.links(
            orders=columns.list_url("orders_order", user_id=user.id),
            ledger=columns.list_url("payments_pay", user_id=user.id),
            entries=columns.list_url("orders_entry", user_id=user.id),
        )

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
        "signed_amount",
        "status",
        "why",
        columns.user,
        columns.order("xid"),
    ]
    details = [
        "attempt",
        columns.column("refund_number", "adjustment", str),
        columns.time("moved_at", "moved at the provider"),
        "idempotency_key",
        "provider_ref",
    ]
    list_filter = [UserFilter, LedgerTypeFilter, "status", "reason"]
    search_help_text = "An exact order number, user id, message id, entry number or the provider's reference."
    export = exporting.PAYMENTS

    def matching(self, search: SearchText) -> Q:
        by_text = Q(user_id__in=search.texts) | Q(provider_ref__in=search.texts)
        return by_text | Q(xid__in=search.order_sns) | Q(id__in=search.numbers)

    def get_list_display(self, request: HttpRequest) -> list[Any]:
        """One buyer's ledger has their running balance in place of their id."""
        if UserFilter.parameter_name not in request.GET:
            return list(self.list_display)
        shown = [column for column in self.list_display if column is not columns.user]
        shown.insert(shown.index("signed_amount") + 1, columns.money("balance_after", "balance after"))
        return shown

    def prepare_page(self, request: HttpRequest, rows: list[Any]) -> None:
        if rows and UserFilter.parameter_name in request.GET:
            after = dict(query(PAYMENTS, BALANCES_AFTER, user_id=rows[0].user_id, ids=[row.id for row in rows]))
            for row in rows:
                row.balance_after = after[row.id]

    def why(self, entry: Pay) -> str:
        """A decline's reason, or who made a top-up and what for."""
        return columns.long_text(entry.reason or ": ".join(filter(None, [entry.made_by, entry.note])) or "-")

    @admin.display(description="amount")
    def signed_amount(self, entry: Pay) -> str:
        """From the buyer's side."""
        if entry.status != PayStatus.SUCCEEDED or entry.trantype == TranType.VOID:
            return f"{money(entry.amount)} not moved"
        signed = money(-entry.amount if entry.trantype in BUYER_PAYS else entry.amount, signed=True)
        if entry.trantype == TranType.OUTSIDE_REFUND:
            return f"{signed} by other means"
        return f"{signed} by card" if entry.provider_ref else signed
