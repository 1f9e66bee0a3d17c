"""Statistics taken before a sale must not make its statements read whole tables."""

from decimal import Decimal

import pytest

from common.databases import ORDERS, PAYMENTS, keeping_plans, query
from common.postgres import plans
from orders.documents import read_orders
from orders.items import catalog
from orders.outbox import compensator, sender
from orders.settling import changes, closing, settlement
from orders.taking import intake
from payments import accounts, charging, reversing
from tests.faults.rig import PAY, REVERSE, records_in
from tests.faults.selling import open_shop
from tests.integration.by_hand import order_for

TABLES = {ORDERS: ["orders", "local_message"], PAYMENTS: ["users", "pay"]}
ROWS = 6000
BATCH = 10

ROWS_READ = """
    SELECT (SELECT sum(seq_tup_read) FROM pg_stat_user_tables WHERE relname = ANY (%(tables)s))
        + (SELECT sum(idx_tup_read) FROM pg_stat_user_indexes WHERE relname = ANY (%(tables)s))
"""

# The crowd's orders share a few rows, and a table that small is rightly read whole.
FILL_THE_OUTBOX = f"""
    INSERT INTO local_message (message_id, business_key, business_type, content, status)
    SELECT order_sn || ':delay:9', order_sn, 'delay', '{{}}', 2 FROM orders LIMIT {ROWS}
"""


def on_each_table(statement):
    for alias, tables in TABLES.items():
        for table in tables:
            query(alias, statement.format(table))


def rows_read():
    for alias in TABLES:
        query(alias, "SELECT pg_stat_force_next_flush()")
    return sum(query(alias, ROWS_READ, tables=tables)[0][0] for alias, tables in TABLES.items())


@pytest.fixture
def shop(in_process, monkeypatch):
    monkeypatch.setattr(plans, "KEPT_SECONDS", 0)
    monkeypatch.setattr(plans, "USES_BEFORE_PREPARING", 0)
    in_process.close_connections()  # An idle session may report the rows that it emptied ten seconds later.
    on_each_table("ALTER TABLE {} SET (autovacuum_enabled = off)")
    open_shop()
    catalog.save_item(1, {"limit_per_user": 5})
    yield in_process
    on_each_table("ALTER TABLE {} RESET (autovacuum_enabled)")


def sell(shop, name, count):
    """Take orders through every stage. Returns the rows that each stage read."""
    costs = {}

    def stage(step, *arguments):
        before = rows_read()
        result = step(*arguments)
        costs[step.__name__] = max(costs.get(step.__name__, 0), rows_read() - before)
        return result

    def answer(queue, decide):
        while stage(sender.send_due):
            pass
        requests = [{**record, "amount": Decimal(record["amount"])} for record in records_in(shop.take(queue))]
        results = stage(decide, requests)
        stage(settlement.settle, results)
        return results

    users = [f"{name}-{number}" for number in range(count)]
    accounts.open_accounts([accounts.NewAccount(user, "", Decimal(50)) for user in users[2:]])
    placed = stage(intake.place_orders, [order_for(1, user, 1, None, "key") for user in users])
    order_sns = [order["orderSn"] for order in placed]
    stage(settlement.settle, answer(PAY, charging.charge)[:BATCH])  # Repeats take a path of their own.
    stage(changes.pay_again, order_sns[:1])
    stage(changes.cancel, order_sns[:2])
    stage(changes.refund, order_sns[2:4])
    answer(REVERSE, reversing.reverse)
    stage(closing.close, [{"orderSn": order_sn} for order_sn in order_sns[:BATCH]])
    stage(closing.sweep)
    stage(compensator.resend_unanswered)
    stage(read_orders, order_sns[:BATCH])
    return costs


@pytest.mark.parametrize("orders_at_analysis", [0, 5])
def test_hot_statements_reach_rows_by_index_with_statistics_of_an_empty_shop(shop, orders_at_analysis):
    intake.place_orders([order_for(1, "rich")] * orders_at_analysis)
    on_each_table("VACUUM (FULL, ANALYZE) {}")
    for batch in range(ROWS // 2000):
        sell(shop, f"crowd-{batch}", 2000)
    query(ORDERS, FILL_THE_OUTBOX)
    sell(shop, "first", BATCH)  # Steps over the index entries that the crowd left dead.

    planned_each_time = sell(shop, "measured", BATCH)
    with keeping_plans():
        prepared = sell(shop, "prepared", BATCH)
    for costs in (planned_each_time, prepared):
        assert costs["charge"] >= BATCH - 2
        assert {stage: rows for stage, rows in costs.items() if rows > ROWS / 20} == {}
