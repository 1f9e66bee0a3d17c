"""Sales that an earlier release leaves half done, finished by today's code."""

import hashlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest

from benchmarks import released
from common.protocol import topology
from sandbox.stripe_stand_in import Outage, StandIn
from seckill_project.celery import app
from tests.compatibility.old_refunds import HISTORIES, Purchase, Shown, refund_as_each_order_says
from tests.harness import System, wait_until

TIMER_SECONDS = 40  # Longer than the steps before the upgrade take.
STORED_NAMES = """
    SELECT app_label || '.' || codename FROM auth_permission
        JOIN django_content_type AS type ON type.id = content_type_id
    UNION ALL SELECT app || '.' || name FROM django_migrations
    UNION ALL SELECT task FROM django_celery_beat_periodictask
"""


@pytest.fixture
def start(servers):
    """Starts the product on one namespace, each time with the given code and settings."""
    timers = dict.fromkeys(("SECKILL_CLOSE_DELAY_SECONDS", "SECKILL_PAY_WITHIN_SECONDS"), str(TIMER_SECONDS))
    env = servers.namespace("upgrade") | timers | {"SECKILL_ORDER_EVENTS": "true"}
    with ExitStack() as cleanup:
        cleanup.callback(servers.drop_namespace, "upgrade")

        def start_system(settings, only=None):
            system = System(servers, "upgrade", env | settings)
            cleanup.callback(system.api.close)
            cleanup.callback(system.stack.kill)
            system.stack.setup()
            (system.stack[only] if only else system.stack).start()
            system.stack.wait_ready()
            return system

        yield start_system


def as_far_as(old, new):
    """A document without the fields that it has gained since."""
    if isinstance(old, dict):
        return {name: as_far_as(value, new[name]) for name, value in old.items()}
    return [as_far_as(*pair) for pair in zip(old, new, strict=True)] if isinstance(old, list) else new


def assert_all_ended_well(new, ends, stored_names):
    """Returns the audit's totals."""
    for order_sn, status in ends.items():
        new.wait_for_status(order_sn, status, timeout=2 * TIMER_SECONDS)
    wait_until(lambda: not new.sql("orders", "SELECT id FROM local_message WHERE status NOT IN (2, 3)"))
    assert [new.sql(service, "SELECT cause FROM dead_letter") for service in ("orders", "payments")] == [[], []]
    assert {*stored_names} <= {*new.sql("orders", STORED_NAMES)}
    app.loader.import_default_modules()
    assert {task for (task,) in new.sql("orders", "SELECT task FROM django_celery_beat_periodictask")} <= {*app.tasks}
    return new.assert_balanced()


@pytest.mark.long
@pytest.mark.parametrize("commit", released.FORMATS.values(), ids=[f"from_{number}" for number in released.FORMATS])
def test_a_sale_stopped_at_every_stage_ends_balanced_after_the_upgrade(start, tmp_path, commit):
    old = start(released.unpack(tmp_path / "released", commit))
    old.put_item(stock=20)
    old.top_up("ann", "200.00")

    def place(user="ann"):
        return old.place(user)["orderSn"]

    paid, refunding, declined = place(), place(), place("nobody")
    assert "refundOwed" not in old.order(paid)  # It is the release that runs.
    for order_sn, status in ((paid, "paid"), (refunding, "paid"), (declined, "pay_failed")):
        old.wait_for_status(order_sn, status)
    wait_until(lambda: old.depth(topology.delay_route(TIMER_SECONDS * 1000).queue) == 1)

    old.stack["orders"].stop()
    answered = place()
    wait_until(lambda: old.depth(topology.RESULT.queue) == 1)

    old.stack["payments"].stop()
    requested = place()
    old.api.post(f"/api/orders/{refunding}/refund", json={"restock": True}).raise_for_status()
    wait_until(lambda: old.depth(topology.PAY.queue) == old.depth(topology.REVERSE.queue) == 1)

    old.stack["outbox"].stop()
    unsent, cancelled = place(), place()
    old.api.post(f"/api/orders/{cancelled}/cancel").raise_for_status()
    assert old.value("orders", "SELECT count(*) FROM local_message WHERE status = 0") >= 2
    stored, was_paid = old.sql("orders", STORED_NAMES), old.order(paid)
    old.stack.kill()

    new = start({})

    ends = dict.fromkeys([paid, answered, requested, unsent], "paid")
    ends |= {refunding: "refunded", cancelled: "closed", declined: "closed"}
    assert assert_all_ended_well(new, ends, stored)["units"] == {"stock": 16, "frozen": 0, "sold": 4}
    assert (new.balance("ann"), new.order(refunding)["refundedAmount"]) == ("160.00", "10.00")
    assert as_far_as(was_paid, new.order(paid)) == was_paid
    line_items = [{"goodsId": 1, "sku": None, "quantity": 1, "price": "10.00", "returned": 0}]
    assert as_far_as(line_items, new.order(paid)["lineItems"]) == line_items


@pytest.mark.long
def test_a_card_sale_and_an_open_raffle_go_on_after_the_upgrade(start, tmp_path):
    with StandIn() as stripe:
        stripe.api.managed_payments = False  # The release could not sell on an account that has it.
        old = start(stripe.environment(released.unpack(tmp_path / "released", released.FORMATS[2])))
        stripe.notify(old.url)
        old.put_item(stock=20)
        paid, pays_later, abandoned, disputed, refunding = (old.check_out(f"buyer-{n}") for n in range(5))
        payments = {
            order["orderSn"]: stripe.account.pay(order["paymentUrl"].rpartition("/")[2])
            for order in (paid, disputed, refunding)
        }
        for order_sn in payments:
            old.wait_for_status(order_sn, "paid")
        dispute = stripe.account.dispute(payments[disputed["orderSn"]])
        stripe.account.new_refunds = "pending"
        old.api.post(f"/api/orders/{refunding['orderSn']}/refund").raise_for_status()
        wait_until(lambda: old.order(disputed["orderSn"])["disputed"])
        wait_until(lambda: old.order(refunding["orderSn"])["failureReason"])

        def raffle_in(system, seconds):
            starts_at = datetime.now(UTC) + timedelta(seconds=seconds)
            return system.put_item(2, stock=1, line="raffle", startsAt=starts_at.isoformat())

        commitment = raffle_in(old, 3600)["drawCommitment"]

        def enter(system, user):
            return system.api.post("/api/entries", json={"goodsId": 2, "userId": user}).json()["entryId"]

        entries = [enter(old, f"fan-{n}") for n in range(10)]
        stored = old.sql("orders", STORED_NAMES)
        old.stack.kill()
        assert old.pay(pays_later)

        new = start(stripe.environment())
        stripe.notify(new.url)
        entries.append(enter(new, "fan-10"))
        raffle_in(new, 5)
        assert new.order(disputed["orderSn"])["dispute"] == "open"
        stripe.account.close_dispute(dispute["id"], "won")
        [refund] = stripe.account.of_intent("refund", payments[refunding["orderSn"]])
        stripe.account.update_refund(refund["id"], "succeeded")

        wait_until(lambda: new.item(2)["drawSeed"], timeout=2 * TIMER_SECONDS)
        raffle = new.item(2)
        assert (raffle["drawCommitment"], raffle["entriesHash"]) == (commitment, None)
        entries.sort(key=lambda entry_id: hashlib.sha256(f"{raffle['drawSeed']}:{entry_id}".encode()).digest())
        assert new.api.get("/api/goods/2/draw").json()["items"] == entries
        winner = wait_until(lambda: new.api.get(f"/api/entries/{entries[0]}").json()["orderSn"])
        assert new.pay(new.wait_for_status(winner, "awaiting_buyer"))
        wait_until(lambda: new.order(disputed["orderSn"])["dispute"] == "won")

        sold = [winner, *(order["orderSn"] for order in (paid, pays_later, disputed))]
        ends = dict.fromkeys(sold, "paid") | {abandoned["orderSn"]: "closed", refunding["orderSn"]: "refunded"}
        assert_all_ended_well(new, ends, stored)
        assert stripe.account.held() == dict.fromkeys(sold, 1000)


def assert_comes_to(expected, read):
    """On failure it shows what differs."""
    with suppress(AssertionError):
        wait_until(lambda: read() == expected, timeout=30, interval=0.3)
    assert read() == expected


def place_a_cart_and_swap(old):
    """Its items then cost more, which the order must not show."""
    for goods_id, price in ((2, "3.33"), (3, "7.00"), (4, "8.00")):
        old.put_item(goods_id, price=price, sku=f"sku-{goods_id}", shipping="1.50")
    wanted = [{"goodsId": 2, "quantity": 3}, {"goodsId": 3, "quantity": 2}]
    cart = old.api.post("/api/orders", json={"userId": "cart", "lineItems": wanted}).raise_for_status().json()
    orders = [old.wait_for_status(cart["orderSn"], "awaiting_buyer"), old.check_out("three", 2, quantity=3)]
    swap = {"returns": [{"goodsId": 2, "quantity": 1, "restock": True, "replaceWith": 4}]}
    for order in orders:
        assert old.pay(order)
        old.wait_for_status(order["orderSn"], "paid")
    path = f"/api/orders/{orders[0]['orderSn']}/adjustments"
    old.api.post(path, json=swap, headers={"Idempotency-Key": "swap"}).raise_for_status()
    for goods_id in (2, 3, 4):
        old.put_item(goods_id, price="99.00", sku=f"new-{goods_id}", shipping="9.00")
    return {order["orderSn"]: int(100 * Decimal(order["amount"])) for order in orders}


def fail_unseen(old, *purchases):
    """A refund at the provider succeeds and fails. As if the broker were away, orders hears only of the end."""
    old.stack["orders"].stop()
    for status, step in (("succeeded", Purchase.refund_at_stripe), ("failed", Purchase.fail_at_stripe)):
        for purchase in purchases:
            step(purchase)
            stored = "SELECT refund_status FROM checkout WHERE order_sn = %s"
            wait_until(lambda: old.value("payments", stored, [purchase.sn]) == status)  # noqa: B023
    old.purge_queues(topology.RESULT.queue)
    old.stack["orders"].start()
    for purchase in purchases:
        purchase.shows_a_refund("failed")


def finish(purchase):
    """The provider ends what it has open, and the shop asks for whatever is left. Returns whether all is back."""
    account, order, purchase.new_refunds = purchase.account, purchase.read(), "succeeded"
    if order["dispute"] in ("open", "lost"):
        account.close_dispute(purchase.dispute_id, "won")
        purchase.shows(dispute="won")
        return False
    for refund in purchase.at_stripe():
        if refund["status"] == "pending":
            account.update_refund(refund["id"], "succeeded")
    if order["status"] == "paid" or order["refundOwed"] != "0.00":
        purchase.post("refund")
    return order["status"] in ("refunded", "closed") and order["netAmount"] == "0.00"


@pytest.mark.long
def test_refunds_in_every_state_of_format_3_show_the_same_money_and_can_be_finished(start, tmp_path):
    settings = dict.fromkeys(("SECKILL_CLOSE_DELAY_SECONDS", "SECKILL_PAY_WITHIN_SECONDS"), "600")
    settings |= {"SECKILL_REPLY_TIMEOUT_SECONDS": "2", "SECKILL_PROVIDER_POLL_SECONDS": "1"}
    with StandIn(calls_per_second=200) as stripe:
        old = start(stripe.environment(settings | released.unpack(tmp_path / "released", released.FORMATS[3])))
        stripe.notify(old.url)
        old.put_item(stock=50)
        last_minute = {
            "twice": Shown("paid", refunded=4, refunds=("shop 2 succeeded", "shop 2 succeeded")),
            "unseen": Shown("paid", owed=10, refunds=("provider 10 failed",)),
            "stuck": Shown("refunded", refunded=10, refunds=("provider 10 failed", "shop 10 succeeded")),
            "answered": Shown("refunded", refunded=10, refunds=("shop 10 succeeded",)),
            "in_doubt": Shown("paid", refunded=2, refunds=("shop 2 succeeded",)),
            "asked_again": Shown("refunded", refunded=10, refunds=("shop 10 failed", "shop 10 succeeded")),
            "queued": Shown("refunded", refunded=10, refunds=("shop 3 succeeded", "shop 7 succeeded")),
            "unsent": Shown("refunded", refunded=10, refunds=("outside 4 succeeded", "shop 6 succeeded")),
        }
        purchases = {name: Purchase(old, stripe, name) for name in (*HISTORIES, *last_minute)}
        twice, unseen, stuck, answered, in_doubt, asked_again, queued, unsent = map(purchases.get, last_minute)
        assert "refundOwed" not in stuck.read()  # It is the release that runs.
        refund_as_each_order_says(stripe.account, purchases.values())

        def go_through(name):
            steps, is_paid, _ = HISTORIES.get(name, (id, True, None))
            if is_paid:
                purchases[name].pay()
            steps(purchases[name])

        with ThreadPoolExecutor(len(purchases)) as threads:
            carts = threads.submit(place_a_cart_and_swap, old)
            list(threads.map(go_through, purchases))
        held = carts.result()
        asked_again.refund("failed")
        twice.adjust_into_a_500("2.00", then=None)
        twice.shows(refundedAmount="2.00")
        stripe.api.catch_up()
        twice.shows(refundedAmount="4.00")

        fail_unseen(old, unseen, stuck)
        stuck.post("refund")
        request = "SELECT status FROM local_message WHERE message_id = %s"
        wait_until(lambda: old.value("orders", request, [f"{stuck.sn}:reverse:1"]) == 2)  # It counts as answered.
        stuck.shows(status="reversing", netAmount="10.00")

        old.stack["orders"].stop()
        answered.post("refund")
        wait_until(lambda: answered.at_stripe() and old.depth(topology.RESULT.queue))
        in_doubt.adjust_into_a_500("2.00", then=Outage.DOWN)
        old.stack["payments"].stop()

        asked_again.new_refunds = "succeeded"
        asked_again.post("refund")
        queued.post("adjustments", refund="3.00")
        queued.post("refund")
        wait_until(lambda: old.depth(topology.REFUND.queue) and old.depth(topology.REVERSE.queue))
        old.stack["outbox"].stop()
        unsent.post("adjustments", refund="4.00", paidOutside=True)
        unsent.post("refund")
        unsent.paid_outside = Decimal(4)

        def documents(system):
            paths = (f"/api/orders/{sn}" for sn in (*held, *(purchase.sn for purchase in purchases.values())))
            return {each: system.api.get(each).json() for path in paths for each in (path, f"{path}/adjustments")}

        stored, shown = old.sql("orders", STORED_NAMES), documents(old)
        old.stack.kill()

        new = start(stripe.environment(settings), only="web")
        assert as_far_as(shown, documents(new)) == shown
        for purchase in purchases.values():
            purchase.system = new
        stripe.api.outage = None
        stripe.notify(new.url)
        new.stack.start()
        wait_until(lambda: in_doubt.read("/refunds")["items"][0]["reason"] == "in_doubt")
        stripe.api.catch_up()
        expected = {name: ends for name, (_, _, ends) in HISTORIES.items()} | last_minute
        assert_comes_to(expected, lambda: {name: Shown.of(purchase) for name, purchase in purchases.items()})
        owed = {purchases[name].sn for name, ends in expected.items() if ends.owed}
        assert [finding for finding in new.audit()["findings"] if finding["subject"] not in owed] == []

        assert_comes_to([], lambda: [name for name, purchase in purchases.items() if not finish(purchase)])
        assert_all_ended_well(new, dict.fromkeys(held, "paid"), stored)
        held |= {each.sn: 100 * each.paid_outside for each in purchases.values() if each.paid_outside}
        assert stripe.account.held() == held
