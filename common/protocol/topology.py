"""Every exchange, queue and binding."""

from dataclasses import replace

from django.conf import settings
from kombu import Queue

from common.messaging.publisher import publisher
from common.messaging.routes import QueueRoute

DEFAULT_DELAY_MS = 60_000
SHARED_DELAYS_MS = tuple(250 * 4**power for power in range(12))  # From a quarter of a second to 12 days.

OUTBOX = QueueRoute("order.exchange", "order.outbox", "order.outbox.queue")
UPKEEP = QueueRoute("order.exchange", "order.upkeep", "order.upkeep.queue")
PAY = QueueRoute("order.exchange", "order.pay", "order.pay.queue")
REVERSE = QueueRoute("order.exchange", "order.reverse", "order.reverse.queue")
REFUND = QueueRoute("order.exchange", "order.refund", "order.refund.queue")  # Partial refunds.
RESULT = QueueRoute("pay.result.exchange", "pay.result", "pay.result.queue")
CLOSE = QueueRoute("order.delay.process.exchange", "order.delay.process", "order.delay.process.queue")
EVENTS = QueueRoute("order.events.exchange", "order.*", "order.events.queue", topics=("order.*", "entry.*", "item.*"))

EVENT_TYPES = (
    *(f"order.{what}" for what in ("pending", "awaiting_buyer", "paid", "pay_failed")),
    *(f"order.{what}" for what in ("closed", "reversing", "refunded", "updated")),
    *(f"entry.{what}" for what in ("waiting", "served", "passed", "cancelled", "ended", "updated")),
    "item.drawn",
)
LOW_PRIORITY_EVENT_TYPES = ("entry.passed", "entry.ended")  # A raffle can have a million losers.
HIGH_PRIORITY = 5  # A quorum queue has two levels, and this is where the upper one begins.

ORDERS_WORK = (OUTBOX, UPKEEP, RESULT, CLOSE)
PAYMENTS_WORK = (PAY, REVERSE, REFUND)
WORK = ORDERS_WORK + PAYMENTS_WORK


def delay_route(delay_ms: int) -> QueueRoute:
    """A queue that forwards to CLOSE after the delay. Its TTL cannot change, so each delay has its own."""
    suffix = "" if delay_ms == DEFAULT_DELAY_MS else f".{delay_ms}"
    arguments = {
        "x-message-ttl": delay_ms,
        "x-dead-letter-exchange": CLOSE.exchange,
        "x-dead-letter-routing-key": CLOSE.key,
        # Without both of these an expired message is forwarded unconfirmed, and can vanish.
        "x-dead-letter-strategy": "at-least-once",
        "x-overflow": "reject-publish",
    }
    return QueueRoute("order.delay.exchange", f"order.delay{suffix}", f"order.delay.queue{suffix}", arguments)


def timer_route(delay_ms: int) -> QueueRoute:
    """The two delays in the settings have queues of their own, and all others share a fixed few.

    Such a timer takes the longest shared delay that fits, and is queued again for the rest.
    """
    if delay_ms not in (settings.CLOSE_DELAY_MS, settings.PAY_WITHIN_MS):
        delay_ms = max((shared for shared in SHARED_DELAYS_MS if shared <= delay_ms), default=SHARED_DELAYS_MS[0])
    return delay_route(delay_ms)


def event_route(event_type: str) -> QueueRoute:
    return replace(EVENTS, key=event_type, priority=None if event_type in LOW_PRIORITY_EVENT_TYPES else HIGH_PRIORITY)


def work_queues() -> list[Queue]:
    """The queues that workers consume. A delay queue is not one: its messages must wait out their TTL."""
    return [route.declaration() for route in WORK]


def all_routes(delay_ms: int, events: bool) -> list[QueueRoute]:
    return [*WORK, delay_route(delay_ms), *([EVENTS] if events else [])]


def declare() -> None:
    publisher.declare(all_routes(settings.CLOSE_DELAY_MS, settings.ORDER_EVENTS))
