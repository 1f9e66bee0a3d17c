"""The rows that name an order."""

import logging
from dataclasses import dataclass, field

from django.contrib.admin.models import ADDITION, LogEntry
from django.db.models import Q

from common.databases import ORDERS, PAYMENTS, UNAVAILABLE, URL_SETTINGS, is_configured
from common.messaging.dead_letters import AbstractDeadLetter
from common.postgres.deadline import answer_deadline
from operations.snapshots import snapshot
from operations.timeline.wording import ItemNames
from orders.models import Adjustment, DeadLetter, LocalMessage, Order, Refund
from orders.outbox import reading
from payments import models as payments

logger = logging.getLogger(__name__)

PAYMENTS_SECONDS = 3  # Half a timeline now is worth more than a long wait.


@dataclass
class Facts:
    order_sn: str
    order: Order | None
    messages: list[LocalMessage]
    dead_letters: list[AbstractDeadLetter]
    operator_actions: list[LogEntry]
    adjustments: list[Adjustment]
    refunds: list[Refund]
    item_names: ItemNames
    ledger: list[payments.Pay] = field(default_factory=list)
    why_no_payments: str | None = None
    checkouts: list[payments.Checkout] = field(default_factory=list)


def gather(order_sn: str) -> Facts:
    # One snapshot, or an order that is paid just now would seem pending with its request answered.
    # Payments is read afterwards, so it is never behind what the order says.
    with snapshot(ORDERS):
        order = Order.objects.filter(order_sn=order_sn).prefetch_related("adjustments").first()
        messages = reading.messages_of(order_sn)
        acted_on = Q(content_type__model__in=["order", "localmessage"], object_repr__startswith=order_sn)
        acted_on |= Q(content_type__model="localmessage", object_id__in=[str(message.pk) for message in messages])
        # The log's additions to an order are its adjustments, which have rows of their own.
        actions = LogEntry.objects.filter(acted_on, content_type__app_label="orders").exclude(action_flag=ADDITION)
        facts = Facts(
            order_sn,
            order,
            messages,
            list(DeadLetter.objects.filter(order_sn=order_sn).defer("body")),
            list(actions.select_related("user")),
            list(order.adjustments.all()) if order else [],
            list(Refund.objects.filter(order_sn=order_sn, amount__gt=0)),
            {each.goods_id: each.name for each in (order.all_line_items if order else ())},
        )
    if not is_configured(PAYMENTS):
        facts.why_no_payments = f"{URL_SETTINGS[PAYMENTS]} is not set"
        return facts
    try:
        with answer_deadline(PAYMENTS_SECONDS), snapshot(PAYMENTS):
            facts.ledger = list(payments.Pay.objects.filter(xid=order_sn).order_by("id"))
            facts.checkouts = list(payments.Checkout.objects.filter(order_sn=order_sn))
            facts.dead_letters += payments.DeadLetter.objects.filter(order_sn=order_sn).defer("body")
    except UNAVAILABLE as error:
        logger.info("The timeline of order %s lacks the payments side: %s", order_sn, error)
        facts.why_no_payments = "the payments database is unavailable"
    return facts
