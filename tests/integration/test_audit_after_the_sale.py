"""The audit and the exports' totals, on carts, adjustments and disputes."""

import csv
from decimal import Decimal

import pytest

from operations import exporting
from operations.audit import across, audit, orders_side
from operations.exporting import Period
from orders.settling import changes
from tests.integration import by_hand
from tests.integration.by_hand import adjust
from tests.integration.cards.conftest import shop, stripe  # noqa: F401


def corrupt(databases, service, statements):
    with databases.connect(service, superuser=True) as db:
        db.execute("SET session_replication_role = replica")  # Past the triggers, as a careless repair would go.
        db.execute(statements)


def net_amounts():
    return [str(export.totals(Period()).net) for export in (exporting.ORDERS, exporting.PAYMENTS)]


@pytest.fixture
def orders(databases, monkeypatch):
    """Carts of 45.00: two of item 1 at 10.00, one of item 2 at 20.00, and shipping."""
    for module in (across, orders_side):
        monkeypatch.setattr(module, "PAGE", 2)
    by_hand.item(1, stock=20, shipping=Decimal("5.00"))
    by_hand.item(2, price="20.00")
    by_hand.item(3)
    by_hand.fund("ann", "500.00")
    names = ("whole", "swapped", "returned", "outside", "ended", "pending")
    sns = {name: by_hand.place_cart("ann", {1: 2, 2: 1}) for name in names}
    by_hand.run_until_quiet()
    adjust(sns["swapped"], returns=[(1, 1, True, 3)])
    adjust(sns["returned"], "20.00", [(2, 1)])
    adjust(sns["outside"], "5.00", paid_outside=True)
    adjust(sns["ended"], "10.00", [(1, 1, True)])
    by_hand.run_until_quiet()
    changes.refund([sns["ended"]], restock=True)
    by_hand.run_until_quiet()
    adjust(sns["pending"], "1.00")
    return sns


def test_adjusted_carts_balance_and_both_exports_have_the_same_total(orders):
    assert audit().findings == []
    assert net_amounts() == ["200.00", "200.00"]
    assert ("paid", 5, "200.00") in exporting.ORDERS.totals(Period()).lines()

    [results] = [by_hand.deliver(*message) for message in by_hand.send()]
    assert audit().findings == []  # Payments has paid the pending refund, and its answer is on the way.
    by_hand.deliver(*results[0])
    assert audit().findings == []
    assert net_amounts() == ["199.00", "199.00"]


def line_item(name, position, field, value):
    edited = f"jsonb_set(stored_line_items, ARRAY['{position}', '{field}'], '{value}')"
    return f"UPDATE orders SET stored_line_items = {edited} WHERE order_sn = '{{{name}}}'"


def adjustment(name, change):
    return f"UPDATE adjustment SET {change} WHERE order_sn = '{{{name}}}'"


def refund(name, change):
    return f"UPDATE refund SET {change} WHERE order_sn = '{{{name}}}'"


def both_checks_of(name):
    return {("adjustment", f"{{{name}}}"), ("wrong_refund", f"{{{name}}}")}


CORRUPTIONS = [
    ("orders", line_item("whole", 1, "price", '"19.00"'), {("line_items", "{whole}")}),
    ("orders", line_item("whole", 1, "goods_id", 3), {("sold", "2"), ("sold", "3")}),
    ("orders", line_item("whole", 0, "returned", 1), {("returns", "{whole}"), ("sold", "1")}),
    ("orders", line_item("returned", 1, "written_off", 0), {("returns", "{returned}"), ("sold", "2")}),
    ("orders", "UPDATE orders SET shipping = 4 WHERE order_sn = '{whole}'", {("line_items", "{whole}")}),
    ("orders", "DELETE FROM adjustment WHERE order_sn = '{swapped}'", {("returns", "{swapped}")}),
    (
        "orders",
        adjustment("swapped", "returns = jsonb_set(returns, ARRAY['0', 'replaceWith'], '2')"),
        {("returns", "{swapped}")},
    ),
    ("orders", "DELETE FROM adjustment WHERE order_sn = '{outside}'", {("adjustment", "{outside}")}),
    ("orders", refund("returned", "amount = 19.99"), both_checks_of("returned")),
    ("orders", refund("returned", "status = 'failed'"), both_checks_of("returned")),
    ("orders", refund("pending", "status = 'succeeded'"), both_checks_of("pending")),
    ("orders", refund("outside", "source = 'shop'"), {("adjustment", "{outside}")}),
    ("payments", refund("returned", "amount = 19.99"), both_checks_of("returned")),
    ("orders", "DELETE FROM local_message", {("stuck", "{pending}")}),
    ("orders", "UPDATE orders SET refunded_amount = 0 WHERE order_sn = '{outside}'", {("wrong_refund", "{outside}")}),
    (
        "orders",
        "UPDATE orders SET refunded_amount = 44 WHERE order_sn = '{ended}'",
        {("net_amount", "{ended}"), ("wrong_refund", "{ended}")},
    ),
    ("orders", "UPDATE orders SET disputed_amount = 45 WHERE order_sn = '{whole}'", {("net_amount", "{whole}")}),
    ("payments", "DELETE FROM pay WHERE trantype = 9", {("wrong_refund", "{outside}")}),
    ("payments", "UPDATE pay SET trantype = 2 WHERE trantype = 9", {("balance", "ann")}),
    (
        "payments",
        "UPDATE pay SET amount = 45 WHERE xid = '{ended}' AND attempt = 0; UPDATE users SET balance = balance + 10",
        {("wrong_refund", "{ended}")},
    ),
]


@pytest.mark.parametrize(("service", "corruption", "expected"), CORRUPTIONS)
def test_each_corruption_is_caught_and_its_row_named(databases, orders, service, corruption, expected):
    corrupt(databases, service, corruption.format(**orders))
    assert {(f.check, f.subject) for f in audit().findings} == {(c, s.format(**orders)) for c, s in expected}


def test_a_dispute_is_in_the_export_and_the_audit_misses_it_when_it_is_gone(databases, shop):  # noqa: F811
    order_sn, intent = shop.buy()
    adjust(order_sn, "4.00")
    shop.run()
    shop.account.dispute(intent)
    shop.hear()
    assert audit().findings == []
    [row] = csv.DictReader(b"".join(exporting.ORDERS.file("csv", Period())).decode().splitlines())
    order = by_hand.order(order_sn)
    assert [row[name] for name in ("dispute", "netAmount", "version")] == ["open", "-4.00", str(order["version"])]
    assert net_amounts() == ["-4.00", "-4.00"]

    for corruption, check in (("disputed_amount = NULL", "net_amount"), ("dispute = NULL", "dispute")):
        corrupt(databases, "orders", f"UPDATE orders SET {corruption}")
        assert [(finding.check, finding.subject) for finding in audit().findings] == [(check, order_sn)]
