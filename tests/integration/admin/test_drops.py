"""The one page of a drop."""

import re
from datetime import UTC, datetime
from decimal import Decimal

import pytest

from operations.audit import audit
from orders.items import catalog
from orders.line import serving
from orders.line.entering import EntryRequest, enter
from orders.models import Drop, Goods, tallies
from tests.integration.admin.questions import agree, question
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
    assert (Drop.objects.count(), Goods.objects.count()) == (0, 0)


def test_a_stale_page_postpones_all_sizes_and_undoes_nothing(operator, runner):
    opened = operator.get(DROP)
    catalog.save_drop(1, {"limit_per_user": 2}, for_all={"paused": True, "listed": False})
    catalog.save_item(2, {"price": Decimal(190)})

    asked = operator.confirm(DROP, opened, starts_at_0="2040-01-08", **sizes("44"))
    assert ("someone set “Paused” to yes." in question(asked), len(stored("id"))) == (True, 2)
    agree(operator, DROP, asked)

    assert set(stored("starts_at", "paused", "listed", "line")) == {(START.replace(day=8), True, False, "raffle")}
    assert (stored("price"), Drop.objects.get().limit_per_user) == ([180, 190, 180], 2)
    postponed = "Starts at: 2040-01-01 09:00:00 UTC → 2040-01-08 09:00:00 UTC."
    assert log()[1:] == [f"With its drop: {postponed}"] * 2 + [f"{postponed} New sizes: Runner, 44."]


def test_a_drop_without_sizes_keeps_its_terms_for_them(operator):
    operator.edit(ADD, **RAFFLE)
    operator.edit(DROP, **sizes("42"))
    operator.edit(f"{ITEMS}add/", id=2, name="Runner, 43", drop_id=1, opening_stock=1)
    assert stored("price", "line", "starts_at") == [(180, "raffle", START)] * 2


def test_an_items_own_term_stays_until_the_operator_agrees_to_replace_it(operator, runner):
    catalog.save_item(1, {"price": Decimal(150), "paused": True})
    operator.edit(DROP, limit_per_user=2, **sizes("44"))
    assert stored("price", "paused") == [(150, True), (180, False), (180, False)]
    assert "Paused: yes." in operator.get(DROP).text

    asked = operator.edit(DROP, price="170")
    assert "“Runner, 42”: its own “Price” is replaced with 170." in question(asked)
    agree(operator, DROP, asked)
    assert stored("price") == [170] * 3


def test_a_rename_reaches_the_sizes_and_none_can_be_added_twice(operator, runner):
    catalog.save_item(3, {"name": "Laces", "drop_id": 1}, 1)
    operator.edit(DROP, name="Racer", **sizes("44"))
    assert stored("name") == ["Racer, 42", "Racer, 43", "Laces", "Racer, 44"]
    catalog.save_drop(1, {"name": "Walker"})
    assert "already has “Racer, 42”" in operator.edit(DROP, **sizes("42")).text


@pytest.mark.parametrize(
    ("url", "fields", "said"),
    [
        (DROP, {"ends_at_0": "2004-01-08", "ends_at_1": "09:00"}, "the raffle is called off"),
        (DROP, {"starts_at_0": "2004-01-01"}, "drawn at once, with no time to enter"),
        (DROP, {"line": "", "starts_at_0": "", "starts_at_1": ""}, "opens to everyone now"),
        (f"{ITEMS}1/change/", {"ends_at_0": "2004-01-08", "ends_at_1": "09:00"}, "the raffle is called off"),
        (f"{ITEMS}add/", {"id": 3, "name": "Sock", "price": "4", "opening_stock": 9}, "9 units are free"),
        (ADD, {"name": "Sock", "price": "4"} | sizes("S"), "“Sock, S”: the sale opens to everyone now"),
        (ADD, RAFFLE | sizes("42"), "Drop 1 is already named “Runner”"),
    ],
)
def test_a_save_with_a_grave_effect_asks_first(operator, runner, url, fields, said):
    def everything():
        return list(Goods.objects.order_by("id").values()), list(Drop.objects.order_by("id").values()), log()

    before = everything()
    asked = operator.edit(url, **fields)
    assert said in question(asked)
    assert (question(operator.confirm(url, asked)), everything()) == (question(asked), before)
    assert not question(agree(operator, url, asked))
    assert everything()[0] != before[0]


def test_an_agreement_covers_more_entries_but_no_other_effect(operator, runner):
    asked = operator.edit(DROP, ends_at_0="2004-01-08", ends_at_1="09:00")
    instead = {"ends_at_0": "", "ends_at_1": "", "starts_at_0": "2004-01-01"}
    assert "drawn at once" in question(agree(operator, DROP, asked, **instead))
    entered("ann")
    agree(operator, DROP, asked)
    assert all(item.is_called_off for item in Goods.objects.all())


def test_only_those_who_may_pause_can_pause_or_resume_by_a_form(clerk, runner):
    catalog.save_item(3, {"name": "Sock", "price": Decimal(4)}, 1)
    editor = clerk("orders.change_drop", "orders.change_goods")
    editor.edit(DROP, paused="on", limit_per_user=5)
    editor.edit(f"{ITEMS}3/change/", paused="on", name="Socks")
    assert (stored("paused"), stored("name")[2], Drop.objects.get().limit_per_user) == ([False] * 3, "Socks", 5)

    catalog.save_drop(1, {}, for_all={"paused": True})
    editor.edit(DROP, paused="")
    editor.edit(f"{ITEMS}1/change/", paused="")
    assert "no permission" in editor.edit(f"{ITEMS}3/change/", drop_id=1).text
    assert stored("paused") == [True, True, False]


def test_a_card_can_be_required_only_where_cards_can_be_saved(operator, runner, settings):
    assert "pay from balances" in operator.edit(DROP, requires_card="on").text
    settings.PAYMENT_PROVIDER = "stripe"
    operator.edit(DROP, requires_card="on")
    assert stored("requires_card") == [True, True]


def test_a_drops_page_counts_the_duplicates_that_its_sizes_refused(operator, runner):
    def shown():
        tallies.flush()
        return int(re.search(r'as duplicates:</label>\s*<div class="readonly">(\d+)', operator.get(DROP).text)[1])

    before = shown()
    enter([EntryRequest(size, user, identities=("home",)) for size, user in ((1, "ann"), (1, "bob"), (2, "cy"))])
    assert shown() - before == 2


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
    planner.edit(ADD, **RAFFLE | {"name": "Walker"}, **sizes("45"))
    planner.choose(DROPS, "call_off", 1, confirmed=1)
    assert "Runner, 42" not in planner.get(DROP).text
    clerk(*of_drops, "orders.change_goods").edit(DROP, listed="", **sizes("44"))
    assert clerk("orders.view_drop", "orders.change_goods").get(DROP).status_code == 200
    assert stored("price", "ends_at", "listed") == [(180, None, False)] * 2
    assert list(Drop.objects.order_by("id").values_list("limit_per_user", flat=True)) == [3, None]
