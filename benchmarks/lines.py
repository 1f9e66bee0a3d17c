"""Drops and lines: entering, a huge draw, reading one's place, one limit over eight items, and a long history."""

import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks import usage, wrk
from benchmarks.sales import Sale, Unsound, sale
from benchmarks.throughput import BUYERS_PER_SECOND, PAID_AND_SPAN, Figures, load_until_settled
from sandbox.embedded.servers import Servers

READS = Path(__file__).with_name("entry_reads.lua")
ENTRANTS_PER_SECOND = 100_000  # More than can enter, so that none comes twice. They need no account.
IDS_READ = 100_000
DRAW_SECONDS = 120

MAKE_A_RAFFLE = """
    UPDATE goods SET line = 'raffle', starts_at = now() + interval '1 day', secret_seed = gen_random_uuid()::text
"""
# As entering stores them, `entries` for each item.
FILL_THE_RAFFLES = """
    INSERT INTO entries (entry_id, user_id, goods_id, quantity, price, in_draw, created_at)
    SELECT (lpad(to_hex(n), 12, '0') || '7' || right(md5(random()::text), 19))::uuid, 'e' || n,
        id, 1, price, true, now()
    FROM goods, generate_series(1, %(entries)s) AS n
"""
COUNT_THE_ENTRIES = "UPDATE goods SET waiting = %(entries)s, entries_in_draw = %(entries)s, smallest_entry = 1"
# The winners, by the published rule, become the buyers who have accounts.
NAME_THE_WINNERS = """
    WITH list AS MATERIALIZED (
        SELECT encode(sha256(string_agg(entry_id || E'\\n', '' ORDER BY entry_id)::bytea), 'hex') AS hash FROM entries
    ), winners AS (
        SELECT entry_id FROM entries, goods, list
        ORDER BY sha256((secret_seed || ':' || hash || '::' || entry_id)::bytea) LIMIT %(units)s
    )
    UPDATE entries SET user_id = 'b' || number - 1
    FROM (SELECT entry_id, row_number() OVER () AS number FROM winners) AS numbered
    WHERE entries.entry_id = numbered.entry_id
"""
START_SOON = "UPDATE goods SET starts_at = now() + interval '3 s'"
ALL_SERVED = "SELECT bool_and(stock = 0) FROM goods"
SECONDS_TO_THE_LAST = """
    SELECT extract(epoch FROM max(drawn_at - starts_at))::float8,
        extract(epoch FROM (SELECT max(created_at) FROM orders) - max(starts_at))::float8
    FROM goods
"""
SERVED_AND_SECONDS = "SELECT frozen_stock + sold, extract(epoch FROM clock_timestamp() - starts_at)::float8 FROM goods"
MAKE_A_DROP = "INSERT INTO drops (id, name, limit_per_user) VALUES (1, 'Drop', 1); UPDATE goods SET drop_id = 1"
GIVE_A_LONG_HISTORY = """
    INSERT INTO orders (order_sn, user_id, goods_id, quantity, amount, status, created_at, finished_at)
    SELECT (lpad(to_hex(n), 12, '0') || '7' || right(md5(n::text), 19))::uuid, 'b0', 1, 1, 9.90, 3, now(), now()
    FROM generate_series(1, %(orders)s) AS n
"""
PAID_BY_OTHERS = f"{PAID_AND_SPAN} AND user_id <> 'b0'"


def entry_rate(servers: Servers, seconds: int) -> Figures:
    with sale(servers) as running:
        running.open(buyers=1, stock=5000)
        running.orders.execute(MAKE_A_RAFFLE)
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
    """From `startsAt` until the winners' orders are committed. Then `seconds` of reading entries at random."""
    with sale(servers) as running:
        running.open(buyers=units, stock=units)
        _fill_the_raffles(running, entries)
        running.orders.execute(NAME_THE_WINNERS, {"units": units})
        running.stack.start()
        running.orders.execute(START_SOON)
        figures = _watch_the_draw(running, units)
        running.wait_until_settled()
        if running.row(PAID_AND_SPAN)[0] != units:
            raise Unsound("Not every winner has paid.")
        return figures | _read_entries(running, seconds)


def many_draws(servers: Servers, seconds: int, raffles: int = 200, entries: int = 50, units: int = 5) -> Figures:
    """Small raffles that start at the same moment. It takes as long as they do, whatever `seconds` is."""
    with sale(servers) as running:
        running.open(buyers=entries + 1, stock=units, items=raffles)
        _fill_the_raffles(running, entries)
        running.orders.execute("UPDATE entries SET user_id = replace(user_id, 'e', 'b')")
        running.stack.start()
        running.orders.execute(START_SOON)
        give_up_at = time.monotonic() + DRAW_SECONDS
        while not running.row(ALL_SERVED)[0]:
            if time.monotonic() > give_up_at:
                raise Unsound(f"Not every raffle was served within {DRAW_SECONDS} s.")
            time.sleep(0.2)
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


def _fill_the_raffles(running: Sale, entries: int) -> None:
    running.orders.execute(MAKE_A_RAFFLE)
    running.orders.execute(FILL_THE_RAFFLES, {"entries": entries})
    running.orders.execute(COUNT_THE_ENTRIES, {"entries": entries})


def _watch_the_draw(running: Sale, units: int) -> Figures:
    first, megabytes, served, elapsed = 0.0, 0.0, 0, 0.0
    for look in range(DRAW_SECONDS * 20):
        served, elapsed = running.row(SERVED_AND_SECONDS)
        first = first or (elapsed if served else 0.0)
        if look % 20 == 0 or served == units:  # Reading memory costs CPU that the draw needs.
            megabytes = max(megabytes, usage.product_megabytes(running))
        if served == units:
            return {
                "ms to the first winner": first * 1000,
                "ms to the last": elapsed * 1000,
                "MB at most": megabytes,
            }
        time.sleep(0.05)
    raise Unsound(f"Only {served} of {units} winners had an order {elapsed:.0f} s after the start.")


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
