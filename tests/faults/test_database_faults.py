"""Databases that restart or drop their sessions, and rows that somebody else keeps locked."""

import asyncio
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import psutil
import pytest

from common.postgres.primary import READ_ONLY_SECONDS
from sandbox.load.client import Target
from sandbox.load.crowd import ACCEPTED, Crowd, Purchase
from tests.faults.rig import PAY, RESULT
from tests.harness import wait_until

SESSIONS = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database()"


@contextmanager
def locked(rig, service, table, column, value):
    with rig.connect(service) as db, db.transaction():
        assert db.execute(f"SELECT FROM {table} WHERE {column} = %s FOR UPDATE", [value]).rowcount == 1
        yield


@pytest.mark.parametrize("end", ["stop", pytest.param("kill", marks=pytest.mark.long)])
def test_while_the_databases_restart_buyers_get_503_and_no_record_becomes_a_dead_letter(rig, end):
    order = {"goodsId": rig.new_item(), "userId": rig.new_user()}
    with rig.under_load(per_second=100):
        getattr(rig.servers.postgres, end)()
        # The client's own patience is the bound: a request that hung would raise.
        for answer in (
            rig.api.post("/api/orders", json=order, timeout=10),
            rig.api.get(f"/api/goods/{order['goodsId']}", timeout=10),
            rig.api.get(f"/api/users/{order['userId']}", timeout=10),
        ):
            assert (answer.status_code, answer.json()["code"]) == (503, "unavailable")
            assert "Retry-After" in answer.headers
        rig.stack["beat"].restart()  # A role that starts meanwhile waits for its database.
        wait_until(lambda: "cannot read its schedule" in rig.stack["beat"].output())
        rig.servers.postgres.start()
        swept = rig.tally("orders", "sweep", "calls")
        wait_until(lambda: rig.tally("orders", "sweep", "calls") > swept + 1)
        rig.assert_new_orders_get_paid()


def test_terminated_sessions_lose_nothing(rig):
    terminate = "SELECT count(pg_terminate_backend(pid)) FROM pg_stat_activity WHERE datname = %s"
    with rig.under_load(per_second=200), rig.servers.postgres.connect() as db:
        for service in ["orders", "payments"] * 3:
            wait_until(lambda service=service: db.execute(terminate, [f"{rig.name}_{service}"]).fetchone()[0])
            rig.wait_for_buyers(30)


def test_a_database_that_turns_read_only_is_an_outage_that_ends_by_itself(rig):
    name, order = f"{rig.name}_orders", {"goodsId": rig.new_item(), "userId": rig.new_user()}
    with rig.servers.postgres.connect() as db:
        db.execute(f"ALTER DATABASE {name} SET default_transaction_read_only = on")
        try:
            db.execute("SELECT pg_terminate_backend(pid, 30000) FROM pg_stat_activity WHERE datname = %s", [name])
            assert rig.api.post("/api/orders", json=order).status_code == 503
            assert rig.api.post(f"/api/goods/{order['goodsId']}/restock", json={"quantity": 1}).status_code == 503
        finally:
            db.execute(f"ALTER DATABASE {name} RESET default_transaction_read_only")

    time.sleep(READ_ONLY_SECONDS)  # For this long, a new connection is kept although its session is read-only.
    assert rig.api.post("/api/orders", json=order).status_code == 202
    rig.assert_new_orders_get_paid()


def test_orders_are_taken_while_the_payments_database_refuses_all_and_are_charged_later(rig):
    name, log = f"{rig.name}_payments", rig.log_from_now("payments")
    user, item = rig.new_user(), rig.new_item()
    with rig.servers.postgres.connect() as db:
        db.execute(f"ALTER DATABASE {name} ALLOW_CONNECTIONS false")
        try:
            db.execute("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = %s", [name])
            order = rig.place(user, item)
            wait_until(lambda: log().count("will be tried again") >= 2)
        finally:
            db.execute(f"ALTER DATABASE {name} ALLOW_CONNECTIONS true")
    rig.assert_paid_once(order)
    assert rig.value("payments", "SELECT count(*) FROM dead_letter") == 0


def test_a_locked_item_costs_no_connections_and_stalls_no_other_item(rig):
    item, user = rig.new_item(), rig.new_user()
    rig.take_down("orders", RESULT)
    early = rig.place(user, item)  # Its result will meet the lock.
    web = [psutil.Process(rig.stack["web"].pid), *rig.stack["web"].children()]
    memory_before = sum(process.memory_info().rss for process in web)
    purchases = [Purchase(f"no-account-{number}", item) for number in range(400)]
    crowd = Crowd([Target(rig.url, rig.service_key)], purchases, seconds=120, connections=400)

    def watch_while_locked():
        with locked(rig, "orders", "goods", "id", item):
            holding.set()
            rig.stack.start()
            sessions_before = rig.value("orders", SESSIONS)
            for _ in range(3):
                rig.assert_new_orders_get_paid()
            assert rig.api.post("/api/orders", json={"goodsId": item, "userId": user}).status_code == 503
            assert (crowd.outcomes, rig.order(early["orderSn"])["status"]) == ([], "pending")
            assert rig.value("orders", SESSIONS) < sessions_before + 20
            assert sum(process.memory_info().rss for process in web) < memory_before + 100 * 2**20

    holding = threading.Event()
    with ThreadPoolExecutor(1) as thread:
        watching = thread.submit(watch_while_locked)
        assert holding.wait(60)
        asyncio.run(crowd.run())
        watching.result()

    assert crowd.told == {ACCEPTED: 400}
    rig.assert_all_is_well()
    rig.assert_paid_once(early)


def test_a_locked_account_stalls_no_other_buyer(rig):
    user = rig.new_user()
    rig.take_down("payments", PAY)
    with locked(rig, "payments", "users", "id", user):
        held_up = rig.place(user, rig.new_item())
        other = rig.new_order()
        rig.stack.start()
        rig.wait_for_status(other["orderSn"], "paid")
        assert rig.charges(held_up) == 0
    rig.assert_paid_once(held_up)


def test_a_locked_order_stalls_no_other_order(rig):
    rig.take_down("orders", RESULT)
    held_up, other = rig.new_order(), rig.new_order()
    with locked(rig, "orders", "orders", "order_sn", held_up["orderSn"]):
        wait_until(lambda: rig.charges(held_up) and rig.charges(other))
        rig.stack.start()
        rig.wait_for_status(other["orderSn"], "paid")
    rig.assert_paid_once(held_up)
