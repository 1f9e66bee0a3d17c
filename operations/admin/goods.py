"""Items and their stock movements."""

from typing import Any

from django import forms
from django.contrib import admin
from django.contrib.admin.widgets import AdminSplitDateTime
from django.db.models import Q
from django.http import HttpRequest
from django.utils import timezone

from common import limits
from common.refusals import Code, Refusal
from common.values import CENT
from operations.admin import columns
from operations.admin.actions import OnceOnly, action, locked
from operations.admin.filters import ItemFilter
from operations.admin.lists import ListAdmin
from operations.admin.paging import Reach
from operations.admin.searching import Term
from operations.admin.validators import not_zero, one_line
from orders import catalog
from orders.models import Goods, StockMovement

COUNTS = ["stock", "frozen_stock", "sold"]


def _limit(help_text: str) -> forms.Field:
    return forms.IntegerField(required=False, min_value=1, max_value=limits.MAX_STOCK, help_text=help_text)


class TermsForm(forms.ModelForm[Goods]):
    name = forms.CharField(max_length=limits.MAX_TEXT_LENGTH, validators=[one_line])
    price = forms.DecimalField(min_value=CENT, max_value=limits.MAX_AMOUNT, decimal_places=2)
    limit_per_user = _limit("Units that one buyer may hold.")
    max_unpaid_orders = _limit("Orders that one buyer may leave unpaid, closed ones included.")
    starts_at = forms.SplitDateTimeField(label="Starts at (UTC)", required=False, widget=AdminSplitDateTime)
    ends_at = forms.SplitDateTimeField(label="Ends at (UTC)", required=False, widget=AdminSplitDateTime)

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        # "Changed" must mean from what the operator was shown, not from what someone else has saved since.
        for field in self.fields.values():
            field.show_hidden_initial = True

    def clean(self) -> None:
        super().clean()
        starts_at, ends_at = self.cleaned_data.get("starts_at"), self.cleaned_data.get("ends_at")
        if starts_at and ends_at and ends_at <= starts_at:
            self.add_error("ends_at", "The sale must end after it starts.")


class NewItemForm(TermsForm):
    id = forms.IntegerField(min_value=1, max_value=limits.MAX_ID, help_text="The shop's own number for it.")
    opening_stock = forms.IntegerField(min_value=0, max_value=limits.MAX_STOCK)


class RestockForm(OnceOnly):
    consequence = "Each item gets this many more units, on sale at once."
    quantity = forms.IntegerField(
        min_value=-limits.MAX_STOCK,
        max_value=limits.MAX_STOCK,
        validators=[not_zero],
        help_text="A negative number withdraws unsold units.",
    )


@action("Restock", "restock", confirm=RestockForm)
def restock(item: Goods, quantity: int, key: str) -> str | None:
    is_repeat = locked(item).movements.filter(idempotency_key=key).exists()
    stock = catalog.restock(item.id, quantity, key).stock
    return None if is_repeat else f"Restocked {quantity:+}, to {stock} on sale."


@action("Pause", "pause", suits=lambda item: not item.paused)
def pause(item: Goods) -> str | None:
    return "Paused." if _set_paused(item, True) else None


@action("Resume", "pause", suits=lambda item: item.paused)
def resume(item: Goods) -> str | None:
    return "Resumed." if _set_paused(item, False) else None


def _set_paused(item: Goods, paused: bool) -> bool:
    if locked(item).paused == paused:
        return False
    catalog.save_item(item.id, {"paused": paused})
    return True


@admin.register(Goods)
class GoodsAdmin(ListAdmin):
    list_display = ["id", "name", "price", *COUNTS, "sale", "related"]
    list_display_links = ["id", "name"]
    list_filter = ["paused"]
    ordering = ["pk"]
    search_help_text = "An item's id, or part of its name."
    search_reach = Reach.SCAN
    actions = [restock, pause, resume]
    import_url_name = "import-goods"

    def matching(self, term: Term) -> Q:
        return Q(id__in=term.numbers) | Q(name__icontains=term.typed.strip())

    def describe(self, row: Goods) -> str:
        return f"{row}, with {row.stock} on sale"

    def sale(self, item: Goods) -> str:
        if refusal := item.why_not_on_sale(timezone.now()):
            return refusal.removeprefix("sale_").replace("_", " ")
        return "on sale" if item.stock else "sold out"

    @admin.display(description="see")
    def related(self, item: Goods) -> str:
        return columns.links(
            orders=columns.list_url("orders_order", goods__id__exact=item.id),
            movements=columns.list_url("orders_stockmovement", goods__id__exact=item.id),
        )

    def has_add_permission(self, request: HttpRequest) -> bool:
        return self.may(request, "add")

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return self.may(request, "change")

    def get_readonly_fields(self, request: HttpRequest, obj: Any = None) -> list[Any]:
        return ["id", *COUNTS, "related"] if obj else []

    def get_fields(self, request: HttpRequest, obj: Any = None) -> list[Any]:
        return ["id", *catalog.TERMS, *([*COUNTS, "related"] if obj else ["opening_stock"])]

    def get_form(self, request: HttpRequest, obj: Any = None, change: bool = False, **kwargs: Any) -> Any:
        return super().get_form(request, obj, change, **kwargs, form=TermsForm if obj else NewItemForm)

    def save_model(self, request: HttpRequest, obj: Goods, form: TermsForm, change: bool) -> None:
        terms = {name: form.cleaned_data[name] for name in catalog.TERMS if not change or name in form.changed_data}
        _, created = catalog.save_item(obj.id, terms, form.cleaned_data.get("opening_stock"))
        if not (change or created):
            raise Refusal(Code.INVALID_STATE, f"Item {obj.id} exists already.")


@admin.register(StockMovement)
class StockMovementAdmin(ListAdmin):
    list_display = [
        "id",
        columns.item,
        "quantity",
        "idempotency_key",
        columns.time("created_at", "made"),
    ]
    list_filter = [ItemFilter]
    search_help_text = "An item's id."

    def matching(self, term: Term) -> Q:
        return Q(goods_id__in=term.numbers)
