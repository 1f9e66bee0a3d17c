"""The adapter's calls for saved cards, against the stand-in."""

import functools
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import httpx
import pytest

from payments.providers import provider
from payments.providers.base import CardRefused, CardSetup, Purchase, Refused, Unavailable
from sandbox.stripe_stand_in import Outage, cards

CONFIRM = "POST payment_intents/ID/confirm"


@functools.cache
def first_asked_at(key):
    return datetime.now(UTC)  # Each try of one key must send the same.


def setup_page(key="a"):
    asked_at = first_asked_at(key)
    return provider().save_card(CardSetup(key, "USD", "http://127.0.0.1/back", "If <you> win.", asked_at), key)


def saved(stripe, number=cards.PAYS, key="a"):
    page = setup_page(key)
    stripe.account.save_card(page.ref, number)
    return provider().look_up(page.ref).card


def prepare(card, amount="10.00", key="charge"):
    purchase = Purchase("an-order", 1, Decimal(amount), "USD", "Item", 1, "", deployment="ours")
    return provider().prepare_charge(purchase, card.ref, key)


def hinted():
    return [hint.ref for hint in provider().changes(datetime.now(UTC) - timedelta(minutes=5))]


def test_a_card_is_saved_on_its_page_and_known_by_its_fingerprint(stripe):
    page = setup_page()
    assert (setup_page(), provider().look_up(page.ref).state) == (page, "open")
    with httpx.Client(trust_env=False) as browser:
        assert "If &lt;you&gt; win." in browser.get(page.url).text
        for number, refusal in (("42", "16 digits"), ("", "16 digits"), (cards.DECLINED_AT_ONCE, "declined")):
            assert refusal in browser.post(page.url, data={"number": number}).text
        assert browser.post(page.url, data={"number": "4242 4242 4242 4242"}).status_code == 303
    too_late = provider().close(page.ref)
    assert (too_late.state, too_late.card.brand, too_late.card.last4) == ("saved", "visa", "4242")
    assert datetime.strptime(too_late.card.expires, "%Y-%m").replace(tzinfo=UTC) > datetime.now(UTC)
    assert hinted() == [page.ref]
    same, other = saved(stripe, key="b"), saved(stripe, "4000000000014242", "c")
    assert same.ref != too_late.card.ref
    assert same.fingerprint == too_late.card.fingerprint != other.fingerprint
    assert provider().close(setup_page("left").ref).state == "closed"
    assert list(provider().payments(None, None)) == []


def test_a_charge_is_looked_up_listed_refunded_and_disputed_like_a_page_s(stripe):
    card = saved(stripe)
    ref = prepare(card)
    assert (prepare(card), provider().look_up(ref).state, stripe.account.held()) == (ref, "open", {})
    paid = provider().charge(ref)
    assert (paid.state, paid.ref, paid.amount, paid.currency, paid.deployment) == ("paid", ref, 10, "USD", "ours")
    assert provider().charge(ref) == provider().close(ref) == paid
    assert ref not in hinted()
    provider().remove_card(card.ref)
    provider().refund_part(ref, Decimal(3), "USD", "1", "part")
    assert stripe.account.held() == {"an-order": 700}
    stripe.account.dispute(ref)
    [listed] = provider().payments(None, None)
    assert listed == provider().look_up(ref)
    assert ([each.amount for each in listed.refunds], [each.withdrawn for each in listed.disputes]) == ([3], [10])


@pytest.mark.parametrize(
    ("number", "reason"),
    [(cards.DECLINED_LATER, "card_declined"), (cards.NEEDS_ITS_HOLDER, "authentication_required")],
)
def test_a_declined_charge_says_why_until_it_is_closed(stripe, number, reason):
    ref = prepare(saved(stripe, number))
    for answer in provider().charge(ref), provider().charge(ref), provider().look_up(ref):
        assert (answer.state, answer.declined) == ("open", reason)
    assert {provider().close(ref).state, provider().close(ref).state, provider().charge(ref).state} == {"closed"}
    assert (stripe.account.held(), list(provider().payments(None, None))) == ({}, [])


def test_a_removed_card_is_not_charged(stripe):
    card = saved(stripe)
    ref = prepare(card)
    with pytest.raises(Refused, match="amount_too_small"):
        prepare(card, "0.49", "small")
    for _ in range(2):
        provider().remove_card(card.ref)
    assert provider().charge(ref).declined == "card_removed"
    with pytest.raises(CardRefused, match="card_removed"):
        prepare(card, key="another")
    assert (stripe.account.held(), stripe.account.chargeable_cards()) == ({}, [])


@pytest.mark.parametrize("outage", [each for each in Outage if each != Outage.SLOW])
def test_a_charge_that_is_repeated_after_any_failure_takes_the_money_once(stripe, outage):
    ref = prepare(saved(stripe))
    stripe.api.outage, stripe.api.outage_at, stripe.api.late_seconds = outage, CONFIRM, None
    with pytest.raises(Unavailable):
        provider().charge(ref)
    stripe.api.outage = None
    assert provider().charge(ref).state == "paid"
    stripe.api.catch_up()
    assert len(stripe.account.objects["charge"]) == 1


def test_a_charge_that_the_bank_has_yet_to_answer_cannot_be_closed(stripe):
    stripe.account.slow_banks = True
    ref = prepare(saved(stripe))
    for answer in provider().charge(ref), provider().charge(ref), provider().close(ref):
        assert (answer.state, answer.declined) == ("open", None)
    stripe.account.finish_processing(ref)
    assert provider().charge(ref).state == "paid"


def test_a_payment_on_a_page_is_hinted_at_and_listed_once(stripe):
    page = provider().open(Purchase("an-order", 1, Decimal(5), "USD", "Item", 1, "http://127.0.0.1"), "a")
    stripe.account.pay(page.ref)
    assert hinted() == [each.session_ref for each in provider().payments(None, None)] == [page.ref]
