"""The draw, what may change around it, and what a long line costs."""

import itertools
import re
import subprocess
from datetime import timedelta

import pytest

from common.databases import ORDERS, query
from common.refusals import Refusal
from orders.items import catalog
from orders.items.item_documents import item_document
from orders.line import draw, leaving, places, serving
from orders.line.documents import read_entries
from orders.line.entering import EntryRequest, enter
from orders.models import Entry, Order
from orders.taking.intake import place_orders
from tests.harness import wait_until
from tests.integration.by_hand import order_for
from tests.integration.line.support import (
    TABLES,
    at_once,
    buyers,
    by_the_rule,
    entered,
    events_written,
    field,
    in_drawn_order,
    in_hours,
    item,
    let_the_start_pass,
    published,
    raffle,
    rows_read_by,
    sha256,
    told,
    until_decided,
    waitlist,
    withdraw,
)


@pytest.fixture(params=["small", "large"])
def of_either_size(request, monkeypatch):
    if request.param == "large":
        monkeypatch.setattr(draw, "SMALL_RAFFLE", -1)


def test_nothing_of_the_draw_shows_before_it():
    raffle()
    line = entered("ann", "bob")
    serving.move_lines()

    document = item_document(item())
    assert (document["drawRule"], document["drawSeed"], document["entriesHash"]) == ("sealed", None, None)
    assert document["drawCommitment"] == sha256(item().secret_seed)
    assert field("position", line) == field("ahead", line) == [None, None]
    with pytest.raises(Refusal, match="no draw"):
        published()


@pytest.mark.usefixtures("of_either_size")
def test_winners_and_positions_follow_the_published_rule(monkeypatch):
    monkeypatch.setattr(draw, "HASHED_AT_ONCE", 64)
    monkeypatch.setattr(places, "ROWS_PLACED_AT_ONCE", 1)
    raffle(stock=20)
    withdrawn, leaves_later, *others = entered(*buyers(500))
    withdraw([withdrawn])
    let_the_start_pass()
    withdraw([leaves_later])
    late = entered("late")
    assert field("position", late) == [None]

    serving.move_lines()

    drawn = in_drawn_order([leaves_later, *others])
    assert published() == drawn
    assert draw.drawn_entries(item(), drawn[9], 5) == (drawn[10:15], True)
    assert field("position", [*drawn, *late, *entered("later"), withdrawn]) == [*range(1, 502), None]
    drawn.remove(leaves_later)
    assert field("status", drawn) == ["served"] * 20 + ["waiting"] * 478
    assert told(place_orders([order_for(1, "script")])) == ["entry_required"]


@pytest.mark.usefixtures("of_either_size")
def test_workers_that_serve_at_once_give_one_order_for_each_entry_in_the_drawn_order(monkeypatch):
    monkeypatch.setattr(serving, "SERVED_AT_ONCE", 7)
    raffle(stock=60)
    line = entered(*buyers(100))
    let_the_start_pass()

    at_once(*[serving.move_lines] * 3)

    drawn = in_drawn_order(line)
    assert field("status", drawn) == ["served"] * 60 + ["waiting"] * 40
    assert sorted(field("orderSn", drawn[:60])) == sorted(map(str, Order.objects.values_list("pk", flat=True)))


def test_a_dump_from_before_the_close_does_not_tell_the_order(databases):
    raffle(stock=0)
    line = entered(*buyers(60), "insider")
    pg_dump = [databases.servers.postgres.programs / "pg_dump", "--data-only"]
    dump = subprocess.check_output([*pg_dump, databases.env["SECKILL_ORDERS_DATABASE_URL"]], text=True)
    [seed] = {text for text in re.findall("[0-9a-f]{64}", dump) if sha256(text) == item().draw_commitment}
    dumped = re.findall(r"^([0-9a-f-]{36})\t", dump, re.MULTILINE)
    assert sorted(dumped) == sorted(line)

    for _ in range(5):
        withdraw(line[-1:])
        assert entered("insider") == line[-1:]
    last = entered("last")
    let_the_start_pass()
    serving.move_lines()

    assert published() == by_the_rule(dumped + last, seed)
    drawn = [entry_id for entry_id in published() if entry_id not in last]
    for foreseen in (dumped, by_the_rule(dumped, seed), sorted(dumped, key=lambda each: sha256(f"{seed}:{each}"))):
        # In two unrelated orders, about one pair of neighbours is the same, and twelve are once in a billion draws.
        assert len(set(itertools.pairwise(foreseen)) & set(itertools.pairwise(drawn))) < 12


def test_a_worker_that_comes_late_to_seal_does_not_turn_away_the_one_that_sealed(databases, monkeypatch):
    raffle()
    line = entered("ann")
    let_the_start_pass()
    sort = draw._sort_unlocked
    monkeypatch.setattr(draw, "SMALL_RAFFLE", 0)
    with databases.connect("orders") as late, late.transaction():

        def sort_and_be_followed(step, raffle):
            is_done = sort(step, raffle)
            late.execute(draw.PREPARE_TO_SORT.split(";")[-1], {"id": 1, "step": "_seal"})
            return is_done

        monkeypatch.setattr(draw, "_sort_unlocked", sort_and_be_followed)
        serving.move_lines()

    assert field("status", line) == ["served"]


def test_an_entry_that_returns_has_the_new_terms_and_an_event_and_none_returns_after_the_close(settings):
    settings.ORDER_EVENTS = True
    raffle(stock=0)
    first = entered("ann", idempotency_key="first")
    withdraw(first)
    assert told(enter([EntryRequest(1, "ann", idempotency_key="first")])) == ["cancelled"]

    assert entered("ann", "ann", quantity=2, reference="again") == first * 2

    [entry] = read_entries(first).values()
    assert (entry["quantity"], entry["reference"], entry["cancelledBy"]) == (2, "again", None)
    withdraw(first)
    let_the_start_pass()
    late = entered("ann")
    serving.move_lines()
    serving.move_lines()
    assert (late != first, published(), field("position", late)) == (True, [], [1])
    assert [(event["type"], event["version"]) for event in events_written()] == [
        ("entry.cancelled", 2),
        ("entry.waiting", 3),
        ("entry.cancelled", 4),
        ("item.drawn", 1),
    ]
    assert events_written()[-1]["item"]["drawSeed"] == item().secret_seed


def test_an_entry_that_staff_cancelled_as_fake_cannot_come_back_in_any_size():
    catalog.save_drop(7, {"name": "Shoe"})
    raffle(1, drop_id=7)
    raffle(2, drop_id=7)
    fake, by_phone, hiding = entered("bot", "ann", "sly bot")
    withdraw([hiding])

    assert leaving.cancel_as_staff(hiding, "sam", None, bar=True)
    assert leaving.cancel_as_staff(fake, "sam", "One of 40 accounts.", bar=True)
    assert leaving.cancel_as_staff(by_phone, "sam", None, bar=False)
    assert not leaving.cancel_as_staff(fake, "kim", "Again.", bar=True)

    again = enter([EntryRequest(1, "bot"), EntryRequest(2, "bot"), EntryRequest(1, "sly bot"), EntryRequest(1, "ann")])
    assert told(again) == ["invalid_state"] * 3 + ["waiting"]
    shown = read_entries([fake])[fake]
    assert (shown["cancelledBy"], shown["reason"], shown["barred"]) == ("staff", "One of 40 accounts.", True)
    assert (Entry.objects.get(pk=fake).cancelled_by_name, "sam" in shown.values()) == ("sam", False)


@pytest.mark.parametrize("clock_ahead", [0, 20])
def test_a_raffle_is_called_off_by_ending_it_now(clock_ahead):
    raffle()
    line = entered("ann", "bob")

    for _ in range(2):
        catalog.save_item(1, {"ends_at": in_hours(0) + timedelta(seconds=clock_ahead)})
    assert told(enter([EntryRequest(1, "late")])) == ["sale_ended"]
    with pytest.raises(Refusal, match="still being ended"):
        catalog.save_item(1, {"ends_at": None})
    query(ORDERS, "UPDATE goods SET starts_at = ends_at")
    serving.move_lines()

    assert field("reason", line) == ["The raffle was called off."] * 2
    assert (item_document(item())["calledOff"], item().draw_seed, item().stock) == (True, None, 10)
    assert not draw.overdue(in_hours(1)).exists()
    catalog.save_item(1, {"line": None, "ends_at": None})
    assert told(place_orders([order_for(1, "ann")])) == ["pending"]


def test_a_line_is_served_in_order_past_the_entries_that_were_placed_with_the_draw(monkeypatch):
    monkeypatch.setattr(places, "ROWS_PLACED_AT_ONCE", 1)
    raffle(stock=1)
    pairs = entered(*buyers(350), quantity=2)
    single = entered("single")
    let_the_start_pass()
    late = entered("late")

    serving.move_lines()
    assert field("status", single + late) == ["served", "waiting"]

    catalog.restock(1, 500)
    serving.move_lines()
    drawn = [entry_id for entry_id in in_drawn_order(pairs + single) if entry_id not in single]
    assert field("status", drawn + late) == ["served"] * 250 + ["waiting"] * 101
    assert field("ahead", drawn[250:]) == list(range(100))


def test_a_draw_that_is_held_up_holds_up_no_line(monkeypatch):
    raffle(1)
    waitlist(2)
    let_the_start_pass()
    served_meanwhile = []

    def slow_draw(goods_id, signature_of):
        entry = entered("ann", goods_id=2)
        served_meanwhile.append(wait_until(lambda: field("status", entry) == ["served"]))

    monkeypatch.setattr(draw, "draw", slow_draw)
    serving.move_lines()

    assert served_meanwhile == [True]


@pytest.mark.parametrize(("module", "statement"), [(draw, "SEAL"), (places, "PLACE_MORE"), (leaving, "FINISH")])
@pytest.mark.usefixtures("of_either_size")
def test_a_worker_that_dies_in_the_middle_leaves_the_draw_to_the_next(monkeypatch, module, statement):
    raffle(stock=5)
    line = entered(*buyers(80))
    let_the_start_pass()
    with monkeypatch.context() as dying:
        dying.setattr(module, statement, f"{getattr(module, statement)}; SELECT pg_terminate_backend(pg_backend_pid())")
        serving.move_lines()
    assert not Order.objects.exists()

    serving.move_lines()

    drawn = in_drawn_order(line)
    assert field("status", drawn) == ["served"] * 5 + ["waiting"] * 75
    assert field("position", drawn) == list(range(1, 81))
    assert Order.objects.count() == 5


@pytest.mark.usefixtures("of_either_size")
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
        (False, {"ends_at": in_hours(0.5)}, "must end after it starts"),
        (True, {"ends_at": in_hours(-1)}, "must end after it starts"),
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

    assert told(place_orders([order_for(1, "bob")])) == ["pending"]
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
    assert 0 < Entry.objects.filter(goods=1).exclude(position=None).count() < len(line)
    read_entries(last)  # Steps over the index entries that serving left dead.
    deep = rows_read_by(read_entries, last)
    small = entered("small", "smaller")
    catalog.restock(1, 1)
    serving.move_lines()  # Has to look at every drawn entry once, before a late one can have the unit.
    catalog.restock(1, 1)

    costs = {
        "read deep in the draw": deep,
        "read": rows_read_by(read_entries, last),
        "enter": rows_read_by(entered, "newcomer", "0-1"),
        "serve": rows_read_by(serving.move_lines),
        "cancel": rows_read_by(withdraw, last),
        "page": rows_read_by(draw.drawn_entries, item(), published()[4000], 100),
    }

    assert field("status", small) == ["served"] * 2
    assert {step: rows for step, rows in costs.items() if not 0 < rows < 400} == {}
