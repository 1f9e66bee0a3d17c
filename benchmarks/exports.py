"""What `seckill export` spends on each row."""

import time

from benchmarks import history
from benchmarks.sales import sale
from benchmarks.throughput import Figures
from sandbox.embedded.servers import Servers
from sandbox.running.roles import SECKILL


def row_costs(servers: Servers, orders: int = 20_000) -> Figures:
    """The time of an empty export, which is the start of the process, is taken off."""
    with sale(servers, roles=[]) as running:
        history.fill(running.stack.env, orders)

        def seconds(kind: str, *period: str) -> float:
            began = time.monotonic()
            running.stack.program("export", [*SECKILL, "export", "orders", f"--output=orders.{kind}", *period]).run()
            return time.monotonic() - began

        empty = ("--from", "2100-01-01")
        return {f"µs/row, {kind}": (seconds(kind) - seconds(kind, *empty)) / orders * 1e6 for kind in ("csv", "xlsx")}
