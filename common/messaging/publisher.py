"""Publishing that knows the fate of each message: persistent, mandatory, with pipelined confirms."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import amqp
from django.conf import settings
from kombu import Connection

from common.messaging import broker
from common.messaging.broker import BrokerUnavailable
from common.messaging.records import body_of, in_chunks
from common.messaging.routes import QueueRoute

TRANSIENT, PERSISTENT = 1, 2


@dataclass(frozen=True)
class Outgoing:
    route: QueueRoute
    body: bytes
    properties: dict[str, Any] = field(default_factory=dict)
    transient_key: str | None = None  # If set, it is sent with this key in place of the route's, and never stored.


class Publisher(broker.KeptConnection):
    def __init__(self) -> None:
        super().__init__()
        self._declared: set[QueueRoute] = set()
        self._last_tag = 0
        self._unconfirmed: set[int] = set()
        self._failures: dict[int, str] = {}

    def declare(self, routes: Sequence[QueueRoute]) -> None:
        """Also those that were declared before. Raises BrokerUnavailable."""
        with self.connected() as connection:
            broker.declare(connection.default_channel, routes)

    def publish(self, messages: Sequence[Outgoing]) -> list[str | None]:
        """For each message, None if it is safely in its queue, or else why it may not be."""
        try:
            connection = self.ensure_connected()
        except BrokerUnavailable as error:
            return [str(error)] * len(messages)
        tags = range(self._last_tag + 1, self._last_tag + 1 + len(messages))
        self._last_tag += len(messages)
        self._unconfirmed, self._failures = set(tags), {}
        try:
            with self._closing_on_failure():
                self._send_and_await_confirms(connection, dict(zip(tags, messages, strict=True)))
        except BrokerUnavailable as error:
            self._failures |= dict.fromkeys(self._unconfirmed, str(error))
        return [self._failures.get(tag) for tag in tags]

    def publish_all(self, messages: Sequence[Outgoing]) -> None:
        """Raises BrokerUnavailable unless every message is safely in its queue."""
        if failure := next(filter(None, self.publish(messages)), None):
            raise BrokerUnavailable(failure)

    def publish_records(self, route: QueueRoute, encoded_records: Sequence[bytes]) -> None:
        chunks = in_chunks(encoded_records, settings.RECORDS_PER_MESSAGE)
        self.publish_all([Outgoing(route, body_of(chunk)) for chunk in chunks])

    def _prepare(self, connection: Connection) -> None:
        self._declared, self._last_tag = set(), 0
        channel = connection.default_channel
        channel.confirm_select()
        channel.events["basic_ack"].add(self._confirmed)
        channel.events["basic_nack"].add(self._refused)
        channel.events["basic_return"].add(self._returned)

    def _send_and_await_confirms(self, connection: Connection, messages: dict[int, Outgoing]) -> None:
        channel = connection.default_channel
        routes = {message.route for message in messages.values()}
        broker.declare(channel, routes - self._declared)
        self._declared |= routes
        for tag, message in messages.items():
            content = amqp.Message(
                message.body,
                delivery_mode=TRANSIENT if message.transient_key else PERSISTENT,
                content_type="application/json",
                message_id=str(tag),  # A returned message carries no tag.
                priority=message.route.priority,
                **message.properties,
            )
            key = message.transient_key or message.route.key
            channel.basic_publish(content, message.route.exchange, key, mandatory=True)
        deadline = time.monotonic() + broker.ANSWER_SECONDS
        while self._unconfirmed:
            if time.monotonic() > deadline:
                raise TimeoutError("no confirm in time")
            connection.drain_events()

    def _confirmed(self, tag: int, multiple: bool) -> set[int]:
        tags = {earlier for earlier in self._unconfirmed if earlier <= tag} if multiple else {tag}
        self._unconfirmed -= tags
        return tags

    def _refused(self, tag: int, multiple: bool) -> None:
        self._failures |= dict.fromkeys(self._confirmed(tag, multiple), "the broker refused the message")

    def _returned(self, error: Exception, exchange: str, key: str, message: amqp.Message) -> None:
        # The broker confirms an unroutable message too, after returning it.
        self._failures[int(message.properties["message_id"])] = f"no queue is bound to {exchange} with {key}"
        self._declared.clear()


publisher = Publisher()
