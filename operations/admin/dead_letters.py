"""Both services' dead letters."""

from typing import Any

from django.contrib import admin
from django.db.models import BinaryField, Q, QuerySet
from django.db.models.functions import Length, Substr
from django.http import HttpRequest
from django.utils.html import format_html

from common.messaging import dead_letters
from common.messaging.dead_letters import AbstractDeadLetter, DeadLetterStatus
from common.refusals import Code, Refusal
from operations.admin import columns
from operations.admin.actions import Confirmation, action, locked
from operations.admin.lists import ListAdmin
from operations.admin.search_text import SearchText
from operations.display import printable
from operations.replaying import replay_letter
from orders.models import DeadLetter as OrdersDeadLetter
from payments.models import DeadLetter as PaymentsDeadLetter

BODY_BYTES_SHOWN = 20_000  # A body may have megabytes.


def _only(letter: AbstractDeadLetter) -> QuerySet[Any]:
    return type(letter)._default_manager.filter(pk=letter.pk)


def _is_kept(letter: AbstractDeadLetter) -> bool:
    return letter.status != DeadLetterStatus.DISCARDED


@action("Replay", "replay", suits=_is_kept, effect="Puts the body back in its queue. If it fails again, it reopens.")
def replay(letter: AbstractDeadLetter) -> str:
    if not _is_kept(locked(letter)):
        raise Refusal(Code.INVALID_STATE, "A discarded letter is closed for good.")
    return replay_letter(letter)


class DiscardForm(Confirmation):
    consequence = "Closes each letter for good, so that it can never be replayed. It stays readable."


@action("Discard", "discard", confirm=DiscardForm, suits=_is_kept)
def discard(letter: AbstractDeadLetter) -> str | None:
    return "Discarded." if dead_letters.discard(_only(letter)) else None


@admin.register(OrdersDeadLetter, PaymentsDeadLetter)
class DeadLetterAdmin(ListAdmin):
    list_display = [
        "id",
        "queue",
        "status",
        columns.text("cause", "cause"),
        columns.order("order_sn"),
        "times_seen",
        columns.time("last_seen_at", "last seen"),
    ]
    list_display_links = ["id", "queue"]
    details = [columns.time("first_seen_at", "first seen"), "digest"]
    body_field = "body_as_text"
    list_filter = ["status"]
    search_help_text = "An exact order number or message id, or a dead letter's id."
    actions = [replay, discard]

    def get_queryset(self, request: HttpRequest) -> QuerySet[Any]:
        return super().get_queryset(request).defer("body")

    def matching(self, search: SearchText) -> Q:
        return Q(order_sn__in=search.order_sns) | Q(id__in=search.numbers)

    def describe(self, row: AbstractDeadLetter) -> str:
        return f"Letter {row.pk} from {row.queue}: {row.cause}"

    @admin.display(description="body")
    def body_as_text(self, letter: AbstractDeadLetter) -> str:
        head = Substr("body", 1, BODY_BYTES_SHOWN, output_field=BinaryField())
        body, size = _only(letter).values_list(head, Length("body")).get()
        text = "\n".join(map(printable, bytes(body).decode(errors="backslashreplace").split("\n")))
        note = f"The first {BODY_BYTES_SHOWN:,} of {size:,} bytes." if size > BODY_BYTES_SHOWN else f"{size:,} bytes."
        return format_html('<pre class="body">{}</pre>{}', text, note)
