"""The outbox."""

from django.contrib import admin
from django.db.models import BooleanField, Q
from django.db.models.expressions import RawSQL

from orders.models import LocalMessage
from orders.models.message import of_order
from orders.outbox.replay import replay_messages
from seckill_project.admin import columns
from seckill_project.admin.actions import action
from seckill_project.admin.filters import MessageStatusFilter
from seckill_project.admin.lists import ListAdmin
from seckill_project.admin.searching import Term

# `of_order` for each of a user's orders. OFFSET keeps it one index probe for each.
OF_USER = """
    local_message.id = ANY (ARRAY(
        SELECT m.id FROM orders AS o, LATERAL (
            SELECT id FROM local_message
            WHERE message_id > o.order_sn::text || ':' AND message_id < o.order_sn::text || ';' OFFSET 0
        ) AS m
        WHERE o.user_id = ANY (%s)
    ))
"""


@action("Replay", "replay")
def replay(message: LocalMessage) -> str | None:
    return "Replayed." if replay_messages(LocalMessage.objects.filter(id=message.id)) else None


@admin.register(LocalMessage)
class LocalMessageAdmin(ListAdmin):
    list_display = ["message_id", "status", "retry_count", "last_error", "see", columns.time("created_time", "written")]
    details = [
        "content",
        columns.time("sent_time", "last sent"),
        columns.time("next_retry_time", "next try, if unfinished"),
        columns.time("updated_time", "updated"),
    ]
    list_filter = [MessageStatusFilter, "business_type"]
    search_help_text = "An exact message id, order number or user id."
    actions = [replay]

    def matching(self, term: Term) -> Q:
        found = Q(RawSQL(OF_USER, [term.texts], BooleanField()))
        for order_sn in term.order_sns:
            found |= Q(message_id=term.typed.strip().lower()) if ":" in term.typed else of_order(order_sn)
        return found

    def see(self, message: LocalMessage) -> str:
        return columns.links(timeline=columns.order_url(message.business_key))
