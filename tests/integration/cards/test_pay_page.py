"""What the provider's page lists, asks for and how long it lasts, and the way of an address to its order."""

import time
from decimal import Decimal

import httpx
import pytest
from django.db import connections

from operations.erasing.buyer import CannotErase
from operations.erasing.erasure import erase_user
from orders.models import LocalMessage
from orders.settling import changes
from payments import notifications
from payments.models import Checkout
from payments.providers.base import Hint
from tests.integration import by_hand
from tests.integration.by_hand import order

HOUR = 3600
FORM = {"name": "Zoë <b>", "email": "zoe@example.com", "line1": "7 Elm Row", "postal_code": "10115", "city": "Berlin"}
SHIP_TO = {field.replace("_code", "Code"): text for field, text in FORM.items()} | {"country": "DE"}


@pytest.fixture
def shipping(shop, settings):
    settings.SHIP_TO_COUNTRIES, settings.ORDER_EVENTS = ["AT", "DE"], True
    by_hand.item(2, name="Shoe", price="99.00", shipping=Decimal("4.90"))
    by_hand.item(3, name="Socks", price="6.00")
    return shop


def events(order_sn):
    rows = LocalMessage.objects.filter(business_key=order_sn, business_type="event")
    return {row.content["type"]: row.content["order"] for row in rows}


def address(order):
    return {field: text for field, text in order["shipTo"].items() if text}


def test_the_page_lists_a_cart_and_its_address_is_in_the_paid_event(shipping):
    order_sn = by_hand.place_cart("ann", {2: 1, 3: 2})
    shipping.run()
    lines = [(each["description"], each["amount_total"]) for each in shipping.session(order_sn)["line_items"]]
    assert lines == [("Shoe", 9900), ("Socks", 1200), ("Shipping", 490)]
    with httpx.Client(trust_env=False) as browser:
        url = order(order_sn)["paymentUrl"]
        assert all(text in browser.get(url).text for text in ("2 × Socks", "<option>DE", "Pay 115.90 USD"))
        assert [browser.post(url, data=FORM | {"country": code}).status_code for code in ("FR", "DE")] == [200, 303]
    shipping.hear()
    assert address(events(order_sn)["order.paid"]) == SHIP_TO
    shipping.assert_in_order()


def test_a_free_line_item_keeps_its_row_even_if_only_shipping_is_paid(shipping):
    gift = by_hand.place_cart("ann", {2: 1, 3: 2}, prices={3: "0.00"})
    only_shipping = by_hand.place_cart("bob", {2: 1}, prices={2: "0.00"})
    shipping.run()
    assert [
        [(each["description"], each["amount_total"]) for each in shipping.session(order_sn)["line_items"]]
        for order_sn in (gift, only_shipping)
    ] == [[("Shoe", 9900), ("Socks", 0), ("Shipping", 490)], [("Shoe", 0), ("Shipping", 490)]]


def test_the_answer_to_a_repeated_request_brings_the_address_too(shipping):
    order_sn = shipping.check_out(goods_id=2)
    shipping.pay(order_sn, form=FORM | {"country": "DE"})
    notifications.keep([Hint("evt_1", shipping.session(order_sn)["id"])])
    shipping.call()
    shipping.deliver(*shipping.requests)  # Before the runner has sent its result.
    assert address(events(order_sn)["order.paid"]) == SHIP_TO


def test_no_address_is_asked_for_if_nothing_ships_or_the_shop_gave_one(shipping):
    order_sns = [by_hand.place(goods_id=3), by_hand.place("bob", 2, ship_to=SHIP_TO)]
    shipping.run()
    assert [shipping.session(order_sn)["shipping_address_collection"] for order_sn in order_sns] == [None, None]


@pytest.mark.parametrize(
    ("given", "offered", "kept"),
    [
        ({"email": "shop@example.com"}, ["AT", "DE"], {"email": "shop@example.com"}),
        (
            {"line1": " ", "country": "", "email": "", "state": "Tyrol", "phone": "+43 1"},
            ["AT", "DE"],
            {"phone": "+43 1"},
        ),
        ({"country": "DE"}, ["DE"], {}),
    ],
)
def test_the_page_completes_what_is_no_address_and_a_retry_still_finds_the_order(shipping, given, offered, kept):
    order_sn = shipping.check_out(goods_id=2, ship_to=given, idempotency_key="k")
    assert shipping.session(order_sn)["shipping_address_collection"] == {"allowed_countries": offered}
    shipping.pay(order_sn, form=FORM | {"country": "DE"})
    shipping.hear()
    assert address(order(order_sn)) == SHIP_TO | kept
    assert by_hand.place(goods_id=2, ship_to=given, idempotency_key="k") == order_sn


def test_an_erased_address_leaves_the_payments_database_and_no_look_up_brings_it_back(shipping):
    def copies():
        with connections["payments"].cursor() as cursor:
            tables = connections["payments"].introspection.table_names(cursor)
            return [t for t in tables if cursor.execute(f"SELECT FROM {t} AS t WHERE t::text ~ 'Elm|zoe'").rowcount]

    order_sn = shipping.check_out(goods_id=2)
    intent = shipping.pay(order_sn, form=FORM | {"country": "DE"})
    shipping.hear()
    assert copies() == ["checkout"]
    LocalMessage.objects.filter(business_type="event").delete()
    erase_user("ann")
    shipping.account.refund(intent, 100)
    shipping.hear()
    shipping.deliver(*shipping.requests)
    assert (copies(), order(order_sn)["shipTo"], order(order_sn)["refundedAmount"]) == ([], {"country": "DE"}, "1.00")


def test_a_buyer_is_not_erased_during_a_dispute_or_while_a_refund_is_pending_or_owed(shop):
    def assert_refused(cause):
        shop.hear()
        with pytest.raises(CannotErase, match=cause):
            erase_user("ann")

    order_sn, intent = shop.buy()
    dispute = shop.account.dispute(intent)
    assert_refused("is disputed")
    shop.account.close_dispute(dispute["id"], "won")
    shop.hear()
    shop.account.new_refunds = "pending"
    by_hand.adjust(order_sn, "3.00")
    assert_refused("refund .* is pending")
    shop.account.update_refund(shop.account.of_intent("refund", intent)[0]["id"], "failed")
    assert_refused("are owed 3.00")
    by_hand.adjust(order_sn, "3.00", paid_outside=True)
    shop.run()
    assert erase_user("ann")["orders"] == 1


@pytest.mark.parametrize(("pay_within", "shortest", "longest"), [(None, 0.5, 1), (24 * HOUR, 23, 24)])
def test_a_page_outlasts_the_time_to_pay_as_far_as_stripe_allows_but_not_by_much(shop, pay_within, shortest, longest):
    by_hand.item(2, pay_within_seconds=pay_within)
    life = shop.session(shop.check_out(goods_id=2))["expires_at"] - time.time()
    assert shortest * HOUR < life < longest * HOUR


def test_a_page_that_expires_long_before_its_order_is_replaced_on_request(shipping):
    by_hand.item(4, pay_within_seconds=72 * HOUR)
    order_sn = shipping.check_out(goods_id=4)
    first = order(order_sn)
    shipping.account.expire(shipping.session(order_sn)["id"])
    shipping.hear()
    assert (events(order_sn)["order.pay_failed"]["failureReason"], by_hand.counts(4)) == ("checkout_expired", (9, 1, 0))
    changes.pay_again([order_sn])
    shipping.run()
    second = order(order_sn)
    assert (second["closeAt"], second["paymentUrl"] != first["paymentUrl"]) == (first["closeAt"], True)
    shipping.pay(order_sn)
    shipping.hear()
    assert by_hand.status(order_sn) == "paid"
    shipping.assert_in_order()


def test_an_open_that_is_retried_after_a_long_outage_gets_a_new_expiry(shop):
    order_sn = by_hand.place()
    shop.take_requests()
    Checkout.objects.update(first_tried_at="2020-01-01T00:00Z")
    shop.run()
    assert shop.session(order_sn)["expires_at"] > time.time() + HOUR / 2
