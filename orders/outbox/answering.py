"""Finishing the messages that need no further sending."""

from collections.abc import Mapping, Sequence
from datetime import datetime

from django.db import transaction

from common.databases import ORDERS, as_json, query
from orders.models import LocalMessage, MessageStatus, MessageType, tallies
from orders.models.message import FINISHED, message_id
from orders.outbox.writing import ASKED_REVERSAL, CORRECTIVE_REVERSAL

# The guard names the finished states, not the open ones, so that the planner cannot choose a partial index.
FINISH_IF_OPEN = f"""
    WITH finished AS (
        UPDATE local_message AS m SET status = %(status)s, last_error = r.note, updated_time = now()
        FROM jsonb_to_recordset(%(rows)s) AS r (id text, note text)
        WHERE m.message_id = r.id AND m.status NOT IN {FINISHED}
        RETURNING sent_time
    )
    SELECT max(sent_time) FROM finished
"""


def answered_mark(kind: MessageType) -> str:
    """The tally whose `last_at` is when the latest-sent answered request was sent. Compensation reads it."""
    return f"answered.{kind}"


def finish_requests(kind: MessageType, notes: Mapping[str, str | None], status: MessageStatus) -> None:
    """`notes` has the ids of the answered messages, each with what to keep as its last error."""
    if sent_time := _finish(notes, status):
        transaction.on_commit(lambda: tallies.add(answered_mark(kind), len(notes), at=sent_time), using=ORDERS)


def finish_reversals(answered: Sequence[str], ended: Sequence[str]) -> None:
    """`answered` are the orders that a reversal result came for, and `ended` those that it moved."""
    asked = [message_id(order_sn, MessageType.REVERSE, ASKED_REVERSAL) for order_sn in ended]
    others = [
        message_id(order_sn, MessageType.REVERSE, number)
        for order_sn in answered
        for number in (ASKED_REVERSAL, CORRECTIVE_REVERSAL)
    ]
    # A repeat of an older answer must not finish a reversal that has yet to leave.
    sent = LocalMessage.objects.filter(message_id__in=others, sent_time__isnull=False)
    finishing = [*asked, *sent.values_list("message_id", flat=True)]
    finish_requests(MessageType.REVERSE, dict.fromkeys(finishing), MessageStatus.SUCCEEDED)


def retire_pay_requests(attempts: Mapping[str, int]) -> None:
    """Stop asking for the charges of cancelled orders."""
    ids = [message_id(order_sn, MessageType.PAY, attempt) for order_sn, attempt in attempts.items()]
    _finish(dict.fromkeys(ids, "retired: the order was cancelled"), MessageStatus.SUCCEEDED)


def _finish(notes: Mapping[str, str | None], status: MessageStatus) -> datetime | None:
    if not notes:
        return None
    rows = [{"id": id, "note": notes[id]} for id in sorted(notes)]
    sent_time: datetime | None = query(ORDERS, FINISH_IF_OPEN, rows=as_json(rows), status=int(status))[0][0]
    return sent_time
