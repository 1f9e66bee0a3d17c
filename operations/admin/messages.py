"""The outbox."""

from django.contrib import admin
from django.db.models import Q

from operations.admin import columns
from operations.admin.actions import action
from operations.admin.filters import MessageKindFilter, MessageStatusFilter
from operations.admin.lists import ListAdmin
from operations.admin.search_text import SearchText
from orders.models import LocalMessage
from orders.outbox import kinds, reading
from orders.outbox.replay import replay_messages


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
    body_field = "content"
    details = [
        columns.time("sent_time", "last sent"),
        columns.time("next_retry_time", "next try, if unfinished"),
        columns.time("updated_time", "updated"),
    ]
    list_filter = [MessageStatusFilter, MessageKindFilter]
    search_help_text = "An exact message id, order number or user id."
    actions = [replay]

    def matching(self, search: SearchText) -> Q:
        found = reading.of_users(search.texts)
        for order_sn in search.order_sns:
            typed = search.typed.strip().lower()
            if typed.endswith(":pay:1"):
                found |= reading.of_order(order_sn, first_request_only=True)
            else:
                found |= Q(message_id=typed) if ":" in typed else reading.of_order(order_sn)
        return found

    def what(self, message: LocalMessage) -> str:
        return reading.name_of(message)

    def see(self, message: LocalMessage) -> str:
        if reading.order_of(message) is None:
            return columns.links(orders=columns.list_url("orders_order", message=message.id))
        if message.business_type == kinds.EVENT.name and "entry" in message.content:
            return columns.links(entry=columns.row_url("orders_entry", message.business_key))
        return columns.links(timeline=columns.row_url("orders_order", message.business_key))
