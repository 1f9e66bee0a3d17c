"""Who did what in the admin."""

from typing import Any

from django.contrib import admin
from django.contrib.admin.models import LogEntry
from django.db.models import BooleanField, Q
from django.db.models.expressions import RawSQL

from common.values import UUID_PATTERN
from operations.admin import columns
from operations.admin.lists import ListAdmin
from operations.admin.search_text import SearchText
from orders.line_items import LINE_ITEMS

# An action on an order, or on one of its messages, is logged under a name that begins with the order's number.
ON_AN_ORDER_OF = f"""(
    SELECT o.user_id = ANY (%s) OR EXISTS (SELECT FROM {LINE_ITEMS} WHERE li.goods_id = ANY (%s::bigint[]))
    FROM orders AS o
    WHERE o.order_sn = substring(left(django_admin_log.object_repr, 36) FROM %s)::uuid
)"""


@admin.register(LogEntry)
class ActionLogAdmin(ListAdmin):
    list_display = [columns.time("action_time", "done"), "user", "kind", "row", "what"]
    list_select_related = ["user", "content_type"]
    search_help_text = "An exact order number, item id, user id or operator's name."
    searches_names = True

    def matching(self, search: SearchText) -> Q:
        found = Q(object_id__in=search.texts) & ~Q(content_type__model__in=["localmessage", "deadletter"])
        found |= Q(user__username__in=search.texts)
        found |= Q(RawSQL(ON_AN_ORDER_OF, [search.texts, search.numbers, UUID_PATTERN], BooleanField()))
        for order_sn in search.order_sns:
            found |= Q(object_repr__startswith=order_sn)
        return found

    def kind(self, entry: LogEntry) -> Any:
        return entry.content_type.name if entry.content_type else None

    def row(self, entry: LogEntry) -> str:
        url = entry.get_admin_url()
        return columns.long_text(columns.link(entry.object_repr, url) if url else entry.object_repr)

    def what(self, entry: LogEntry) -> str:
        return entry.get_change_message() or entry.get_action_flag_display()
