"""Events on their way to SECKILL_WEBHOOK_URL."""

from django.contrib import admin
from django.db.models import Q

from operations.admin import columns
from operations.admin.actions import Confirmation, action
from operations.admin.lists import ListAdmin
from operations.admin.search_text import SearchText
from orders.models.webhook import Webhook, WebhookStatus
from orders.webhooks import table


class ConfirmDiscard(Confirmation):
    consequence = "The receiver will not get these events, unless they are replayed."


@action("Replay", "replay")
def replay(webhook: Webhook) -> str | None:
    return "Replayed." if table.replay(Webhook.objects.filter(id=webhook.id)) else None


@action("Discard", "discard", confirm=ConfirmDiscard, suits=lambda webhook: webhook.status == WebhookStatus.WAITING)
def discard(webhook: Webhook) -> str | None:
    return "Discarded." if table.discard(Webhook.objects.filter(id=webhook.id)) else None


@admin.register(Webhook)
class WebhookAdmin(ListAdmin):
    list_display = ["event_id", "event_type", "status", "failures", "last_error", columns.time("queued_at", "queued")]
    body_field = "content"
    details = [columns.time("next_try_at", "next try, if waiting"), columns.time("finished_at", "finished")]
    list_filter = ["status"]
    search_help_text = "An exact event id, order number or entry id."
    actions = [replay, discard]

    def matching(self, search: SearchText) -> Q:
        typed = search.typed.strip().lower()
        # ";" is the character after ":", so the range holds one order's or entry's events.
        return Q(event_id=typed) if ":" in typed else Q(event_id__gt=f"{typed}:", event_id__lt=f"{typed};")

    def event_type(self, webhook: Webhook) -> str:
        return str(webhook.content["type"])
