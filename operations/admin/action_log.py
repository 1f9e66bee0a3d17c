"""Who did what in the admin."""

from typing import Any

from django.contrib import admin
from django.contrib.admin.models import LogEntry
from django.db.models import Q

from operations.admin import columns
from operations.admin.lists import ListAdmin
from operations.admin.paging import Reach
from operations.admin.searching import Term


@admin.register(LogEntry)
class ActionLogAdmin(ListAdmin):
    list_display = [columns.time("action_time", "done"), "user", "kind", "row", "what"]
    list_select_related = ["user", "content_type"]
    search_help_text = "An exact order number, item id, user id or operator's name."
    search_reach = Reach.SCAN

    def matching(self, term: Term) -> Q:
        found = Q(object_id__in=term.texts) | Q(user__username__in=term.texts)
        for order_sn in term.order_sns:
            found |= Q(object_repr__startswith=order_sn)
        return found

    def kind(self, entry: LogEntry) -> Any:
        return entry.content_type.name if entry.content_type else None

    def row(self, entry: LogEntry) -> str:
        url = entry.get_admin_url()
        return columns.link(entry.object_repr, url) if url else entry.object_repr

    def what(self, entry: LogEntry) -> str:
        return entry.get_change_message() or entry.get_action_flag_display()
