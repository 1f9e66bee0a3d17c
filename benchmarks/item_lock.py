"""How long intake holds an item's row for each order, in full batches and with nothing else running.

The lock is a transaction's first statement and ends with its commit, so the transaction's time is the lock's.
"""

import random
import sys

import django

from benchmarks.sales import sale
from benchmarks.throughput import INTAKE_MICROSECONDS, Figures
from sandbox.embedded.servers import Servers

BATCHES, BATCH_SIZE = 100, 1000


def time_held(servers: Servers) -> Figures:
    with sale(servers, roles=[]) as running:
        running.open(buyers=1, stock=BATCHES * BATCH_SIZE)
        running.stack.program("intake", [sys.executable, "-m", __name__]).run()
        return {"µs/order": running.row(INTAKE_MICROSECONDS)[0]}


def _place_full_batches() -> None:
    from orders.models import tallies
    from orders.taking.intake import OrderRequest, Wanted, place_orders

    buyers = random.Random(1).sample(range(BATCHES * BATCH_SIZE), BATCHES * BATCH_SIZE)
    for first in range(0, len(buyers), BATCH_SIZE):
        batch = buyers[first : first + BATCH_SIZE]
        outcomes = place_orders([OrderRequest(f"b{n}", (Wanted(1),), idempotency_key=f"cart-{n}") for n in batch])
        assert all(isinstance(outcome, dict) for outcome in outcomes), "every order must be accepted"
    tallies.flush()


if __name__ == "__main__":
    django.setup()
    _place_full_batches()
