"""Connections to RabbitMQ on which no wait is endless."""

import contextlib
import socket
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from amqp.exceptions import AMQPError, NotFound
from django.conf import settings
from kombu import Connection
from kombu.exceptions import KombuError

from common.messaging import topology

CONNECT_SECONDS = 4
ANSWER_SECONDS = 10


class BrokerUnavailable(ConnectionError):
    """The broker is down, silent, blocked by an alarm, or refused what was asked."""


class QueueState(NamedTuple):
    ready: int  # Deliveries that a consumer holds unacknowledged are not in this count.
    consumers: int


@contextlib.contextmanager
def translating_errors() -> Iterator[None]:
    try:
        yield
    except BrokerUnavailable:
        raise
    except (OSError, AMQPError, KombuError) as error:
        raise BrokerUnavailable(f"the broker is unavailable: {error or type(error).__name__}") from error


def connect(answer_seconds: float = ANSWER_SECONDS) -> Connection:
    """Connect to the first of the broker's URLs that answers."""
    failure = BrokerUnavailable("SECKILL_BROKER_URL is not set")
    for url in settings.BROKER_URLS:
        # Nothing would send heartbeats on an idle connection; deadlines notice a dead one when it is used.
        connection = Connection(
            url, ssl=settings.BROKER_TLS, heartbeat=0, connect_timeout=min(CONNECT_SECONDS, answer_seconds)
        )
        try:
            with translating_errors():
                connection.ensure_connection(max_retries=0)
                bound_waits(connection, answer_seconds)
        except BrokerUnavailable as error:
            failure = error
            abandon(connection)
        else:
            return connection
    raise failure


def bound_waits(connection: Connection, seconds: float = ANSWER_SECONDS) -> None:
    """py-amqp otherwise waits for ever on replies, and on writes during a memory alarm."""
    connection.connection.sock.settimeout(seconds)


def abandon(connection: Connection) -> None:
    """Drop a connection without the closing handshake, which a broker in trouble would not answer."""
    with contextlib.suppress(OSError, AMQPError, AttributeError):
        if connection.connected:
            connection.connection.sock.shutdown(socket.SHUT_RDWR)
    with contextlib.suppress(OSError, AMQPError):
        connection.collect()


@contextlib.contextmanager
def connected(answer_seconds: float = ANSWER_SECONDS) -> Iterator[Connection]:
    connection = connect(answer_seconds)
    try:
        with translating_errors():
            yield connection
            connection.release()
    finally:
        abandon(connection)


def declare(channel: Any, routes: Iterable[topology.Route]) -> None:
    for route in routes:
        topology.declaration_of(route)(channel).declare()


def declare_topology() -> None:
    with connected() as connection:
        declare(connection.default_channel, topology.all_routes(settings.CLOSE_DELAY_MS, settings.ORDER_EVENTS))


def queue_state(connection: Connection, queue: str) -> QueueState | None:
    """None if the queue does not exist."""
    with connection.channel() as channel:
        try:
            _, ready, consumers = channel.queue_declare(queue, passive=True)
        except NotFound:
            return None
    return QueueState(ready, consumers)
