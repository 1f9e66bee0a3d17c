"""From the pay request until the order is paid or ends."""

import io
import json

import pytest
from django.core.management import CommandError, call_command

from orders.settling import changes
from payments import notifications
from payments.cards import calls, due
from payments.cards.facts import provider_facts
from payments.models import Checkout, Notification
from payments.providers.base import Hint
from sandbox.stripe_stand_in import Outage
from tests.harness.stand_in import sessions_of
from tests.integration import by_hand
from tests.integration.by_hand import counts, order, status


def test_a_buyer_pays_and_no_balance_moves(shop):
    by_hand.fund("ann", "50.00")
    by_hand.item(2, price="19.99", stock=3)
    order_sn = shop.check_out(goods_id=2, quantity=3)
    session = shop.session(order_sn)
    assert order(order_sn)["paymentUrl"] == session["url"]
    assert (session["amount_total"], session["line_items"][0]["quantity"]) == (5997, 3)
    assert session["success_url"].endswith(f"/returned/{order_sn}")

    intent = shop.pay(order_sn)
    shop.hear()
    assert (status(order_sn), order(order_sn)["paymentRef"]) == ("paid", intent)
    assert by_hand.balance() == "50.00"
    shop.deliver(*shop.requests)
    shop.run()
    assert shop.ledger(order_sn) == ["charge"]
    shop.assert_in_order()


def test_a_buyer_who_walks_away_loses_the_unit(shop):
    order_sn = shop.check_out()
    shop.assert_in_order()
    shop.pass_deadline(order_sn)
    shop.run()
    assert (status(order_sn), shop.session(order_sn)["status"], counts()) == ("closed", "expired", (1, 0, 0))
    assert len(shop.requests) == 2
    shop.deliver(*shop.requests)
    shop.hear()
    assert len(sessions_of(shop.account, order_sn)) == 1
    shop.assert_in_order()


@pytest.mark.parametrize("webhook_comes", [True, False])
def test_a_buyer_who_pays_in_the_last_second_keeps_the_unit(shop, webhook_comes):
    order_sn = shop.check_out()
    shop.pass_deadline(order_sn)
    shop.take_requests()
    intent = shop.pay(order_sn)
    shop.run()
    if webhook_comes:
        shop.hear()
    shop.deliver(*shop.requests)
    shop.run()
    assert (status(order_sn), order(order_sn)["paymentRef"], shop.ledger(order_sn)) == ("paid", intent, ["charge"])
    shop.assert_in_order()


@pytest.mark.parametrize("payments_knows", [True, False])
def test_a_payment_that_races_a_cancel_is_refunded(shop, payments_knows):
    order_sn = shop.check_out()
    intent = shop.pay(order_sn)
    changes.cancel([order_sn])
    if payments_knows:
        notifications.keep([Hint("evt_1", shop.session(order_sn)["id"])])
        shop.call()
    shop.run()
    assert (status(order_sn), order(order_sn)["paymentRef"], counts()) == ("refunded", intent, (1, 0, 0))
    assert shop.ledger(order_sn) == ["charge", "refund"]
    shop.assert_in_order()


def test_a_cancel_does_not_wait_for_a_session_that_is_being_opened(shop):
    order_sn = by_hand.place()
    shop.take_requests()
    under_way = shop.make_calls()
    changes.cancel([order_sn])
    shop.take_requests()
    shop.settle(shop.take_results())
    assert status(order_sn) == "closed"
    calls.store(under_way, polling=False)
    assert shop.take_results() == []
    shop.run()
    assert shop.session(order_sn)["status"] == "expired"
    shop.assert_in_order()


def test_a_pay_request_that_its_cancel_overtook_opens_nothing(shop):
    order_sn = by_hand.place()
    [overtaken] = by_hand.send()
    changes.cancel([order_sn])
    shop.run()
    shop.deliver(overtaken)
    shop.run()
    assert (shop.ledger(order_sn), sessions_of(shop.account, order_sn)) == (["void", "order_reversed"], [])
    shop.assert_in_order()


def test_money_that_arrives_after_the_void_goes_back_unasked(shop):
    order_sn = shop.check_out()
    shop.pass_deadline(order_sn)
    shop.run()
    next_buyer = shop.check_out(user_id="bob")
    intent = shop.pay(order_sn, even_if_expired=True)
    shop.hear()
    late = order(order_sn)
    assert (late["status"], late["paymentRef"], late["refundedAmount"]) == ("closed", intent, "10.00")
    assert shop.ledger(order_sn) == ["void", "late_payment", "refund"]
    assert (status(next_buyer), counts()) == ("awaiting_buyer", (0, 1, 0))
    shop.assert_in_order()


def test_an_old_session_cannot_undo_a_new_one(shop):
    order_sn = shop.check_out()
    old = shop.session(order_sn)["id"]
    shop.account.expire(old)
    shop.hear()
    assert (status(order_sn), order(order_sn)["failureReason"]) == ("pay_failed", "checkout_expired")
    changes.pay_again([order_sn])
    shop.run()
    intent = shop.pay(order_sn)
    shop.hear()

    notifications.keep([Hint("evt_late", old)])
    shop.deliver(*shop.requests)
    shop.run()
    shop.account.pay(old, even_if_expired=True)
    shop.hear()
    paid = order(order_sn)
    assert (paid["status"], paid["paymentRef"], paid["refundedAmount"]) == ("paid", intent, "0.00")
    assert shop.ledger(order_sn) == ["checkout_expired", "charge", "late_payment", "refund"]
    shop.assert_in_order()


@pytest.mark.parametrize("decline_is_lost", [True, False])
def test_a_session_that_has_expired_already_closes_its_order(shop, decline_is_lost):
    order_sn = shop.check_out()
    shop.session(order_sn)["expires_at"] = 0
    if decline_is_lost:
        notifications.keep([Hint("evt_1", shop.session(order_sn)["id"])])
        shop.call()
        assert [result["status"] for result in shop.take_results()] == [1]
    shop.pass_deadline(order_sn)
    shop.run()
    assert (status(order_sn), counts()) == ("closed", (1, 0, 0))
    shop.assert_in_order()


@pytest.mark.parametrize("wrong", [{"amount_total": 900}, {"currency": "eur"}])
def test_a_payment_of_another_amount_buys_nothing(shop, wrong):
    order_sn = shop.check_out()
    shop.pay(order_sn, **wrong)
    shop.hear()
    assert (status(order_sn), order(order_sn)["failureReason"]) == ("pay_failed", "wrong_amount")
    shop.assert_in_order()


def test_a_notification_that_comes_during_a_look_up_gets_another(shop):
    order_sn = shop.check_out()
    session_id = shop.session(order_sn)["id"]
    notifications.keep([Hint("evt_1", session_id)])
    stale = shop.make_calls()
    shop.pay(order_sn)
    notifications.keep([Hint("evt_2", session_id)])
    due.take_notifications()
    calls.store(stale, polling=False)
    shop.run()
    assert status(order_sn) == "paid"


def test_a_refund_s_notification_waits_for_its_payment_to_be_stored(shop):
    order_sn = shop.check_out()
    intent = shop.pay(order_sn)
    notifications.keep([Hint("evt_1", shop.session(order_sn)["id"])])
    stale = shop.make_calls()
    shop.account.refund(intent, 300)
    notifications.keep([Hint("evt_2", intent), Hint("evt_3", "pi_of_another_shop")])
    due.take_notifications()
    calls.store(stale, polling=False)
    shop.run()
    assert order(order_sn)["refundedAmount"] == "3.00"
    assert [each.id for each in Notification.objects.filter(taken=False)] == ["evt_3"]


def test_an_open_whose_answer_was_never_stored_makes_one_session(shop):
    order_sn = by_hand.place()
    shop.take_requests()
    shop.make_calls()
    shop.run()
    [session] = sessions_of(shop.account, order_sn)
    assert order(order_sn)["paymentUrl"] == session["url"]


def test_a_return_url_that_changes_between_tries_does_not_strand_the_order(shop, settings):
    order_sn = by_hand.place()
    shop.take_requests()
    shop.make_calls()
    settings.CHECKOUT_RETURN_URL = "http://127.0.0.1/thanks"
    shop.run()
    assert order(order_sn)["paymentUrl"] == shop.session(order_sn)["url"]


@pytest.mark.parametrize("outage", [each for each in Outage if each != Outage.SLOW])
def test_an_outage_neither_declines_nor_voids(shop, outage):
    order_sn = by_hand.place()
    shop.stripe.api.outage = outage
    shop.run(rounds=3)
    assert (status(order_sn), shop.ledger(order_sn)) == ("pending", [])
    shop.stripe.api.outage = None
    shop.run()

    shop.stripe.api.outage = outage
    shop.pass_deadline(order_sn)
    shop.run(rounds=3)
    assert (status(order_sn), shop.ledger(order_sn)) == ("awaiting_buyer", [])
    shop.stripe.api.outage = None
    shop.run()
    assert status(order_sn) == "closed"
    shop.assert_in_order()


def test_a_session_that_the_provider_does_not_know_is_void_only_on_an_operator_s_word(shop):
    order_sn = shop.check_out()
    shop.account.objects.clear()
    shop.pass_deadline(order_sn)
    shop.run()
    assert shop.ledger(order_sn) == []
    assert "No such checkout.session" in Checkout.objects.get().last_error
    assert "No such checkout.session" in provider_facts().cause

    call_command("give_up_checkout", order_sn, stdout=io.StringIO())
    shop.run()
    assert (status(order_sn), counts()) == ("closed", (1, 0, 0))
    shop.assert_in_order()


def test_a_session_that_the_provider_knows_cannot_be_given_up(shop):
    order_sn = shop.check_out()
    with pytest.raises(CommandError, match="The provider knows"):
        call_command("give_up_checkout", order_sn)
    assert shop.ledger(order_sn) == []


def test_an_amount_that_the_provider_refuses_is_declined(shop):
    by_hand.item(2, price="1000000.00")
    order_sn = by_hand.place(goods_id=2)
    shop.run()
    assert (status(order_sn), order(order_sn)["failureReason"]) == ("pay_failed", "amount_refused")


def test_a_pay_record_from_before_the_upgrade_opens_a_session(shop):
    order_sn = by_hand.place()
    by_hand.send()
    shop.deliver(("pay", json.dumps({"orderSn": order_sn, "userId": "ann", "amount": "10.00"}).encode()))
    shop.run()
    assert (status(order_sn), shop.session(order_sn)["currency"]) == ("awaiting_buyer", "usd")
