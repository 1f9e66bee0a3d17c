"""Paid orders a second: from the first order accepted over HTTP until the last is paid."""

import random
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from benchmarks import history, logins, usage, wrk
from benchmarks.peers import straight_port
from benchmarks.sales import Sale, Unsound, namespace, sale, wait_until
from benchmarks.standby import synchronous_standby
from sandbox.embedded.servers import Servers

Figures = dict[str, float]

BUYERS_PER_SECOND = 16_000  # Accounts for each second of load, so that none comes twice. Raise it on a faster machine.
BROWSERS_PER_SECOND = 10_000
OLD_ORDERS = 2_000_000

PAID_AND_SPAN = """
    SELECT count(paid_at), extract(epoch FROM max(paid_at) - min(created_at))::float8
    FROM orders WHERE user_id LIKE 'b%'
"""
# All of intake's transaction, so a little more than the time for which it holds the item's row.
INTAKE_MICROSECONDS = "SELECT seconds / count * 1e6 FROM tally WHERE name = 'intake'"
PAID_BY_MINUTE = """
    SELECT count(*) / 60.0::float8 FROM orders
    GROUP BY floor(extract(epoch FROM paid_at - (SELECT min(created_at) FROM orders)) / 60)
    ORDER BY min(paid_at)
"""


def paid_rate(
    servers: Servers,
    seconds: int,
    *,
    items: int = 1,
    line_items: int = 1,
    events: bool = False,
    standby: bool = False,
    poor_percent: int = 0,
    signed_with: str | None = None,
    old_orders: int = 0,
    single_results: bool = False,
    web_workers: int = 1,
) -> Figures:
    """With `signed_with`, each order comes from a browser, with a token that the server has not seen before."""
    buyers = (BROWSERS_PER_SECOND if signed_with == "RS256" else BUYERS_PER_SECOND) * seconds
    settings, signed = logins.sign(signed_with, buyers) if signed_with else ({}, [])
    settings = settings | {"SECKILL_CLOSE_DELAY_SECONDS": "5"}  # Closing is part of the load.
    settings["SECKILL_ORDER_EVENTS"] = str(events)
    role_env = {"payments": {"SECKILL_RECORDS_PER_MESSAGE": "1"}} if single_results else {}
    with sale(servers, settings, role_env=role_env, web_workers=web_workers) as running:
        if old_orders:
            history.fill(running.stack.env, old_orders)
        running.open(buyers=buyers, stock=buyers, items=items, poor_percent=poor_percent)
        tokens = _write_scattered(running.stack.log_dir / "tokens", signed) if signed else None
        running.stack.start()
        with synchronous_standby(running) if standby else nullcontext():
            before, bytes_before = usage.cpu_seconds(running), usage.bytes_written(running)
            load_until_settled(running, seconds, buyers, items=items, line_items=line_items, tokens=tokens)
            after, bytes_after = usage.cpu_seconds(running), usage.bytes_written(running)
        paid, span = running.row(PAID_AND_SPAN)
        [in_intake] = running.row(INTAKE_MICROSECONDS)
        if "deadlock detected" in servers.postgres.log.read_text(errors="replace"):
            raise Unsound("PostgreSQL has logged a deadlock.")
    micros = {f"µs/order, {name}": (after[name] - before[name]) / paid * 1e6 for name in after}
    written = {f"bytes/order, {name}": (bytes_after[name] - bytes_before[name]) / paid for name in bytes_after}
    return {
        "paid/s": paid / span,
        "µs/order": sum(micros.values()),
        "µs/order in intake": in_intake,
        **micros,
        **written,
    }


def straight_port_rate(servers: Servers, seconds: int) -> Figures:
    buyers = 1000 * seconds
    with namespace(servers) as env, straight_port.running(env, buyers) as port:
        started = time.monotonic()
        _require_all_accepted(wrk.order(port.url, port.service_key, seconds=seconds, buyers=buyers, connections=32))
        wait_until(lambda: port.paid() == port.accepted(), "the straight port to pay every order")
        rate = port.paid() / (time.monotonic() - started)
        port.check()
    return {"paid/s": rate}


def soak(servers: Servers, minutes: int = 10) -> Figures:
    buyers = BUYERS_PER_SECOND * 60 * minutes
    with sale(servers) as running, ThreadPoolExecutor(1) as background:
        running.open(buyers=buyers, stock=buyers)
        running.stack.start()
        started = time.monotonic()
        loading = background.submit(load_until_settled, running, 60 * minutes, buyers)
        memory = []
        for minute in range(1, minutes + 1):
            time.sleep(started + 60 * minute - 1 - time.monotonic())
            memory.append(usage.product_megabytes(running))
        loading.result()
        rates = [rate for (rate,) in running.orders.execute(PAID_BY_MINUTE)][:minutes]
        paid, span = running.row(PAID_AND_SPAN)
    return {
        "paid/s": paid / span,
        "orders": paid,
        **{f"paid/s, minute {minute}": rate for minute, rate in enumerate(rates, 1)},
        **{f"MB, minute {minute}": megabytes for minute, megabytes in enumerate(memory, 1)},
    }


def load_until_settled(running: Sale, seconds: int, buyers: int, **wrk_options: Any) -> None:
    load = wrk.order(running.stack.url, running.stack.service_key, seconds=seconds, buyers=buyers, **wrk_options)
    _require_all_accepted(load)
    running.wait_until_settled()


def _require_all_accepted(load: wrk.Load) -> None:
    if load.refusals or load.failures:
        raise Unsound(f"Not every order was accepted: {load}")


def _write_scattered(path: Path, tokens: list[str]) -> Path:
    path.write_text("\n".join(random.Random(1).sample(tokens, len(tokens))))
    return path
