"""Money that goes back, asked or not."""

import io
from decimal import Decimal

import pytest
from django.core.management import call_command
from django.db.models.functions import Now

from operations.audit import audit
from orders.models import Order
from orders.settling import changes
from payments import notifications, reversing
from payments.cards import calls, requests
from payments.models import Checkout, Refund
from payments.providers.base import Hint
from sandbox.stripe_stand_in import Outage
from tests.integration import by_hand
from tests.integration.by_hand import adjust, counts, order, status


def refunds(shop):
    return list(shop.account.objects["refund"].values())


def standing(order_sn):
    return tuple(order(order_sn)[field] for field in ("status", "refundedAmount", "failureReason"))


@pytest.mark.parametrize("key_is_forgotten", [True, False])
def test_a_refund_whose_answer_was_never_stored_is_made_once(shop, key_is_forgotten):
    order_sn, intent = shop.buy()
    changes.refund([order_sn], restock=True)
    shop.take_requests()
    shop.make_calls()
    if key_is_forgotten:
        Refund.objects.update(key_number=99)
    shop.run()
    assert (len(refunds(shop)), shop.ledger(order_sn)) == (1, ["charge", "refund"])
    assert (standing(order_sn), order(order_sn)["paymentRef"]) == (("refunded", "10.00", None), intent)
    assert counts() == (1, 0, 0)
    shop.assert_in_order()


@pytest.mark.parametrize("outage", [each for each in Outage if each != Outage.SLOW])
def test_a_refund_survives_an_outage(shop, outage):
    order_sn, _ = shop.buy()
    changes.refund([order_sn])
    with shop.outage_of_refunds(outage):
        shop.run(rounds=1)
    assert (status(order_sn), order(order_sn)["failureReason"]) == ("reversing", None)
    shop.run()
    assert (status(order_sn), len(refunds(shop))) == ("refunded", 1)
    shop.assert_in_order()


def test_a_pending_refund_says_why_and_is_not_made_again(shop):
    order_sn, _ = shop.buy()
    shop.account.new_refunds = "pending"
    for _ in range(2):
        changes.refund([order_sn])
        shop.run()
        assert standing(order_sn) == ("reversing", "0.00", "refund_pending: insufficient_funds")
    assert audit().findings == []
    [refund] = refunds(shop)
    shop.account.update_refund(refund["id"], "succeeded")
    shop.hear()
    assert standing(order_sn) == ("refunded", "10.00", None)
    shop.assert_in_order()


def test_a_failed_refund_is_tried_again_only_when_asked(shop):
    order_sn, _ = shop.buy()
    shop.account.new_refunds = "failed"
    for tries in (1, 2):
        changes.refund([order_sn])
        shop.run()
        shop.deliver(*shop.requests)
        shop.hear()
        assert standing(order_sn) == ("reversing", "0.00", "refund_failed: expired_or_canceled_card")
        assert (len(refunds(shop)), order(order_sn)["refundOwed"]) == (tries, "10.00")
    shop.account.new_refunds = "succeeded"
    changes.refund([order_sn])
    shop.run()
    assert (standing(order_sn), order(order_sn)["refundOwed"]) == (("refunded", "10.00", None), "0.00")
    assert shop.ledger(order_sn) == ["charge", "refund"]
    shop.assert_in_order()


@pytest.mark.parametrize("made", ["by request", "in the dashboard", "for a late payment"])
def test_a_refund_that_fails_after_it_succeeded_can_be_tried_again(shop, made):
    order_sn = shop.check_out()
    if made == "for a late payment":
        changes.cancel([order_sn])
        shop.run()
    intent = shop.pay(order_sn, even_if_expired=True)
    shop.hear()
    if made == "by request":
        changes.refund([order_sn])
    elif made == "in the dashboard":
        shop.account.refund(intent)
    shop.hear()
    ended = status(order_sn)

    shop.account.update_refund(refunds(shop)[0]["id"], "failed")
    shop.hear()
    assert standing(order_sn) == (ended, "0.00", "refund_failed: expired_or_canceled_card")
    assert [finding.check for finding in audit().findings] == ["charge_without_sale"]
    changes.refund([order_sn])
    shop.run()
    assert standing(order_sn) == (ended, "10.00", None)
    assert shop.ledger(order_sn)[-3:] == ["refund", "failed_refund", "refund"]
    shop.assert_in_order()


def test_an_answer_that_is_out_of_date_undoes_nothing(shop):
    order_sn, intent = shop.buy()
    refund = shop.account.refund(intent, 400)
    notifications.keep([Hint("evt_1", intent)])
    stale = shop.call()
    shop.account.update_refund(refund["id"], "failed")
    shop.hear()
    calls.store(stale, polling=False)
    shop.run()
    assert (standing(order_sn), shop.ledger(order_sn)) == (
        ("paid", "0.00", None),
        ["charge", "refund", "failed_refund"],
    )
    shop.assert_in_order()


def test_refunds_in_the_dashboard_are_recorded_once(shop):
    order_sn, intent = shop.buy()
    for _ in range(12):  # More than a charge shows without a list.
        shop.account.refund(intent, 25)
    shop.hear()
    notifications.keep([Hint("evt_again", intent)])
    shop.run()
    assert (standing(order_sn), shop.ledger(order_sn).count("refund")) == (("paid", "3.00", None), 12)
    shop.assert_in_order()
    assert audit().totals["cards"] == {"charged": "10.00", "refunded": "3.00", "disputed": "0.00"}

    Order.objects.update(refunded_amount=Decimal("2.00"))
    assert [finding.check for finding in audit().findings] == ["wrong_refund"] * 2
    shop.account.refund(intent)
    shop.hear()
    assert (standing(order_sn), counts()) == (("refunded", "10.00", None), (0, 0, 1))
    shop.assert_in_order()


def test_a_refund_takes_only_what_an_unheard_of_one_left(shop):
    order_sn, intent = shop.buy()
    shop.account.refund(intent, 400)
    changes.refund([order_sn])
    shop.run()
    assert [refund["amount"] for refund in refunds(shop)] == [400, 600]
    assert standing(order_sn) == ("refunded", "10.00", None)
    shop.assert_in_order()


def test_a_report_is_repeated_until_its_receipt(shop):
    order_sn, intent = shop.buy()
    shop.account.dispute(intent)
    notifications.keep([Hint("evt_1", intent)])
    shop.call()
    assert 5 in [lost["status"] for lost in shop.take_results()]
    assert (shop.take_results(), audit().findings) == ([], [])
    assert Checkout.objects.exclude(reply_at=None).update(reply_at=Now()) == 1
    shop.run()
    assert order(order_sn)["disputed"]
    shop.assert_in_order()


@pytest.mark.parametrize("kind", ["pay", "adjust", "reverse"])
def test_a_repeated_request_gets_the_report_although_an_earlier_receipt_comes_after_it(shop, kind):
    order_sn, _ = shop.buy()
    adjust(order_sn, "3.00")
    shop.run()
    shop.account.new_refunds = "pending"
    changes.refund([order_sn])
    shop.run()
    revision = Checkout.objects.get().revision

    shop.deliver(next(request for request in shop.requests if request[0] == kind))
    requests.note_receipts([{"orderSn": order_sn, "received": revision}])
    [report] = shop.take_results()
    assert (report["revision"], [row["status"] for row in report["refunds"]]) == (revision, ["succeeded", "pending"])
    assert Checkout.objects.get().reply_at is None


def test_a_dispute_that_is_won_brings_the_money_back(shop):
    order_sn, intent = shop.buy()
    shop.account.dispute(intent, "warning_needs_response")
    shop.hear()
    assert not order(order_sn)["disputed"]
    dispute = shop.account.dispute(intent)
    shop.hear()
    assert (status(order_sn), order(order_sn)["disputed"]) == ("paid", True)
    shop.account.close_dispute(dispute["id"], "won")
    shop.hear()
    assert (order(order_sn)["disputed"], shop.ledger(order_sn)) == (False, ["charge", "dispute", "dispute_won"])
    shop.assert_in_order()


def test_a_refund_that_a_dispute_blocks_ends_when_it_is_lost(shop):
    order_sn, intent = shop.buy()
    dispute = shop.account.dispute(intent)
    changes.refund([order_sn])
    shop.hear()
    assert standing(order_sn) == ("reversing", "0.00", "refund_pending: charge_disputed")
    shop.account.close_dispute(dispute["id"], "lost")
    shop.hear()
    assert (status(order_sn), order(order_sn)["failureReason"], refunds(shop)) == ("refunded", None, [])
    shop.assert_in_order()


def test_money_goes_back_the_way_it_came(shop, settings):
    by_card, _ = shop.buy()
    settings.PAYMENT_PROVIDER = "balance"
    by_hand.item(2)
    by_hand.fund("ann", "10.00")
    by_balance = by_hand.place(goods_id=2)
    by_hand.run_until_quiet()
    changes.refund([by_card])
    shop.take_requests()
    assert (status(by_card), by_hand.balance()) == ("reversing", "0.00")

    settings.PAYMENT_PROVIDER = "stripe"
    changes.refund([by_balance])
    shop.run()
    assert (status(by_card), status(by_balance), by_hand.balance()) == ("refunded", "refunded", "10.00")
    shop.assert_in_order()


def test_an_expire_request_never_refunds_a_balance(databases):
    by_hand.item()
    by_hand.fund("ann", "10.00")
    order_sn = by_hand.place()
    by_hand.run_until_quiet()
    expire = {"orderSn": order_sn, "userId": "ann", "amount": Decimal("10.00"), "expire": True}
    [result] = reversing.reverse([expire])
    assert (result["status"], by_hand.balance()) == (0, "0.00")


def test_an_orphan_is_refunded_to_its_card_with_no_result(shop):
    order_sn, _ = shop.buy()
    with shop.databases.connect("orders", superuser=True) as db:
        db.execute("DELETE FROM orders; UPDATE goods SET stock = 1, sold = 0")
    assert [finding.check for finding in audit().findings] == ["charge_without_sale"]
    for _ in range(2):
        call_command("refund_orphans", order_sn, stdout=(said := io.StringIO()))
        assert "goes back to the card" in said.getvalue()
        shop.call()
        assert shop.take_results() == []
    assert len(refunds(shop)) == 1
    shop.assert_in_order()
