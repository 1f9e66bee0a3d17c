from collections.abc import Sequence

from celery import shared_task
from django.conf import settings

from common.messaging import dead_letters
from common.messaging.consumer import record_task
from common.messaging.inbox import Inbox, Leftovers
from common.messaging.records import Reader
from common.messaging.ticks import Tick
from common.protocol import topology
from common.protocol.records import OrderRecord, ResultRecord
from orders.line import nudge, serving
from orders.models import DeadLetter, tallies
from orders.outbox import SCAN_TASK, compensator, lost_events, sender, shared_rows
from orders.outbox.timers import pass_on_early
from orders.settling import closing, settlement
from orders.webhooks import delivery


def _close_or_pass_on(timers: Sequence[OrderRecord]) -> Leftovers[OrderRecord]:
    pass_on_early(timers)  # First, so that a timer which falls due between the two is not dropped by both.
    return closing.close(timers)


results = Inbox(topology.RESULT, Reader(ResultRecord), settlement.settle, DeadLetter, tallies, "settle")
timers = Inbox(topology.CLOSE, Reader(OrderRecord), _close_or_pass_on, DeadLetter, tallies, "close")
settle_results = record_task("orders.tasks.settle_results", results)
close_orders = record_task("orders.tasks.close_orders", timers)


@shared_task(base=Tick, name=SCAN_TASK, route=topology.OUTBOX, parallel=True)
def scan_outbox() -> None:
    sender.send_due()


@shared_task(base=Tick)
def compensate() -> None:
    if compensator.resend_unanswered():
        shared_rows.split_resent()
    lost_events.check()


@shared_task(base=Tick)
def sweep() -> None:
    closing.sweep()


@shared_task(base=Tick, name=nudge.TASK, slow=True)
def move_lines() -> None:
    serving.move_lines()


@shared_task(base=Tick, slow=bool(settings.WEBHOOK_URL))
def deliver_webhooks() -> None:
    delivery.deliver_due()


@shared_task(base=Tick)
def declare_topology() -> None:
    """Nobody hears when the broker drops what the delay queue forwards, so bindings are renewed unasked."""
    topology.declare()


@shared_task
def replay_dead_letter(id: int) -> None:
    """For the admin, whose broker user may not publish results."""
    dead_letters.replay(DeadLetter.objects.filter(pk=id))
