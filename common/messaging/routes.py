"""Where a sender publishes, and the queue that must be bound there."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from kombu import Exchange, Queue, binding

# From 4.0 a quorum queue drops a message after 20 deliveries, and 3.x reads "no limit" (-1) as 0.
_QUORUM = {"x-queue-type": "quorum", "x-delivery-limit": 1_000_000_000}


@dataclass(frozen=True)
class QueueRoute:
    exchange: str
    key: str
    queue: str
    arguments: Mapping[str, Any] = field(default_factory=dict, compare=False)  # Of the queue.
    topics: tuple[str, ...] = ()  # With these patterns the exchange is a topic one, and they bind the queue.
    priority: int | None = None  # Of the messages that are published along it.

    def declaration(self) -> Queue:
        exchange = Exchange(self.exchange, "topic" if self.topics else "direct", durable=True)
        arguments = {**_QUORUM, **self.arguments}
        if self.topics:
            return Queue(self.queue, [binding(exchange, topic) for topic in self.topics], queue_arguments=arguments)
        return Queue(self.queue, exchange, self.key, queue_arguments=arguments)
