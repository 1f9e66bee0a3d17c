"""What a buyer waits, from the moment their POST is due until they read that it is paid or sold out."""

import asyncio
import gc
import statistics
import time
from dataclasses import dataclass, field

import uvloop

from benchmarks.sales import Unsound, sale
from benchmarks.throughput import Figures
from sandbox.embedded.servers import Servers
from sandbox.load.client import Connection, Target, share_out

PATIENCE_SECONDS = 120
WARM_UP_SECONDS = 3


@dataclass
class Waits:
    paid: list[float] = field(default_factory=list)
    sold_out: list[float] = field(default_factory=list)
    retries: int = 0  # After a 503, a 429 or a lost connection.


def steady(servers: Servers, rate: int, seconds: int, watch_every: int = 1) -> Figures:
    """Every buyer orders. One in `watch_every` holds a `wait` until paid, and is timed, but for the first seconds."""
    buyers = rate * (WARM_UP_SECONDS + seconds)
    waits = _run(servers, buyers, buyers, connections=rate, rate=rate, watch_every=watch_every)
    return _summary("to paid", waits.paid)


def drop(servers: Servers, buyers: int = 200_000, stock: int = 5000) -> Figures:
    waits = _run(servers, buyers, stock, connections=5000, rate=None, watch_every=1)
    if (len(waits.paid), len(waits.sold_out)) != (stock, buyers - stock):
        raise Unsound(f"{len(waits.paid)} buyers paid and {len(waits.sold_out)} were told sold out.")
    return _summary("to paid", waits.paid) | _summary("to sold out", waits.sold_out) | {"503s": waits.retries}


def _summary(name: str, seconds: list[float]) -> Figures:
    percentiles = statistics.quantiles(seconds, n=100, method="inclusive")
    return {f"median ms {name}": percentiles[49] * 1000, f"p99 ms {name}": percentiles[98] * 1000}


def _run(servers: Servers, buyers: int, stock: int, *, connections: int, rate: int | None, watch_every: int) -> Waits:
    with sale(servers) as running:
        running.open(buyers=buyers, stock=stock)
        running.stack.start()
        target = Target(running.stack.url, running.stack.service_key)
        gc.disable()  # A pause of this client would count as the server's latency.
        try:
            return uvloop.run(_buy(target, buyers, connections, rate, watch_every))
        finally:
            gc.enable()


async def _buy(target: Target, buyers: int, connections: int, rate: int | None, watch_every: int) -> Waits:
    waits = Waits()
    started = time.monotonic()

    async def ask(connection: Connection, request: bytes) -> dict[str, str]:
        exchange = await connection.send_until_answered(request, time.monotonic() + PATIENCE_SECONDS)
        if exchange.reply is None:
            raise Unsound(f"A buyer got no answer: {exchange.trouble}")
        waits.retries += exchange.attempts - 1
        return exchange.reply.json()

    async def buy(connection: Connection, buyer: int) -> None:
        due = started + buyer / rate if rate else time.monotonic()
        if rate:
            await asyncio.sleep(due - time.monotonic())
        body = {"goodsId": 1, "userId": f"b{buyer}"}
        answer = await ask(connection, target.encode("POST", "/api/orders", body, key=f"cart-{buyer}"))
        if buyer % watch_every and answer.get("status") == "pending":
            return
        while answer.get("status") == "pending":
            answer = await ask(connection, target.encode("GET", f"/api/orders/{answer['orderSn']}?wait=10"))
        if answer.get("status") != "paid" and answer.get("code") != "sold_out":
            raise Unsound(f"A buyer was told {answer}")
        if not rate or due >= started + WARM_UP_SECONDS:
            (waits.sold_out if "code" in answer else waits.paid).append(time.monotonic() - due)

    await share_out(range(buyers), buy, [target], connections)
    return waits
