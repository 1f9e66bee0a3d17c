"""Saved cards and the provider's queue, through the real processes."""

import re
from uuid import uuid4

import pytest

from sandbox.stripe_stand_in import Outage
from tests.acceptance import manual
from tests.acceptance.shop.support import JWT_SECRET, as_buyer, problem
from tests.harness import wait_until

CONFIRM = "POST payment_intents/ID/confirm"


@pytest.fixture(scope="module")
def shop(module_system):
    return module_system(cards={"calls_per_second": 10}, reply_timeout_seconds=4, jwt_secret=JWT_SECRET)


def save_card(shop, user_id):
    cards = f"/api/users/{user_id}/cards"
    card = f"{cards}/{shop.api.post(cards).json()['cardId']}"
    assert shop.pay({"paymentUrl": shop.api.get(f"{card}?wait=30").json()["setupUrl"]})
    return shop.api.get(f"{card}?wait=30&until=final").json()


def test_the_manual_leads_to_a_charged_winner(shop):
    [call] = [block for block in manual.blocks("walk-through.md") if block[1].startswith("call()")]
    _, order = manual.follow([call, *manual.blocks("saved-cards.md")], shop)
    assert shop.stripe.account.held()[order["orderSn"]] == 18000


def test_a_card_is_listed_and_removed_only_under_its_buyer(shop):
    card = save_card(shop, "bob")
    assert shop.api.get("/api/users/bob/cards").json() == {"items": [card], "nextCursor": None}
    for path in (f"eve/cards/{card['cardId']}", f"bob/cards/{uuid4()}", "bob/cards/1"):
        for answer in shop.api.get(f"/api/users/{path}"), shop.api.post(f"/api/users/{path}/remove"):
            assert problem(answer) == (404, "card_not_found")
    chargeable = len(shop.stripe.account.chargeable_cards())
    removed = shop.api.post(f"/api/users/bob/cards/{card['cardId']}/remove")
    assert (removed.status_code, removed.json()) == (202, card | {"status": "removed", "cardToken": None})
    wait_until(lambda: len(shop.stripe.account.chargeable_cards()) == chargeable - 1)


def test_a_buyer_s_token_reaches_only_their_own_cards_and_refunds(shop):
    shop.put_item(4)
    card = save_card(shop, "fay")
    order_sn = shop.place("fay", 4, cardToken=card["cardToken"])["orderSn"]
    shop.wait_for_status(order_sn, "paid")
    shop.api.post(f"/api/orders/{order_sn}/refund")
    shop.wait_for_status(order_sn, "refunded")
    cards, refunds = "/api/users/fay/cards", f"/api/orders/{order_sn}/refunds"
    assert shop.api.get(cards, headers=as_buyer("fay")).json()["items"] == [card]
    [refund] = shop.api.get(refunds, headers=as_buyer("fay")).json()["items"]
    assert (refund["amount"], refund["status"], refund["source"]) == ("10.00", "succeeded", "shop")

    its_own = f"{cards}/{card['cardId']}"
    for method, path in ("GET", cards), ("POST", cards), ("GET", its_own), ("POST", f"{its_own}/remove"):
        assert problem(shop.api.request(method, path, headers=as_buyer("eve"))) == (403, "forbidden")
    assert problem(shop.api.get(refunds, headers=as_buyer("eve"))) == (404, "order_not_found")


def test_a_worker_that_is_killed_while_it_charges_leaves_one_charge(shop):
    shop.put_item(3)
    token, api = save_card(shop, "cat")["cardToken"], shop.stripe.api
    before, api.outage, api.outage_at, api.slow_seconds = api.calls[CONFIRM, 200], Outage.SLOW, CONFIRM, 8
    order_sn = shop.place("cat", 3, cardToken=token)["orderSn"]
    wait_until(lambda: api.calls[CONFIRM, 200] > before)
    shop.stack["payments"].kill()
    api.outage = api.outage_at = None
    shop.stack.start()
    shop.wait_for_status(order_sn, "paid")
    assert shop.stripe.account.held()[order_sn] == 1000


def test_a_crowd_at_the_provider_holds_up_no_other_item_and_is_not_sent_again(shop):
    def resends():
        return shop.value("orders", "SELECT coalesce(sum(retry_count), 0) FROM local_message")

    shop.put_item(1, stock=120)
    shop.put_item(2)
    before = resends()
    crowd = [shop.place(f"fan-{number}")["orderSn"] for number in range(120)]
    shop.check_out("dan", 2)
    assert shop.order(crowd[-1])["status"] == "pending"
    assert re.search(r"seckill_provider_calls_waiting\{call=\"open\"\} [1-9]", shop.api.get("/metrics").text)
    shop.wait_for_status(crowd[-1], "awaiting_buyer")
    assert resends() == before
    shop.assert_balanced()
