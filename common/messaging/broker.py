"""Connections to RabbitMQ on which no wait is endless."""

import contextlib
import os
import socket
import threading
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from amqp.exceptions import AMQPError, NotFound
from django.conf import settings
from kombu import Connection
from kombu.exceptions import KombuError

from common.messaging.routes import QueueRoute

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


class KeptConnection(threading.local):
    """One connection for each thread, made when first needed and again after any failure.

    Periodic work needs it: a closed connection keeps a 128 kB buffer until the next garbage collection.
    """

    def __init__(self, answer_seconds: float = ANSWER_SECONDS) -> None:
        self._answer_seconds = answer_seconds
        self._connection: Connection | None = None
        self._pid = os.getpid()

    def ensure_connected(self) -> Connection:
        """Raises BrokerUnavailable. Notices a connection that the broker closed since its last use."""
        if self._pid != os.getpid():  # The socket belongs to the parent of a fork.
            self._connection, self._pid = None, os.getpid()
        if self._connection is not None:
            try:
                self._connection.drain_events(timeout=0)
            except (TimeoutError, BlockingIOError):
                pass
            except (OSError, AMQPError):
                self.close()
        if self._connection is None:
            self._connection = connect(self._answer_seconds)
            with self._closing_on_failure():
                self._prepare(self._connection)
        return self._connection

    @contextlib.contextmanager
    def connected(self) -> Iterator[Connection]:
        connection = self.ensure_connected()
        with self._closing_on_failure():
            yield connection

    def close(self) -> None:
        if self._connection is not None:
            abandon(self._connection)
            self._connection = None

    def _prepare(self, connection: Connection) -> None:
        """What a subclass does with each new connection."""

    @contextlib.contextmanager
    def _closing_on_failure(self) -> Iterator[None]:
        """A late answer would otherwise be taken for that of the next request."""
        try:
            with translating_errors():
                yield
        except BaseException:
            self.close()
            raise


def declare(channel: Any, routes: Iterable[QueueRoute]) -> None:
    for route in routes:
        route.declaration()(channel).declare()


def queue_state(connection: Connection, queue: str) -> QueueState | None:
    """None if the queue does not exist."""
    with connection.channel() as channel:
        try:
            _, ready, consumers = channel.queue_declare(queue, passive=True)
        except NotFound:
            return None
    return QueueState(ready, consumers)
