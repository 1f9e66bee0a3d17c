"""Functions of earlier releases that nothing here calls any more. `common/moved.py` forwards to them."""

import functools
from collections.abc import Mapping, Sequence

from django.db import models

from common.messaging import nudge
from common.messaging.outbox.models import MessageStatus, message_id
from common.protocol import topology
from orders import stock
from orders.events import announce_orders, count_after_commit
from orders.outbox import SCAN_TASK, outbox
from orders.outbox.finishing import finish_reversals

__all__ = ["count_after_commit", "finish_reversals"]


class MessageType(models.TextChoices):
    PAY = "pay"
    REVERSE = "reverse"
    DELAY = "delay"
    EVENT = "event"


EXPECTS_REPLY = (MessageType.PAY, MessageType.REVERSE)
Nudger = functools.partial(nudge.Nudger, SCAN_TASK, topology.OUTBOX)


def paid(orders: Sequence[stock.Moved]) -> None:
    announce_orders(orders)
    stock.sell(orders)


def ended(orders: Sequence[stock.Moved]) -> None:
    announce_orders(orders)
    stock.release(orders)


def answered_mark(kind: MessageType) -> str:
    return outbox.kinds[kind].answered_mark


def finish_requests(kind: MessageType, notes: Mapping[str, str | None], status: MessageStatus) -> None:
    outbox.finish(outbox.kinds[kind], notes, status)


def retire_pay_requests(attempts: Mapping[str, int]) -> None:
    ids = [message_id(order_sn, MessageType.PAY, attempt) for order_sn, attempt in attempts.items()]
    outbox.retire(ids, "the order was cancelled")
