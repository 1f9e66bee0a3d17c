"""Refunds whose fate is in doubt, that fail unseen, or that come by the hundred."""

from datetime import timedelta

import pytest
from django.db.models import F

from common.web.tokens import Caller
from operations.erasing.erasure import erase_user
from operations.monitoring.status import gather
from orders.settling import changes
from orders.web import order_adjustments, order_refunds
from payments import ledger
from payments.cards import calls, due, provider_state
from payments.models import Checkout, ProviderCall, Refund, TranType
from payments.providers import provider
from sandbox.stripe_stand_in import Outage
from tests.integration import by_hand
from tests.integration.by_hand import adjust, order

SHOP = Caller(None)


def figures(order_sn):
    return tuple(order(order_sn)[name] for name in ("status", "refundedAmount", "refundPending", "refundOwed"))


def rows(order_sn):
    names = ("amount", "status", "reason", "source", "adjustment")
    return [tuple(each[name] for name in names) for each in order_refunds.page_of(order_sn, SHOP, 0)["items"]]


def at_stripe(shop):
    return [refund["amount"] for refund in shop.account.objects["refund"].values() if refund["status"] != "failed"]


def look_again(shop, after):
    Refund.objects.update(in_doubt_since=F("in_doubt_since") - after)
    Checkout.objects.update(due_at=F("due_at") - after)
    shop.run()


@pytest.fixture
def in_doubt(shop):
    """An order of 10.00, whose refund of 2.00 has had a 500. The stand-in makes it at `catch_up`."""
    order_sn, _ = shop.buy()
    adjust(order_sn, "2.00")
    shop.stripe.api.late_seconds = None
    with shop.outage_of_refunds(Outage.FAILING_LATE):
        shop.run()
    look_again(shop, timedelta(hours=23))
    assert (figures(order_sn), at_stripe(shop)) == (("paid", "0.00", "2.00", "0.00"), [])
    assert rows(order_sn) == [("2.00", "pending", "in_doubt", "shop", 1)]
    return order_sn


def test_a_partial_refund_that_gets_a_500_and_is_made_later_is_made_once(shop, in_doubt):
    shop.stripe.api.catch_up()
    look_again(shop, timedelta(hours=2))  # No webhook comes.
    assert (figures(in_doubt), at_stripe(shop)) == (("paid", "2.00", "0.00", "0.00"), [200])
    shop.assert_in_order()


def test_a_refund_in_doubt_fails_in_the_end_and_is_booked_if_it_turns_up_after_that(shop, in_doubt):
    look_again(shop, timedelta(hours=2))
    assert figures(in_doubt) == ("paid", "0.00", "0.00", "2.00")
    shop.assert_in_order()

    shop.stripe.api.catch_up()
    shop.hear()
    assert (figures(in_doubt), at_stripe(shop)) == (("paid", "2.00", "0.00", "0.00"), [200])
    assert rows(in_doubt) == [("2.00", "failed", "in_doubt", "shop", 1), ("2.00", "succeeded", None, "shop", 1)]
    assert order_adjustments.page_of(in_doubt, 0)["items"][0]["refundStatus"] == "succeeded"
    shop.assert_in_order()


def test_a_whole_refund_does_not_wait_for_one_in_doubt(shop, in_doubt):
    changes.refund([in_doubt])
    shop.run()
    shop.stripe.api.catch_up()
    look_again(shop, timedelta(hours=2))
    assert (figures(in_doubt), at_stripe(shop)) == (("refunded", "10.00", "0.00", "0.00"), [1000])
    shop.assert_in_order()


@pytest.mark.parametrize("payments_hears", [True, False])
def test_the_shop_can_refund_after_a_refund_at_the_provider_has_failed_unseen(shop, monkeypatch, payments_hears):
    order_sn, intent = shop.buy()
    with monkeypatch.context() as broker_is_down:
        broker_is_down.setattr(shop, "take_results", list)
        broker_is_down.setattr(shop, "hear", shop.hear if payments_hears else list)
        refund = shop.account.refund(intent)
        shop.hear()
        shop.account.update_refund(refund["id"], "failed")
        shop.hear()
    changes.refund([order_sn])
    shop.run()
    assert (figures(order_sn), at_stripe(shop)) == (("refunded", "10.00", "0.00", "0.00"), [1000])
    assert sorted(row[1::2] for row in rows(order_sn)) == [("failed", "provider"), ("succeeded", "shop")]
    shop.assert_in_order()


def test_a_failed_refund_at_the_provider_is_owed_until_a_later_one_makes_it_good(shop):
    def alerts():
        return [problem.name for problem in gather().problems if problem.name == "refund_failed"]

    order_sn, intent = shop.buy()
    refund = shop.account.refund(intent, 400)
    adjust(order_sn, "1.00")  # For another cause, and before the failure.
    shop.hear()
    shop.account.update_refund(refund["id"], "failed")
    shop.hear()
    assert (figures(order_sn), alerts()) == (("paid", "1.00", "0.00", "4.00"), ["refund_failed"])
    adjust(order_sn, "3.00")
    assert figures(order_sn) == ("paid", "1.00", "3.00", "1.00")
    shop.account.refund(intent, 100)
    shop.hear()
    assert (figures(order_sn), alerts()) == (("paid", "5.00", "0.00", "0.00"), [])
    shop.assert_in_order()


def test_a_stray_payment_whose_refund_fails_shows_on_its_order_and_can_be_made_good(shop):
    order_sn = shop.check_out()
    first_page = shop.session(order_sn)["id"]
    shop.account.expire(first_page)
    shop.hear()
    changes.pay_again([order_sn])
    shop.run()
    shop.pay(order_sn)
    shop.account.new_refunds = "failed"
    shop.account.pay(first_page, even_if_expired=True)
    shop.hear()
    assert (figures(order_sn), order(order_sn)["netAmount"]) == (("paid", "0.00", "0.00", "10.00"), "20.00")
    assert rows(order_sn) == [("10.00", "failed", "expired_or_canceled_card", "late_payment", None)]

    shop.account.new_refunds = "succeeded"
    adjust(order_sn, "10.00")
    shop.run()
    assert (figures(order_sn), order(order_sn)["netAmount"]) == (("paid", "0.00", "0.00", "0.00"), "10.00")
    shop.assert_in_order()


def test_an_adjustment_that_is_repeated_after_an_erasure_applies_once(shop):
    order_sn, _ = shop.buy()
    adjust(order_sn, "3.00", key="ann's ticket", note="For ann")
    shop.run()
    erase_user("ann")
    assert adjust(order_sn, "3.00", key="ann's ticket", note="For ann")["number"] == 1
    assert adjust(order_sn, "4.00", key="ann's ticket") == "idempotency_key_reused"
    shop.run()
    assert at_stripe(shop) == [300]
    shop.assert_in_order()


def test_a_dispute_that_gives_back_only_the_refunded_part_leaves_nothing_in_any_currency(shop):
    shop.account.settles_in = "eur"
    order_sn, intent = shop.buy()
    adjust(order_sn, "4.00")
    shop.run()
    dispute = shop.account.dispute(intent)
    shop.account.close_dispute(dispute["id"], "lost")
    shop.account.reinstate(dispute["id"], only_refunded=True)
    shop.hear()
    assert (order(order_sn)["netAmount"], adjust(order_sn, "0.01")) == ("0.00", "invalid_state")
    shop.assert_in_order()


def test_what_a_lost_dispute_leaves_is_owed_if_the_provider_will_not_refund_it(shop):
    order_sn, intent = shop.buy()
    dispute = shop.account.dispute(intent)
    dispute["balance_transactions"][0]["amount"] = -300
    shop.account.close_dispute(dispute["id"], "lost")
    changes.refund([order_sn])
    shop.hear()
    assert figures(order_sn) == ("reversing", "0.00", "0.00", "7.00")
    adjust(order_sn, "7.00", paid_outside=True)
    shop.run()
    assert figures(order_sn) == ("refunded", "7.00", "0.00", "0.00")


def test_a_dispute_follows_each_appeal(shop):
    order_sn, intent = shop.buy()
    dispute = shop.account.dispute(intent)
    for verdict, net in [("won", "10.00"), ("lost", "0.00")] * 2:
        shop.account.close_dispute(dispute["id"], verdict)
        shop.hear()
        assert (order(order_sn)["dispute"], order(order_sn)["netAmount"]) == (verdict, net)
        shop.assert_in_order()


def test_a_run_of_refunds_needs_one_look_up(shop, monkeypatch):
    order_sn, _ = shop.buy()
    for _ in range(30):
        adjust(order_sn, "0.01")
    shop.take_requests()
    shop.settle(shop.take_results())
    look_ups, look_up, going_on = [], provider().look_up, set()
    monkeypatch.setattr(provider(), "look_up", lambda ref: look_ups.append(ref) or look_up(ref))
    while found := due.find({ProviderCall.REFUND: 1}, []).to_call:
        made = calls.make(provider(), found[0], provider_state.deployment(), found[0].pk in going_on)
        going_on = calls.store([made], polling=False)
    shop.run()
    assert (len(look_ups), figures(order_sn)) == (1, ("paid", "0.30", "0.00", "0.00"))
    shop.assert_in_order()


@pytest.mark.parametrize("outage", [Outage.FAILING_AFTER, Outage.FAILING_LATE])
def test_a_500_in_the_middle_of_a_run_of_refunds_pays_none_twice(shop, monkeypatch, outage):
    order_sn, _ = shop.buy()
    for _ in range(12):
        adjust(order_sn, "0.01")
    shop.stripe.api.late_seconds, refund_part, sent = None, provider().refund_part, []

    def third_fails(*arguments):
        sent.append(arguments)
        with shop.outage_of_refunds(outage if len(sent) == 3 else None):
            return refund_part(*arguments)

    monkeypatch.setattr(provider(), "refund_part", third_fails)
    shop.run(rounds=15)
    shop.stripe.api.catch_up()
    shop.hear()
    assert (figures(order_sn), at_stripe(shop)) == (("paid", "0.12", "0.00", "0.00"), [1] * 12)
    shop.assert_in_order()


def test_refunds_are_listed_in_pages_and_only_to_their_buyer(shop, monkeypatch):
    monkeypatch.setattr(order_refunds, "PAGE_SIZE", 2)
    order_sn, _ = shop.buy()
    for amount in ("1.00", "2.00", "3.00"):
        adjust(order_sn, amount)
    first = order_refunds.page_of(order_sn, Caller("ann"), 0)
    second = order_refunds.page_of(order_sn, Caller("ann"), int(first["nextCursor"]))
    assert [each["amount"] for each in first["items"] + second["items"]] == ["1.00", "2.00", "3.00"]
    assert (second["nextCursor"], order_refunds.page_of(order_sn, Caller("bob"), 0).code) == (None, "order_not_found")


def test_every_type_of_ledger_row_says_whose_money_it_moves():
    assert ledger.EFFECTS.keys() == set(TranType)


def test_a_refund_at_the_provider_that_ends_an_order_does_not_pass_for_the_answer_to_a_lost_reversal(shop):
    order_sn, intent = shop.buy()
    changes.refund([order_sn])
    by_hand.send()
    shop.account.refund(intent)
    shop.hear()
    by_hand.give_up_waiting_for_replies()
    shop.run()
    assert rows(order_sn) == [("10.00", "succeeded", None, "provider", None)]
    shop.assert_in_order()
