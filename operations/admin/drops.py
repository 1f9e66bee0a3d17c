"""Drops. One page sets up a whole drop, changes all its items at once, and calls its raffle off."""

from typing import Any

from django.contrib import admin, messages
from django.db.models import Max, Q, QuerySet
from django.http import HttpRequest, HttpResponse
from django.utils import timezone

from common.databases import ORDERS, query, transactional
from common.refusals import Code, Refusal
from operations.admin import columns, fields
from operations.admin.actions import Confirmation, action, locked
from operations.admin.drop_forms import DropForm, WholeDropForm
from operations.admin.editing import old_and_new
from operations.admin.lists import ListAdmin
from operations.admin.search_text import SearchText
from operations.display import money
from operations.monitoring.wording import counted, sale_state
from orders import catalog
from orders.models import Drop, Goods, Line

ITEMS_SHOWN = 100
_NAME = columns.text("name", "name")
_TERMS_IN_ORDER = ["price", "shipping", "line", "starts_at", "ends_at", "pay_within_seconds"]
_TERMS_IN_ORDER += [name for name in catalog.SHARED_TERMS if name not in _TERMS_IN_ORDER]


def _items(drop: Drop) -> QuerySet[Goods]:
    return Goods.objects.filter(drop_id=drop.id).order_by("id")


def _has_a_running_raffle(drop: Drop) -> bool:
    return _items(drop).filter(line=Line.RAFFLE).exclude(ends_at__lte=timezone.now()).exists()


class CallOffForm(Confirmation):
    consequence = "Every waiting entry ends, and cannot be brought back. Winners of a past draw keep their orders."


@action("Call off", "change", confirm=CallOffForm, suits=_has_a_running_raffle)
def call_off(drop: Drop) -> str:
    if not _has_a_running_raffle(locked(drop)):
        raise Refusal(Code.INVALID_STATE, "It has no raffle that is still running.")
    catalog.save_drop(drop.id, {}, call_off=True)
    return "Called its raffle off."


@admin.register(Drop)
class DropAdmin(ListAdmin):
    list_display = ["id", _NAME, "limit_per_user", "related"]
    list_display_links = ["id", _NAME]
    ordering = ["pk"]
    search_help_text = "A drop's id, or part of its name."
    searches_names = True
    has_forms_to = ("add", "change")
    actions = [call_off]
    change_form_template = "admin/seckill/drop.html"

    def matching(self, search: SearchText) -> Q:
        return Q(id__in=search.numbers) | Q(name__icontains=search.typed.strip())

    def describe(self, row: Drop) -> str:
        waiting = sum(_items(row).filter(line=Line.RAFFLE).values_list("waiting", flat=True))
        return f"{row}, where {counted(waiting, 'entry waits', 'entries wait')}"

    @admin.display(description="see")
    def related(self, drop: Drop) -> str:
        return columns.links(items=columns.list_url("orders_goods", drop_id=drop.id))

    def get_actions(self, request: HttpRequest) -> dict[str, Any]:
        return super().get_actions(request) if request.user.has_perm("orders.change_goods") else {}

    def _may_set_terms(self, request: HttpRequest, drop: Drop | None) -> bool:
        if drop is None:
            return request.user.has_perm("orders.add_goods")
        return self.has_change_permission(request) and request.user.has_perm("orders.change_goods")

    def get_readonly_fields(self, request: HttpRequest, obj: Any = None) -> list[Any]:
        return ["id"] if obj else []

    def get_fieldsets(self, request: HttpRequest, obj: Any = None) -> list[Any]:
        own = (None, {"fields": ["id", *catalog.DROP_TERMS]})
        return [own, ("For all its items", {"fields": _TERMS_IN_ORDER})] if self._may_set_terms(request, obj) else [own]

    def get_form(self, request: HttpRequest, obj: Any = None, change: bool = False, **kwargs: Any) -> Any:
        base: Any = WholeDropForm if self._may_set_terms(request, obj) else DropForm
        own: dict[str, Any] = {"takes_sizes": request.user.has_perm("orders.add_goods")}
        if obj is None:
            own["id"] = fields.row_id()
        return super().get_form(request, obj, change, **kwargs, form=type(base)(base.__name__, (base,), own))

    def get_changeform_initial_data(self, request: HttpRequest) -> dict[str, Any]:
        """With its id in the form, a second click cannot make a second drop."""
        highest = Drop.objects.filter(id__lt=catalog.MAX_PICKED_ID).aggregate(highest=Max("id"))["highest"]
        return {"id": (highest or 0) + 1}

    def render_change_form(self, request: HttpRequest, context: dict[str, Any], *args: Any, **kw: Any) -> HttpResponse:
        if (drop := context["original"]) and request.user.has_perm("orders.view_goods"):
            context["items"] = [
                (columns.item_link(item.id, item.name), item, money(item.price), sale_state(item))
                for item in _items(drop)[:ITEMS_SHOWN]
            ]
            context["all_items"] = len(context["items"]) == ITEMS_SHOWN and self.related(drop)
        return super().render_change_form(request, context, *args, **kw)

    @transactional(ORDERS)
    def save_model(self, request: HttpRequest, obj: Drop, form: DropForm, change: bool) -> None:
        # New sizes copy the items as they are, so those must not change before the sizes are saved.
        query(ORDERS, catalog.LOCK_NEW_IDS)
        if Drop.objects.select_for_update(no_key=True).filter(id=obj.id).first() and not change:
            raise Refusal(Code.INVALID_STATE, f"Drop {obj.id} exists already.")
        before = list(_items(obj).select_for_update(no_key=True))
        terms = {name: form.cleaned_data[name] for name in catalog.DROP_TERMS if name in form.changed_data}
        for_all, sizes = form.edited_terms(), form.new_sizes(before)
        catalog.save_drop(obj.id, terms, for_all=for_all, sizes=sizes, made_by=request.user.get_username())

        for item in before:
            edits = [
                old_and_new(name, old, new) for name, new in for_all.items() if (old := getattr(item, name)) != new
            ]
            if edits:
                self.log_change(request, item, f"With its drop: {' '.join(edits)}")
        vars(form)["added"] = [size.terms["name"] for size in sizes]
        if states := sorted({sale_state(item) for item in _items(obj)[:ITEMS_SHOWN]}):
            messages.info(request, f"The sale of its items: {'; '.join(states)}.")

    def construct_change_message(self, request: HttpRequest, form: Any, formsets: Any, add: bool = False) -> Any:
        said = super().construct_change_message(request, form, formsets, add)
        if not form.added:
            return said
        return f"{said if add or form.changed_data else ''} New sizes: {'; '.join(form.added)}.".lstrip()
