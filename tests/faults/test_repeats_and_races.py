"""Records that come twice, late or at the worst moment."""

import random
import secrets
import threading
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from sandbox.drill import records
from sandbox.running.staff import USERNAME, ensure_superuser
from tests.faults.rig import CLOSE, PAY, RESULT, REVERSE
from tests.harness import wait_until


@pytest.fixture
def staff(rig):
    """Runs an admin action on an order."""
    password = secrets.token_hex(16)
    assert ensure_superuser(rig.stack, password)
    with httpx.Client(base_url=rig.url, timeout=60, trust_env=False) as browser:

        def post(path, **form):
            assert browser.post(path, data=form, headers={"X-CSRFToken": browser.cookies["csrftoken"]}).is_redirect

        browser.get("/admin/login/")
        post("/admin/login/", username=USERNAME, password=password)
        yield lambda action, sn: post("/admin/orders/order/", action=action, _selected_action=sn, confirmed="yes")


def deliver_and_await(rig, queue, *bodies):
    service, stage = ("payments", "charge") if queue == PAY else ("orders", "settle")
    before = rig.tally(service, stage)
    rig.publish(queue, *bodies)
    wait_until(lambda: rig.tally(service, stage) >= before + len(bodies))


def test_records_delivered_twice_late_and_out_of_order_move_stock_and_money_once(rig):
    chance = random.Random(8)
    with rig.under_load(per_second=100):
        rig.wait_for_buyers(100)
        for _ in range(2):
            assert records.repeat(rig.env, chance) > 100
            wait_until(lambda: records.reorder(rig.env, chance))

    # Once more, now that every order has ended.
    before = rig.tally("orders", "settle")
    copies = defaultdict(list, {RESULT: [record for (record,) in rig.sql("payments", records.ANSWERS)]})
    for kind, content in rig.sql("orders", records.MESSAGES):
        copies[records.QUEUE_OF[kind]].append(content)
    for queue, batch in copies.items():
        rig.publish(queue, batch[::-1])
    results = sum(len(copies[queue]) for queue in (RESULT, PAY, REVERSE))
    wait_until(lambda: rig.tally("orders", "settle") >= before + results)
    rig.assert_all_is_well()


def test_a_declined_request_repeated_after_a_top_up_is_declined_again(rig):
    order = rig.new_order(balance="9.99")
    wait_until(lambda: rig.order(order["orderSn"])["status"] != "pending")
    rig.top_up(order["userId"], "100.00")
    deliver_and_await(rig, PAY, rig.message(order).content)
    rig.wait_for_status(order["orderSn"], "closed")
    deliver_and_await(rig, PAY, rig.message(order).content)

    assert (rig.charges(order), rig.balance(order["userId"])) == (0, "109.99")
    assert rig.item(order["goodsId"])["stock"] == 1000


def test_a_request_repeated_after_its_messages_were_purged_is_not_charged_again(rig):
    order = rig.new_order()
    rig.assert_paid_once(order)
    request = rig.message(order).content
    purged = "DELETE FROM local_message WHERE business_key = %s AND status IN (2, 3) RETURNING id"
    assert len(rig.sql("orders", purged, [order["orderSn"]])) == 1

    deliver_and_await(rig, PAY, request, {**request, "attempt": 2})
    rig.assert_paid_once(order)


def test_result_timer_cancel_second_payment_and_staff_racing_on_one_order_give_one_outcome(rig, staff):
    chance, item = random.Random(9), rig.new_item()

    def race(head_starts):
        order = rig.place(rig.new_user("9.99"), item)
        order_sn, path = order["orderSn"], f"/api/orders/{order['orderSn']}"
        wait_until(lambda: rig.order(order_sn)["status"] != "pending")
        rig.top_up(order["userId"], "20.01")
        moves = {
            "cancel": lambda: rig.api.post(f"{path}/cancel").status_code,
            "pay": lambda: rig.api.post(f"{path}/pay").status_code,
            "pay twice": lambda: rig.api.post(f"{path}/pay").status_code,
            "refund": lambda: rig.api.post(f"{path}/refund", json={"restock": True}).status_code,
            "staff cancel": lambda: staff("cancel", order_sn),
            "staff replay": lambda: staff("replay", order_sn),
            "timer": lambda: rig.publish(CLOSE, {"orderSn": order_sn, "type": "0"}),
            "old result": lambda: rig.publish(RESULT, {"orderSn": order_sn, "status": 1, "attempt": 1}),
        }
        # Ends the time to pay in the midst of them.
        overdue = "UPDATE orders SET close_at = now() + %s * interval '1 second' WHERE order_sn = %s"
        rig.sql("orders", overdue, [head_starts.pop() * 2, order_sn])
        start = threading.Barrier(len(moves))

        def make(move, delay):
            start.wait()
            time.sleep(delay)
            return move()

        with ThreadPoolExecutor(len(moves)) as racers:
            return order, dict(zip(moves, racers.map(make, moves.values(), head_starts), strict=True))

    with ThreadPoolExecutor(3) as threads:
        raced = list(threads.map(race, [[chance.random() ** 2 / 4 for _ in range(9)] for _ in range(18)]))
    rig.assert_all_is_well()

    assert rig.value("orders", "SELECT count(*) FROM django_admin_log") >= len(raced)
    paid = 0
    for order, told in raced:
        status = rig.order(order["orderSn"])["status"]
        assert {told[move] for move in ("cancel", "pay", "pay twice", "refund")} <= {202, 409}
        if told["refund"] == 202:
            assert status == "refunded"
        elif told["cancel"] == 202:
            assert status in ("closed", "refunded")
        else:
            assert status == "paid"
        assert rig.balance(order["userId"]) == ("20.00" if status == "paid" else "30.00")
        paid += status == "paid"
    assert (rig.item(item)["stock"], rig.item(item)["sold"]) == (1000 - paid, paid)
