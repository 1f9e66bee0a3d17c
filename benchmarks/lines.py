"""Drops and lines: entering, a huge draw, reading one's place, one limit over eight items, and a long history."""

import subprocess
import threading
import time
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import httpx
import psutil

from benchmarks import usage, wrk
from benchmarks.sales import Sale, Unsound, sale, wait_until
from benchmarks.throughput import BUYERS_PER_SECOND, PAID_AND_SPAN, Figures, load_until_settled
from sandbox.embedded.process import Process
from sandbox.embedded.servers import Servers

READS = Path(__file__).with_name("entry_reads.lua")
ENTRANTS_PER_SECOND = 100_000  # More than can enter, so that none comes twice. They need no account.
IDS_READ = 100_000
DRAW_SECONDS = 120
LOOK_SECONDS = 0.05  # Between two looks at a draw, and between two orders for the other item.

MAKE_A_RAFFLE = """
    UPDATE goods SET line = 'raffle', starts_at = now() + interval '1 day', secret_seed = gen_random_uuid()::text
    WHERE id <= %(raffles)s
"""
# As entering stores them, `entries` for each item.
FILL_THE_RAFFLES = """
    INSERT INTO entries (entry_id, user_id, goods_id, quantity, price, in_draw, created_at)
    SELECT (lpad(to_hex(n), 12, '0') || '7' || right(md5(random()::text), 19))::uuid, 'e' || n,
        id, 1, price, true, now()
    FROM goods, generate_series(1, %(entries)s) AS n WHERE line = 'raffle'
"""
COUNT_THE_ENTRIES = """
    UPDATE goods SET waiting = %(entries)s, entries_in_draw = %(entries)s, smallest_entry = 1 WHERE line = 'raffle'
"""
# The winners, by the published rule, become the buyers who have accounts.
NAME_THE_WINNERS = """
    WITH list AS MATERIALIZED (
        SELECT encode(sha256(string_agg(entry_id || E'\\n', '' ORDER BY entry_id)::bytea), 'hex') AS hash FROM entries
    ), winners AS (
        SELECT entry_id FROM entries JOIN goods ON id = goods_id, list
        ORDER BY sha256((secret_seed || ':' || hash || '::' || entry_id)::bytea) LIMIT %(units)s
    )
    UPDATE entries SET user_id = 'b' || number - 1
    FROM (SELECT entry_id, row_number() OVER () AS number FROM winners) AS numbered
    WHERE entries.entry_id = numbered.entry_id
"""
START_SOON = "UPDATE goods SET starts_at = now() + interval '2 s' WHERE line = 'raffle'"
ALL_SERVED = "SELECT bool_and(stock = 0) FROM goods"
SECONDS_TO_THE_LAST = """
    SELECT extract(epoch FROM max(drawn_at - starts_at))::float8 AS drawn,
        extract(epoch FROM (SELECT max(created_at) FROM orders) - max(starts_at))::float8 AS served
    FROM goods
"""
SERVED_AND_SECONDS = """
    SELECT frozen_stock + sold, extract(epoch FROM clock_timestamp() - starts_at)::float8 FROM goods WHERE id = 1
"""
SOLD_DURING_THE_DRAW = """
    SELECT count(*) FROM orders AS o, goods AS g
    WHERE g.id = 1 AND o.goods_id = 2 AND o.created_at >= g.starts_at AND o.paid_at <= g.drawn_at
"""
MAKE_A_DROP = "INSERT INTO drops (id, name, limit_per_user) VALUES (1, 'Drop', 1); UPDATE goods SET drop_id = 1"
GIVE_A_LONG_HISTORY = """
    INSERT INTO orders (order_sn, user_id, goods_id, quantity, price, amount, status, created_at, finished_at)
    SELECT (lpad(to_hex(n), 12, '0') || '7' || right(md5(n::text), 19))::uuid, 'b0', 1, 1, 9.90, 9.90, 3,
        now(), now()
    FROM generate_series(1, %(orders)s) AS n
"""
PAID_BY_OTHERS = f"{PAID_AND_SPAN} AND user_id <> 'b0'"


def entry_rate(servers: Servers, seconds: int) -> Figures:
    with sale(servers) as running:
        running.open(buyers=1, stock=5000)
        running.orders.execute(MAKE_A_RAFFLE, {"raffles": 1})
        running.stack.start()
        before = usage.cpu_seconds(running)
        url, buyers = f"{running.stack.url}/api/entries", ENTRANTS_PER_SECOND * seconds
        load = wrk.order(url, running.stack.service_key, seconds=seconds, buyers=buyers)
        cpu = sum(usage.cpu_seconds(running).values()) - sum(before.values())
        [stored] = running.row("SELECT count(*) FROM entries")
        if load.refusals or load.failures or stored < load.answers:
            raise Unsound(f"Not every entry was accepted and stored: {load}, and {stored} stored")
    return {"entries/s": load.rate, "µs/entry": cpu / stored * 1e6}


def draw(servers: Servers, seconds: int, entries: int, units: int = 5000) -> Figures:
    """From `startsAt` until the winners' orders are committed, while item 2 sells. Then `seconds` of random reads."""
    with sale(servers) as running, ThreadPoolExecutor(1) as background:
        running.open(buyers=2 * units, stock=units, items=2)
        fill_the_raffles(running, 1, entries)
        running.orders.execute(NAME_THE_WINNERS, {"units": units})
        running.stack.start()
        running.orders.execute(START_SOON)
        is_over = threading.Event()
        waits = background.submit(_buy_the_other_item, running, range(units, 2 * units), is_over)
        try:
            figures = _watch_the_draw(running, units)
        finally:
            is_over.set()
        slowest = max(waits.result())
        running.wait_until_settled()
        if running.row(f"{PAID_AND_SPAN} AND goods_id = 1")[0] != units:
            raise Unsound("Not every winner has paid.")
        return figures | {
            "entries/s up to the first winner": entries / figures["ms to the first winner"] * 1000,
            "other orders paid during the draw": running.row(SOLD_DURING_THE_DRAW)[0],
            "ms to pay the slowest other order": slowest * 1000,
            **_read_entries(running, max(1, seconds)),
        }


def many_draws(servers: Servers, seconds: int, raffles: int = 200, entries: int = 50, units: int = 5) -> Figures:
    """Small raffles that start at the same moment. It takes as long as they do, whatever `seconds` is."""
    with sale(servers) as running:
        running.open(buyers=entries + 1, stock=units, items=raffles)
        fill_the_raffles(running, raffles, entries)
        running.orders.execute("UPDATE entries SET user_id = replace(user_id, 'e', 'b')")
        running.stack.start()
        running.orders.execute(START_SOON)
        wait_until(lambda: running.row(ALL_SERVED)[0], "every raffle to be served", DRAW_SECONDS)
        running.wait_until_settled()
        drawn, served = running.row(SECONDS_TO_THE_LAST)
    return {"ms to the last draw": drawn * 1000, "ms to the last winner": served * 1000}


def drop_rate(servers: Servers, seconds: int) -> Figures:
    buyers = BUYERS_PER_SECOND * seconds
    with sale(servers) as running:
        running.open(buyers=buyers, stock=buyers, items=8)
        running.orders.execute(MAKE_A_DROP)
        running.stack.start()
        load_until_settled(running, seconds, buyers, items=8)
        paid, span = running.row(PAID_AND_SPAN)
    return {"paid/s": paid / span}


def beside_a_long_history(servers: Servers, seconds: int, orders: int = 100_000) -> Figures:
    """The others' rate, while one buyer with that many closed orders keeps ordering on 16 connections."""
    buyers = BUYERS_PER_SECOND * seconds
    with sale(servers) as running, ThreadPoolExecutor(1) as background:
        running.orders.execute(GIVE_A_LONG_HISTORY, {"orders": orders})
        running.open(buyers=buyers, stock=buyers)
        stack = running.stack
        stack.start()
        one_buyer = background.submit(
            wrk.order, stack.url, stack.service_key, seconds=seconds, buyers=1, connections=16, keyed=False
        )
        others = wrk.order(stack.url, stack.service_key, seconds=seconds, buyers=buyers)
        running.wait_until_settled()
        paid, span = running.row(PAID_BY_OTHERS)
        return {
            "paid/s": paid / span,
            "others turned away": others.refusals + others.failures,
            "answers/s to that buyer": one_buyer.result().rate,
        }


def fill_the_raffles(running: Sale, raffles: int, entries: int) -> None:
    running.orders.execute(MAKE_A_RAFFLE, {"raffles": raffles})
    running.orders.execute(FILL_THE_RAFFLES, {"entries": entries})
    running.orders.execute(COUNT_THE_ENTRIES, {"entries": entries})


def _watch_the_draw(running: Sale, units: int) -> Figures:
    first, served, elapsed = 0.0, 0, 0.0
    roles, database = [], []  # The first look comes before the start.
    for look in range(round(DRAW_SECONDS / LOOK_SECONDS)):
        served, elapsed = running.row(SERVED_AND_SECONDS)
        first = first or (elapsed if served else 0.0)
        if look % 4 == 0:  # Reading memory costs CPU that the draw needs.
            roles.append(_unshared_megabytes(running.stack.processes.values()))
            database.append(_unshared_megabytes([running.servers.postgres.process]))
        if served == units:
            return {
                "ms to the first winner": first * 1000,
                "ms to the last": elapsed * 1000,
                "MB more, roles": max(roles) - roles[0],
                "MB more, PostgreSQL": max(database) - database[0],
            }
        time.sleep(LOOK_SECONDS)
    raise Unsound(f"Only {served} of {units} winners had an order {elapsed:.0f} s after the start.")


def _unshared_megabytes(processes: Iterable[Process | None]) -> float:
    """Without files and shared buffers. It is far cheaper to read than the proportional set size."""
    total = 0
    for member in (member for process in processes for member in usage.family(process)):
        with suppress(psutil.NoSuchProcess):
            memory = member.memory_info()
            total += memory.rss - memory.shared
    return total / 1e6


def _buy_the_other_item(running: Sale, buyers: Iterable[int], is_over: threading.Event) -> list[float]:
    """One order after another. Returns the seconds from each request until its order was seen paid."""
    waits = []
    headers = {"Authorization": f"Bearer {running.stack.service_key}"}
    with httpx.Client(base_url=running.stack.url, headers=headers, timeout=DRAW_SECONDS, trust_env=False) as client:
        for buyer in buyers:
            began = time.monotonic()
            order = client.post("/api/orders", json={"goodsId": 2, "userId": f"b{buyer}"}).raise_for_status().json()
            if client.get(f"/api/orders/{order['orderSn']}?wait=30").json().get("status") != "paid":
                raise Unsound("An order for the other item was not paid within 30 s.")
            waits.append(time.monotonic() - began)
            if is_over.wait(LOOK_SECONDS):
                break
    return waits


def _read_entries(running: Sale, seconds: int) -> Figures:
    ids = running.stack.log_dir / "entry_ids"
    rows = running.orders.execute("SELECT entry_id FROM entries ORDER BY random() LIMIT %s", [IDS_READ])
    ids.write_text("".join(f"{entry_id}\n" for (entry_id,) in rows))
    options = ["-t1", "-c256", f"-d{seconds}s", "--timeout=30s", f"-s{READS}"]
    before = usage.cpu_seconds(running)
    command = ["wrk", *options, running.stack.url, "--", running.stack.service_key, str(ids)]
    answers, failed, span = map(float, subprocess.check_output(command, timeout=seconds + 60).split()[-3:])
    after = usage.cpu_seconds(running)
    if failed:
        raise Unsound(f"{failed:.0f} reads failed.")
    micros = {f"µs/read, {name}": (after[name] - before[name]) / answers * 1e6 for name in ("PostgreSQL", "web")}
    return {"reads/s": answers / span, **micros}
