"""Sending messages again on an operator's word. Always safe: every receiver ignores a repeat."""

from collections.abc import Sequence

from django.db.models import QuerySet
from django.db.models.functions import Now

from common.databases import ORDERS, transactional
from common.messaging.records import in_chunks
from orders.models import LocalMessage, MessageStatus, MessageType, Order, OrderStatus
from orders.models.message import message_id, of_order
from orders.outbox import writing
from orders.outbox.nudge import nudge_after_commit


def replay_messages(messages: QuerySet[LocalMessage]) -> int:
    """Make messages due now, with their tries restored. Returns how many."""
    return sum(_make_due(ids) for ids in in_chunks(list(messages.values_list("id", flat=True)), 1000))


@transactional(ORDERS)
def replay_order(order_sn: str) -> int:
    """Repeat the request that the order waits on or ended with, writing it anew if it is gone.

    For a finished order that asks a payments database restored from an older backup to catch up.
    Returns how many messages will be sent; raises Order.DoesNotExist.
    """
    order = Order.objects.select_for_update(no_key=True).get(order_sn=order_sn)
    if order.status in (OrderStatus.PENDING, OrderStatus.PAID, OrderStatus.PAY_FAILED):
        kind, number = MessageType.PAY, order.attempt
    elif order.status == OrderStatus.CLOSED:
        kind, number = MessageType.REVERSE, writing.CORRECTIVE_REVERSAL
    else:
        kind, number = MessageType.REVERSE, writing.ASKED_REVERSAL
    writing.write(kind, [order_sn])
    wanted = message_id(order.order_sn, kind, number)
    return replay_messages(LocalMessage.objects.filter(of_order(order.order_sn), message_id=wanted))


@transactional(ORDERS)
def _make_due(ids: Sequence[int]) -> int:
    nudge_after_commit()
    return LocalMessage.objects.filter(id__in=ids).update(
        status=MessageStatus.PENDING, retry_count=0, next_retry_time=Now(), updated_time=Now()
    )
