"""The draw, what may change around it, and what a long line costs."""

import hashlib
from datetime import timedelta

import pytest

from common.databases import ORDERS, query
from common.refusals import Refusal
from orders import catalog
from orders.intake import OrderRequest, place_orders
from orders.item_documents import item_document
from orders.line import draw, leaving, serving
from orders.line.documents import read_entries
from orders.line.entering import EntryRequest, enter
from orders.models import Entry, Order
from tests.harness import wait_until
from tests.integration.line.support import (
    TABLES,
    at_once,
    buyers,
    entered,
    field,
    in_drawn_order,
    in_hours,
    item,
    let_the_start_pass,
    raffle,
    rows_read_by,
    told,
    until_decided,
    waitlist,
)


def published(goods_id=1):
    return draw.drawn_entries(item(goods_id), None, 100_000).entry_ids


def test_nothing_of_the_draw_shows_before_it():
    raffle()
    line = entered("ann", "bob")
    serving.move_lines()

    document = item_document(item())
    assert document["drawSeed"] is None
    assert document["drawCommitment"] == hashlib.sha256(item().secret_seed.encode()).hexdigest()
    assert field("position", line) == field("ahead", line) == [None, None]
    with pytest.raises(Refusal, match="no draw"):
        published()


def test_winners_and_positions_follow_the_published_rule(monkeypatch):
    monkeypatch.setattr(draw, "ENTRIES_PER_STATEMENT", 100)
    raffle(stock=20)
    withdrawn, leaves_later, *others = entered(*buyers(500))
    leaving.cancel([withdrawn])
    let_the_start_pass()
    leaving.cancel([leaves_later])
    late = entered("late")
    assert field("position", late) == [None]

    serving.move_lines()

    drawn = in_drawn_order([leaves_later, *others])
    assert published() == drawn
    assert draw.drawn_entries(item(), drawn[9], 5) == (drawn[10:15], True)
    assert field("position", [*drawn, *late, *entered("later"), withdrawn]) == [*range(1, 502), None]
    drawn.remove(leaves_later)
    assert field("status", drawn) == ["served"] * 20 + ["waiting"] * 478
    assert told(place_orders([OrderRequest(1, "script")])) == ["entry_required"]


def test_workers_that_serve_at_once_give_one_order_for_each_entry_in_the_drawn_order(monkeypatch):
    monkeypatch.setattr(serving, "READ_HEAD", serving.READ_HEAD.replace("500", "7"))
    raffle(stock=60)
    line = entered(*buyers(100))
    let_the_start_pass()

    at_once(*[serving.move_lines] * 3)

    drawn = in_drawn_order(line)
    assert field("status", drawn) == ["served"] * 60 + ["waiting"] * 40
    assert sorted(field("orderSn", drawn[:60])) == sorted(map(str, Order.objects.values_list("pk", flat=True)))


@pytest.mark.parametrize(("module", "step"), [(draw, "_publish"), (serving, "finish")])
def test_a_worker_that_dies_in_the_middle_leaves_the_draw_to_the_next(monkeypatch, module, step):
    raffle(stock=5)
    line = entered(*buyers(80))
    let_the_start_pass()
    with monkeypatch.context() as dying:
        dying.setattr(module, step, lambda *arguments: query(ORDERS, "SELECT pg_terminate_backend(pg_backend_pid())"))
        serving.move_lines()
    assert not Order.objects.exists()

    serving.move_lines()

    drawn = in_drawn_order(line)
    assert field("status", drawn) == ["served"] * 5 + ["waiting"] * 75
    assert field("position", drawn) == list(range(1, 81))
    assert Order.objects.count() == 5


def test_an_entry_that_races_the_start_is_in_the_draw_or_behind_it():
    raffle(stock=3)
    entered("early")
    catalog.save_item(1, {"starts_at": in_hours(0) + timedelta(seconds=0.4)})

    def keep_entering(prefix):
        made = []
        while not (made and made[-1]["position"]):
            made.append(until_decided(enter, EntryRequest(1, f"{prefix}{len(made)}")))
        return made

    def work():
        wait_until(lambda: serving.move_lines() or item().drawn_at)

    first, second, _ = at_once(lambda: keep_entering("a"), lambda: keep_entering("b"), work)

    assert Entry.objects.count() == len(first) + len(second) + 1
    in_time = [str(pk) for pk in Entry.objects.filter(created_at__lt=item().starts_at).values_list("pk", flat=True)]
    everyone = [str(pk) for pk in Entry.objects.values_list("pk", flat=True)]
    assert published() == in_drawn_order(in_time)
    assert field("position", published()) == list(range(1, len(in_time) + 1))
    assert sorted(field("position", everyone)) == list(range(1, len(everyone) + 1))


@pytest.mark.parametrize(
    ("drawn", "terms", "why"),
    [
        (False, {"starts_at": None}, "needs a start"),
        (False, {"starts_at": in_hours(-1)}, "earlier than its entries"),
        (False, {"line": "waitlist"}, "line cannot change"),
        (False, {"line": None}, "line cannot change"),
        (False, {"drop_id": 7}, "drop cannot change"),
        (True, {"starts_at": in_hours(5)}, "start has passed"),
        (True, {"line": None}, "line cannot change"),
    ],
)
def test_a_change_that_would_spoil_the_draw_is_refused_and_loses_no_entry(drawn, terms, why):
    catalog.save_drop(7, {"name": "Shoe"})
    raffle(stock=0)
    line = entered("ann", "bob")
    commitment = item().draw_commitment
    if drawn:
        let_the_start_pass()
        serving.move_lines()

    with pytest.raises(Refusal, match=why):
        catalog.save_item(1, terms)

    assert field("status", line) == ["waiting"] * 2
    assert item().draw_commitment == commitment


def test_a_raffle_can_be_postponed_and_what_it_leaves_over_sold_directly():
    raffle(stock=2)
    line = entered("ann")
    commitment = item().draw_commitment
    catalog.save_item(1, {"starts_at": in_hours(3), "name": "Later"})
    let_the_start_pass()
    serving.move_lines()

    catalog.save_item(1, {"line": None})

    assert told(place_orders([OrderRequest(1, "bob")])) == ["pending"]
    assert (published(), field("position", line), item().draw_commitment) == (line, [1], commitment)
    with pytest.raises(Refusal, match="cannot become a raffle"):
        catalog.save_item(1, {"line": "raffle"})


def test_a_published_seed_is_never_used_again():
    raffle(starts_at=in_hours(-1))
    serving.move_lines()
    known = item().draw_seed

    catalog.save_item(1, {"starts_at": in_hours(1)})

    assert known
    assert (item().draw_seed, item().secret_seed == known) == (None, False)


@pytest.fixture
def stale_statistics():
    """Taken when an earlier sale's entries had all been served."""
    waitlist(9)
    entered(*buyers(5), goods_id=9)
    serving.move_lines()
    for table in TABLES:
        query(ORDERS, f"ALTER TABLE {table} SET (autovacuum_enabled = off)")
        query(ORDERS, f"VACUUM (FULL, ANALYZE) {table}")
    yield
    for table in TABLES:
        query(ORDERS, f"ALTER TABLE {table} RESET (autovacuum_enabled)")


@pytest.mark.usefixtures("stale_statistics")
def test_no_step_reads_a_long_line():
    raffle(stock=600)
    line = [entry for part in range(8) for entry in entered(*buyers(1000, f"{part}-"), quantity=2)]
    let_the_start_pass()
    serving.move_lines()
    last = in_drawn_order(line)[-1:]
    small = entered("small")
    read_entries(last)  # Steps over the index entries that serving left dead.
    catalog.restock(1, 1)

    costs = {
        "read": rows_read_by(read_entries, last),
        "enter": rows_read_by(entered, "newcomer", "0-1"),
        "serve": rows_read_by(serving.move_lines),
        "cancel": rows_read_by(leaving.cancel, last),
        "page": rows_read_by(draw.drawn_entries, item(), published()[4000], 100),
    }

    assert field("status", small) == ["served"]
    assert {step: rows for step, rows in costs.items() if not 0 < rows < 400} == {}
