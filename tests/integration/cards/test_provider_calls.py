"""The check of the provider, the rate limit, and the poll for lost notifications."""

import io
import time
from collections import Counter
from concurrent.futures import Future
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest
from django.core.management import CommandError, call_command

from common import backoff
from payments import notifications
from payments.cards import checking, pacing, polling, provider_state, runner
from payments.cards.facts import provider_facts
from payments.models import Checkout, ProviderCall
from payments.providers import provider
from payments.providers.base import Unavailable
from sandbox.stripe_stand_in import Outage
from tests.harness import wait_until
from tests.integration import by_hand

DAY = 24 * 3600


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0.0, monotonic=lambda: clock.now)
    for module in pacing, polling:
        monkeypatch.setattr(module, "time", clock)
    return clock


def check_provider():
    """Each verdict, by the name of its call."""
    out, failed = io.StringIO(), False
    try:
        call_command("check_provider", stdout=out)
    except CommandError:
        failed = True
    lines = out.getvalue().splitlines()
    if provider().uses_test_keys():
        assert lines.pop() == "These are test keys: no real money moves."
    verdicts = {line[8:].partition(":")[0]: line[:8].strip() for line in lines}
    assert failed == bool({"broken", "unknown"} & set(verdicts.values()))
    return verdicts


def test_the_check_passes_and_leaves_nothing_payable(stripe, settings):
    settings.SHIP_TO_COUNTRIES = ["DE"]
    assert list(check_provider().values()) == ["ok"] * 18
    to_pay, to_save = stripe.account.objects["checkout.session"].values()
    assert (to_pay["status"], to_save["status"]) == ("expired", "expired")
    assert to_pay["shipping_address_collection"] == {"allowed_countries": ["DE"]}
    assert [each["amount"] for each in stripe.account.objects["refund"].values()] == [500, 1000]
    assert stripe.account.held() == {}


def test_the_check_moves_no_money_with_live_keys_or_in_a_worker(stripe, settings):
    assert checking.first_fault(provider()) is None
    settings.STRIPE_SECRET_KEY = stripe.api._secret_key = "sk_live_of_the_stand_in"
    provider.cache_clear()
    assert [name for name, verdict in check_provider().items() if verdict != "ok"] == ["charge a test card"]
    assert not stripe.account.objects["payment_intent"]


def test_the_check_notices_refunds_that_fail(stripe):
    stripe.account.new_refunds = "failed"
    assert [name for name, verdict in check_provider().items() if verdict != "ok"] == ["read it all back"]


def test_a_429_at_each_endpoint_breaks_no_call_and_leaves_no_page_open(stripe, monkeypatch):
    calls = Counter()
    monkeypatch.setattr(backoff, "seconds", lambda *_: 0)
    monkeypatch.setattr(stripe.api, "_admit", lambda endpoint: calls.update([endpoint]) or calls[endpoint] > 1)
    assert set(check_provider().values()) == {"ok"}
    assert {each["status"] for each in stripe.account.objects["checkout.session"].values()} == {"expired"}


@pytest.mark.parametrize("outage", [Outage.THROTTLED, Outage.DOWN, Outage.FAILING])
def test_a_call_with_no_answer_is_not_broken(stripe, monkeypatch, outage):
    monkeypatch.setattr(checking, "PATIENCE_SECONDS", 0)
    stripe.api.outage, stripe.api.outage_at = outage, "GET checkout/sessions/ID"
    assert {name: verdict for name, verdict in check_provider().items() if verdict != "ok"} == {"look up": "unknown"}


def test_the_check_finds_an_amount_above_the_minimum_of_the_settlement_currency(stripe, settings):
    settings.CURRENCY, stripe.account.settles_in, stripe.account.exchange_rate = "IDR", "usd", 1 / 16_000
    assert set(check_provider().values()) == {"ok"}


def test_a_key_that_is_wrong_or_a_page_that_is_refused_is_broken(stripe, settings):
    stripe.account.payment_methods = set()
    assert checking.first_fault(provider())[:2] == ("open", "broken")
    settings.STRIPE_SECRET_KEY = "sk_test_wrong"
    provider.cache_clear()
    assert checking.first_fault(provider()) == ("open", "broken", "Stripe does not accept SECKILL_STRIPE_SECRET_KEY.")


def test_a_key_without_the_permissions_for_saved_cards_and_payouts_passes(stripe):
    stripe.api.forbidden = {"POST payment_intents", "GET setup_intents/ID", "GET payouts"}
    verdicts = check_provider()
    assert set(verdicts.values()) == {"ok", "skipped"}
    assert {verdicts[name] for name in ("read a saved card", "list payouts", "charge a test card")} == {"skipped"}


@pytest.mark.parametrize(
    ("endpoint", "call"),
    [
        ("POST checkout/sessions", "open"),
        ("GET checkout/sessions/ID", "look up"),
        ("POST checkout/sessions/ID/expire", "close"),
        ("POST refunds", "refund"),
        ("GET disputes", "read disputes"),
        ("GET events", "list changes"),
    ],
)
def test_the_check_names_a_missing_permission(stripe, endpoint, call):
    stripe.api.forbidden = {endpoint}
    assert next(name for name, verdict in check_provider().items() if verdict == "broken") == call


def test_a_worker_that_starts_names_a_broken_call_until_it_is_mended(shop, monkeypatch):
    monkeypatch.setattr(runner, "FIRST_RECHECK_SECONDS", 0.05)
    shop.stripe.api.forbidden = {"POST refunds"}
    started = runner.Runner(provider())
    started.start()
    try:
        assert "Its `refund` call failed: SECKILL_STRIPE_SECRET_KEY lacks" in wait_until(lambda: provider_facts().cause)
        assert provider_facts().test_keys
        shop.stripe.api.forbidden = set()
        wait_until(lambda: provider_facts().cause is None)
    finally:
        started.stop()


def test_a_worker_whose_check_is_throttled_calls_nothing_broken_and_checks_again(shop, monkeypatch):
    monkeypatch.setattr(runner, "FIRST_RECHECK_SECONDS", 0.05)
    monkeypatch.setattr(checking, "PATIENCE_SECONDS", 0)
    api, started = shop.stripe.api, runner.Runner(provider())
    api.outage, api.outage_at = Outage.THROTTLED, "POST refunds"
    started.start()
    try:
        wait_until(lambda: api.calls["POST refunds", 429] > 1)
        assert provider_facts().cause is None
        api.forbidden = {"POST refunds"}
        assert "Its `refund` call failed" in wait_until(lambda: provider_facts().cause)
    finally:
        started.stop()


def started_in(seconds, pace, clock, kinds, answer="an answer", step=0.04):
    """When each call started, with a crowd of each of these kinds waiting."""
    started, crowd = [], [Checkout(call=kind) for kind in kinds] * 100
    for _ in range(round(seconds / step)):
        clock.now += step
        for checkout, at in list(pace.start(crowd)):
            pace.finished(checkout.call, answer)
            started.append((at, checkout.call))
    return started


def busiest_second(started):
    return max(sum(start <= at < start + 0.999 for at, _ in started) for start, _ in started)


def test_calls_keep_to_the_rate_and_slow_down_in_an_outage(clock):
    pace, opens = pacing.Pacing(25), [ProviderCall.OPEN]
    assert 240 <= len(started_in(10, pace, clock, opens)) <= 251
    clock.now += 100
    assert busiest_second(started_in(3, pace, clock, opens)) == 25
    assert len(started_in(60, pace, clock, opens, Unavailable("down"))) < 60
    assert str(pace.outage()) == "down"
    assert len(started_in(10, pace, clock, opens)) >= 200
    assert pace.outage() is None


def test_slow_steps_of_the_runner_waste_none_of_the_limit(clock):
    started = started_in(60, pacing.Pacing(25), clock, [ProviderCall.OPEN], step=0.3)
    assert (len(started) >= 0.99 * 25 * 60, busiest_second(started)) == (True, 25)


def test_all_kinds_together_leave_a_quarter_of_the_account_s_limit_and_each_gets_its_turn(clock):
    started = started_in(10, pacing.Pacing(25), clock, ProviderCall)
    refunds = [call for call in started if call[1] == ProviderCall.REFUND]  # Each is also a look-up.
    assert busiest_second(started + refunds) <= 76
    assert min(Counter(kind for _, kind in started)[kind] for kind in ProviderCall) >= 80


@pytest.mark.parametrize(("has_open_pages", "fewest", "most"), [(False, 100, 10_000 / 31), (True, 1400, 1440)])
def test_the_poll_is_frequent_only_while_a_page_is_open(clock, monkeypatch, has_open_pages, fewest, most):
    reads = []

    def submit(read):
        reads.append(Future())
        reads[-1].set_result([])
        return reads[-1]

    monkeypatch.setattr(provider_state, "note_listed", lambda until: None)
    poller, now = polling.ChangePoller(None, SimpleNamespace(submit=submit)), datetime.now(UTC)
    for clock.now in range(DAY):
        poller.step(provider_state.Standing("ours", now, now, has_open_pages))
    assert fewest <= len(reads) <= most


def test_an_outage_longer_than_the_list_of_events_loses_nothing(shop):
    by_hand.item(2)
    refunded, intent = shop.buy()
    paid = shop.check_out(goods_id=2)
    shop.account.refund(intent, 300)
    shop.pay(paid)
    for event in shop.account.objects["event"].values():
        event["created"] = int(time.time()) - 35 * DAY
    notifications.keep(provider().changes(datetime.now(UTC) - timedelta(days=40)))
    shop.run()
    assert (by_hand.order(refunded)["netAmount"], by_hand.status(paid)) == ("7.00", "paid")
