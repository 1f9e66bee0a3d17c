"""The one page of a drop."""

from datetime import UTC, datetime
from decimal import Decimal

import pytest

from operations.audit import audit
from orders import catalog
from orders.line import serving
from orders.models import Drop, Goods
from tests.integration.admin.support import ITEMS, form_of, log, notices
from tests.integration.line.support import entered, field

DROPS = "/admin/orders/drop/"
ADD, DROP = f"{DROPS}add/", f"{DROPS}1/change/"
START = datetime(2040, 1, 1, 9, tzinfo=UTC)
RAFFLE = {"name": "Runner", "price": "180", "line": "raffle", "starts_at_0": "2040-01-01", "starts_at_1": "09:00"}


def sizes(*names, **more):
    rows = {f"size{n}-{key}": value for n, name in enumerate(names, 1) for key, value in (("size", name), ("stock", n))}
    return rows | {name.replace("_", "-"): value for name, value in more.items()}


def stored(*names):
    return list(Goods.objects.order_by("id").values_list(*names, flat=len(names) == 1))


@pytest.fixture
def runner(operator):
    operator.edit(ADD, **RAFFLE, **sizes("42", "43", size2_sku="R-43"), limit_per_user=1, pay_within_seconds=86400)


def test_a_raffle_is_set_up_with_its_sizes(operator, runner):
    assert list(Drop.objects.values_list("id", "name", "limit_per_user")) == [(1, "Runner", 1)]
    assert stored("name", "sku", "stock") == [("Runner, 42", None, 1), ("Runner, 43", "R-43", 2)]
    shared = ("drop_id", "price", "line", "starts_at", "pay_within_seconds", "paused", "listed")
    assert set(stored(*shared)) == {(1, 180, "raffle", START, 86400, False, True)}
    assert log() == ["Added. New sizes: Runner, 42; Runner, 43."]
    assert operator.listed(DROPS, q="run") == ["1: Runner"]
    assert operator.listed(ITEMS, drop_id=1) == ["1: Runner, 42", "2: Runner, 43"]
    assert audit().balanced


def test_a_second_click_adds_neither_a_drop_nor_a_size(operator):
    for url, fields, cause in ((ADD, RAFFLE | sizes("42"), "already exists"), (DROP, sizes("43"), "already has")):
        opened = operator.get(url)
        operator.confirm(url, opened, **fields)
        assert cause in operator.confirm(url, opened, **fields).text
    assert (Drop.objects.count(), stored("name")) == (1, ["Runner, 42", "Runner, 43"])


def test_a_mistake_creates_nothing_and_keeps_the_table(operator):
    for wrong, cause in [
        ({"size2-stock": ""}, "A row of the new sizes has a mistake."),
        ({"size2-size": "42"}, "already has “Runner, 42”"),
        ({"size1-sku": "R", "size2-sku": "R"}, "belongs to item"),
        ({"price": ""}, "The new sizes need a price."),
        ({"starts_at_0": "", "starts_at_1": ""}, "A raffle needs a start"),
    ]:
        refused = operator.edit(ADD, **RAFFLE | sizes("42", "43") | wrong)
        assert cause in refused.text
        assert form_of(refused)["size1-size"] == ["42"]
    assert "Add a size below." in operator.edit(ADD, **RAFFLE).text
    assert (Drop.objects.count(), Goods.objects.count()) == (0, 0)


def test_a_stale_page_postpones_all_sizes_and_undoes_nothing(operator, runner):
    opened = operator.get(DROP)
    catalog.save_drop(1, {"limit_per_user": 2}, for_all={"paused": True, "listed": False})
    catalog.save_item(2, {"price": Decimal(190)})

    operator.confirm(DROP, opened, starts_at_0="2040-01-08", **sizes("44"))

    assert set(stored("starts_at", "paused", "listed", "line")) == {(START.replace(day=8), True, False, "raffle")}
    assert (stored("price"), Drop.objects.get().limit_per_user) == ([180, 190, 180], 2)
    postponed = "Starts at: 2040-01-01 09:00:00 UTC → 2040-01-08 09:00:00 UTC."
    assert log()[1:] == [f"With its drop: {postponed}"] * 2 + [f"{postponed} New sizes: Runner, 44."]


def test_a_term_in_which_the_items_differ_stays_until_it_is_set(operator, runner):
    catalog.save_item(2, {"price": Decimal(190), "paused": True, "line": None})
    operator.edit(DROP, name="Racer")
    assert stored("price", "paused", "line") == [(180, False, "raffle"), (190, True, None)]
    operator.edit(DROP, price="170", paused="False", line="")
    assert stored("price", "paused", "line") == [(170, False, None)] * 2
    assert log()[-1] == "Price: various → 170. Line: various → none. Paused: various → no."


def test_a_change_that_one_size_refuses_applies_to_none(operator, runner):
    entered("ann", goods_id=2)
    assert "cannot change while entries wait" in operator.edit(DROP, name="Racer", line="waitlist", price="1").text
    assert "belongs to item 2" in operator.edit(DROP, **sizes("44", size1_sku="R-43")).text
    assert "without a price" in operator.edit(DROP, price="").text
    assert (stored("line", "price"), Drop.objects.get().name) == ([("raffle", 180)] * 2, "Runner")


def test_calling_off_asks_first_and_ends_the_entries(operator, runner):
    entries = entered("ann", "bob")
    asked = operator.choose(DROPS, "call_off", 1, from_detail=1)
    assert ("where 2 entries wait" in asked.text, stored("ends_at")) == (True, [None, None])
    assert 'value="call_off"' not in operator.confirm(DROPS, asked).text
    serving.move_lines()
    assert field("status", entries) == ["ended"] * 2
    assert "no raffle that is still running" in notices(operator.confirm(DROPS, asked))


def test_a_drops_page_gives_no_right_over_items(clerk, runner):
    of_drops = ["orders.view_drop", "orders.add_drop", "orders.change_drop"]
    planner = clerk(*of_drops)
    planner.edit(DROP, limit_per_user=3, price="1", **sizes("44"))
    planner.edit(ADD, **RAFFLE, **sizes("45"))
    planner.choose(DROPS, "call_off", 1, confirmed=1)
    assert "Runner, 42" not in planner.get(DROP).text
    clerk(*of_drops, "orders.change_goods").edit(DROP, listed="False", **sizes("44"))
    assert clerk("orders.view_drop", "orders.change_goods").get(DROP).status_code == 200
    assert stored("price", "ends_at", "listed") == [(180, None, False)] * 2
    assert list(Drop.objects.order_by("id").values_list("limit_per_user", flat=True)) == [3, None]
