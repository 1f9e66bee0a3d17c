"""Browsers that poll, order, enter, wait and cancel, with CORS and an RS256 token each."""

import asyncio
import itertools
import statistics
import time
from collections import defaultdict

import uvloop

from benchmarks import logins
from benchmarks.bystanders import timed_bystanders
from benchmarks.sales import Unsound, sale
from benchmarks.throughput import Figures
from sandbox.embedded.servers import Servers
from sandbox.load import shop
from sandbox.load.client import Connection, Target, share_out

BUYERS = 25_000  # They come round again, but a web process remembers only 20,000 tokens.
LATE = ("cancel", 409)  # The order was paid first.


def crowd(servers: Servers, seconds: int, buyers: int = BUYERS, connections: int = 2000) -> Figures:
    """Each visit polls the items. Then one in three enters a raffle and reads the entry, and the others order
    and wait. One visit in ten cancels. Visits follow each other with no pause."""
    settings, tokens = logins.sign("RS256", buyers)
    with sale(servers, settings) as running:
        running.open(buyers=buyers, stock=10**7)
        running.orders.execute("UPDATE goods SET price = 0.01, limit_per_user = 10000")  # Still checked each time.
        running.stack.start()
        target = Target(running.stack.url, running.stack.service_key)
        raffle = {"name": "Raffle", "price": "1", "stock": 100, "line": "raffle", "startsAt": "2100-01-01T00:00:00Z"}
        asyncio.run(shop.call(target, "PUT", "/api/goods/2", raffle))
        with timed_bystanders(running) as bystanders:
            figures = uvloop.run(_visit(target, tokens, seconds, connections))
        running.wait_until_settled()
        [paid] = running.row("SELECT count(paid_at) FROM orders")
    return figures | {"paid/s": paid / seconds} | bystanders


async def _visit(target: Target, tokens: list[str], seconds: int, connections: int) -> Figures:
    waits: dict[str, list[float]] = defaultdict(list)
    retries = 0
    started = time.monotonic()

    async def visit(connection: Connection, number: int) -> None:
        async def ask(kind: str, method: str, path: str, body: object = None, key: str = "") -> dict[str, str]:
            nonlocal retries
            request = target.encode(method, path, body, key=key, token=tokens[number % len(tokens)])
            request = request.replace(b"\r\n", b"\r\nOrigin: %b\r\n" % logins.ORIGIN.encode(), 1)
            asked = time.monotonic()
            exchange = await connection.send_until_answered(request, asked + 60)
            if exchange.reply is None or (exchange.reply.status > 202 and (kind, exchange.reply.status) != LATE):
                raise Unsound(f"{method} {path}: {exchange}")
            retries += exchange.attempts - 1
            waits[kind].append(time.monotonic() - asked)
            return exchange.reply.json()

        for path in ("/api/goods", "/api/goods/1", "/api/goods/2"):
            await ask("poll", "GET", path)
        if number % 3:
            order = await ask("order", "POST", "/api/orders", {"goodsId": 1}, key=f"cart-{number}")
            path, reading = f"/api/orders/{order['orderSn']}", "?wait=10"
        else:
            entry = await ask("enter", "POST", "/api/entries", {"goodsId": 2})
            path, reading = f"/api/entries/{entry['entryId']}", ""
        if number % 10 == 0:
            await ask("cancel", "POST", f"{path}/cancel")
        await ask("wait" if reading else "read an entry", "GET", path + reading)

    visits = itertools.takewhile(lambda _: time.monotonic() < started + seconds, itertools.count())
    await share_out(visits, visit, [target], connections)
    rate = sum(map(len, waits.values())) / (time.monotonic() - started)
    slowest = {f"p99 ms, {kind}": statistics.quantiles(times, n=100)[98] * 1000 for kind, times in waits.items()}
    return {"requests/s": rate, "503s": retries, **slowest}
