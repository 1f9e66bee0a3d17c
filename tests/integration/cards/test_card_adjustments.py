"""Adjustments of orders that were paid by card, and disputes."""

from datetime import UTC, datetime
from decimal import Decimal

import httpx
import pytest

from operations.audit import audit
from orders.after_sale.adjustment_documents import documents_of
from orders.models import Adjustment, LocalMessage
from orders.settling import changes
from payments.models import Checkout, Pay, Refund
from payments.providers import base, provider
from sandbox.stripe_stand_in import Outage
from tests.integration import by_hand
from tests.integration.by_hand import adjust, counts, order


def at_stripe(shop):
    return [refund["amount"] for refund in shop.account.objects["refund"].values() if refund["status"] != "failed"]


def adjustments():
    return [(each["refundStatus"], each["failureReason"]) for each in documents_of(list(Adjustment.objects.all()))]


def standing(order_sn):
    return tuple(order(order_sn)[field] for field in ("status", "refundedAmount", "netAmount"))


def test_two_refunds_of_one_amount_are_two_and_a_whole_refund_takes_the_rest(shop):
    order_sn, _ = shop.buy()
    for _ in range(2):
        adjust(order_sn, "3.00")
    shop.run()
    shop.deliver(*shop.requests)
    shop.hear()
    assert (standing(order_sn), adjustments()) == (("paid", "6.00", "4.00"), [("succeeded", None)] * 2)
    shop.assert_in_order()
    changes.refund([order_sn], restock=True)
    shop.run()
    assert (standing(order_sn), at_stripe(shop), counts()) == (
        ("refunded", "10.00", "0.00"),
        [300, 300, 400],
        (1, 0, 0),
    )
    assert list(Pay.objects.order_by("id").values_list("refund_number", flat=True)) == [None, 1, 2, None]
    shop.assert_in_order()


@pytest.mark.parametrize("fault", ["the worker dies", "and Stripe forgets the key", Outage.FAILING_AFTER])
def test_a_partial_refund_is_made_once(shop, monkeypatch, fault):
    order_sn, _ = shop.buy()
    adjust(order_sn, "3.00")
    shop.take_requests()
    if isinstance(fault, Outage):
        with shop.outage_of_refunds(fault):
            shop.call()
        shop.hear()
    else:
        shop.make_calls()
    if fault == "and Stripe forgets the key":
        monkeypatch.setattr(shop.stripe.api, "_answers", {})
    shop.run()
    assert (at_stripe(shop), adjustments()) == ([300], [("succeeded", None)])
    shop.assert_in_order()


@pytest.mark.parametrize("first", [0, 1])
def test_a_partial_refund_races_a_whole_one(shop, first):
    order_sn, _ = shop.buy()
    adjust(order_sn, "3.00")
    changes.refund([order_sn])
    both = sorted(by_hand.send() + by_hand.send())
    assert [kind for kind, _ in both] == ["adjust", "reverse"]
    for request in both[first], both[1 - first]:
        shop.deliver(request)
        shop.run()
    assert (standing(order_sn), at_stripe(shop)) == (("refunded", "10.00", "0.00"), [300, 700])
    shop.assert_in_order()


@pytest.mark.parametrize("when", ["before the call", "during the call"])
@pytest.mark.parametrize(("rival", "net"), [("refund", "2.00"), ("dispute", "0.00")])
def test_a_partial_refund_races_what_happens_at_the_provider(shop, monkeypatch, when, rival, net):
    order_sn, intent = shop.buy()
    adjust(order_sn, "3.00")

    def happen():
        shop.account.refund(intent, 800) if rival == "refund" else shop.account.dispute(intent)

    if when == "before the call":
        happen()
    else:
        refund_part = provider().refund_part
        monkeypatch.setattr(provider(), "refund_part", lambda *arguments: happen() or refund_part(*arguments))
    shop.run()
    shop.hear()
    assert ([status for status, _ in adjustments()], order(order_sn)["netAmount"]) == (["failed"], net)
    shop.assert_in_order()


@pytest.mark.parametrize("days_later", [False, True])
@pytest.mark.parametrize("amount", ["3.00", "10.00"])
def test_a_refund_fails_and_the_shop_pays_by_other_means(shop, amount, days_later):
    order_sn, _ = shop.buy()
    shop.account.new_refunds = "succeeded" if days_later else "failed"
    changes.refund([order_sn]) if amount == "10.00" else adjust(order_sn, amount)
    shop.run()
    if days_later:
        shop.account.update_refund(*shop.account.objects["refund"], "failed")
        shop.hear()
    assert order(order_sn)["netAmount"] == "10.00"

    adjust(order_sn, amount, paid_outside=True)
    shop.run()
    status = "refunded" if amount == "10.00" else "paid"
    assert standing(order_sn) == (status, amount, str(10 - Decimal(amount)))
    assert (order(order_sn)["failureReason"], order(order_sn)["refundOwed"], at_stripe(shop)) == (None, "0.00", [])
    assert audit().totals["money"]["refundedOutside"] == amount
    shop.assert_in_order(held={order_sn: 1000})


def test_a_whole_refund_leaves_out_what_was_paid_outside(shop):
    order_sn, _ = shop.buy()
    adjust(order_sn, "3.00", paid_outside=True)
    changes.refund([order_sn])
    shop.run()
    assert (standing(order_sn), at_stripe(shop)) == (("refunded", "10.00", "0.00"), [700])
    shop.assert_in_order(held={order_sn: 300})


def test_a_provider_that_knows_no_partial_refunds_moves_no_money(shop, monkeypatch):
    monkeypatch.setattr(type(provider()), "refund_part", base.Provider.refund_part)
    order_sn, _ = shop.buy()
    adjust(order_sn, "3.00")
    shop.run()
    assert (adjustments(), at_stripe(shop)) == ([("failed", "partial_refunds_unsupported")], [])
    shop.assert_in_order()


@pytest.mark.parametrize("state", ["pending", "failed"])
@pytest.mark.parametrize(
    "ask", [lambda order_sn: changes.refund([order_sn]), lambda order_sn: adjust(order_sn, "3.00")]
)
def test_no_request_is_resent_while_its_refund_is_held_up(shop, ask, state):
    order_sn, _ = shop.buy()
    shop.account.new_refunds = state
    ask(order_sn)
    shop.run()
    by_hand.give_up_waiting_for_replies()
    assert shop.take_requests() == []
    assert not LocalMessage.objects.filter(status__in=[0, 1, 4])


def test_a_refund_that_keeps_getting_500_waits_longer_each_time(shop):
    order_sn, _ = shop.buy()
    changes.refund([order_sn])
    shop.take_requests()
    with shop.outage_of_refunds(Outage.FAILING):
        for _ in range(5):
            shop.call()
    checkout = Checkout.objects.get()
    assert (checkout.call, checkout.failures, Refund.objects.get().key_number > 5) == ("refund", 5, True)


def test_a_disputed_order_that_is_refunded_and_then_won_ends(shop):
    order_sn, intent = shop.buy()
    dispute = shop.account.dispute(intent)
    changes.refund([order_sn])
    shop.hear()
    assert order(order_sn)["dispute"] == "open"
    shop.account.close_dispute(dispute["id"], "won")
    shop.hear()
    assert (standing(order_sn), order(order_sn)["dispute"]) == (("refunded", "10.00", "0.00"), "won")
    assert shop.ledger(order_sn) == ["charge", "dispute", "dispute_won", "refund"]
    shop.assert_in_order()


def test_a_dispute_is_booked_from_the_money_that_moved(shop):
    def seen():
        shop.hear()
        shop.assert_in_order()
        return order(order_sn)["dispute"], order(order_sn)["netAmount"]

    order_sn, intent = shop.buy()
    shop.account.refund(intent, 400)
    dispute = shop.account.dispute(intent)
    dispute["balance_transactions"][0]["amount"] = -900  # Its `amount` stays 1000.
    assert seen() == ("open", "-3.00")
    shop.account.close_dispute(dispute["id"], "lost")
    assert seen() == ("lost", "-3.00")
    shop.account.close_dispute(dispute["id"], "won", reinstate=False)
    assert seen() == ("won", "-3.00")
    shop.account.reinstate(dispute["id"])
    assert seen() == ("won", "6.00")


def test_ledger_rows_have_the_provider_s_time(shop):
    order_sn = shop.check_out()
    account, intent = shop.account, shop.pay(order_sn)
    [charge] = account.objects["charge"].values()
    refund = account.refund(intent, 400)
    charge["created"], refund["created"] = 1000, 2000
    shop.hear()
    account.update_refund(refund["id"], "failed")
    account.close_dispute(account.dispute(intent)["id"], "won")
    for number, moved in enumerate(account.objects["balance_transaction"].values(), 3):
        moved["created"] = number * 1000
    shop.hear()
    kinds = ["Charge", "Refund", "Failed Refund", "Dispute", "Dispute Won"]
    assert {row.get_trantype_display(): row.moved_at for row in Pay.objects.all()} == {
        kind: datetime.fromtimestamp(number * 1000, UTC) for number, kind in enumerate(kinds, 1)
    }


def test_the_stand_in_s_dashboard_refunds_fails_a_refund_and_decides_a_dispute(shop):
    order_sn, intent = shop.buy()

    def press(action, id, **fields):
        answer = dashboard.post("/dashboard", data={"action": action, "id": id, "q": order_sn, **fields})
        shop.hear()
        return answer

    with httpx.Client(base_url=shop.stripe.url, follow_redirects=True, trust_env=False) as dashboard:
        assert f"10.00 USD for order <small>{order_sn}" in dashboard.get("/dashboard").text
        assert 'value="&lt;b&gt;"' in dashboard.get("/dashboard", params={"q": "<b>"}).text
        for wrong in "1e3", "-1", "0", "10.01":
            assert press("refund", intent, amount=wrong).status_code == 400
        assert "Fail the refund" in press("refund", intent, amount="2.50").text
        assert order(order_sn)["netAmount"] == "7.50"
        [refund] = shop.account.objects["refund"]
        assert [press("failed", refund).status_code for _ in range(2)] == [200, 400]
        assert [press("dispute", intent).status_code for _ in range(2)] == [200, 400]
        for verdict, net in ("lost", "0.00"), ("won", "10.00"):
            press(verdict, *shop.account.objects["dispute"])
            assert (order(order_sn)["dispute"], order(order_sn)["netAmount"]) == (verdict, net)
    shop.assert_in_order()
