"""The outbox."""

from django.contrib import admin
from django.db.models import BooleanField, Q
from django.db.models.expressions import RawSQL
from django.urls import reverse

from operations.admin import columns
from operations.admin.actions import action
from operations.admin.filters import MessageKindFilter, MessageStatusFilter
from operations.admin.lists import ListAdmin
from operations.admin.search_text import SearchText
from operations.timeline.events import name_of
from orders.models import LocalMessage
from orders.outbox import kinds
from orders.outbox.replay import replay_messages
from orders.outbox.shared_rows import of_order

# `of_order` for each of a user's orders. OFFSET keeps it one index probe for each.
OF_USER = """
    local_message.id = ANY (ARRAY(
        SELECT m.id FROM orders AS o, LATERAL (
            SELECT id FROM local_message
            WHERE message_id > o.order_sn::text || ':' AND message_id < o.order_sn::text || ';'
            UNION ALL SELECT o.shared_message_id
        ) AS m
        WHERE o.user_id = ANY (%s)
    ))
"""


@action("Replay", "replay", effect="Sends the message again. A receiver that has handled it ignores the copy.")
def replay(message: LocalMessage) -> str | None:
    return "Replayed." if replay_messages(LocalMessage.objects.filter(id=message.id)) else None


@admin.register(LocalMessage)
class LocalMessageAdmin(ListAdmin):
    list_display = [
        "message_id",
        "what",
        "status",
        columns.column("retry_count", "resends", str),
        columns.text("last_error", "last error"),
        "see",
        columns.time("created_time", "written"),
    ]
    details = [
        "content",
        columns.time("sent_time", "last sent"),
        columns.time("next_retry_time", "next try, if unfinished"),
        columns.time("updated_time", "updated"),
    ]
    list_filter = [MessageStatusFilter, MessageKindFilter]
    search_help_text = "An exact message id, order number or user id."
    actions = [replay]

    def matching(self, search: SearchText) -> Q:
        found = Q(RawSQL(OF_USER, [search.texts], BooleanField()))
        for order_sn in search.order_sns:
            typed = search.typed.strip().lower()
            if typed.endswith(":pay:1"):
                found |= of_order(order_sn, first_request_only=True)
            else:
                found |= Q(message_id=typed) if ":" in typed else of_order(order_sn)
        return found

    def what(self, message: LocalMessage) -> str:
        return name_of(message)

    def see(self, message: LocalMessage) -> str:
        if message.business_type == kinds.PAYS.name:
            return columns.links(orders=columns.list_url("orders_order", message=message.id))
        if message.business_type == kinds.EVENT.name and "entry" in message.content:
            return columns.links(entry=reverse("admin:orders_entry_change", args=[message.business_key]))
        return columns.links(timeline=columns.order_url(message.business_key))
