"""The web process under traffic other than orders."""

import asyncio
import socket
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack

import uvloop

from benchmarks import history, usage
from benchmarks.bystanders import timed_bystanders
from benchmarks.sales import Unsound, is_released_code, sale
from benchmarks.throughput import Figures
from sandbox.embedded.servers import Servers
from sandbox.load import shop
from sandbox.load.client import Connection, Target, share_out

ITEMS = 100  # A full page.
POLL = b"GET /api/goods HTTP/1.1\r\nHost: shop\r\n\r\n"


def polling(servers: Servers, seconds: int, clients: int = 3000) -> Figures:
    """Anonymous clients read the item list once a second."""
    statuses: Counter[int] = Counter()

    async def poll(connection: Connection, client: int) -> None:
        for second in range(seconds):
            await asyncio.sleep(started + second + client / clients - time.monotonic())
            if time.monotonic() > started + seconds:
                return
            try:
                statuses[(await connection.send(POLL, 30)).status] += 1
            except OSError:
                statuses[0] += 1

    with sale(servers) as running:
        running.open(buyers=1, stock=1, items=ITEMS)
        running.stack.start()
        with timed_bystanders(running) as bystanders:
            started = time.monotonic()
            uvloop.run(share_out(range(clients), poll, [Target(running.stack.url, "")], clients))
    return {"polls answered/s": statuses[200] / seconds, "polls failed": statuses.total() - statuses[200]} | bystanders


def route_rates(servers: Servers, count: int = 5000, connections: int = 200) -> Figures:
    """Each route by itself, with every role running. Each change is to an order of its own."""
    with sale(servers, {"SECKILL_CLOSE_DELAY_SECONDS": "3600"}) as running:
        running.open(buyers=2 * count, stock=2 * count, items=ITEMS, poor_percent=50)
        running.stack.start()
        target = Target(running.stack.url, running.stack.service_key)
        buyers = [f"b{number}" for number in range(2 * count)]
        figures = {}

        def send(requests: Sequence[bytes]) -> float:
            async def one(connection: Connection, request: bytes) -> None:
                if (reply := await connection.send(request, 60)).status > 202:
                    raise Unsound(f"{request.split()[:2]} got {reply}")

            started = time.monotonic()
            uvloop.run(share_out(requests, one, [target], connections))
            rate = len(requests) / (time.monotonic() - started)
            running.wait_until_settled()
            return rate

        def changes(verb: str, paid: bool, body: object = None) -> list[bytes]:
            rows = running.orders.execute("SELECT order_sn FROM orders WHERE (paid_at IS NOT NULL) = %s", [paid])
            return [
                target.encode("POST", f"/api/orders/{order_sn}/{verb}", body or {}, key=verb) for (order_sn,) in rows
            ]

        send([target.encode("POST", "/api/orders", {"goodsId": 1, "userId": buyer}) for buyer in buyers])
        some = buyers[:count]
        figures["item list/s"] = send([POLL] * count)
        figures["a buyer's orders/s"] = send([target.encode("GET", f"/api/orders?userId={b}") for b in some])
        figures["user/s"] = send([target.encode("GET", f"/api/users/{b}") for b in some])
        figures["pay again/s"] = send(changes("pay", paid=False))
        figures["cancel/s"] = send(changes("cancel", paid=False))
        if not is_released_code():
            figures["adjustment/s"] = send(changes("adjustments", paid=True, body={"refund": "1.00"}))
        figures["refund/s"] = send(changes("refund", paid=True))
        top_ups = [target.encode("POST", f"/api/users/{b}/top-ups", {"amount": "1.00"}, key="deposit") for b in some]
        figures["top-up/s"] = send(top_ups)
    return figures


def page_rate(servers: Servers, pages: int = 2500, connections: int = 200) -> Figures:
    """Pages of 100 orders. Each request has a cursor of its own, so that no two can share an answer."""

    async def read(connection: Connection, cursor: str) -> None:
        reply = await connection.send(target.encode("GET", f"/api/orders?cursor={cursor}"), 60)
        if reply.body.count(b'"orderSn"') != 100:
            raise Unsound(f"A page was not full: {reply}")

    with sale(servers, roles=["web"]) as running:
        history.fill(running.stack.env, 3 * pages)
        running.stack.start()
        target = Target(running.stack.url, running.stack.service_key)
        rows = running.orders.execute("SELECT order_sn::text FROM orders ORDER BY 1 OFFSET %s LIMIT %s", [pages] * 2)
        started = time.monotonic()
        uvloop.run(share_out([order_sn for (order_sn,) in rows], read, [target], connections))
        return {"pages/s": pages / (time.monotonic() - started)}


def stalled_clients(servers: Servers, seconds: int, old_orders: int = 200_000, waits: int = 2000) -> Figures:
    """Eight login forms stop halfway. Eight downloads, and many `?wait`, are abandoned after a second."""
    with sale(servers, roles=["web"]) as running, ExitStack() as open_sockets:
        history.fill(running.stack.env, old_orders)
        running.open(buyers=1, stock=1)
        running.stack.start()
        target = Target(running.stack.url, running.stack.service_key)
        order = asyncio.run(shop.call(target, "POST", "/api/orders", {"goodsId": 1, "userId": "b0"}))

        def begin(request: bytes, times: int) -> list[socket.socket]:
            sockets = [
                open_sockets.enter_context(socket.create_connection((target.host, target.port))) for _ in range(times)
            ]
            for each in sockets:
                each.sendall(request)
            return sockets

        with timed_bystanders(running) as bystanders:
            [session] = running.row("SELECT session_key FROM django_session")
            megabytes = usage.product_megabytes(running)
            head = "HTTP/1.1\r\nHost: localhost\r\nCookie: csrftoken=" + "a" * 32
            form = "Content-Type: application/x-www-form-urlencoded\r\nContent-Length: 99\r\n\r\nusername="
            begin(f"POST /admin/login/ {head}\r\n{form}".encode(), 8)
            leaving = begin(target.encode("GET", f"/api/orders/{order['orderSn']}?wait=30"), waits)
            leaving += begin(
                f"GET /admin/orders/order/export/?download=1 {head}; sessionid={session}\r\n\r\n".encode(), 8
            )
            time.sleep(1)
            for each in leaving:
                each.close()
            left = usage.cpu_seconds(running)["web"]
            time.sleep(seconds)
            after = {"web CPU seconds after they left": usage.cpu_seconds(running)["web"] - left}
            after["MB more"] = usage.product_megabytes(running) - megabytes
    return bystanders | after
