"""Lines as they were stored before draws were sealed, taken through the migration."""

import uuid

import pytest
from django.db import connection
from django.db.migrations.executor import MigrationExecutor

from common.databases import ORDERS, query
from orders.line import draw, serving
from orders.line.entering import EntryRequest, enter
from tests.integration.line.support import entered, field, item, let_the_start_pass, published, sha256

SEED = "5" * 64
OPEN, DRAWN, WAITLIST = 1, 2, 3
COPIED = ("goods", "entries", "entry_key", "drawn_order")

ADD_ITEM = """
    INSERT INTO goods (
        id, name, price, stock, frozen_stock, sold, paused, line, starts_at, secret_seed, drawn_at, waiting,
        entries_in_draw, entries_by_arrival
    ) VALUES (%s, 'Item', 10, %s, 0, 0, false, %s, now() + %s::interval, %s, now() + %s::interval, %s, %s, 1)
"""
ADD_ENTRY = """
    INSERT INTO entries (entry_id, user_id, goods_id, quantity, turn, idempotency_key, created_at)
    VALUES (%s, %s, %s, 1, %s, %s, now())
"""


def key(entry_id):
    return sha256(f"{SEED}:{entry_id}")


def add_entries(cursor, goods_id, drawn, arrivals):
    line = sorted((str(uuid.uuid4()) for _ in range(drawn)), key=key) + [str(uuid.uuid4()) for _ in range(arrivals)]
    turns = [-(2**63) + (int(key(entry_id)[:16], 16) >> 1) for entry_id in line[:drawn]] + [*range(1, arrivals + 1)]
    for entry_id, turn in sorted(zip(line, turns, strict=True)):
        cursor.execute(ADD_ENTRY, [entry_id, f"buyer of {entry_id}", goods_id, turn, "k"])
    return line


@pytest.fixture
def lines():
    """Migrates a schema of its own, and copies the result to where the product reads."""
    with connection.cursor() as cursor:
        cursor.execute("CREATE SCHEMA stored; SET search_path = stored")
        try:
            MigrationExecutor(connection).migrate([("orders", "0009_dead_letter_compression")])
            cursor.execute(ADD_ITEM, [OPEN, 2, "raffle", "1 hour", SEED, None, 30, 30])
            cursor.execute(ADD_ITEM, [DRAWN, 0, "raffle", "-1 hour", SEED, "-1 hour", 251, 250])
            cursor.execute(ADD_ITEM, [WAITLIST, 1, "waitlist", None, None, None, 1, 0])
            cursor.execute(f"UPDATE goods SET entries_by_arrival = 0 WHERE id = {OPEN}")
            made = {
                id: add_entries(cursor, id, *n) for id, n in {OPEN: (30, 0), DRAWN: (250, 1), WAITLIST: (0, 1)}.items()
            }
            MigrationExecutor(connection).migrate([("orders", "0010_items_and_sealed_draws")])
            for table in COPIED:
                cursor.execute(f"INSERT INTO public.{table} TABLE {table}")
        finally:
            cursor.execute("RESET search_path; DROP SCHEMA stored CASCADE")
    return made


def test_an_open_raffle_is_drawn_by_its_old_rule_and_other_lines_keep_their_order(lines):
    everyone = sorted(lines[OPEN] + entered("after the upgrade"), key=key)
    let_the_start_pass()
    serving.move_lines()

    assert (published(OPEN), item(OPEN).entries_hash, item(OPEN).draw_rule) == (everyone, None, "unsealed")
    assert field("status", everyone) == ["served"] * 2 + ["waiting"] * 29
    assert published(DRAWN) == lines[DRAWN][:250]
    assert draw.drawn_entries(item(DRAWN), lines[DRAWN][149], 3).entry_ids == lines[DRAWN][150:153]
    assert field("position", lines[DRAWN]) == list(range(1, 252))
    [served] = lines[WAITLIST]
    [again] = enter([EntryRequest(WAITLIST, f"buyer of {served}", idempotency_key="k")])
    assert (again["entryId"], again["status"], again["position"], again["price"]) == (served, "served", 1, "10.00")
    assert query(ORDERS, "SELECT count(*) FROM orders") == [(3,)]
