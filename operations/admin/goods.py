"""Items and their stock movements."""

from typing import Any

from django import forms
from django.contrib import admin, messages
from django.db.models import Q
from django.http import HttpRequest
from django.urls import reverse
from django.utils import timezone

from common import limits
from common.refusals import Code, Refusal
from operations.admin import columns, fields
from operations.admin.actions import OnceOnly, action, locked
from operations.admin.editing import ask_first, changed_meanwhile
from operations.admin.filters import DropFilter, ItemFilter
from operations.admin.lists import ListAdmin
from operations.admin.sale_effects import effects_on_sales, may_pause
from operations.admin.search_text import SearchText
from operations.admin.terms import SaleTermsForm
from operations.monitoring.wording import refusals, sale_state
from orders.items import catalog, demand
from orders.models import Drop, Goods, StockMovement

DROPS_OFFERED = 1000
COUNTS = ["stock", "frozen_stock", "sold"]
_JOINING = "It shares that drop's limit. When it joins, it takes the drop's terms, except those that you edit here."
_NAME = columns.text("name", "name")
_SOLD_OUT = columns.time("sold_out_at", "first sold out")
_DRAW = [
    columns.text("draw_commitment", "hash of the draw's seed"),
    columns.text("entries_hash", "hash of the entries, after the close"),
    columns.column("draw_round", "drand round", str),
    columns.text("draw_seed", "seed, after the draw"),
    columns.time("drawn_at", "drawn"),
]


class TermsForm(SaleTermsForm):
    name = fields.text()
    sku = fields.text(label="SKU", required=False, empty_value=None, help_text="The shop's own code for it.")
    limit_per_user = fields.limit("Units that one buyer may hold.")
    drop_id = fields.row_id(label="Drop", required=False, widget=forms.Select, help_text=_JOINING)

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        shown = SearchText(str(self["drop_id"].value())).numbers
        drops = {*Drop.objects.order_by("-id")[:DROPS_OFFERED], *Drop.objects.filter(id__in=shown)}
        choices = sorted(((drop.id, str(drop)) for drop in drops), reverse=True)
        self.fields["drop_id"].widget.choices = [("", "none"), *choices]

    def _get_validation_exclusions(self) -> set[str]:
        """The catalog checks the terms. The model would check stale values too, although they are not written."""
        return {field.name for field in Goods._meta.fields} - ({"id"} & self.fields.keys())

    @property
    def terms(self) -> dict[str, Any]:
        """Those that the operator edited. An item that joins a drop takes the others from it."""
        return {name: self.cleaned_data[name] for name in catalog.TERMS if name in self.changed_data}

    def clean_drop_id(self) -> int | None:
        drop_id: int | None = self.cleaned_data["drop_id"]
        if catalog.unknown_drops([drop_id]):
            raise forms.ValidationError(f"There is no drop {drop_id}. Add it under Drops first.")
        return drop_id


class NewItemForm(TermsForm):
    id = fields.row_id(help_text="The shop's own number for it.")
    price = fields.amount(required=False, help_text="Empty takes its drop's.")
    opening_stock = forms.IntegerField(min_value=0, max_value=limits.MAX_STOCK)


class RestockForm(OnceOnly):
    consequence = "Adds units to the stock. They sell only while the item's sale is open."
    names_the_operator = True
    quantity = forms.IntegerField(
        min_value=-limits.MAX_STOCK,
        max_value=limits.MAX_STOCK,
        validators=[fields.not_zero],
        help_text="A negative number withdraws unsold units.",
    )


@action("Restock", "restock", confirm=RestockForm)
def restock(item: Goods, quantity: int, key: str, operator: str) -> str | None:
    is_repeat = locked(item).movements.filter(idempotency_key=key).exists()
    item = catalog.restock(item.id, quantity, key, made_by=operator)
    if is_repeat:
        return None
    if item.why_not_on_sale(timezone.now()):
        return f"Restocked {quantity:+}, to {item.stock} in stock. None is on sale now ({sale_state(item)})."
    if item.waiting:
        return f"Restocked {quantity:+}, to {item.stock} in stock. The {item.waiting} entries in its line come first."
    return f"Restocked {quantity:+}, to {item.stock} on sale."


@action("Pause", "pause", suits=lambda item: not item.paused, effect="Refuses new orders. Those placed go on.")
def pause(item: Goods) -> str | None:
    return "Paused." if _set_paused(item, True) else None


@action("Resume", "pause", suits=lambda item: item.paused)
def resume(item: Goods) -> str | None:
    if not _set_paused(item, False):
        return None
    item = locked(item)
    is_on_sale = item.stock and not item.why_not_on_sale(timezone.now())
    return "Resumed." if is_on_sale else f"Resumed, but nothing is on sale now ({sale_state(item)})."


def _set_paused(item: Goods, paused: bool) -> bool:
    if locked(item).paused == paused:
        return False
    catalog.save_item(item.id, {"paused": paused})
    return True


@admin.register(Goods)
class GoodsAdmin(ListAdmin):
    list_display = [
        "id",
        _NAME,
        columns.text("sku", "SKU"),
        columns.money("price", "price"),
        *COUNTS,
        "sale",
        columns.time("starts_at", "starts"),
        "see",
    ]
    list_display_links = ["id", _NAME]
    list_filter = [DropFilter, "paused", "listed", "line"]
    ordering = ["pk"]
    search_help_text = "An item's id or SKU, or part of its name."
    searches_names = True
    has_forms_to = ("add", "change")
    actions = [restock, pause, resume]
    import_url_name = "import-goods"

    def matching(self, search: SearchText) -> Q:
        return Q(id__in=self.keys_listed_first(search)) | Q(name__icontains=search.typed.strip())

    def keys_listed_first(self, search: SearchText) -> list[Any]:
        return [*search.numbers, *Goods.objects.filter(sku__in=search.texts).values_list("id", flat=True)]

    def describe(self, row: Goods) -> str:
        return f"{row}, with {row.stock} in stock ({sale_state(row)})"

    def sale(self, item: Goods) -> str:
        return sale_state(item)

    def turned_away(self, item: Goods) -> str:
        return refusals(demand.refusals_by_item([item.id]).get(item.id, {})) or "nobody"

    def see(self, item: Goods) -> str:
        urls = {
            "orders": columns.list_url("orders_order", goods__id__exact=item.id),
            "movements": columns.list_url("orders_stockmovement", goods__id__exact=item.id),
        }
        if item.line:
            urls["line"] = reverse("admin:orders_entry_line", args=[item.id])
        if item.drop_id:
            urls["drop"] = columns.row_url("orders_drop", item.drop_id)
        return columns.links(**urls)

    def get_readonly_fields(self, request: HttpRequest, obj: Any = None) -> list[Any]:
        if obj is None:
            return []
        line = ["waiting", *(_DRAW if obj.draw_commitment else ())] if obj.line else []
        paused = [] if may_pause(request) else ["paused"]
        return ["id", "sale", *COUNTS, _SOLD_OUT, "turned_away", *line, "see", *paused]

    def get_fields(self, request: HttpRequest, obj: Any = None) -> list[Any]:
        shown = [each for each in self.get_readonly_fields(request, obj) if each != "paused"]
        return [*shown[:2], *catalog.TERMS, *shown[2:]] if obj else ["id", *catalog.TERMS, "opening_stock"]

    def get_form(self, request: HttpRequest, obj: Any = None, change: bool = False, **kwargs: Any) -> Any:
        return super().get_form(request, obj, change, **kwargs, form=TermsForm if obj else NewItemForm)

    def save_model(self, request: HttpRequest, obj: Goods, form: TermsForm, change: bool) -> None:
        # Drops are locked before items.
        list(Drop.objects.select_for_update(no_key=True).filter(id=form.terms.get("drop_id") or 0))
        before = Goods.objects.select_for_update(no_key=True).in_bulk([obj.id])
        opening_stock = form.cleaned_data.get("opening_stock")
        item, created = catalog.save_item(obj.id, form.terms, opening_stock, made_by=request.user.get_username())
        if not (change or created):
            raise Refusal(Code.INVALID_STATE, f"Item {obj.id} exists already.")
        overwritten = []
        if change:
            # Without the permission the form lacks the field, but an item is also paused by joining a drop that is.
            if before[item.id].paused != item.paused and not may_pause(request):
                raise Refusal(Code.FORBIDDEN, "This would pause the item, which you have no permission for.")
            overwritten = list(changed_meanwhile(form, before[item.id], form.terms))
        ask_first(request, [*overwritten, *effects_on_sales(before, [item])])
        messages.info(request, f"The sale of item {item.id}: {sale_state(item)}.")


@admin.register(StockMovement)
class StockMovementAdmin(ListAdmin):
    list_display = [
        "id",
        columns.item,
        columns.column("quantity", "units", "{:+}".format),
        columns.time("created_at", "made"),
        "by",
    ]
    details = ["idempotency_key"]
    list_filter = [ItemFilter]
    search_help_text = "An item's id."

    def matching(self, search: SearchText) -> Q:
        return Q(goods_id__in=search.numbers)

    def by(self, movement: StockMovement) -> str:
        return movement.made_by or "the API, or not recorded"
