"""Every exchange, queue and binding."""

from dataclasses import dataclass
from typing import Any

from kombu import Exchange, Queue

DEFAULT_DELAY_MS = 60_000

# From 4.0 a quorum queue drops a message after 20 deliveries, and 3.x reads "no limit" (-1) as 0.
_QUORUM = {"x-queue-type": "quorum", "x-delivery-limit": 1_000_000_000}


@dataclass(frozen=True)
class Route:
    """Where a sender publishes, and the queue that must be bound there."""

    exchange: str
    key: str
    queue: str

    def declaration(self, arguments: dict[str, Any] | None = None, exchange_type: str = "direct") -> Queue:
        exchange = Exchange(self.exchange, exchange_type, durable=True)
        return Queue(self.queue, exchange, self.key, queue_arguments=_QUORUM | (arguments or {}))


OUTBOX = Route("order.exchange", "order.outbox", "order.outbox.queue")
UPKEEP = Route("order.exchange", "order.upkeep", "order.upkeep.queue")
PAY = Route("order.exchange", "order.pay", "order.pay.queue")
REVERSE = Route("order.exchange", "order.reverse", "order.reverse.queue")
RESULT = Route("pay.result.exchange", "pay.result", "pay.result.queue")
CLOSE = Route("order.delay.process.exchange", "order.delay.process", "order.delay.process.queue")
EVENTS = Route("order.events.exchange", "order.*", "order.events.queue")

ORDERS_WORK = (OUTBOX, UPKEEP, RESULT, CLOSE)
PAYMENTS_WORK = (PAY, REVERSE)
WORK = ORDERS_WORK + PAYMENTS_WORK


def delay_route(delay_ms: int) -> Route:
    """A queue's TTL cannot change, so each close delay has a queue of its own."""
    suffix = "" if delay_ms == DEFAULT_DELAY_MS else f".{delay_ms}"
    return Route("order.delay.exchange", f"order.delay{suffix}", f"order.delay.queue{suffix}")


def event_route(event_type: str) -> Route:
    return Route(EVENTS.exchange, event_type, EVENTS.queue)


def work_queues() -> list[Queue]:
    """The queues that workers consume. The delay queue is not one: its messages must wait out their TTL."""
    return [route.declaration() for route in WORK]


def declaration_of(route: Route) -> Queue:
    if route.exchange == EVENTS.exchange:
        return EVENTS.declaration(exchange_type="topic")
    if route in WORK:
        return route.declaration()
    suffix = route.key.removeprefix("order.delay").removeprefix(".")
    return route.declaration(
        {
            "x-message-ttl": int(suffix or DEFAULT_DELAY_MS),
            "x-dead-letter-exchange": CLOSE.exchange,
            "x-dead-letter-routing-key": CLOSE.key,
            # Without both of these an expired message is forwarded unconfirmed, and can vanish.
            "x-dead-letter-strategy": "at-least-once",
            "x-overflow": "reject-publish",
        }
    )


def all_routes(delay_ms: int, events: bool) -> list[Route]:
    return [*WORK, delay_route(delay_ms), *([EVENTS] if events else [])]
