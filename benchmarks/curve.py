"""Latency against offered load: from the moment that a POST is due until the database stamps its order paid."""

import gc
import statistics
import time
from collections.abc import Callable, Mapping, Sequence

import uvloop

from benchmarks.peers import straight_port
from benchmarks.sales import namespace, sale, wait_until
from benchmarks.throughput import Figures
from sandbox.embedded.servers import Servers
from sandbox.load.client import Target
from sandbox.load.crowd import Crowd, Purchase

RATES = (10, 100, 500, 1000, 2000, 3000, 4000, 5000, 6000, 7000, 8000, 10_000, 12_000, 15_000)
PORT_RATES = (10, 20, 40, 60, 80, 100, 150, 200)
SATURATED_MS = 1500  # The curve ends at the first median above this.
PAID_AT = "SELECT user_id, extract(epoch FROM paid_at)::float8 FROM orders WHERE user_id = ANY (%s)"


def seckill(servers: Servers, seconds: int) -> Figures:
    buyers = (RATES[0] + sum(RATES)) * seconds
    with sale(servers) as running:
        running.open(buyers=buyers, stock=buyers)
        running.stack.start()

        def paid_at(user_ids: list[str]) -> Mapping[str, float]:
            running.wait_until_settled()
            return dict(running.orders.execute(PAID_AT, [user_ids]).fetchall())

        return _curve(Target(running.stack.url, running.stack.service_key), RATES, seconds, paid_at)


def port(servers: Servers, seconds: int) -> Figures:
    with namespace(servers) as env, straight_port.running(env, (PORT_RATES[0] + sum(PORT_RATES)) * seconds) as peer:

        def paid_at(user_ids: list[str]) -> Mapping[str, float]:
            wait_until(lambda: peer.paid() == peer.accepted(), "the straight port to pay every order")
            return peer.paid_at()

        return _curve(Target(peer.url, peer.service_key), PORT_RATES, seconds, paid_at)


def _curve(
    target: Target, rates: Sequence[int], seconds: int, paid_at: Callable[[list[str]], Mapping[str, float]]
) -> Figures:
    """The lowest rate runs twice: its first run only warms the processes."""
    figures, buyers = {}, 0
    for rate in [rates[0], *rates]:
        user_ids = [f"b{number}" for number in range(buyers, buyers + rate * seconds)]
        buyers += len(user_ids)
        purchases = [Purchase(user_id, 1) for user_id in user_ids]
        crowd = Crowd([target], purchases, seconds=10 * seconds, connections=min(rate, 1000), rate=rate)
        clock_offset = time.time() - time.monotonic()
        gc.disable()  # A pause of this client would count as the server's latency.
        uvloop.run(crowd.run())
        gc.enable()
        paid = paid_at(user_ids)
        waits = [paid[each.purchase.user_id] - each.began - clock_offset for each in crowd.accepted()]
        median = figures[f"median ms at {rate}/s"] = 1000 * statistics.median(waits)
        if median > SATURATED_MS:
            break
    return figures
