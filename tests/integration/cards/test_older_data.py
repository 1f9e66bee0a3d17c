"""Adjustments after one database was restored from an older backup, and checkouts from before the last migration."""

import json
import uuid
from contextlib import contextmanager
from decimal import Decimal
from unittest.mock import Mock

import pytest
from django.db import connections
from django.db.migrations.executor import MigrationExecutor
from django.db.models import F

from operations.audit import audit
from orders.after_sale.adjustment_documents import documents_of
from orders.models import Adjustment
from orders.outbox.replay import replay_order
from orders.settling import changes
from payments import reversing
from payments.batch import read_orders
from payments.models import Checkout
from payments.providers import provider
from payments.providers.base import Refused
from tests.integration import by_hand
from tests.integration.by_hand import adjust, balance, order

TABLES = {
    "orders": ("orders", "adjustment", "refund", "local_message", "goods"),
    "payments": ("pay", "users", "checkout", "refund", "notification"),
}
STORED_COLUMNS = """
    SELECT string_agg(quote_ident(attname), ', ') FROM pg_attribute
    WHERE attrelid = %s::regclass AND attnum > 0 AND NOT attisdropped AND attgenerated = ''
"""


@contextmanager
def lost(databases, service):
    """What happens inside is then missing from that service's database."""
    with databases.connect(service, superuser=True) as db:
        for table in TABLES[service]:
            db.execute(f"CREATE TEMPORARY TABLE old_{table} AS TABLE {table}")
        yield
        db.execute("SET session_replication_role = replica")
        for table in TABLES[service]:
            [(columns,)] = db.execute(STORED_COLUMNS, [table])
            db.execute(f"DELETE FROM {table}; INSERT INTO {table} ({columns}) SELECT {columns} FROM old_{table}")


def outcomes():
    return [(each["refundStatus"], each["failureReason"]) for each in documents_of(list(Adjustment.objects.all()))]


def paid_from_a_balance():
    order_sn = by_hand.place()
    by_hand.run_until_quiet()
    return order_sn


@pytest.fixture
def funded(databases):
    by_hand.item()
    by_hand.fund("ann", "10.00")
    return databases


@pytest.mark.parametrize("poll_comes_first", [True, False])
def test_a_card_refund_that_payments_has_lost_is_not_made_again(shop, monkeypatch, poll_comes_first):
    order_sn, _ = shop.buy()
    with lost(shop.databases, "payments"):
        adjust(order_sn, "3.00")
        shop.run()
    monkeypatch.setattr(shop.stripe.api, "_answers", {})  # Stripe keeps a key for a day.
    if poll_comes_first:
        shop.hear()
    replay_order(order_sn)
    shop.run()
    assert (len(shop.account.objects["refund"]), outcomes()) == (1, [("succeeded", None)])
    shop.assert_in_order()


def test_a_replayed_reversal_does_not_repay_what_was_paid_outside_since(shop, monkeypatch):
    order_sn, _ = shop.buy()
    with lost(shop.databases, "payments"):
        monkeypatch.setattr(provider(), "refund", Mock(side_effect=Refused("no")))
        changes.refund([order_sn])
        shop.run()
        adjust(order_sn, "10.00", paid_outside=True)
        shop.run()
    replay_order(order_sn)
    shop.deliver(*(request for request in by_hand.send() if request[0] == "reverse"))
    shop.run()
    assert (provider().refund.call_count, order(order_sn)["refundedAmount"]) == (1, "10.00")


def test_a_retry_that_payments_has_lost_can_be_made_again(shop):
    order_sn, _ = shop.buy()
    shop.account.new_refunds = "failed"
    changes.refund([order_sn])
    shop.run()
    with lost(shop.databases, "payments"):
        changes.refund([order_sn])
        shop.run()
    Checkout.objects.update(revision=F("revision") + 60)  # A restore takes time, and revisions follow the clock.
    shop.hear()
    shop.account.new_refunds = "succeeded"
    for _ in range(2):  # The provider still knows the key of the lost one, and repeats its answer.
        changes.refund([order_sn])
        shop.run()
    assert order(order_sn)["refundedAmount"] == "10.00"
    shop.assert_in_order()


def test_a_replay_brings_back_the_card_figures_that_orders_has_lost(shop):
    order_sn, intent = shop.buy()
    with lost(shop.databases, "orders"):
        shop.account.refund(intent, 300)
        shop.hear()
    assert not audit().balanced
    replay_order(order_sn)
    shop.run()
    assert order(order_sn)["netAmount"] == "7.00"
    shop.assert_in_order()


@pytest.mark.parametrize("services", [["orders"], ["orders", "payments"]])
@pytest.mark.parametrize("report_comes_first", [True, False])
def test_of_a_lost_swap_and_card_refund_only_the_refund_is_repeated(shop, monkeypatch, services, report_comes_first):
    order_sn, _ = shop.buy()
    with lost(shop.databases, services[0]), lost(shop.databases, services[-1]):
        adjust(order_sn, returns=[(1, 1, True, 1)])
        adjust(order_sn, "3.00", key="ticket")
        shop.run()
    monkeypatch.setattr(shop.stripe.api, "_answers", {})
    if report_comes_first:
        replay_order(order_sn)
        shop.hear()
        assert adjust(order_sn, "2.00", key="ticket") == "idempotency_key_reused"
    assert adjust(order_sn, "3.00", key="ticket")["number"] == 1
    adjust(order_sn, "3.00", key="another ticket")  # Its number is the one that the first had.
    shop.run()
    assert (outcomes(), order(order_sn)["netAmount"]) == ([("succeeded", None)] * 2, "4.00")
    shop.assert_in_order()


@pytest.mark.parametrize("again", ["3.00", "2.00"])
def test_a_refund_to_a_balance_that_orders_has_lost_is_not_paid_again(funded, again):
    order_sn = paid_from_a_balance()
    with lost(funded, "orders"):
        adjust(order_sn, returns=[(1, 1, True, 1)])
        adjust(order_sn, "3.00", key="ticket")
        by_hand.run_until_quiet()
    assert not audit().balanced
    adjust(order_sn, again, key="ticket")
    by_hand.run_until_quiet()
    assert (outcomes(), balance(), order(order_sn)["netAmount"]) == ([("succeeded", None)], "3.00", "7.00")
    assert audit().findings == []


def test_a_lost_refund_that_was_first_asked_for_without_an_id_is_not_paid_again(funded):
    order_sn = paid_from_a_balance()
    reversing.refund([{"orderSn": order_sn, "userId": "ann", "number": 1, "refund": Decimal("3.00")}])
    adjust(order_sn, "3.00")
    by_hand.run_until_quiet()
    assert (outcomes(), balance(), audit().findings) == ([("succeeded", None)], "3.00", [])


def test_a_replayed_refund_that_overtakes_its_lost_charge_waits_for_it(funded):
    with lost(funded, "payments"):
        order_sn = paid_from_a_balance()
        adjust(order_sn, "3.00")
        by_hand.run_until_quiet()
    replay_order(order_sn)
    assert reversing.refund([{"orderSn": order_sn, "userId": "ann", "number": 1, "refund": 3}]) == []
    by_hand.run_until_quiet()
    by_hand.give_up_waiting_for_replies()
    by_hand.run_until_quiet()
    assert (outcomes(), balance(), audit().findings) == ([("succeeded", None)], "3.00", [])


ADD_CHECKOUT = """
    INSERT INTO checkout (
        order_sn, attempt, user_id, amount, currency, name, quantity, created_at, ending, retry, orphaned, state,
        payment_ref, paid, refunds, disputes, refund_tried, refund_failure, refunded, disputed, refund_problem,
        revision, received, key_number, failures
    ) VALUES (
        %s, 1, 'ann', 10, 'USD', 'Item', 1, now(), 2, 0, false, 2, %s, 10, %s, %s, true, %s, 0, false, %s, 1, 1, 2, 0
    )
"""
ADD_ROW = "INSERT INTO pay (xid, attempt, user_id, amount, trantype, provider_ref) VALUES (%s, NULL, 'ann', 10, %s, %s)"


def test_the_migration_stores_how_old_refunds_and_disputes_stand(databases):
    def add(problem, refund=None, dispute=None, rows=()):
        sn, failure = str(uuid.uuid4()), problem.partition("refund_failed: ")[2] or None
        refunds, disputes = (
            json.dumps({f"ref_{sn}": {"amount": "10.00", "state": state, "reason": None}} if state else {})
            for state in (refund, dispute)
        )
        cursor.execute(ADD_CHECKOUT, [sn, sn, refunds, disputes, failure, problem])
        for trantype in rows:
            cursor.execute(ADD_ROW, [sn, trantype, f"ref_{sn}"])

    connection = connections["payments"]
    with connection.cursor() as cursor:
        cursor.execute("CREATE SCHEMA stored; SET search_path = stored")
        try:
            MigrationExecutor(connection).migrate([("payments", "0008_one_index_of_users")])
            add("refund_pending: processing", refund="pending")
            add("refund_failed: lost_or_stolen_card", refund="failed")
            add("refund_failed: charge_disputed", dispute="open", rows=[7])
            add("refund_failed: charge_disputed", dispute="won", rows=[7, 8])
            MigrationExecutor(connection).migrate([("payments", "0009_adjustments_and_addresses")])
            executor = MigrationExecutor(connection)
            executor.migrate(executor.loader.graph.leaf_nodes("payments"))
            checkouts = list(Checkout.objects.order_by("id"))
            orders = read_orders([str(checkout.order_sn) for checkout in checkouts]).values()
        finally:
            cursor.execute("RESET search_path; DROP SCHEMA stored CASCADE")
    assert [
        ([(each.key, each.status) for each in order.refunds], order.own.net, order.live.call) for order in orders
    ] == [
        ([("rest-0", "pending")], 10, None),
        ([("rest-0", "failed")], 10, None),
        ([("rest-0", "pending")], 0, "look_up"),
        ([("rest-0", "pending")], 10, "look_up"),
    ]
    assert all(checkout.revision > checkout.received for checkout in checkouts)
