"""How long the admin's pages take over a long history: python -m benchmarks.admin_pages --orders 2000000"""

import argparse
import secrets
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import quote

import httpx
import psycopg

from benchmarks import history
from sandbox.embedded.process import python_environment
from sandbox.embedded.servers import throwaway_servers
from sandbox.running.roles import SECKILL
from sandbox.running.stack import Stack

REPEATS = 5
LIMIT_SECONDS = 1.0
ORDERS, MESSAGES, LEDGER = "orders/order/", "orders/localmessage/", "payments/pay/"
ITEMS, MOVEMENTS, USERS = "orders/goods/", "orders/stockmovement/", "payments/user/"
DASHBOARD = ["", "dashboard/panels/"]
LISTS = [ITEMS, MOVEMENTS, ORDERS, MESSAGES, "orders/deadletter/", USERS, LEDGER, "payments/deadletter/"]


def measure(url: str, env: dict[str, str]) -> dict[str, float]:
    """The median seconds of each page, on a running system that has at least one paid order."""
    with _logged_in(url, env) as client:
        return {name: _median_seconds(client, paths) for name, paths in _pages(env)}


def _pages(env: dict[str, str]) -> Iterator[tuple[str, list[str]]]:
    # The oldest rows are the furthest from the top of every list.
    [(order_sn, user, item)] = _rows(env, "ORDERS", "SELECT order_sn, user_id, goods_id FROM orders ORDER BY 1 LIMIT 1")
    terms = {"order number": order_sn, "user": quote(user), "message id": f"{order_sn}:pay:1", "no match": "nobody"}
    filters = {
        ORDERS: [
            *(f"status__exact={status}" for status in range(6)),
            "minutes=60",
            "minutes=10080",
            f"goods__id__exact={item}",
            f"goods__id__exact={item}&status__exact=3",
            "status__exact=0&minutes=10080",
        ],
        MESSAGES: [
            *(f"status__exact={status}" for status in range(6)),
            *(f"business_type__exact={kind}" for kind in ("pay", "reverse", "delay", "event")),
        ],
        LEDGER: [
            *(f"trantype__exact={kind}" for kind in range(1, 5)),
            *(f"status__exact={status}" for status in range(2)),
            *(f"reason__exact={reason}" for reason in ("insufficient_balance", "user_not_found", "order_reversed")),
        ],
        ITEMS: ["paused__exact=1", "q=item"],
        MOVEMENTS: [f"goods__id__exact={item}", f"q={item}"],
        "orders/deadletter/": ["status__exact=open"],
        "payments/deadletter/": ["status__exact=open"],
    }
    yield "dashboard, with its data", DASHBOARD
    for page in [*LISTS, "admin/logentry/"]:
        yield f"list {page}", [page]
        yield from ((f"filter {page}?{query}", [f"{page}?{query}"]) for query in filters.get(page, []))
    for page in LISTS[2:]:
        yield from ((f"search {page} by {kind}", [f"{page}?q={term}"]) for kind, term in terms.items())
    for page, key in _oldest_keys(env):
        yield f"detail {page}", [f"{page}{quote(key.replace('_', '_5F'), safe='')}/change/"]
        yield f"far page of {page}", [f"{page}?after={quote(key)}"]


def _oldest_keys(env: dict[str, str]) -> Iterator[tuple[str, str]]:
    tables = ["goods", "stock_movement", "orders", "local_message", "dead_letter", "users", "pay", "dead_letter"]
    for page, table in zip(LISTS, tables, strict=True):
        key = "order_sn" if page == ORDERS else "id"
        for (value,) in _rows(env, page.partition("/")[0].upper(), f"SELECT {key} FROM {table} ORDER BY 1 LIMIT 1"):
            yield page, str(value)


def _median_seconds(client: httpx.Client, paths: list[str]) -> float:
    def once() -> float:
        start = time.perf_counter()
        for path in paths:
            client.get(path).raise_for_status()  # Redirects too, so the login page is never timed.
        return time.perf_counter() - start

    return statistics.median(once() for _ in range(REPEATS))


@contextmanager
def _logged_in(url: str, env: dict[str, str]) -> Iterator[httpx.Client]:
    name, password = f"benchmark-{secrets.token_hex(4)}", secrets.token_urlsafe()
    subprocess.run(
        [*SECKILL, "createsuperuser", "--no-input", "--username", name, "--email", "", "--verbosity", "0"],
        env={**python_environment(), **env, "DJANGO_SUPERUSER_PASSWORD": password},
        check=True,
    )
    try:
        with httpx.Client(base_url=f"{url}/admin/", timeout=60, trust_env=False) as client:
            token = client.get("login/").cookies["csrftoken"]
            client.post("login/", data={"username": name, "password": password, "csrfmiddlewaretoken": token})
            yield client
    finally:
        _rows(env, "ORDERS", "DELETE FROM auth_user WHERE username = %s RETURNING id", name)


def _rows(env: dict[str, str], service: str, sql: str, *params: object) -> list[Any]:
    with psycopg.connect(env[f"SECKILL_{service}_DATABASE_URL"]) as db:
        return db.execute(sql, params).fetchall()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--orders", type=int, default=2_000_000)
    orders = parser.parse_args().orders
    if orders < 1:
        parser.error("--orders must be at least 1")
    with throwaway_servers() as servers:
        stack = Stack(servers.env, servers.home.logs)
        stack.setup()
        start = time.perf_counter()
        history.fill(servers.env, orders)
        print(f"Wrote {orders:,} orders in {time.perf_counter() - start:.0f} s.", flush=True)
        with stack:
            seconds = measure(stack.url, servers.env)
    for name, median in seconds.items():
        print(f"{median * 1000:7.0f} ms  {name}")
    if slow := [name for name, median in seconds.items() if median > LIMIT_SECONDS]:
        sys.exit(f"{len(slow)} of {len(seconds)} pages took over {LIMIT_SECONDS:g} s: {', '.join(slow)}")


if __name__ == "__main__":
    main()
