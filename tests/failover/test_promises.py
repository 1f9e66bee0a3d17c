"""Whatever got a 2xx, and every charge that was reported, outlives the primary."""

from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import psutil
import pytest

from tests.failover.support import WAITING_SESSIONS, lose_the_primary, numbers, watchdog
from tests.harness import wait_until

BREAKS = ["pg_cancel_backend", pytest.param("pg_terminate_backend", marks=pytest.mark.long)]


class Write(NamedTuple):
    path: str
    body: dict
    rows: str  # Counts what it stores.


def writes_to(shop, service):
    """One request for each route that stores something new."""
    user = shop.new_user()
    if service == "payments":
        return [
            Write(f"/api/users/{user}/top-ups", {"amount": "7.00"}, f"pay WHERE user_id = '{user}' AND amount = 7"),
        ]
    last_unit, restocked, lined_up = (
        shop.new_item(stock=1),
        shop.new_item(stock=0),
        shop.new_item(stock=0, line="waitlist"),
    )
    adjusted, refunded = (shop.place(user, shop.new_item())["orderSn"] for _ in range(2))
    for order_sn in (adjusted, refunded):
        shop.wait_for_status(order_sn, "paid")
    return [
        Write("/api/orders", {"goodsId": last_unit, "userId": user}, f"orders WHERE goods_id = {last_unit}"),
        Write("/api/entries", {"goodsId": lined_up, "userId": user}, f"entries WHERE goods_id = {lined_up}"),
        Write(f"/api/goods/{restocked}/restock", {"quantity": 3}, f"goods WHERE id = {restocked} AND stock = 3"),
        Write(f"/api/orders/{adjusted}/adjustments", {"refund": "1.00"}, f"adjustment WHERE order_sn = '{adjusted}'"),
        Write(f"/api/orders/{refunded}/refund", {}, f"refund WHERE order_sn = '{refunded}'"),
    ]


def send(shop, write):
    return shop.post(write.path, write.body, key=write.path).status_code


def stored(shop, service, writes):
    return [shop.value(service, f"SELECT count(*) FROM {write.rows}") for write in writes]


def assert_lost_and_then_made_once(shop, service, writes):
    assert stored(shop, service, writes) == [0] * len(writes)
    for write in writes * 2:
        shop.post_until_accepted(write.path, write.body, key=write.path)
    assert stored(shop, service, writes) == [1] * len(writes)


@pytest.mark.parametrize("service", ["orders", "payments"])
@pytest.mark.parametrize("function", BREAKS)
def test_a_write_that_the_standby_lacks_gets_no_2xx_however_often_it_is_repeated(shop, service, function):
    pair, writes = shop.pairs[service], writes_to(shop, service)
    pair.primary.replication.silence()
    with watchdog(pair, function):
        assert [send(shop, write) for write in writes] == [503] * len(writes)
        assert stored(shop, service, writes) == [1] * len(writes)  # Only the primary has them.
        assert [send(shop, write) for write in writes] == [503] * len(writes)
    lose_the_primary(pair)
    assert_lost_and_then_made_once(shop, service, writes)


@pytest.mark.long
@pytest.mark.parametrize("service", ["orders", "payments"])
def test_nor_does_one_that_a_restart_of_the_primary_made_visible(shop, service):
    pair, writes = shop.pairs[service], writes_to(shop, service)[:1]
    pair.primary.replication.silence()
    with ThreadPoolExecutor(1) as thread:
        answer = thread.submit(send, shop, writes[0])
        table = "orders" if service == "orders" else "pay"
        writers = f"SELECT pid FROM pg_locks WHERE relation = '{table}'::regclass AND mode = 'RowExclusiveLock'"
        wait_until(lambda: shop.value(service, f"SELECT count(*) {WAITING_SESSIONS} AND pid IN ({writers})"))
        pair.primary.postgres.stop(checkpoint=False)
        assert answer.result() == 503
    pair.primary.postgres.start()
    assert stored(shop, service, writes) == [1]
    with watchdog(pair, "pg_terminate_backend"):
        assert [send(shop, writes[0]) for _ in range(2)] == [503, 503]
    lose_the_primary(pair)
    assert_lost_and_then_made_once(shop, service, writes)


@pytest.mark.parametrize("function", BREAKS)
def test_a_charge_that_the_standby_lacks_is_not_reported_however_often_it_is_asked_for(shop, function):
    pair, user, item = shop.pairs["payments"], shop.new_user(), shop.new_item()
    pair.primary.replication.silence()
    with watchdog(pair, function) as victims:
        order_sn = shop.place(user, item)["orderSn"]
        wait_until(lambda: len(victims) >= 3 or shop.order(order_sn)["status"] != "pending")
        assert shop.value("payments", "SELECT balance FROM users WHERE id = %s", [user]) == 90
        assert shop.order(order_sn)["status"] == "pending"
    lose_the_primary(pair)
    shop.wait_for_status(order_sn, "paid")
    assert shop.value("payments", "SELECT balance FROM users WHERE id = %s", [user]) == 90


def test_a_server_that_waits_for_nothing_is_named_and_loses_nothing_in_a_crash(shop):
    assert "waits for none" not in shop.seckill("status").stdout
    writes = {service: writes_to(shop, service) for service in shop.pairs}
    user, item = shop.new_user(), shop.new_item()
    for pair in shop.pairs.values():
        pair.has_standby = False
        pair.primary.alter_system("synchronous_standby_names", "")
        pair.primary.postgres.stop(checkpoint=False)
        pair.primary.postgres.settings["synchronous_commit"] = "off"
        pair.primary.postgres.start()
        pair.primary.postgres.settings["synchronous_commit"] = "on"  # From its next start.
        pair.primary.wait_until("EXISTS (SELECT FROM pg_stat_replication)")
    status = shop.seckill("status").stdout
    for service in shop.pairs:
        assert f"Note: The {service} database has 1 standby but waits for none" in status
        # It would write the log a moment after each commit, and so make a loss a matter of chance.
        psutil.Process(
            shop.value(service, "SELECT pid FROM pg_stat_activity WHERE backend_type = 'walwriter'")
        ).suspend()

    for write in (*writes["orders"], *writes["payments"]):
        shop.post_until_accepted(write.path, write.body, key=write.path)
    order_sn = shop.wait_for_status(shop.place(user, item)["orderSn"], "paid")["orderSn"]
    for pair in shop.pairs.values():
        pair.primary.postgres.kill()
    for service, pair in shop.pairs.items():
        pair.primary.postgres.start()
        assert stored(shop, service, writes[service]) == [1] * len(writes[service])
    assert shop.value("payments", "SELECT count(*) FROM pay WHERE xid = %s", [order_sn]) == 1


def test_a_sold_out_answer_does_not_wait_for_the_standby(shop):
    item = shop.new_item(stock=0)
    shop.pairs["orders"].primary.replication.silence()
    answer = shop.post("/api/orders", {"goodsId": item, "userId": "ann"}, key=f"new-{next(numbers)}")
    assert (answer.status_code, answer.json()["code"]) == (409, "sold_out")
