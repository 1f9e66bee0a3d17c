"""A standby that stays away, a primary that goes silent, and an old primary that comes back."""

import json
import os
import time
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from common.postgres.deadline import ROLE_SECONDS
from tests.failover.support import numbers
from tests.harness import wait_until

SESSIONS = "SELECT count(*) FROM pg_stat_activity WHERE usename = current_database()"
DOCUMENTED_SESSIONS = {"orders": 31 + 2 * 6 + 1, "payments": 17 + 3}  # For these roles, by docs/deployment.md.
# Each deadline that passes could leave one more session for every thread. Set 600 for the full ten minutes.
AWAY_SECONDS = float(os.environ.get("STANDBY_AWAY_SECONDS", 3.5 * ROLE_SECONDS))


def order(shop, item, user="ann"):
    return shop.post("/api/orders", {"goodsId": item, "userId": user}, f"key-{next(numbers)}").status_code


def problems(shop):
    return {problem["name"] for problem in json.loads(shop.seckill("status", "--json").stdout)["problems"]}


def alerts(shop, name):
    return [
        firing
        for (firing,) in shop.sql("orders", "SELECT firing FROM monitoring_notice WHERE name = %s ORDER BY id", [name])
    ]


@pytest.mark.long
@pytest.mark.timeout(AWAY_SECONDS + 300)
def test_standbys_that_stay_away_are_named_and_use_up_no_connections(shop):
    item, user = shop.new_item(stock=1000), shop.new_user()
    shop.pairs["payments"].primary.replication.silence()
    waiting = shop.place(user, item)["orderSn"]
    wait_until(lambda: alerts(shop, "payments_replication")[-1:] == [True])
    assert shop.api.get("/readyz").status_code == 200  # Orders are still taken.

    shop.pairs["orders"].primary.replication.silence()
    cut_at, counts = time.monotonic(), []
    wait_until(lambda: shop.api.get("/readyz").status_code == 503)
    while (away := time.monotonic() - cut_at) < AWAY_SECONDS:
        with ThreadPoolExecutor(2) as threads:
            top_up = threads.submit(shop.post, f"/api/users/{user}/top-ups", {"amount": "1.00"}, f"key-{next(numbers)}")
            assert (order(shop, item), top_up.result().status_code) == (503, 503)
        counts.append((away, {service: shop.value(service, SESSIONS) for service in shop.pairs}))
        time.sleep(1)
    for service, documented in DOCUMENTED_SESSIONS.items():
        assert max(count[service] for _, count in counts) <= documented
    abandoned = f"{SESSIONS} AND wait_event = 'SyncRep' AND query_start > now() - %s * interval '1 second'"
    for service in shop.pairs:
        assert shop.value(service, abandoned, [away - 2.5 * ROLE_SECONDS]) == 0
    print("Sessions by seconds away:", counts[:: len(counts) // 5 or 1])
    assert shop.api.get("/readyz").status_code == 503
    stalled = {"orders_replication", "payments_replication"}
    missing = {"orders_standby_missing", "payments_standby_missing"}  # Once a primary has dropped the silent link.
    assert problems(shop) - {"backlog", "overdue_replies", *missing} == stalled
    wait_until(lambda: alerts(shop, "orders_replication")[-1:] == [True])

    shop.heal()
    assert shop.api.get("/readyz").status_code == 200
    shop.wait_for_status(waiting, "paid")
    wait_until(lambda: alerts(shop, "orders_replication")[-1:] == alerts(shop, "payments_replication")[-1:] == [False])
    shop.assert_balanced()


def test_orders_leave_a_silent_primary_at_its_replacement_and_never_go_back(shop):
    pair, item, user = shop.pairs["orders"], shop.new_item(stock=100), shop.new_user()
    old, web = pair.primary, shop.stack["web"]
    logged = len(web.output())
    with ThreadPoolExecutor(1) as thread:
        old.silence()
        buying = thread.submit(shop.post_until_accepted, "/api/orders", {"goodsId": item, "userId": user}, "silent")
        pair.fail_over()
        promoted_at = time.monotonic()
        order_sn = buying.result()["orderSn"]
    print(f"Accepted {time.monotonic() - promoted_at:.1f} s after the promotion.")
    shop.wait_for_status(order_sn, "paid")
    assert shop.api.post(f"/api/goods/{item}/restock", json={"quantity": 1}).is_success  # On a connection that idled.
    assert f"did not answer within {ROLE_SECONDS:g} s" not in web.output()[logged:]

    old.alter_system("synchronous_standby_names", "")  # It now commits whatever reaches it.
    old.clients.cut()
    web.kill()  # Its successor has seen neither server.
    shop.stack.start()
    assert order(shop, item) == 202
    pair.primary.clients.refuse()
    assert [order(shop, item) for _ in range(3)] == [503] * 3
    assert shop.api.get("/readyz").status_code == 503
    assert "the server is an old primary" in web.output()
    with psycopg.connect(old.postgres.superuser_url, dbname="orders") as db:
        assert db.execute("SELECT count(*) FROM orders WHERE goods_id = %s", [item]).fetchone() == (0,)
