"""An alert ends when its cause does, and the status says what the payments worker found of its provider."""

from datetime import timedelta

import pytest
from django.db.models.functions import Now

from operations.models import Notice
from operations.monitoring import alerts, dashboard, report
from operations.monitoring.status import gather
from orders.models import Goods
from orders.settling import changes
from payments.cards import provider_state
from tests.integration import by_hand
from tests.integration.cards.conftest import shop, stripe  # noqa: F401


@pytest.fixture(autouse=True)
def _without_a_broker_s_facts(monkeypatch):
    monkeypatch.setattr("operations.monitoring.status.broker_facts", lambda look_for_alarm: None)


def firing():
    alerts.watch()
    return {
        name: notice.text
        for name, notice in {n.name: n for n in Notice.objects.order_by("id")}.items()
        if notice.firing
    }


@pytest.mark.parametrize("days_later", [False, True])
@pytest.mark.parametrize("amount", ["10.00", "4.00"])
def test_a_failed_refund_alerts_until_the_shop_pays_by_other_means(shop, amount, days_later):  # noqa: F811
    order_sn, intent = shop.buy()
    shop.account.new_refunds = "succeeded" if days_later else "failed"
    changes.refund([order_sn]) if amount == "10.00" else by_hand.adjust(order_sn, amount)
    shop.run()
    if days_later:
        assert firing() == {}
        shop.account.update_refund(shop.account.of_intent("refund", intent)[0]["id"], "failed")
        shop.hear()
    assert firing() == {"refund_failed": "Alert refund_failed started: 1 refund has failed"}

    assert by_hand.adjust(order_sn, amount, paid_outside=True)["number"]
    shop.run()
    assert firing() == {}
    assert by_hand.status(order_sn) == ("refunded" if amount == "10.00" else "paid")


def test_a_refund_that_was_asked_for_before_another_one_failed_does_not_make_up_for_it(shop):  # noqa: F811
    order_sn, intent = shop.buy()
    for amount in ("4.00", "6.00"):
        by_hand.adjust(order_sn, amount)
        shop.run()
    [first] = [refund for refund in shop.account.of_intent("refund", intent) if refund["amount"] == 400]
    shop.account.update_refund(first["id"], "failed")
    shop.hear()
    assert list(firing()) == ["refund_failed"]
    by_hand.adjust(order_sn, "4.00", paid_outside=True)
    shop.run()
    assert firing() == {}


def test_a_draw_that_waits_for_its_beacon_alerts_until_it_is_drawn_or_called_off(databases):
    for goods_id in (1, 2):
        by_hand.item(goods_id)
    Goods.objects.update(line="raffle", starts_at=Now() - timedelta(minutes=5), secret_seed="0" * 64, draw_round=2**40)
    assert firing() == {}  # Its round is yet to come.
    Goods.objects.update(draw_round=1000)
    assert "waits for its beacon from SECKILL_DRAND_URL (item 1, 2)" in firing()["draw_late"]
    Goods.objects.filter(id=1).update(drawn_at=Now())
    assert list(firing()) == ["draw_late"]
    Goods.objects.filter(id=2).update(ends_at=Now() - timedelta(minutes=1))
    assert firing() == {}


def test_a_failed_check_and_test_keys_show_in_the_status_and_on_the_dashboard(shop):  # noqa: F811
    def shown():
        return "\n".join(report.lines(gather())), dashboard._render()

    provider_state.note_trouble(None, test_keys=True)
    provider_state.note_checked("The key may not create refunds.")
    for text in shown():
        assert "failed its check. The key may not create refunds." in text
        assert "keys are test keys" in text
    provider_state.note_trouble(None, test_keys=False)
    provider_state.note_checked(None)
    for text in shown():
        assert "Nothing is wrong" in text
        assert "test keys" not in text
