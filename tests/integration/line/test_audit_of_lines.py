import pytest

from operations.audit import audit, orders_side
from orders.items import catalog
from orders.line import serving
from tests.integration import by_hand
from tests.integration.line.support import entered, field, let_the_start_pass, raffle, withdraw

FIRST_ORDER = "(SELECT order_sn FROM entries WHERE entry_id = '{first}')"


@pytest.fixture
def entries(monkeypatch):
    monkeypatch.setattr(orders_side, "PAGE", 1)
    catalog.save_drop(7, {"name": "Shoe", "limit_per_user": 1})
    raffle(1, stock=2, drop_id=7)
    by_hand.item(2, drop_id=7)
    by_hand.place("full", 2)
    first, second, passed, cancelled = entered("ann", "bob", "full", "cy")
    withdraw([cancelled])
    catalog.restock(1, 1)
    let_the_start_pass()
    serving.move_lines()
    [waiting] = entered("di")
    assert field("status", [first, second, passed]) == ["served", "served", "passed"]
    return {"first": first, "second": second, "waiting": waiting}


def test_a_sound_line_balances_and_so_does_a_drop_that_was_tightened_later(entries):
    by_hand.item(3)
    by_hand.place("ann", 3, quantity=4)
    catalog.save_item(3, {"drop_id": 7})
    catalog.save_drop(8, {"name": "Hat", "limit_per_user": 5})
    by_hand.item(4, drop_id=8)
    by_hand.place("ann", 4, quantity=5)
    catalog.save_drop(8, {"limit_per_user": 1})

    report = audit()

    assert report.findings == []
    assert report.totals["entries"] == {"waiting": 1, "served": 2, "passed": 1, "cancelled": 1, "ended": 0}


@pytest.mark.parametrize(
    ("corruption", "expected"),
    [
        (f"UPDATE entries SET order_sn = {FIRST_ORDER} WHERE entry_id = '{{second}}'", {("entry_order", "{second}")}),
        (
            "UPDATE entries SET order_sn = gen_random_uuid() WHERE status = 1",
            {("entry_order", "{first}"), ("entry_order", "{second}")},
        ),
        ("UPDATE entries SET status = 3, order_sn = NULL WHERE entry_id = '{first}'", {("entry_order", "{first}")}),
        ("DELETE FROM entries WHERE entry_id = '{waiting}'", {("line", "1")}),
        ("UPDATE goods SET waiting = 0", {("line", "1")}),
        ("UPDATE goods SET smallest_entry = NULL", {("line", "1")}),
        ("UPDATE entries SET price = 9.99 WHERE entry_id = '{first}'", {("entry_price", "{first}")}),
        ("UPDATE entries SET position = 9 WHERE entry_id = '{first}'", {("draw", "1")}),
        ("UPDATE drawn_order SET entry_ids = entry_ids[2:] || entry_ids[1]", {("draw", "1")}),
        ("UPDATE orders SET user_id = 'ann' WHERE user_id = 'full'", {("drop_limit", "ann")}),
    ],
)
def test_each_corruption_is_named(databases, entries, corruption, expected):
    with databases.connect("orders") as orders:
        orders.execute(corruption.format(**entries))

    found = {(finding.check, finding.subject) for finding in audit().findings}

    assert found == {(check, subject.format(**entries)) for check, subject in expected}
