"""Payments while something else goes wrong: huge bad messages, and a snapshot that is held for minutes."""

import signal
import time
from concurrent.futures import ThreadPoolExecutor

import amqp
import httpx
import kombu
import psycopg

from benchmarks import usage
from benchmarks.sales import sale
from benchmarks.throughput import BUYERS_PER_SECOND, PAID_AND_SPAN, Figures, load_until_settled
from common import limits
from common.protocol import topology
from sandbox.embedded.servers import Servers

JUNK = [b"1", b"{}", b"1.5", b'{"orderSn":1}', b'{"orderSn":"019b5683-2f00-7000-8d41-6c1f0a52be97","amount":-1}']
LOOK_SECONDS = 10

# Far more than the backlog, and a bound on what the count reads.
PENDING = "SELECT count(*) FROM (SELECT status FROM orders ORDER BY order_sn DESC LIMIT 200000) AS o WHERE status = 0"


def bad_messages(servers: Servers, count: int = 10) -> Figures:
    """Bodies of the largest size, all different, wait in the pay queue ahead of one order."""
    with sale(servers) as running:
        running.open(buyers=1, stock=1)
        stack = running.stack
        stack.start()
        at_rest = most = usage.product_megabytes(running)
        stack["payments"].send_signal(signal.SIGSTOP)
        with kombu.Connection(stack.env["SECKILL_BROKER_URL"], transport_options={"confirm_publish": True}) as broker:
            channel = broker.default_channel
            for number in range(count):
                junk = JUNK[number % len(JUNK)]
                body = b"[%b]" % b",".join([junk] * (limits.MAX_MESSAGE_BYTES // (len(junk) + 1) - 1 - number))
                channel.basic_publish(amqp.Message(body, delivery_mode=2), routing_key=topology.PAY.queue)
        with httpx.Client(base_url=stack.url, headers={"Authorization": f"Bearer {stack.service_key}"}) as api:
            api.post("/api/orders", json={"goodsId": 1, "userId": "b0"}).raise_for_status()
        stack["payments"].send_signal(signal.SIGCONT)
        began = time.monotonic()
        while not running.row(PAID_AND_SPAN)[0] and time.monotonic() < began + 120:
            most = max(most, usage.product_megabytes(running))
            time.sleep(0.2)
        return {"ms to the next payment": (time.monotonic() - began) * 1000, "MB more than at rest": most - at_rest}


def held_snapshot(servers: Servers, seconds: int = 180) -> Figures:
    """The load of `hot`, while each database keeps every old row version for a reader such as pg_dump."""
    buyers = BUYERS_PER_SECOND * seconds
    with sale(servers) as running, ThreadPoolExecutor(1) as background:
        running.open(buyers=buyers, stock=buyers)
        running.stack.start()
        urls = [running.stack.env[f"SECKILL_{service}_DATABASE_URL"] for service in ("ORDERS", "PAYMENTS")]
        with psycopg.connect(urls[0]) as orders, psycopg.connect(urls[1]) as payments:
            for reader in (orders, payments):
                reader.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT count(*) FROM tally")
            loading = background.submit(load_until_settled, running, seconds, buyers)
            pending = []
            for _ in range(seconds // LOOK_SECONDS - 1):
                time.sleep(LOOK_SECONDS)
                pending.append(running.row(PENDING)[0])
            loading.result()
        paid, span = running.row(PAID_AND_SPAN)
    third = max(1, len(pending) // 3)
    return {
        "paid/s": paid / span,
        "most pending, first third": max(pending[:third]),
        "most pending, last third": max(pending[-third:]),
    }
