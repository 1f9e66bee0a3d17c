"""Stands in for the orders service: sends requests, and matches results to them."""

import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal

import amqp
from kombu import Connection

from common.messaging import broker
from common.messaging.records import Reader, encode
from common.messaging.routes import QueueRoute
from common.protocol import topology
from common.protocol.records import ReceiptRecord, ResultRecord, ResultStatus
from sandbox.conformance.wire import ORDER_PREFIX, Answer, Request, new_order_sn

_RESULTS = Reader(ResultRecord)


class Broken(Exception):
    """The service failed the duty under check."""


class BrokerInUse(Exception):
    """Going on could take results that an orders service is waiting for."""


@dataclass(eq=False, repr=False)
class OrdersSide:
    connection: Connection
    user_id: str
    amount: Decimal
    balance: Decimal | None
    timeout: float
    currency: str | None = None
    pay_command: Sequence[str] = ()

    def __post_init__(self) -> None:
        self.malformed: list[str] = []
        self._channel = self.connection.default_channel
        self._unread: defaultdict[str, list[Answer]] = defaultdict(list)
        self._attempts_sent: defaultdict[str, set[int]] = defaultdict(set)
        self._open: dict[str, Request] = {}  # Orders that may hold some of the user's money.

    def listen(self) -> None:
        """Raises BrokerInUse, before anything is sent, if the broker shows signs of an orders service."""
        state = broker.queue_state(self.connection, topology.RESULT.queue)
        if state and state.consumers:
            raise BrokerInUse(f"something else consumes {topology.RESULT.queue}")
        broker.declare(self._channel, (*topology.PAYMENTS_WORK, topology.RESULT))
        self._channel.auto_decode = False
        while leftover := self._channel.basic_get(topology.RESULT.queue):
            if ORDER_PREFIX.encode() not in bytes(leftover.body or b"").lower():
                raise BrokerInUse(f"{topology.RESULT.queue} holds results of other orders")
            self._receive(leftover)
        self.malformed.clear()  # Those were an earlier run's.
        self._channel.basic_consume(topology.RESULT.queue, callback=self._receive)

    def takes_partial_refunds(self) -> bool:
        state = broker.queue_state(self.connection, topology.REFUND.queue)
        return bool(state and state.consumers)

    def new_order(self, *, stranger: bool = False) -> Request:
        # Digits, so that a service with numeric user ids can look the stranger up too.
        user_id = str(10**15 + time.time_ns() % 10**15) if stranger else self.user_id
        return Request(new_order_sn(), user_id, self.amount, currency=self.currency)

    def ask(self, request: Request) -> Answer:
        self.send(request)
        return self.answer_to(request)

    def send(self, what: Request | list[Request]) -> None:
        """One request travels as an object, and a list as an array."""
        requests = what if isinstance(what, list) else [what]
        for request in requests:
            if request.route == topology.PAY:
                self._attempts_sent[request.order_sn].add(request.attempt)
                if request.user_id == self.user_id and request.amount > 0:
                    self._open[request.order_sn] = request
        records = [request.record() for request in requests]
        self._publish(requests[0].route, encode(records if isinstance(what, list) else records[0]))

    def send_unreadable(self) -> None:
        self._publish(topology.PAY, b"\xff not JSON, from seckill check_payments")

    def send_receipt(self, order_sn: str, revision: int) -> None:
        self._publish(topology.REVERSE, encode(ReceiptRecord(orderSn=order_sn, received=revision)))

    def answer_to(self, request: Request) -> Answer:
        answer = self._take(request, lambda: self.unread_answers(request), f"answer in {self.timeout:g} s to")
        if request.is_reversal and not request.expire:
            self._open.pop(request.order_sn, None)
        return answer

    def unasked(self, request: Request, what: str, fits: Callable[[Answer], bool]) -> Answer:
        """A result about the request's order that the service sends by itself."""
        unread = self._unread[request.order_sn]
        return self._take(request, lambda: list(filter(fits, unread)), f"{what} in {self.timeout:g} s for")

    def _take(self, request: Request, find: Callable[[], list[Answer]], missing: str) -> Answer:
        deadline = time.monotonic() + self.timeout
        while not (answers := find()):
            if (seconds := deadline - time.monotonic()) <= 0:
                raise Broken(f"no {missing} {request}{self._hint(request)}")
            with suppress(TimeoutError):
                self.connection.drain_events(timeout=seconds)
        self._unread[request.order_sn].remove(answers[0])
        return answers[0]

    def unread_answers(self, request: Request) -> list[Answer]:
        # Results may be repeated, so one that names another attempt of the order is not this one's answer.
        other_attempts = self._attempts_sent[request.order_sn] - {request.attempt}
        return [
            answer
            for answer in self._unread[request.order_sn]
            if request.is_answered_by(answer) and (request.is_reversal or answer.attempt not in other_attempts)
        ]

    def forget_answers(self, request: Request) -> None:
        self._unread[request.order_sn].clear()

    def reverse_open_orders(self) -> None:
        reversals = [request.reversal() for request in self._open.values()]
        self._open.clear()
        for reversal in reversals:
            self.send(reversal)
        for reversal in reversals:
            self.answer_to(reversal)

    def _publish(self, route: QueueRoute, body: bytes) -> None:
        message = amqp.Message(body, delivery_mode=2, content_type="application/json")
        self._channel.basic_publish(message, route.exchange, route.key)

    def _receive(self, message: amqp.Message) -> None:
        body = bytes(message.body or b"")
        records, rejected = _RESULTS.read([body])
        if any(not record["orderSn"].startswith(ORDER_PREFIX) for record in records):
            raise BrokerInUse(f"{topology.RESULT.queue} holds results of other orders")
        self.malformed += [f"{reject.cause} in {reject.body[:200]!r}" for reject in rejected]
        for record in records:
            if record["status"] != ResultStatus.WAITING:  # That only promises an answer.
                self._unread[record["orderSn"]].append(Answer.of(record))
            if revision := record.get("revision"):
                self.send_receipt(record["orderSn"], revision)
        # Anything else may be a real order's, and returns to the queue when the connection closes.
        if ORDER_PREFIX.encode() in body.lower():
            self._channel.basic_ack(message.delivery_tag)

    def _hint(self, request: Request) -> str:
        if others := self._unread[request.order_sn]:
            return f"; instead came: {others[-1]}"
        state = broker.queue_state(self.connection, request.route.queue)
        return "" if state and state.consumers else f"; nothing consumes {request.route.queue}"
