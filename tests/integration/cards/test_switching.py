"""Changing the provider, or from test to live keys, while checkouts are open."""

import io
import sys

import pytest
from django.core.exceptions import ImproperlyConfigured
from django.core.management import call_command

from payments.cards import switching
from payments.cards.runner import Runner
from payments.models import Checkout, LeaseRow
from payments.providers import provider
from sandbox.embedded.process import python_environment
from tests.harness import forking, wait_until
from tests.integration import by_hand

CHANGES = [("STRIPE_SECRET_KEY", "sk_live_0123456789"), ("PAYMENT_PROVIDER", "balance")]


@pytest.mark.parametrize(("setting", "value"), CHANGES)
def test_a_worker_with_other_settings_does_not_start_while_a_page_is_open(shop, stripe, setting, value):
    order_sn = shop.check_out()
    command = [sys.executable, "-m", "celery", "-A", "seckill_project", "worker", "-c", "1", "-Q", "order.pay.queue"]
    env = {**python_environment(), **shop.databases.env, **stripe.environment(), f"SECKILL_{setting}": value}
    done = forking.run(command, env=env, cwd=shop.databases.folder)
    message = done.stderr.splitlines()[-1]
    assert (done.returncode, "Traceback" in done.stderr) == (1, False)
    assert "still open at stripe with test keys" in message
    assert f"seckill give_up_checkout {order_sn}" in message


@pytest.mark.parametrize(("setting", "value"), CHANGES)
def test_the_change_is_allowed_once_the_pages_are_paid_or_given_up(shop, settings, setting, value):
    by_hand.item(2)
    shop.buy()
    order_sn = shop.check_out(goods_id=2)
    switching.require_none_stranded()
    setattr(settings, setting, value)
    assert [str(checkout.order_sn) for checkout in switching.stranded()] == [order_sn]
    call_command("give_up_checkout", order_sn, stdout=io.StringIO())
    switching.require_none_stranded()
    assert shop.ledger(order_sn) == ["checkout_expired"]


def test_a_checkout_with_no_page_yet_can_go_to_another_provider_but_not_to_balances(shop, settings):
    order_sn = by_hand.place()
    shop.take_requests()
    settings.STRIPE_SECRET_KEY = "sk_live_0123456789"
    switching.require_none_stranded()
    settings.PAYMENT_PROVIDER = "balance"
    with pytest.raises(ImproperlyConfigured, match=order_sn):
        switching.require_none_stranded()
    call_command("give_up_checkout", order_sn, stdout=io.StringIO())
    switching.require_none_stranded()


def test_a_worker_that_started_earlier_leaves_the_calls_to_one_with_the_old_settings(shop, caplog):
    shop.check_out()
    Checkout.objects.update(provider="another")
    (runner := Runner(provider())).start()
    try:
        wait_until(lambda: "still open at another" in caplog.text)
    finally:
        runner.stop()
    assert not LeaseRow.objects.exists()
