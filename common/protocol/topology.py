"""Every exchange, queue and binding."""

from dataclasses import replace

from django.conf import settings
from kombu import Queue

from common.messaging.publisher import publisher
from common.messaging.routes import Route

DEFAULT_DELAY_MS = 60_000

OUTBOX = Route("order.exchange", "order.outbox", "order.outbox.queue")
UPKEEP = Route("order.exchange", "order.upkeep", "order.upkeep.queue")
PAY = Route("order.exchange", "order.pay", "order.pay.queue")
REVERSE = Route("order.exchange", "order.reverse", "order.reverse.queue")
RESULT = Route("pay.result.exchange", "pay.result", "pay.result.queue")
CLOSE = Route("order.delay.process.exchange", "order.delay.process", "order.delay.process.queue")
EVENTS = Route("order.events.exchange", "order.*", "order.events.queue", topics=("order.*", "entry.*"))

EVENT_TYPES = (
    *(f"order.{status}" for status in ("awaiting_buyer", "paid", "closed", "refunded")),
    *(f"entry.{status}" for status in ("served", "passed", "ended")),
)

ORDERS_WORK = (OUTBOX, UPKEEP, RESULT, CLOSE)
PAYMENTS_WORK = (PAY, REVERSE)
WORK = ORDERS_WORK + PAYMENTS_WORK


def delay_route(delay_ms: int) -> Route:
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
    return Route("order.delay.exchange", f"order.delay{suffix}", f"order.delay.queue{suffix}", arguments)


def event_route(event_type: str) -> Route:
    return replace(EVENTS, key=event_type)


def work_queues() -> list[Queue]:
    """The queues that workers consume. A delay queue is not one: its messages must wait out their TTL."""
    return [route.declaration() for route in WORK]


def all_routes(delay_ms: int, events: bool) -> list[Route]:
    return [*WORK, delay_route(delay_ms), *([EVENTS] if events else [])]


def declare() -> None:
    publisher.declare(all_routes(settings.CLOSE_DELAY_MS, settings.ORDER_EVENTS))
