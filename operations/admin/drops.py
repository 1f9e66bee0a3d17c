"""Drops. One page sets up a whole drop, changes all its items at once, and calls its raffle off."""

from collections.abc import Iterator
from typing import Any

from django.contrib import admin, messages
from django.db.models import Max, Q, QuerySet
from django.forms.utils import pretty_name
from django.http import HttpRequest, HttpResponse
from django.utils import timezone

from common import limits
from common.batches import grouped
from common.databases import ORDERS, query, transactional
from common.refusals import Code, Refusal
from operations.admin import columns, fields
from operations.admin.actions import Confirmation, action, locked
from operations.admin.drop_forms import DropForm, WholeDropForm, new_names
from operations.admin.editing import Effect, ask_first, changed_meanwhile, in_words, old_and_new
from operations.admin.lists import ListAdmin
from operations.admin.sale_effects import effects_on_sales, may_pause, named
from operations.admin.search_text import SearchText
from operations.display import money
from operations.monitoring.wording import counted, drop_state, sale_state
from orders.items import catalog, demand
from orders.models import Drop, Goods, Line

_NAME = columns.text("name", "name")
_TERMS_IN_ORDER = ["price", "shipping", "line", "starts_at", "ends_at", "pay_within_seconds"]
_TERMS_IN_ORDER += [name for name in catalog.SHARED_TERMS if name not in _TERMS_IN_ORDER]


def _items(drop: Drop) -> QuerySet[Goods]:
    return Goods.objects.filter(drop_id=drop.id).order_by("id")


def _has_a_running_raffle(drop: Drop) -> bool:
    return _items(drop).filter(line=Line.RAFFLE).exclude(ends_at__lte=timezone.now()).exists()


def _own_terms(item: Goods, drop: Drop) -> str:
    """Those in which the item differs from its drop, but for the price, which has a column of its own."""
    own = [name for name in _TERMS_IN_ORDER[1:] if getattr(item, name) != getattr(drop, name)]
    return " ".join(f"{pretty_name(name)}: {in_words(getattr(item, name))}." for name in own)


def _cells(item: Goods, drop: Drop) -> tuple[object, ...]:
    return columns.item_link(item.id, item.name), item, money(item.price), sale_state(item), _own_terms(item, drop)


def _lost_terms(drop: Drop, items: list[Goods], for_all: dict[str, Any]) -> Iterator[Effect]:
    for name, new in for_all.items():
        if losing := [item for item in items if getattr(item, name) not in (getattr(drop, name), new)]:
            yield Effect(f"{named(losing)}: its own “{pretty_name(name)}” is replaced with {in_words(new)}.")


def _namesakes(drop: Drop) -> Iterator[Effect]:
    if other := Drop.objects.filter(name__iexact=drop.name).exclude(id=drop.id).last():
        yield Effect(f"Drop {other.id} is already named “{other.name}”. This is a second drop, with stock of its own.")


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
    list_display = ["id", _NAME, "limit_per_user", columns.time("first_start", "starts"), "sale", "see"]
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

    def prepare_page(self, request: HttpRequest, rows: list[Drop]) -> None:
        items = grouped((item.drop_id, item) for item in Goods.objects.filter(drop_id__in=[drop.id for drop in rows]))
        for drop in rows:
            starts = [item.starts_at for item in items[drop.id] if item.starts_at]
            vars(drop).update(first_start=min(starts, default=drop.starts_at), state=drop_state(items[drop.id]))

    def sale(self, drop: Drop) -> str:
        return str(vars(drop)["state"])

    @admin.display(description="entries refused as duplicates")
    def duplicates(self, drop: Drop) -> str:
        refused = demand.refusals_by_item(_items(drop).values_list("id", flat=True))
        return f"{sum(by_code.get(Code.DUPLICATE_ENTRY, 0) for by_code in refused.values()):,}"

    def see(self, drop: Drop) -> str:
        return columns.links(items=columns.list_url("orders_goods", drop_id=drop.id))

    def get_actions(self, request: HttpRequest) -> dict[str, Any]:
        return super().get_actions(request) if request.user.has_perm("orders.change_goods") else {}

    def _may_set_terms(self, request: HttpRequest, drop: Drop | None) -> bool:
        if drop is None:
            return request.user.has_perm("orders.add_goods")
        return self.has_change_permission(request) and request.user.has_perm("orders.change_goods")

    def get_readonly_fields(self, request: HttpRequest, obj: Any = None) -> list[Any]:
        return ["id", "duplicates"] + ["paused"] * (not may_pause(request)) if obj else []

    def get_fieldsets(self, request: HttpRequest, obj: Any = None) -> list[Any]:
        own = (None, {"fields": ["id", *catalog.DROP_TERMS] + ["duplicates"] * bool(obj)})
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
            stored = Drop.objects.get(id=drop.id)  # A form that comes back has put what was typed into `drop`.
            context["items"] = [_cells(item, stored) for item in _items(drop)[: limits.MAX_DROP_ITEMS]]
        return super().render_change_form(request, context, *args, **kw)

    @transactional(ORDERS)
    def save_model(self, request: HttpRequest, obj: Drop, form: DropForm, change: bool) -> None:
        query(ORDERS, catalog.LOCK_NEW_IDS)  # It comes before any row's lock.
        stored = Drop.objects.select_for_update(no_key=True).filter(id=obj.id).first()
        if stored and not change:
            raise Refusal(Code.INVALID_STATE, f"Drop {obj.id} exists already.")
        before = list(_items(obj).select_for_update(no_key=True))
        terms = {name: form.cleaned_data[name] for name in catalog.DROP_TERMS if name in form.changed_data}
        old_name = stored.name if stored else obj.name
        name = terms.get("name", old_name)
        names = new_names(before, old_name, name) if self._may_set_terms(request, stored) else {}
        for_all, added = form.edited_terms(), form.new_sizes(before, name)
        sizes = [*(catalog.Listing(id, {"name": each}) for id, each in names.items()), *added]
        catalog.save_drop(obj.id, terms, for_all=for_all, sizes=sizes, made_by=request.user.get_username())

        after = list(_items(obj))
        effects = [*_namesakes(obj)] if "name" in terms else []
        if stored:
            # A new size rests on all the terms, and not only on those that were edited.
            relied_on = [each for each in form.fields if added or each in form.changed_data]
            effects += [*changed_meanwhile(form, stored, relied_on), *_lost_terms(stored, before, for_all)]
        ask_first(request, [*effects, *effects_on_sales({item.id: item for item in before}, after)])

        for item in before:
            given = {**for_all, "name": names.get(item.id, item.name)}.items()
            if edits := [old_and_new(term, old, new) for term, new in given if (old := getattr(item, term)) != new]:
                self.log_change(request, item, f"With its drop: {' '.join(edits)}")
        vars(form)["added"] = [size.terms["name"] for size in added]
        if after:
            messages.info(request, f"The sale of its items: {drop_state(after)}.")

    def construct_change_message(self, request: HttpRequest, form: Any, formsets: Any, add: bool = False) -> Any:
        said = super().construct_change_message(request, form, formsets, add)
        if not form.added:
            return said
        return f"{said if add or form.changed_data else ''} New sizes: {'; '.join(form.added)}.".lstrip()
