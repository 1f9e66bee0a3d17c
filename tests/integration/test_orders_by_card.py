"""What orders does with a saved card. The test stands in for payments."""

import json
from datetime import timedelta
from decimal import Decimal
from uuid import uuid4

import pytest
from django.utils import timezone

from common import card_tokens
from common.refusals import Refusal
from operations.erasing.erasure import erase_user
from orders.items import catalog
from orders.line import leaving, serving
from orders.models import Entry, Order
from orders.models.entry import EntryIdentity
from orders.settling import changes
from orders.taking.intake import place_orders
from orders.web import entries, new_orders
from tests.integration import by_hand
from tests.integration.by_hand import cart, order_for
from tests.integration.line.support import entered, field, raffle, told, waitlist, withdraw

CARD = "33cffd70-e45d-463f-b187-c4dab6a1b8fe"
ADDRESS = {"line1": "Domplatz 1", "country": "DE"}


@pytest.fixture(autouse=True)
def with_cards(databases, settings):
    settings.PAYMENT_PROVIDER = "stripe"


def pay_records():
    records = [json.loads(body) for kind, body in by_hand.send() if kind == "pay"]
    return {record["userId"]: record for record in records}


def decline(order_sn):
    by_hand.deliver("result", json.dumps({"orderSn": order_sn, "status": 1, "attempt": 1}).encode())


@pytest.mark.parametrize("others", [0, 1], ids=["own row", "shared row"])
def test_only_the_first_attempt_names_the_card(others):
    by_hand.item()
    order, *_ = place_orders([order_for(1, "ann", card_id=CARD)] + [order_for(1, "bob")] * others)
    cards = {user_id: record.get("cardId") for user_id, record in pay_records().items()}
    assert cards == {"ann": CARD} | ({"bob": None} if others else {})

    decline(order["orderSn"])
    by_hand.send()  # Its timer goes first.
    changes.pay_again([order["orderSn"]])
    again = pay_records()["ann"]
    assert (again["attempt"], "cardId" in again) == (2, False)


@pytest.mark.parametrize(("card_id", "own", "seconds"), [(CARD, None, 900), (CARD, 7200, 7200), (None, None, 60)])
def test_after_a_declined_charge_the_buyer_has_the_time_of_a_checkout(settings, card_id, own, seconds):
    settings.PAY_WITHIN_MS, settings.CLOSE_DELAY_MS = 900_000, 60_000
    by_hand.item(pay_within_seconds=own)
    order_sn = by_hand.place(card_id=card_id)
    before = timezone.now()
    decline(order_sn)
    declined_at = Order.objects.get().close_at - timedelta(seconds=seconds)
    assert (by_hand.status(order_sn), before <= declined_at <= timezone.now()) == ("pay_failed", True)


def test_one_item_that_requires_a_card_requires_it_of_the_whole_order():
    by_hand.item(1)
    by_hand.item(2, requires_card=True)
    requests = [order_for(1, "ann"), order_for(2, "ann"), cart("ann", {1: 1, 2: 1}), order_for(2, "ann", card_id=CARD)]
    outcomes = place_orders(requests)
    assert told(outcomes) == ["pending", "card_required", "card_required", "pending"]
    assert (outcomes[2].facts, by_hand.counts(1)) == ({"goodsId": 2}, (9, 1, 0))


def test_an_order_with_a_card_brings_the_address_that_a_page_would_ask_for(settings):
    settings.SHIP_TO_COUNTRIES = ["DE"]
    by_hand.item(1, shipping=Decimal(0))
    by_hand.item(2)
    asked = [(1, None), (1, {"email": "ann@example.com"}), (1, ADDRESS), (2, None)]
    outcomes = place_orders([order_for(id, "ann", card_id=CARD, ship_to=ship_to) for id, ship_to in asked])
    assert told(outcomes) == ["invalid_request", "invalid_request", "pending", "pending"]


def test_a_winner_is_charged_unless_the_item_has_begun_to_need_an_address_that_they_did_not_give(settings):
    settings.SHIP_TO_COUNTRIES = ["DE"]
    waitlist()
    entered("ann", card_id=CARD, ship_to=ADDRESS)
    entered("bob", card_id=str(uuid4()))
    catalog.save_item(1, {"shipping": Decimal(5)})
    serving.move_lines()
    asked = {user_id: (each.get("cardId"), each.get("shipToCountries")) for user_id, each in pay_records().items()}
    assert asked == {"ann": (CARD, None), "bob": (None, ["DE"])}


def test_a_retry_with_another_card_is_refused():
    by_hand.item()
    order_sn = by_hand.place(idempotency_key="k", card_id=CARD)
    retries = [order_for(1, "ann", idempotency_key="k", card_id=card_id) for card_id in (CARD, str(uuid4()), None)]
    same, *others = place_orders(retries)
    assert (same["orderSn"], told(others)) == (order_sn, ["idempotency_key_reused"] * 2)


@pytest.mark.parametrize(
    "card_in",
    [
        lambda body, user_id: new_orders._request({"goodsId": 1, **body}, user_id, None, by_shop=False).card_id,
        lambda body, user_id: entries._card_and_identities(body, user_id, by_shop=False)[0],
    ],
    ids=["order", "entry"],
)
def test_a_token_counts_only_for_its_buyer_and_where_cards_can_be_saved(settings, card_in):
    body = {"cardToken": card_tokens.issue("ann", CARD, "visa")}
    assert card_in(body, "ann") == CARD
    with pytest.raises(Refusal, match="cardToken: is not the token"):
        card_in(body, "bob")
    settings.PAYMENT_PROVIDER = "balance"
    with pytest.raises(Refusal, match="cardToken: Cards cannot be saved"):
        card_in(body, "ann")


def test_erasure_leaves_no_hash_of_the_buyers_and_all_of_the_others():
    raffle()
    for own in ("first card", "second card"):
        [entry_id] = entered("ann", card_id=CARD, identities=(own, "home"))
        withdraw([entry_id])
    leaving.cancel_as_staff(entry_id, "olga", "Fake", bar=True)
    [bobs] = entered("bob", identities=("work",))

    erase_user("ann", orders_only=True)

    assert Entry.objects.values_list("card_id", "identities").get(pk=entry_id) == (None, None)
    assert [str(each.entry_id) for each in EntryIdentity.objects.all()] == [bobs]
    assert field("barred", [entry_id]) == [True]
