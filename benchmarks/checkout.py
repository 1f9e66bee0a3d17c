"""Calls to a provider with Stripe's rate limit: winners who all need a pay page at once, and one order's refunds."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import httpx

from benchmarks.sales import Unsound, sale, wait_until
from benchmarks.throughput import Figures
from sandbox.embedded.servers import Servers
from sandbox.load.client import Connection, Target, share_out
from sandbox.stripe_stand_in import StandIn

LIMIT, LATENCY_SECONDS = 25, 0.3
CANCELS = 5  # And as many orders for another item.

COUNTS = """
    SELECT count(*) FILTER (WHERE status = 0), count(*) FILTER (WHERE failure_reason IS NOT NULL),
        count(*) FILTER (WHERE payment_url IS NOT NULL)
    FROM orders WHERE goods_id = 1
"""
PENDING_REFUNDS = "SELECT count(refund_pending) FROM orders"
RESENT = "SELECT coalesce(sum(retry_count), 0) FROM local_message"
ONE_AT_CHECKOUT = "SELECT order_sn::text FROM orders WHERE payment_url IS NOT NULL AND goods_id = 1 LIMIT 1"


def url_rate(servers: Servers, winners: int = 1000) -> Figures:
    """Timed from the first order until the last has its URL. Meanwhile some cancel, and some buy another item."""
    with (
        StandIn(calls_per_second=LIMIT, latency=LATENCY_SECONDS) as stripe,
        sale(servers, stripe.environment()) as running,
    ):
        running.open(buyers=0, stock=winners, items=2)
        stripe.notify(running.stack.url)
        running.stack.start()
        wait_until(lambda: stripe.api.calls, "the payments worker's first call")
        target = Target(running.stack.url, running.stack.service_key)
        key = {"Authorization": f"Bearer {running.stack.service_key}"}
        with httpx.Client(base_url=running.stack.url, headers=key, timeout=60, trust_env=False) as api:

            async def order(connection: Connection, buyer: int) -> None:
                request = target.encode("POST", "/api/orders", {"goodsId": 1, "userId": f"b{buyer}"})
                if (reply := await connection.send(request, 60)).status != 202:
                    raise Unsound(f"An order was refused: {reply.json()}")

            def cancel(after_seconds: float) -> float:
                time.sleep(max(0, started + after_seconds - time.monotonic()))
                wait_until(lambda: running.row(ONE_AT_CHECKOUT), "a buyer at checkout")
                [order_sn], asked = running.row(ONE_AT_CHECKOUT), time.monotonic()
                api.post(f"/api/orders/{order_sn}/cancel").raise_for_status()
                if (ended := api.get(f"/api/orders/{order_sn}?wait=30&until=final").json())["status"] != "closed":
                    raise Unsound(f"A cancelled order is {ended['status']}.")
                return time.monotonic() - asked

            def buy_another_item(after_seconds: float) -> float:
                time.sleep(max(0, started + after_seconds - time.monotonic()))
                asked = time.monotonic()
                placed = api.post("/api/orders", json={"goodsId": 2, "userId": f"c{after_seconds}"}).json()
                if not api.get(f"/api/orders/{placed['orderSn']}?wait=30").json()["paymentUrl"]:
                    raise Unsound("The buyer of another item had no page within 30 s.")
                return time.monotonic() - asked

            started = time.monotonic()
            asyncio.run(share_out(range(winners), order, [target], 200))  # Threads would slow the stand-in down.
            with ThreadPoolExecutor(1) as canceller, ThreadPoolExecutor(1) as bystander:
                times = [winners / LIMIT * n / (CANCELS + 1) for n in range(1, CANCELS + 1)]
                cancels, others = canceller.map(cancel, times), bystander.map(buy_another_item, [0, *times[:-1]])
                wait_until(lambda: not running.row(COUNTS)[0], "every winner's URL")
                rate = winners / (time.monotonic() - started)
                slowest_cancel, slowest_other = max(cancels), max(others)
        _, declined, at_checkout = running.row(COUNTS)
        if at_checkout + declined != winners - CANCELS:
            raise Unsound(f"Only {at_checkout} of {winners} winners are at checkout.")
        return {
            "URLs/s": rate,
            "% of the limit": 100 * rate / LIMIT,
            "declined": declined,
            "429s": sum(count for (_, status), count in stripe.api.calls.items() if status == 429),
            "slowest cancel ms": slowest_cancel * 1000,
            "slowest page for another item ms": slowest_other * 1000,
            "resent": running.row(RESENT)[0],
        }


def many_refunds(servers: Servers, counts: tuple[int, ...] = (100, 1000)) -> Figures:
    """For each count, a card order gets so many refunds of a cent. Timed from the first request to the last result."""
    figures = {}
    with StandIn(calls_per_second=LIMIT) as stripe, sale(servers, stripe.environment()) as running:
        running.open(buyers=0, stock=len(counts))
        running.orders.execute("UPDATE goods SET price = 100")
        stripe.notify(running.stack.url)
        running.stack.start()
        key = {"Authorization": f"Bearer {running.stack.service_key}"}
        with httpx.Client(base_url=running.stack.url, headers=key, timeout=60, trust_env=False) as api:
            for count in counts:
                placed = api.post("/api/orders", json={"goodsId": 1, "userId": f"b{count}"}).json()
                order = f"/api/orders/{placed['orderSn']}"
                httpx.post(api.get(f"{order}?wait=30").json()["paymentUrl"], trust_env=False)
                api.get(f"{order}?wait=30&until=final")
                started = time.monotonic()
                for number in range(count):
                    headers = {"Idempotency-Key": str(number)}
                    api.post(f"{order}/adjustments", json={"refund": "0.01"}, headers=headers).raise_for_status()
                wait_until(lambda: not running.row(PENDING_REFUNDS)[0], "every refund")
                figures[f"ms for {count}"] = (time.monotonic() - started) * 1000
                if (refunded := api.get(order).json()["refundedAmount"]) != f"{Decimal(count) / 100:.2f}":
                    raise Unsound(f"{count} refunds of a cent came to {refunded}.")
    return figures
