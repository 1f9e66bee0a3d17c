import pytest

from operations.audit import across, audit, orders_side
from orders.settling import changes
from tests.integration import by_hand

STRAY = "00000000-0000-7000-8000-000000000001"
CHARGE = "INSERT INTO pay (xid, attempt, user_id, amount, trantype) VALUES ('{%s}', 9, 'ann', 10, 1);"
DEBIT = "UPDATE users SET balance = balance - 10 WHERE id = 'ann'"


@pytest.fixture
def orders(databases, monkeypatch):
    """One order in every state. Pages are tiny, so that every walk takes several."""
    for module in (across, orders_side):
        monkeypatch.setattr(module, "PAGE", 2)
    by_hand.item(stock=20)
    by_hand.fund("ann", "100.00")
    sns = {name: by_hand.place() for name in ("paid", "refunded", "reversing")}
    sns |= {name: by_hand.place("bob") for name in ("pay_failed", "closed")}
    by_hand.run_until_quiet()
    changes.refund([sns["refunded"]], restock=True)
    changes.cancel([sns["closed"]])
    by_hand.run_until_quiet()
    changes.refund([sns["reversing"]])
    sns["pending"] = by_hand.place()
    return sns


def test_a_sound_sale_balances_in_every_state(orders):
    report = audit()

    assert report.findings == []
    assert report.totals == {
        "orders": dict.fromkeys(orders, 1) | {"awaiting_buyer": 0},
        "units": {"stock": 16, "frozen": 2, "sold": 2},
        "money": {"toppedUp": "100.00", "charged": "30.00", "refunded": "10.00", "balances": "80.00"},
    }


@pytest.mark.parametrize(
    ("service", "corruption", "expected"),
    [
        ("orders", "UPDATE goods SET stock = stock + 1", {("units", "1")}),
        ("orders", "DELETE FROM stock_movement", {("units", "1")}),
        ("orders", "UPDATE goods SET stock = stock + 1, frozen_stock = frozen_stock - 1", {("frozen", "1")}),
        ("orders", "UPDATE goods SET stock = stock + 1, sold = sold - 1", {("sold", "1")}),
        ("orders", "DELETE FROM goods", {("item_missing", "1")}),
        ("orders", "DELETE FROM local_message", {("stuck", "{pending}"), ("stuck", "{reversing}")}),
        ("orders", "UPDATE local_message SET status = 2 WHERE business_key = '{pending}'", {("stuck", "{pending}")}),
        (
            "orders",
            "UPDATE orders SET amount = 10.01, price = 10.01 WHERE order_sn = '{paid}'",
            {("wrong_charge", "{paid}")},
        ),
        ("orders", "UPDATE orders SET price = 10.01 WHERE order_sn = '{paid}'", {("line_items", "{paid}")}),
        ("orders", "UPDATE orders SET user_id = 'bob' WHERE order_sn = '{paid}'", {("wrong_charge", "{paid}")}),
        ("orders", "DELETE FROM orders WHERE order_sn = '{paid}'", {("charge_without_sale", "{paid}"), ("sold", "1")}),
        ("payments", "UPDATE users SET balance = balance + 0.01", {("balance", "ann")}),
        ("payments", "DELETE FROM users", {("balance", "ann")}),
        ("payments", "DELETE FROM pay WHERE xid = '{paid}'", {("sale_without_charge", "{paid}"), ("balance", "ann")}),
        ("payments", CHARGE % "closed" + DEBIT, {("charge_without_sale", "{closed}")}),
        ("payments", CHARGE % "stray" + DEBIT, {("charge_without_sale", STRAY)}),
        (
            "payments",
            "DELETE FROM pay WHERE trantype = 2;" + DEBIT,
            {("charge_without_sale", "{refunded}"), ("wrong_refund", "{refunded}")},
        ),
        (
            "payments",
            "INSERT INTO pay (xid, user_id, amount, trantype) VALUES ('{paid}', 'ann', 10, 2)",
            {("sale_without_charge", "{paid}"), ("wrong_refund", "{paid}"), ("balance", "ann")},
        ),
        (
            "payments",
            "UPDATE pay SET amount = 9.99 WHERE trantype = 2; UPDATE users SET balance = balance - 0.01",
            {("wrong_refund", "{refunded}")},
        ),
    ],
)
def test_each_corruption_is_caught_and_its_row_named(databases, orders, service, corruption, expected):
    with databases.connect(service, superuser=True) as db:
        db.execute("SET session_replication_role = replica")  # Past the triggers, as a careless repair would go.
        db.execute(corruption.format(stray=STRAY, **orders))

    report = audit()

    assert {(f.check, f.subject) for f in report.findings} == {(c, s.format(**orders)) for c, s in expected}
    assert all(finding.subject in finding.detail for finding in report.findings)


def test_a_second_charge_is_caught_where_the_index_was_dropped(databases, orders):
    index = "one_charge_or_void_per_order"
    definition = databases.value("payments", "SELECT indexdef FROM pg_indexes WHERE indexname = %s", [index])
    with databases.connect("payments", superuser=True) as db:
        db.execute(f"DROP INDEX {index};" + (CHARGE % "paid").format(**orders) + DEBIT)
        try:
            assert [(f.check, f.subject) for f in audit().findings] == [("charged_twice", orders["paid"])]
        finally:
            db.execute(f"SET session_replication_role = replica; DELETE FROM pay WHERE attempt = 9; {definition}")


def test_orders_that_move_between_its_reads_raise_no_alarm(orders, monkeypatch):
    read_ledger = across._ledger
    moves = iter([lambda: changes.refund([orders["paid"]]), by_hand.place, by_hand.place])

    def read_after_the_sale_moved_on(sql, **params):
        next(moves, lambda: None)()
        by_hand.run_until_quiet()
        return read_ledger(sql, **params)

    monkeypatch.setattr(across, "PAGE", 1000)
    monkeypatch.setattr(across, "_ledger", read_after_the_sale_moved_on)

    assert audit().findings == []
    assert by_hand.status(orders["paid"]) == "refunded"


def test_the_command_exits_1_and_counts_what_it_does_not_list(databases, orders):
    databases.sql("orders", "DELETE FROM local_message")

    done = databases.seckill("audit", "--limit", 1, check=False)

    assert done.returncode == 1
    assert done.stdout.count("has no open request") == 1
    assert done.stderr.strip().endswith("The audit does not balance: 3 discrepancies.")
