"""Card payments through the real processes, with the stand-in as Stripe."""

import json
import time

import httpx
import pytest

from sandbox.embedded.errors import LaunchError
from sandbox.running.roles import worker_command
from sandbox.stripe_stand_in import Outage
from sandbox.stripe_stand_in.webhooks import signature
from tests.harness import wait_until
from tests.harness.stand_in import sessions_of

OPEN, REFUND = "POST checkout/sessions", "POST refunds"


@pytest.fixture(scope="module")
def running(module_system):
    running = module_system(cards=True, provider_poll_seconds=2)
    running.put_item(stock=1000)
    return running


@pytest.fixture
def shop(running):
    yield running
    running.stripe.api.outage, running.stripe.api.latency, running.stripe.api.calls_per_second = None, 0, 25
    running.stripe.webhooks.lose = running.stripe.webhooks.repeat = 0
    for service in ("orders", "payments"):
        assert running.value(service, "SELECT count(*) FROM dead_letter") == 0


def buy(shop, user_id):
    order = shop.check_out(user_id)
    assert shop.pay(order)
    return shop.wait_for_status(order["orderSn"], "paid")


def entries(shop, order):
    return shop.value("payments", "SELECT count(*) FROM pay WHERE xid = %s", [order["orderSn"]])


def trouble(shop):
    return shop.value("payments", "SELECT trouble FROM provider_state")


def kill_payments_once_answered(shop, endpoint, ask):
    """The stand-in does the work at once, and holds its answer back until the worker is dead."""
    api = shop.stripe.api
    before, api.outage, api.outage_at, api.slow_seconds = api.calls[endpoint, 200], Outage.SLOW, endpoint, 8
    asked = ask()
    wait_until(lambda: api.calls[endpoint, 200] > before)
    shop.stack["payments"].kill()
    api.outage = api.outage_at = None
    shop.stack.start()
    return asked


def test_a_payment_whose_webhook_is_lost_is_noticed(shop):
    shop.stripe.webhooks.lose = 1
    assert buy(shop, "ann")["currency"] == "USD"


def test_a_webhook_that_comes_five_times_at_once_pays_once(shop):
    webhooks = shop.stripe.webhooks
    webhooks.repeat, before = 1, webhooks.counts["delivered"]
    order = buy(shop, "bob")
    wait_until(lambda: webhooks.counts["delivered"] >= before + 5)
    assert (entries(shop, order), shop.order(order["orderSn"])["status"]) == (1, "paid")


def test_no_webhook_pays_for_anything(shop):
    order = shop.check_out("cat")
    [session] = sessions_of(shop.stripe.account, order["orderSn"])
    secret, paid = shop.stripe.webhook_secret, {"status": "complete", "payment_status": "paid"}

    def post(event_id, sign, **claims):
        claimed = session | paid | claims
        event = {"id": event_id, "object": "event", "type": "checkout.session.completed", "data": {"object": claimed}}
        body = json.dumps(event).encode()
        headers = {"Stripe-Signature": sign(body)} if sign else {}
        return httpx.post(shop.stripe.webhooks.url, content=body, headers=headers, trust_env=False).status_code

    def rightly(body):
        return signature(body, secret, time.time())

    assert post("evt_unsigned", None) == 400
    assert post("evt_stale", lambda body: signature(body, secret, time.time() - 600)) == 400
    assert post("evt_forged", lambda body: signature(body, "whsec_another", time.time())) == 400
    assert post("evt_unknown", rightly, id="cs_test_unknown") == 200
    assert post("evt_amount", rightly, amount_total=1, padding="x" * 100_000) == 200
    assert post("evt_currency", rightly, currency="eur") == 200

    looked_up = """
        SELECT count(*) FILTER (WHERE taken) AS taken, count(*), max(call)
        FROM notification JOIN checkout ON session_ref = ref WHERE ref = %s
    """
    wait_until(lambda: tuple(shop.sql("payments", looked_up, [session["id"]])[0]) == (2, 2, None))
    assert (entries(shop, order), shop.order(order["orderSn"])["status"]) == (0, "awaiting_buyer")


def test_a_worker_killed_before_it_stores_an_answer_opens_and_refunds_once(shop):
    def refund_part():
        url, headers = f"/api/orders/{order_sn}/adjustments", {"Idempotency-Key": "shipping"}
        shop.api.post(url, json={"refund": "3.00"}, headers=headers).raise_for_status()

    order_sn = kill_payments_once_answered(shop, OPEN, lambda: shop.place("dan")["orderSn"])
    assert shop.pay(shop.wait_for_status(order_sn, "awaiting_buyer"))
    intent = shop.wait_for_status(order_sn, "paid")["paymentRef"]
    kill_payments_once_answered(shop, REFUND, refund_part)
    wait_until(lambda: shop.order(order_sn)["netAmount"] == "7.00")
    shop.api.post(f"/api/orders/{order_sn}/refund", json={}).raise_for_status()
    shop.wait_for_status(order_sn, "refunded")
    account = shop.stripe.account
    assert len(sessions_of(account, order_sn)) == 1
    assert [refund["amount"] for refund in account.of_intent("refund", intent)] == [300, 700]


@pytest.mark.parametrize(
    ("outage", "named"),
    [(Outage.DOWN, "does not answer"), (Outage.THROTTLED, "answers 429"), (Outage.FAILING, "answers 500")],
)
def test_an_outage_is_named_and_declines_nobody(shop, outage, named):
    shop.stripe.api.outage = outage
    orders = [shop.place(f"{outage}-{number}") for number in range(4)]
    wait_until(lambda: named in (trouble(shop) or ""))
    if outage == Outage.DOWN:
        assert named in shop.seckill("status", check=False).stdout
    shop.stripe.api.outage = None
    for order in orders:
        assert entries(shop, shop.wait_for_status(order["orderSn"], "awaiting_buyer")) == 0
    wait_until(lambda: trouble(shop) is None)


def test_closes_and_refunds_overtake_opens_at_a_slow_provider(shop):
    paid, at_checkout = buy(shop, "eve"), shop.check_out("fay")
    shop.stripe.api.calls_per_second, shop.stripe.api.latency = 1, 0.5  # Far below what the worker expects.
    crowd = [shop.place(f"crowd-{number}")["orderSn"] for number in range(100)]
    shop.api.post(f"/api/orders/{paid['orderSn']}/refund", json={}).raise_for_status()
    shop.api.post(f"/api/orders/{at_checkout['orderSn']}/cancel").raise_for_status()
    shop.wait_for_status(paid["orderSn"], "refunded")
    shop.wait_for_status(at_checkout["orderSn"], "closed")
    assert shop.order(crowd[-1])["status"] == "pending"
    shop.stripe.api.calls_per_second, shop.stripe.api.latency = 100, 0
    for order_sn in crowd:
        shop.wait_for_status(order_sn, "awaiting_buyer")


def test_the_books_match_the_provider_s(shop):
    buy(shop, "gus")
    shop.assert_balanced()
    assert shop.seckill("check_provider").stdout.count("ok  ") == 18
    assert "Differences: 0." in shop.seckill("reconcile").stdout  # The check's own charge is none of the shop's.
    assert "test keys" in shop.seckill("status", check=False).stdout
    wrong_key = shop.seckill("reconcile", env={"SECKILL_STRIPE_SECRET_KEY": "sk_test_wrong"}, check=False)
    assert (wrong_key.returncode, wrong_key.stderr) == (1, "Stripe does not accept SECKILL_STRIPE_SECRET_KEY.\n")


def test_a_worker_without_its_key_says_so_in_one_line(shop):
    worker = shop.stack.program("keyless", worker_command("payments", "keyless"), {"SECKILL_STRIPE_SECRET_KEY": ""})
    with pytest.raises(LaunchError):
        worker.run(timeout=60)
    assert worker.output().endswith("Stripe needs SECKILL_STRIPE_SECRET_KEY to be set.\n")
    assert "Traceback" not in worker.output()


def test_buyers_who_walk_away_cause_no_resend_and_no_alert(system):
    shop = system(cards=True, pay_within_seconds=2)
    shop.stack.add("payments")
    shop.stack.wait_ready()
    shop.put_item(stock=40)
    with shop.stripe.account.lock:  # The provider stalls, so calls pile up and arrive together.
        orders = [shop.place(f"buyer-{number}") for number in range(40)]
        time.sleep(2)
    for order in orders:
        shop.wait_for_status(order["orderSn"], "closed")
    assert shop.item()["stock"] == 40
    assert shop.value("orders", "SELECT max(retry_count) FROM local_message") == 0
    # Two workers, and still one call of each kind for each order. The rest are the check's.
    calls, checks = shop.stripe.api.calls, len(shop.stripe.account.objects["checkout.session"]) - 40
    assert (calls[OPEN, 200], calls["POST checkout/sessions/ID/expire", 200]) == (40 + 2 * checks, 40 + checks)
    # Calls that start within the limit can still arrive together. One that gets 429 is made again.
    assert {call: count for call, count in calls.items() if call[1] not in (200, 429)} == {(REFUND, 404): checks}
    wait_until(lambda: shop.seckill("status", check=False).returncode == 0, interval=1)
