"""A running product with funded buyers, on new databases of the shared servers."""

import itertools
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import psycopg

from benchmarks import released
from sandbox.embedded.servers import Servers
from sandbox.running.stack import Stack

OPEN_ACCOUNTS = """
    WITH opened AS (
        INSERT INTO users (id, balance) SELECT 'b' || n, CASE WHEN n %% 100 < %(poor)s THEN 1 ELSE 100 END
        FROM generate_series(0, %(buyers)s - 1) AS n ORDER BY 1 RETURNING id, balance
    )
    INSERT INTO pay (user_id, amount, trantype) SELECT id, balance, 4 FROM opened
"""
OPEN_ITEMS = """
    WITH opened AS (
        INSERT INTO goods (id, name, price, stock, frozen_stock, sold, limit_per_user, paused)
        SELECT n, 'Item', 9.90, %(stock)s, 0, 0, 1, false FROM generate_series(1, %(items)s) AS n RETURNING id, stock
    )
    INSERT INTO stock_movement (goods_id, quantity) SELECT id, stock FROM opened
"""
OPEN_REQUESTS = """
    SELECT (SELECT id FROM local_message WHERE status IN (0, 4) ORDER BY next_retry_time DESC LIMIT 1) IS NOT NULL
        OR (SELECT id FROM local_message WHERE status IN (1, 5) ORDER BY next_retry_time DESC LIMIT 1) IS NOT NULL
"""
_numbers = itertools.count(1)
_code: dict[str, str] = {}  # Empty for today's.


class Unsound(Exception):
    """A run whose figure would mean nothing."""


@dataclass
class Sale:
    servers: Servers
    stack: Stack
    orders: psycopg.Connection[Any]
    payments: psycopg.Connection[Any]

    def row(self, query: Any, **params: object) -> Any:
        return self.orders.execute(query, params or None).fetchone()

    def open(self, *, buyers: int, stock: int, items: int = 1, poor_percent: int = 0) -> None:
        """Buyers b0 to b<buyers - 1>, and items from 1 with a limit of one unit a buyer."""
        self.payments.execute(OPEN_ACCOUNTS, {"buyers": buyers, "poor": poor_percent})
        self.payments.execute("VACUUM ANALYZE users, pay")
        self.orders.execute(OPEN_ITEMS, {"stock": stock, "items": items})
        with self.servers.postgres.connect() as superuser:
            superuser.execute("CHECKPOINT")  # So that no run pays for the writes before it.

    def wait_until_settled(self) -> None:
        wait_until(lambda: not self.row(OPEN_REQUESTS)[0], "every request to be answered")

    def audit(self) -> None:
        report = self.stack.audit()
        if not report["balanced"]:
            raise Unsound(f"The audit does not balance: {report['findings'][:3]}")


def wait_until(condition: Callable[[], object], what: str, seconds: float = 600) -> None:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            raise Unsound(f"Waited {seconds:g} s for {what}.")
        time.sleep(0.25)


@contextmanager
def on_released_code(servers: Servers) -> Iterator[None]:
    """Each sale in the block runs the last release."""
    _code.update(released.unpack(servers.home.path / "released"))
    try:
        yield
    finally:
        _code.clear()


def is_released_code() -> bool:
    return bool(_code)


@contextmanager
def namespace(servers: Servers) -> Iterator[dict[str, str]]:
    name = f"benchmark_{next(_numbers)}"
    try:
        yield servers.namespace(name)
    finally:
        servers.drop_namespace(name)


@contextmanager
def sale(servers: Servers, settings: Mapping[str, str] | None = None, **stack_options: Any) -> Iterator[Sale]:
    """Set up and not yet started. Fails on leaving unless the audit balances."""
    with namespace(servers) as env:
        stack = Stack({**env, **_code, **(settings or {})}, servers.home.logs / "sale", **stack_options)
        stack.setup()
        with (
            psycopg.connect(env["SECKILL_ORDERS_DATABASE_URL"], autocommit=True) as orders,
            psycopg.connect(env["SECKILL_PAYMENTS_DATABASE_URL"], autocommit=True) as payments,
        ):
            running = Sale(servers, stack, orders, payments)
            try:
                yield running
            finally:
                stack.kill()
            running.audit()
