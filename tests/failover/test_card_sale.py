"""A card sale through failovers, frozen roles and wrong clocks. `sale_in` checks every order against the provider."""

import os
import signal
import uuid
from pathlib import Path

import psutil
import pytest

from common.postgres.leases import TAKE_OR_RENEW
from sandbox.embedded.process import python_environment
from sandbox.stripe_stand_in import Outage
from tests.acceptance.test_saved_cards import save_card
from tests.failover.sale import sale_in
from tests.failover.support import lose_the_primary, replicated_system
from tests.harness import wait_until

pytestmark = pytest.mark.long

ROWS_LOCKED = """
    SELECT count(*) FROM pg_stat_activity
    WHERE application_name = 'to-freeze' AND state = 'idle in transaction' AND backend_xid IS NOT NULL
        AND pid IN (SELECT pid FROM pg_locks WHERE relation = 'orders'::regclass AND mode = 'RowExclusiveLock')
"""

AS_A_FAST_BEAT_LEAVES_IT = "UPDATE django_celery_beat_periodictask SET last_run_at = now() + interval '1 minute'"

# Under libfaketime 0.9.10, Python's own sleep fails with EINVAL.
SLEEP_BY_SELECT = "import select, time; time.sleep = lambda seconds: select.select([], [], [], seconds)"


@pytest.fixture(scope="module")
def card_shop(servers, django_db_setup):
    with replicated_system(servers, cards=True) as system:
        yield system


@pytest.fixture
def shop(card_shop):
    card_shop.heal()
    return card_shop


def as_the_provider_answers(shop, endpoint):
    """Returns when the stand-in has done a call's work, and still holds its answer back."""
    calls = shop.stripe.api.calls
    before = calls[endpoint, 200]
    wait_until(lambda: calls[endpoint, 200] > before, interval=0.01)


def lose_each_primary_in_both_ways(shop):
    with sale_in(shop) as sale:
        for is_silent, endpoint in ((False, "POST checkout/sessions"), (True, "POST refunds")):
            for service, pair in shop.pairs.items():
                as_the_provider_answers(shop, endpoint)
                if is_silent:
                    pair.primary.silence()
                    pair.fail_over()
                else:
                    lose_the_primary(pair)
                if shop.poolers:
                    shop.poolers[service].follow_the_primary()
                sale.wait_for_orders()
                pair.rebuild_standby()


def test_no_second_session_or_refund_follows_a_failover(shop):
    lose_each_primary_in_both_ways(shop)


@pytest.mark.parametrize("endpoint", ["POST payment_intents", "POST payment_intents/ID/confirm"])
def test_a_saved_card_is_charged_once_when_payments_fails_over_during_the_call(shop, endpoint):
    user, api, pair = f"saver-{uuid.uuid4()}", shop.stripe.api, shop.pairs["payments"]
    token, item = save_card(shop, user)["cardToken"], shop.new_item()
    before, api.outage, api.outage_at, api.slow_seconds = api.calls[endpoint, 200], Outage.SLOW, endpoint, 2
    order_sn = shop.place(user, item, cardToken=token)["orderSn"]
    wait_until(lambda: api.calls[endpoint, 200] > before, interval=0.01)
    api.outage = api.outage_at = None
    lose_the_primary(pair)
    shop.wait_for_status(order_sn, "paid")
    pair.rebuild_standby()
    assert shop.stripe.account.held()[order_sn] == 1000


def signal_all_of(process, number):
    for member in (psutil.Process(process.pid), *process.children()):
        member.send_signal(number)


def test_roles_that_wake_after_their_locks_and_leases_have_passed_on_do_no_harm(shop):
    stack, url = shop.stack, shop.env["SECKILL_ORDERS_DATABASE_URL"]
    settling, calling = stack["orders"], stack["payments"]
    settling.env["SECKILL_ORDERS_DATABASE_URL"] = f"{url}&application_name=to-freeze"
    settling.kill()
    stack.start()

    def freeze_amid_a_transaction():
        with shop.connect("orders") as db, db.transaction():
            db.execute("LOCK TABLE orders IN SHARE MODE")
            waiting = "SELECT FROM pg_stat_activity WHERE application_name = 'to-freeze' AND wait_event_type = 'Lock'"
            for _ in range(10):
                if shop.sql("orders", waiting):
                    break
            signal_all_of(settling, signal.SIGSTOP)
        if any(shop.value("orders", ROWS_LOCKED) for _ in range(3)):
            return True
        signal_all_of(settling, signal.SIGCONT)
        return False

    with sale_in(shop) as sale:
        try:
            wait_until(freeze_amid_a_transaction)
            holder = shop.value("payments", "SELECT holder FROM lease WHERE job = 'provider'")
            signal_all_of(calling, signal.SIGSTOP)
            shop.servers.broker.kill()
            shop.servers.broker.start()
            replacements = [stack.add("orders", env={"SECKILL_ORDERS_DATABASE_URL": url}), stack.add("payments")]
            sale.wait_for_orders()
            assert shop.value("payments", "SELECT holder FROM lease WHERE job = 'provider'") != holder
        finally:
            for process in (settling, calling):
                signal_all_of(process, signal.SIGCONT)
        sale.wait_for_orders()
        for process in replacements:  # The woken ones can also carry on alone.
            stack.processes.pop(process.name).kill()


def clock_off_by(seconds):
    """The environment in which a program's clock is wrong."""
    library = next(Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1"), None)
    if library is None:
        pytest.skip("needs Debian's libfaketime package")
    return {"LD_PRELOAD": str(library), "FAKETIME": f"{seconds:+}s", "FAKETIME_DONT_FAKE_MONOTONIC": "1"}


def assert_stays_open_and_is_paid(shop, order):
    sweeps = "SELECT calls FROM tally WHERE name = 'sweep'"
    goal = shop.value("orders", sweeps) + 3
    wait_until(lambda: shop.value("orders", sweeps) >= goal)
    assert shop.order(order["orderSn"])["status"] == "awaiting_buyer"
    assert shop.pay(order)
    shop.wait_for_status(order["orderSn"], "paid")


@pytest.mark.parametrize("seconds", [60, -60])
def test_roles_whose_clocks_are_off_close_no_order_early(shop, seconds, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(SLEEP_BY_SELECT)
    python_path = os.pathsep.join([str(tmp_path), python_environment().get("PYTHONPATH", "")])
    wrong_clock = clock_off_by(seconds) | {"PYTHONPATH": python_path}
    skewed = {shop.stack[role]: shop.stack[role].env for role in ("web", "orders", "payments", "beat")}
    try:
        for process in skewed:
            process.env = process.env | wrong_clock
            process.kill()
        shop.sql("orders", AS_A_FAST_BEAT_LEAVES_IT)
        shop.stack.start()
        with sale_in(shop):
            assert_stays_open_and_is_paid(shop, shop.check_out("ann", shop.new_item(payWithinSeconds=50)))
    finally:
        for process, env in skewed.items():
            process.env = env
            process.kill()


def test_a_new_primary_whose_clock_is_off_closes_no_order_and_frees_no_lease_early(shop):
    def takes_the_lease(service, job):
        return shop.sql(service, TAKE_OR_RENEW, {"job": job, "holder": uuid.uuid4(), "seconds": 50}) == [(True,)]

    def clock_of(service):
        return shop.value(service, "SELECT extract(epoch FROM now())::float8")

    for pair in shop.pairs.values():
        pair.standby.postgres.env |= clock_off_by(60)
        pair.rebuild_standby()
    with sale_in(shop) as sale:
        for direction in (1, -1):  # To the fast clock, and back from it.
            order = shop.check_out("ann", shop.new_item(payWithinSeconds=55))
            for service, pair in shop.pairs.items():
                assert takes_the_lease(service, f"job {direction}")
                before = clock_of(service)
                lose_the_primary(pair)
                assert direction * (clock_of(service) - before) > 40
                assert not takes_the_lease(service, f"job {direction}")
            assert_stays_open_and_is_paid(shop, order)
            sale.wait_for_orders()
            for pair in shop.pairs.values():
                pair.standby.postgres.env.pop("LD_PRELOAD", None)
                pair.rebuild_standby()


def test_nor_does_a_second_session_or_refund_follow_a_failover_behind_pgbouncer(servers, django_db_setup):
    with replicated_system(servers, cards=True, pooled=True) as shop:
        lose_each_primary_in_both_ways(shop)
