"""Sold-out answers a second, beside an empty handler on the same server."""

import socket
import sys

from benchmarks import wrk
from benchmarks.sales import Unsound, sale
from benchmarks.throughput import Figures
from sandbox.embedded.ports import free_port
from sandbox.embedded.servers import Servers

SECONDS = 5
BUYERS = 1_000_000


def sold_out_rates(servers: Servers) -> Figures:
    figures = {}
    with sale(servers, roles=["web"]) as running:
        stack = running.stack
        running.open(buyers=1, stock=0)
        stack.start()
        for name, keyed in (("answers/s", False), ("answers/s with Idempotency-Key", True)):
            load = wrk.order(stack.url, stack.service_key, seconds=SECONDS, buyers=BUYERS, keyed=keyed)
            if load.failures or load.refusals != load.answers or stack["web"].output().count("WARNING"):
                raise Unsound(f"Not every answer was sold_out: {load}")
            figures[name] = load.rate
        port = free_port()
        empty = stack.program("empty", [sys.executable, "-m", "benchmarks.empty_handler", str(port)])
        try:
            empty.start()
            empty.wait_until(lambda: _listens(port))
            figures["empty handler/s"] = wrk.order(f"http://127.0.0.1:{port}", "x", seconds=SECONDS, buyers=BUYERS).rate
        finally:
            empty.kill()
    return figures


def _listens(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
