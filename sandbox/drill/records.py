"""Meddling with the records on the queues, as a broker or a network may."""

import json
import random
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

import amqp
import kombu

from common.messaging.records import in_chunks
from common.protocol import topology
from common.protocol.records import ResultStatus
from orders.outbox import kinds
from payments.models import PayStatus, TranType
from sandbox.drill.comparison import read

ANSWER_SECONDS = 30
COPIES = 1000  # Of the newest requests and answers, and as many again from the whole sale.
HOLD_SECONDS = 0.5

QUEUE_OF = {
    kinds.PAY.name: topology.PAY.queue,
    kinds.REVERSE.name: topology.REVERSE.queue,
    kinds.EXPIRE.name: topology.REVERSE.queue,
    kinds.ADJUST.name: topology.REFUND.queue,
    kinds.DEADLINE.name: topology.CLOSE.queue,
    kinds.DELAY.name: topology.CLOSE.queue,  # The timer rings early, too.
}
MESSAGES = f"""
    SELECT business_type, content FROM (
        SELECT id, business_type, content FROM local_message WHERE business_type IN {tuple(QUEUE_OF)}
        UNION ALL
        SELECT shared_message_id, '{kinds.PAY}', jsonb_strip_nulls(to_jsonb(record))
        FROM orders AS o, LATERAL (SELECT {kinds.MONEY}, 1 AS attempt, o.card_id AS "cardId") AS record
        WHERE shared_message_id IS NOT NULL
    ) AS sent
"""
# Reports on refunds and disputes are not stored as such. A repeated refund request brings one.
ANSWERS = f"""
    SELECT jsonb_build_object('orderSn', xid, 'attempt', nullif(attempt, 0), 'errorMessage', reason,
        'paymentRef', CASE status WHEN {PayStatus.SUCCEEDED} THEN id::text END,
        'status', CASE
            WHEN status = {PayStatus.DECLINED} THEN {ResultStatus.DECLINED}
            WHEN trantype = {TranType.CHARGE} THEN {ResultStatus.CHARGED}
            WHEN trantype = {TranType.VOID} THEN {ResultStatus.VOIDED} ELSE {ResultStatus.REFUNDED} END)
    FROM pay WHERE xid IS NOT NULL AND attempt IS NOT NULL
"""


@contextmanager
def channel_to(env: Mapping[str, str]) -> Iterator[Any]:
    options = {"confirm_publish": True, "read_timeout": ANSWER_SECONDS, "write_timeout": ANSWER_SECONDS}
    with kombu.Connection(env["SECKILL_BROKER_URL"], transport_options=options) as connection:
        yield connection.ensure_connection(max_retries=0).channel()


def records_in(message: amqp.Message) -> list[Any]:
    body = json.loads(message.body)
    return body if isinstance(body, list) else [body]


def repeat(env: Mapping[str, str], chance: random.Random) -> int:
    """Deliver earlier requests, timers and answers once more, shuffled. Returns how many."""
    copies: list[tuple[str, Any]] = []
    for order in ("id DESC", f"hashtext(id || ':{chance.getrandbits(32)}')"):
        some = f" ORDER BY {order} LIMIT {COPIES}"
        copies += [(QUEUE_OF[kind], record) for kind, record in read(env, "orders", MESSAGES + some)]
        copies += [(topology.RESULT.queue, record) for (record,) in read(env, "payments", ANSWERS + some)]
    with channel_to(env) as channel:
        _publish_shuffled(channel, copies, chance)
    return len(copies)


def reorder(env: Mapping[str, str], chance: random.Random) -> int:
    """Take a consumer's share of the deliveries for a while, and put them back shuffled. Returns how many."""
    deliveries: list[amqp.Message] = []
    queues = [route.queue for route in (*topology.PAYMENTS_WORK, topology.RESULT)]
    with channel_to(env) as channel:
        for queue in queues:
            channel.basic_consume(queue, consumer_tag=queue, callback=deliveries.append)
        until = time.monotonic() + HOLD_SECONDS
        while time.monotonic() < until:
            with suppress(TimeoutError):
                channel.connection.drain_events(timeout=HOLD_SECONDS / 5)
        for queue in queues:
            channel.basic_cancel(queue)
        held = [(each.delivery_info["consumer_tag"], record) for each in deliveries for record in records_in(each)]
        _publish_shuffled(channel, held, chance)
        for message in deliveries:
            channel.basic_ack(message.delivery_tag)
    return len(held)


def _publish_shuffled(channel: Any, records: list[tuple[str, Any]], chance: random.Random) -> None:
    chance.shuffle(records)
    for chunk in in_chunks(records, 200):
        for queue in sorted({queue for queue, _ in chunk}):
            body = json.dumps([record for its_queue, record in chunk if its_queue == queue]).encode()
            channel.basic_publish(amqp.Message(body, delivery_mode=2), routing_key=queue)
