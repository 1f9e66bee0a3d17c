"""Entries with their place and outcome, and an item's line at a glance."""

import functools
from typing import Any

from django import forms
from django.contrib import admin
from django.core.exceptions import PermissionDenied
from django.db.models import Count, Q
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404
from django.urls import URLPattern, path, reverse

from common.databases import ORDERS
from operations import display, exporting
from operations.admin import addresses, columns, fields
from operations.admin.actions import Confirmation, action
from operations.admin.exports import ExportingAdmin
from operations.admin.filters import ItemFilter, UserFilter
from operations.admin.paging import IndexUse
from operations.admin.search_text import SearchText
from operations.monitoring.wording import counted, refusals, sale_state
from operations.snapshots import snapshot
from orders.items import demand
from orders.line import leaving
from orders.line.documents import EXACTLY_COUNTED, EntryDocument, next_in_line, read_entries
from orders.models import Entry, EntryStatus, Goods
from orders.models.entry import CancelledBy

NEXT_SHOWN = 20


class CancelForm(Confirmation):
    consequence = "Each waiting entry leaves its line. A served one can only be marked as fake, and keeps its order."
    names_the_operator = True
    reason = fields.text(help_text="The buyer can read this. They do not see your name.")
    bar = forms.BooleanField(
        label="It is fake",
        required=False,
        initial=True,
        help_text="Its buyer, card and identities cannot enter this item or its drop again.",
    )


def _can_be_cancelled(entry: Entry) -> bool:
    """A buyer who has withdrawn or won could come back, so they can still be barred."""
    return entry.status in (EntryStatus.WAITING, EntryStatus.CANCELLED, EntryStatus.SERVED) and not entry.barred


@action("Cancel", "cancel", confirm=CancelForm, suits=_can_be_cancelled)
def cancel(entry: Entry, reason: str, bar: bool, operator: str) -> str | None:
    if not leaving.cancel_as_staff(str(entry.entry_id), operator, reason, bar):
        return None
    entry.refresh_from_db()
    if entry.order_sn:
        return f"Barred as fake. Its order {entry.order_sn} stays until you cancel or refund it."
    return "Cancelled as fake." if bar else "Cancelled."


def _cancellation(entry: Entry) -> str:
    others = {CancelledBy.BUYER.value: " by its buyer", CancelledBy.SHOP.value: " by the shop, through the API"}
    who = f" by {entry.cancelled_by_name}" if entry.cancelled_by_name else others.get(entry.cancelled_by or "", "")
    why = f", with the reason “{entry.reason}”" if entry.reason else ""
    barred = " Its buyer cannot enter this item or its drop again." if entry.barred else ""
    return f"It was cancelled{' as fake' * entry.barred}{who}{why}.{barred}"


def outcome(row: Entry) -> str:
    """Support's answer to "why did I not get one?"."""
    entry, item = _document(row), row.goods
    position, ahead = entry["position"], entry["ahead"] or 0
    if position is None:
        place = "It had no place yet."
    elif position <= item.entries_in_draw:
        place = f"It was drawn at position {position:,} of {item.entries_in_draw:,}."
    elif item.entries_in_draw:
        place = f"It came after the draw of {item.entries_in_draw:,}, at position {position:,}."
    else:
        place = f"It came at position {position:,}."
    match entry["status"]:
        case "served":
            barred = " It was then barred as fake." * row.barred
            return f"{place} Its turn came, and it got an order.{barred} What followed is on the order's page."
        case "passed":
            return f"{place} Its turn came, but a limit forbade the order. {entry['reason']}"
        case "cancelled":
            return f"{place} {_cancellation(row)}"
        case "ended":
            if item.is_called_off:
                return "The raffle was called off before its draw."
            return f"{place} The sale ended before its turn came."
    if position is None and item.starts_at:
        return f"It waits for the draw, at {display.labelled(item.starts_at)}."
    others = f"{'Up to ' * (ahead >= EXACTLY_COUNTED)}{counted(ahead, 'entry waits', 'entries wait')} before it."
    free = "The sale is paused." if item.paused else f"It wants {entry['quantity']}, with {item.stock:,} free."
    return f"{place} {others if ahead else 'It is next.'} {free}"


def _document(entry: Any) -> EntryDocument:
    if not hasattr(entry, "document"):
        entry.document = read_entries([str(entry.pk)])[str(entry.pk)]
    document: EntryDocument = entry.document
    return document


@admin.register(Entry)
class EntryAdmin(ExportingAdmin):
    list_display = [
        columns.text("entry_id", "entry"),
        "status",
        "position",
        columns.user,
        columns.item,
        "quantity",
        columns.time("created_at", "made"),
        columns.order("order_sn"),
    ]
    details = [
        columns.money("price", "highest price"),
        columns.money("shipping", "highest shipping"),
        "reference",
        columns.time("finished_at", "left the line"),
        "see",
    ]
    list_filter = ["status", ItemFilter, UserFilter]
    search_help_text = "An entry id or its last 8 characters, or an exact user id."
    actions = [cancel]
    export = exporting.ENTRIES

    def matching(self, search: SearchText) -> Q:
        named = Q(entry_id__in=search.order_sns) | Q(user_id__in=search.texts)
        return named | Q(entry_id__endswith=short) if (short := search.short_order_sn) else named

    def search_index_use(self, search: SearchText) -> IndexUse:
        return IndexUse.NONE if search.short_order_sn else IndexUse.FEW_ROWS

    def keys_listed_first(self, search: SearchText) -> list[Any]:
        """A user id may look like a short entry id."""
        named = Entry.objects.filter(user_id__in=search.texts if search.short_order_sn else [])
        return list(named.values_list("pk", flat=True)[: self.list_per_page])

    def prepare_page(self, request: HttpRequest, rows: list[Any]) -> None:
        super().prepare_page(request, rows)
        documents = read_entries(str(row.pk) for row in rows)
        for row in rows:
            row.document = documents[str(row.pk)]

    def describe(self, row: Entry) -> str:
        return f"{row}: {row.get_status_display()}, for {row.quantity} of item {row.goods_id}, user {row.user_id}"

    def get_readonly_fields(self, request: HttpRequest, obj: Any = None) -> list[Any]:
        return [outcome, *super().get_readonly_fields(request, obj), *addresses.fields_for(request)]

    def position(self, entry: Entry) -> str:
        return f"{position:,}" if (position := _document(entry)["position"]) else "-"

    def see(self, entry: Entry) -> str:
        return columns.links(
            line=reverse("admin:orders_entry_line", args=[entry.goods_id]),
            orders=columns.list_url("orders_order", user_id=entry.user_id),
        )

    def own_urls(self) -> list[URLPattern]:
        return [*super().own_urls(), path("line/<int:goods_id>/", self.line_view, name="orders_entry_line")]

    def line_view(self, request: HttpRequest, goods_id: int) -> HttpResponse:
        if not self.has_view_permission(request):
            raise PermissionDenied
        with snapshot(ORDERS):
            item = get_object_or_404(Goods, id=goods_id)
            by_status = dict(Entry.objects.filter(goods=item).values_list("status").annotate(Count("status")))
            head = next_in_line(goods_id, NEXT_SHOWN)
            turned_away = demand.refusals_by_item([goods_id]).get(goods_id, {})
        entries_url = functools.partial(columns.list_url, "orders_entry", goods__id__exact=goods_id)
        statuses = [
            (label, f"{by_status.get(status, 0):,}", entries_url(status__exact=status))
            for status, label in EntryStatus.choices
        ]
        facts = [*_facts(item), ("Turned away", refusals(turned_away) or "nobody")]
        return self.page(
            request, "line", f"The line of item {item}", facts=facts, statuses=statuses, head=head, item=item
        )


def _facts(item: Goods) -> list[tuple[str, str]]:
    facts = [
        ("Item", columns.link(item, columns.page_url(item))),
        ("Line", item.get_line_display() or "none"),
        ("Sale", sale_state(item)),
        ("Units", f"{item.stock:,} free, {item.frozen_stock:,} in unpaid orders, {item.sold:,} sold"),
    ]
    if item.draw_commitment:
        facts += [
            ("Drawn", display.labelled(item.drawn_at) if item.drawn_at else "not yet"),
            ("Entries", f"{item.entries_in_draw:,} in the draw, {item.entries_by_arrival:,} behind it"),
            ("Hash of the seed", item.draw_commitment),
            ("Hash of the entries", item.entries_hash or "made when entries close"),
            ("Seed", item.draw_seed or "secret until the draw"),
        ]
    return facts
