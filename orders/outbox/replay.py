"""Sending messages again on an operator's word. Always safe: every receiver ignores a repeat."""

from collections.abc import Sequence

from django.db.models import QuerySet
from django.db.models.expressions import RawSQL
from django.db.models.functions import Now

from common.databases import ORDERS, transactional
from common.messaging.outbox.models import FINISHED, MessageStatus, message_id
from common.messaging.records import in_chunks
from common.protocol.records import RefundStatus
from common.protocol.refunds import MADE_LATE
from orders.models import LocalMessage, Order, OrderStatus, Refund
from orders.outbox import kinds, outbox, shared_rows, writing

KEEP_THE_STATE_BEFORE = """
    coalesce(before_replays, '[]') || jsonb_build_object('status', status, 'retry_count', retry_count,
        'last_error', last_error, 'sent_time', sent_time, 'updated_time', updated_time,
        'next_retry_time', next_retry_time)
"""


def replay_messages(messages: QuerySet[LocalMessage]) -> int:
    """Make messages due now, with their tries restored. Returns how many."""
    return sum(_make_due(ids) for ids in in_chunks(list(messages.values_list("id", flat=True)), 1000))


@transactional(ORDERS)
def replay_first_requests(order_sns: Sequence[str]) -> int:
    """Of these orders alone, although each may share its row with others."""
    shared_rows.give_own_rows(order_sns)
    ids = [message_id(order_sn, kinds.PAY, 1) for order_sn in order_sns]
    return replay_messages(LocalMessage.objects.filter(message_id__in=ids))


@transactional(ORDERS)
def replay_order(order_sn: str) -> int:
    """Repeat the request that the order waits on or ended with, and its adjustments' refunds that have not failed.

    A request that is gone is written anew. For a finished order, this asks a payments database that was restored from
    an older backup to catch up. Returns how many messages will be sent; raises Order.DoesNotExist.
    """
    order = Order.objects.select_for_update(no_key=True).get(order_sn=order_sn)
    if order.status == OrderStatus.CLOSED:
        kind, number = kinds.REVERSE, kinds.CORRECTIVE_REVERSAL
    elif order.status in (OrderStatus.REVERSING, OrderStatus.REFUNDED):
        kind, number = kinds.REVERSE, kinds.ASKED_REVERSAL
    elif order.status == OrderStatus.AWAITING_BUYER and order.payment_url is None:
        kind, number = kinds.EXPIRE, 1
    else:
        kind, number = kinds.PAY, order.attempt
    # A reversal must list what has been paid outside since, or a restored payments database would pay that again.
    writing.write(kind, [order_sn], writing.RENEW_CONTENT if kind is kinds.REVERSE else writing.KEEP)
    its_refunds = Refund.objects.filter(order_sn=order_sn, number__isnull=False).exclude(key__contains=MADE_LATE)
    refunds = dict(its_refunds.exclude(status=RefundStatus.FAILED).values_list("id", "number"))
    writing.write_refund_requests(list(refunds))
    ids = [message_id(order_sn, kind, number), *(message_id(order_sn, kinds.ADJUST, n or 0) for n in refunds.values())]
    return replay_messages(LocalMessage.objects.filter(message_id__in=ids))


@transactional(ORDERS)
def _make_due(ids: Sequence[int]) -> int:
    outbox.nudge_after_commit()
    # A shared row that is finished has no record left to send, so its orders' own rows take its place.
    ids = [*ids, *shared_rows.own_rows_of_finished(ids)]
    messages = LocalMessage.objects.filter(id__in=ids).exclude(business_type=kinds.PAYS.name, status__in=FINISHED)
    return messages.update(
        status=MessageStatus.PENDING,
        retry_count=0,
        next_retry_time=Now(),
        updated_time=Now(),
        before_replays=RawSQL(KEEP_THE_STATE_BEFORE, []),
    )
