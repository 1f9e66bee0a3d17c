"""A shop's own copy of its orders, kept from the events queue alone, as docs/events.md tells a shop to."""

import threading
from collections.abc import Iterator, Mapping
from contextlib import suppress

import amqp
import kombu.exceptions

from common.protocol import topology
from operations.audit.report import Finding
from sandbox.drill.comparison import Orders
from sandbox.drill.records import channel_to, records_in
from sandbox.drill.visits import Document

LOOK_SECONDS = 0.2


class EventCopy:
    """Consumes until it is closed, and connects again whenever the broker comes back."""

    def __init__(self, env: Mapping[str, str]) -> None:
        self._env = env
        self._orders: dict[str, Document] = {}
        self._newest: dict[str, tuple[int, int]] = {}  # The epoch and version of each.
        self._stopped = threading.Event()
        threading.Thread(target=self._consume, daemon=True).start()

    def close(self) -> None:
        self._stopped.set()

    def differences(self, orders: Orders) -> Iterator[Finding]:
        for order_sn, order in orders.items():
            copy = self._orders.get(order_sn, {})
            if fields := [name for name in order if name not in copy or copy[name] != order[name]]:
                what = f"has another {', '.join(fields)}" if copy else "is missing"
                yield Finding("wrong_events", order_sn, f"order {order_sn} {what} in the copy that its events give")

    def _consume(self) -> None:
        while not self._stopped.wait(LOOK_SECONDS):
            with suppress(OSError, amqp.AMQPError, kombu.exceptions.KombuError), channel_to(self._env) as channel:
                channel.basic_qos(0, 100, False)
                channel.basic_consume(topology.EVENTS.queue, callback=self._take)
                while not self._stopped.is_set():
                    with suppress(TimeoutError):
                        channel.connection.drain_events(timeout=LOOK_SECONDS)

    def _take(self, message: amqp.Message) -> None:
        for event in records_in(message):
            order, age = event.get("order"), (event["epoch"], event["version"])
            if order and age > self._newest.get(order["orderSn"], (-1, -1)):
                self._orders[order["orderSn"]], self._newest[order["orderSn"]] = order, age
        message.channel.basic_ack(message.delivery_tag)
