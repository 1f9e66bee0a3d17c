"""Saving a card and charging it, whatever fails or races."""

import io
from datetime import UTC, datetime, timedelta
from uuid import uuid4

import orjson
import pytest
from django.core.management import CommandError, call_command
from django.db.models.functions import Now

from common import limits
from common.refusals import Refusal
from operations.erasing.erasure import erase_user
from orders.settling import changes
from payments import card_routes
from payments.cards import calls, requests, saved, switching
from payments.models import Card, Checkout
from sandbox.stripe_stand_in import Outage, cards
from tests.harness.stand_in import sessions_of
from tests.integration import by_hand

PREPARE, CONFIRM = "POST payment_intents", "POST payment_intents/ID/confirm"


def order_with(shop, card, user="ann"):
    """Its request has reached payments, and no call has been made."""
    order_sn = by_hand.place(user, card_id=card["cardId"])
    shop.take_requests()
    return order_sn


def cancel(shop, order_sn):
    changes.cancel([order_sn])
    shop.take_requests()


def outcome(order_sn):
    return by_hand.status(order_sn), by_hand.order(order_sn)["failureReason"]


def intents(shop):
    return [intent["status"] for intent in shop.account.objects["payment_intent"].values()]


def document(card):
    return card_routes.document_of(Card.objects.get(pk=card.pk))


def test_a_saved_card_is_charged_with_two_calls_and_is_refunded_like_any_payment(shop):
    card = shop.save_card()
    assert (card["status"], card["brand"], card["last4"], card["setupUrl"]) == ("saved", "visa", "4242", None)
    order_sn = order_with(shop, card)
    shop.stripe.api.calls.clear()
    shop.run()
    shop.hear()
    assert (outcome(order_sn), shop.ledger(order_sn)) == (("paid", None), ["charge"])
    assert shop.stripe.api.calls == {(PREPARE, 200): 1, (CONFIRM, 200): 1, ("GET events", 200): 1}
    by_hand.adjust(order_sn, "3.00")
    shop.run()
    shop.assert_in_order({order_sn: 700})
    dispute = shop.account.dispute(by_hand.order(order_sn)["paymentRef"])
    shop.account.close_dispute(dispute["id"], "won")
    shop.hear()
    assert by_hand.order(order_sn)["dispute"] == "won"
    shop.assert_in_order()


@pytest.mark.parametrize("endpoint", [PREPARE, CONFIRM])
@pytest.mark.parametrize("outage", [*(each for each in Outage if each != Outage.SLOW), "the worker dies"])
def test_whatever_becomes_of_an_answer_the_card_is_charged_once(shop, endpoint, outage):
    order_sn, api = order_with(shop, shop.save_card()), shop.stripe.api
    if endpoint == CONFIRM:
        shop.call()
    if outage == "the worker dies":
        shop.make_calls()
    else:
        api.outage, api.outage_at, api.late_seconds = outage, endpoint, None
        shop.run(rounds=2)
        api.outage = None
    shop.deliver(*shop.requests)
    shop.run()
    api.catch_up()
    shop.hear()
    assert (outcome(order_sn), len(shop.account.objects["charge"])) == (("paid", None), 1)
    shop.assert_in_order({order_sn: 1000})


@pytest.mark.parametrize(
    ("number", "reason"), [(cards.DECLINED_LATER, "card_declined"), (cards.NEEDS_ITS_HOLDER, "authentication_required")]
)
def test_a_charge_is_declined_only_once_it_cannot_succeed_and_the_buyer_then_pays_on_a_page(shop, number, reason):
    order_sn = order_with(shop, shop.save_card(number=number))
    shop.stripe.api.outage, shop.stripe.api.outage_at = Outage.FAILING, "POST payment_intents/ID/cancel"
    shop.run()
    assert (outcome(order_sn), intents(shop)) == (("pending", None), ["requires_payment_method"])
    shop.stripe.api.outage = None
    shop.run()
    assert (outcome(order_sn), intents(shop), by_hand.counts()) == (("pay_failed", reason), ["canceled"], (0, 1, 0))
    assert datetime.fromisoformat(by_hand.order(order_sn)["closeAt"]) > datetime.now(UTC) + timedelta(minutes=14)
    changes.pay_again([order_sn])
    shop.run()
    shop.pay(order_sn)
    shop.hear()
    assert (outcome(order_sn), shop.ledger(order_sn)) == (("paid", None), [reason, "charge"])
    shop.assert_in_order()


@pytest.mark.parametrize(
    ("calls_made", "in_flight", "after_cancel", "after_removal"),
    [
        (0, False, "closed", "pay_failed"),
        (0, True, "closed", "pay_failed"),
        (1, False, "closed", "pay_failed"),
        (1, True, "refunded", "paid"),
    ],
)
@pytest.mark.parametrize("rival", ["cancel", "removal"])
def test_the_provider_decides_a_race_with_the_charge(shop, rival, calls_made, in_flight, after_cancel, after_removal):
    card = shop.save_card()
    order_sn = order_with(shop, card)
    for _ in range(calls_made):
        shop.call()
    unstored = shop.make_calls() if in_flight else []
    if rival == "cancel":
        cancel(shop, order_sn)
    else:
        saved.remove("ann", card["cardId"])
    shop.run()
    calls.store(unstored, polling=False)
    shop.run()
    status = after_cancel if rival == "cancel" else after_removal
    assert outcome(order_sn) == (status, "card_removed" if status == "pay_failed" else None)
    assert len(shop.account.chargeable_cards()) == (rival == "cancel")
    shop.assert_in_order({order_sn: 1000} if status == "paid" else {})


def test_a_cancel_waits_for_a_bank_that_is_still_deciding(shop):
    shop.account.slow_banks = True
    order_sn = order_with(shop, shop.save_card())
    shop.run(rounds=3)
    cancel(shop, order_sn)
    shop.run(rounds=2)
    assert (by_hand.status(order_sn), by_hand.counts()) == ("reversing", (0, 1, 0))
    shop.account.finish_processing(Checkout.objects.get().session_ref)
    shop.run()
    assert (by_hand.status(order_sn), shop.ledger(order_sn)) == ("refunded", ["charge", "refund"])
    shop.assert_in_order({})


@pytest.mark.parametrize("card", ["another's", "unknown", "removed", "detached at the provider"])
def test_a_card_that_is_not_the_buyer_s_is_declined(shop, card):
    named = {"cardId": str(uuid4())} if card == "unknown" else shop.save_card("bob" if card == "another's" else "ann")
    if card == "removed":
        saved.remove("ann", named["cardId"])
    elif card == "detached at the provider":
        shop.account.detach(shop.account.chargeable_cards()[0]["id"])
    order_sn = order_with(shop, named)
    shop.run()
    assert (outcome(order_sn), intents(shop)) == (("pay_failed", "card_removed"), [])
    shop.assert_in_order({})


@pytest.mark.parametrize(("oldest", "pages"), [(timedelta(hours=23), 0), (timedelta(0), 1)])
def test_a_replay_after_a_restore_charges_no_card_twice(shop, monkeypatch, oldest, pages):
    order_sn = order_with(shop, shop.save_card())
    shop.call()
    shop.make_calls()
    Checkout.objects.all().delete()  # The backup is from before the request.
    monkeypatch.setattr(requests, "OLDEST_ORDER_TO_CHARGE", oldest)
    assert "cardId" in orjson.loads(shop.requests[0][1])
    shop.deliver(*shop.requests)
    shop.run()
    assert (shop.account.held(), len(sessions_of(shop.account, order_sn))) == ({order_sn: 1000}, pages)


def test_a_buyer_gets_only_a_few_setup_pages_a_day(shop):
    refusals = set()
    for _ in range(20):
        try:
            [card_id] = {str(saved.begin("ann").pk) for _ in range(3)}
        except Refusal as refusal:
            refusals.add(refusal.code)
        else:
            shop.call()
            saved.remove("ann", card_id)
    shop.run()
    pages = [page["status"] for page in shop.account.objects["checkout.session"].values()]
    assert (pages, refusals) == (["expired"] * limits.MAX_NEW_CARDS_A_DAY, {"rate_limited"})
    assert saved.begin("bob").status == "pending"
    Card.objects.update(created_at=Now() - timedelta(days=1))
    assert saved.begin("ann").status == "pending"


@pytest.mark.parametrize(("is_finished", "status"), [(False, "failed"), (True, "saved")])
def test_a_setup_page_is_decided_when_its_time_is_up_with_no_webhook(shop, settings, is_finished, status):
    settings.PAY_WITHIN_MS, card = 0, saved.begin("ann")
    shop.call()
    page = shop.session(str(card.pk))
    assert document(card)["setupUrl"] == page["url"]
    if is_finished:
        shop.account.save_card(page["id"])
    shop.run()
    assert (document(card)["status"], bool(document(card)["cardToken"])) == (status, is_finished)
    assert shop.session(str(card.pk))["status"] != "open"
    assert saved.begin("ann") != card


def test_a_setup_page_is_polled_where_the_provider_lists_no_changes(shop, settings):
    settings.PROVIDER_POLL_SECONDS, card = 0, saved.begin("ann")
    for _ in range(2):
        calls.store(shop.make_calls(), polling=True)
    shop.account.save_card(shop.session(str(card.pk))["id"])
    calls.store(shop.make_calls(), polling=True)
    assert (document(card)["status"], shop.make_calls()) == ("saved", [])


def test_an_erased_buyer_s_cards_cannot_be_charged_even_one_that_they_were_just_saving(shop):
    order_sn = order_with(shop, shop.save_card())
    shop.run()
    unfinished = saved.begin("ann")
    shop.run()
    shop.account.save_card(shop.session(str(unfinished.pk))["id"])
    assert (len(shop.account.chargeable_cards()), erase_user("ann")["cards"]) == (2, 2)
    shop.run()
    assert shop.account.chargeable_cards() == []
    assert set(Card.objects.values_list("provider_ref", "fingerprint", "last4", "call")) == {(None,) * 4}
    assert not Card.objects.filter(user_id="ann")
    by_hand.adjust(order_sn, "3.00")
    shop.run()
    shop.assert_in_order({order_sn: 700})


def test_a_prepared_charge_can_be_given_up_only_once_the_provider_does_not_know_it(shop):
    order_sn = order_with(shop, shop.save_card())
    shop.call()
    with pytest.raises(CommandError, match="The provider knows"):
        call_command("give_up_checkout", order_sn)
    assert shop.ledger(order_sn) == []
    shop.account.objects["payment_intent"].clear()
    shop.run(rounds=2)
    assert outcome(order_sn) == ("pending", None)
    call_command("give_up_checkout", order_sn, stdout=io.StringIO())
    shop.run()
    assert (outcome(order_sn), shop.ledger(order_sn)) == (("pay_failed", "checkout_expired"), ["checkout_expired"])
    shop.assert_in_order({})


def test_a_prepared_charge_that_a_change_of_keys_strands_is_given_up_and_never_made(shop, settings):
    order_sn = order_with(shop, shop.save_card())
    shop.call()
    settings.STRIPE_SECRET_KEY = "sk_live_0123456789"
    assert [str(checkout.order_sn) for checkout in switching.stranded()] == [order_sn]
    call_command("give_up_checkout", order_sn, stdout=io.StringIO())
    switching.require_none_stranded()
    settings.STRIPE_SECRET_KEY = shop.stripe.secret_key
    shop.run()
    assert (outcome(order_sn), intents(shop)) == (("pay_failed", "checkout_expired"), ["requires_confirmation"])
    shop.assert_in_order({})
