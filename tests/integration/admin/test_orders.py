"""An order's page: its line items, its address, and the form for adjustments."""

from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import pytest
from django.db import connections

from operations.admin import orders as order_pages
from operations.audit import audit
from operations.timeline import trace
from orders.models import Adjustment
from tests.integration import by_hand
from tests.integration.admin.support import ORDERS, Operator, form_of, item, log, notices

MARKUP = "<img src=x onerror=alert(1)>"
SHOE, OTHER_SIZE, SOCKS = 1, 2, 3


@pytest.fixture
def cart(databases):
    """A paid order of 34.90: a shoe, two pairs of socks and the shipping."""
    item(SHOE, name="Shoe 42", price=Decimal(20), shipping=Decimal("4.90"), sku=f"S-42{MARKUP}")
    item(OTHER_SIZE, stock=1, name="Shoe 43")
    item(SOCKS, name="Socks", price=Decimal(5))
    by_hand.fund("ann", "34.90")
    details = {"ship_to": {"name": MARKUP, "city": "Utrecht"}, "metadata": {MARKUP: "for Grandma"}}
    order_sn = by_hand.place_cart("ann", {SHOE: 1, SOCKS: 2}, **details)
    by_hand.run_until_quiet()
    return order_sn


def page(client, order_sn):
    return client.get(f"{ORDERS}{order_sn}/change/")


def review(client, order_sn, shown=None, **fields):
    return client.confirm(f"{ORDERS}{order_sn}/adjust/", shown or page(client, order_sn), **fields)


def agree(client, order_sn, asked, **fields):
    return review(client, order_sn, asked, confirmed="Yes", **fields)


def story(order_sn):
    return [event.detail for event in trace(order_sn).events if "adjustment" in event.detail]


def test_a_cart_is_listed_and_found_by_each_of_its_items(operator, cart):
    assert [operator.listed(ORDERS, goods__id__exact=id) for id in (SHOE, OTHER_SIZE, SOCKS)] == [[cart], [], [cart]]
    assert all(name in operator.get(ORDERS).text for name in ("1: Shoe 42", "3: Socks"))
    operator.choose(ORDERS, "replay", cart)
    assert operator.listed("/admin/admin/logentry/", q=SOCKS) != []
    bought = "1 of item 1 (Shoe 42), 2 of item 3 (Socks) for 34.90 with 4.90 shipping, by user ann"
    assert trace(cart).events[0].detail == bought


def test_an_address_and_metadata_take_a_permission_and_stay_text(clerk, cart):
    without = page(clerk("orders.view_order"), cart).text
    allowed = page(clerk("orders.view_order", "orders.view_address"), cart).text
    assert [(word in without, word in allowed) for word in ("Utrecht", "Grandma")] == [(False, True)] * 2
    assert "You do not have the permission to see it." in without
    assert (allowed.count("&lt;img src=x"), MARKUP in allowed) == (3, False)
    assert clerk("orders.view_order").get(ORDERS, {"ship_to__city": "Utrecht"}).status_code == 400


def test_a_swap_and_a_refund_are_asked_about_and_then_shown_with_who_made_them(operator, cart):
    assert "34.90 is left to refund. The shipping was 4.90." in page(operator, cart).text
    swap = {"quantity_1": 1, "restock_1": "on", "replace_with_1": OTHER_SIZE}
    asked = review(operator, cart, **swap, refund="4.90", note=MARKUP)
    said = "Swap 1 of item 1 (Shoe 42) for item 2 (Shoe 43), with restocking. Refund 4.90."
    assert " ".join(asked.context["form"].in_words()) == said
    assert form_of(review(operator, cart, asked, edit="No"))["replace_with_1"] == ["2"]
    assert not Adjustment.objects.exists()

    done = agree(operator, cart, asked)

    assert "30.00 is left to refund." in done.text
    assert MARKUP not in asked.text + done.text
    assert "refund request 1" in " ".join(trace(cart).waiting_for)
    by_hand.run_until_quiet()
    by_hand.adjust(cart, returns=[(SOCKS, 1)])
    assert (by_hand.balance(), by_hand.counts(SHOE), by_hand.counts(OTHER_SIZE)) == ("4.90", (10, 0, 0), (0, 0, 1))
    assert story(cart) == [
        f"adjustment 1, by olga: {said} Note: {MARKUP}",
        "adjustment 2, by the API: Take back 1 of item 3 (Socks), without restocking.",
    ]
    assert {row.item: row.left for row in page(operator, cart).context["adjustment"].rows()} == {
        "2: Shoe 43": 1,
        "3: Socks": 1,
    }
    assert log() == [f"Made adjustment 1: {said}"]
    assert audit().balanced


def test_three_clicks_at_once_adjust_once(operator, cart):
    asked = review(operator, cart, refund="34.90", quantity_1=1, replace_with_1=OTHER_SIZE)

    def click(client):
        try:
            return notices(agree(client, cart, asked))
        finally:
            connections.close_all()

    with ThreadPoolExecutor(3) as pool:
        said = list(pool.map(click, [Operator(operator.user) for _ in range(3)]))
    assert sorted("Already done" in notice for notice in said) == [False, True, True]
    assert (Adjustment.objects.count(), len(log())) == (1, 1)


def test_a_form_from_before_a_colleagues_adjustment_is_asked_again(operator, staff, cart):
    colleague = staff("sam", is_superuser=True)
    mine, theirs = (review(client, cart, refund="4.90") for client in (operator, colleague))
    agree(colleague, cart, theirs)

    refused = agree(operator, cart, mine)

    assert "another adjustment since this form was opened" in refused.text
    assert "by sam: Refund 4.90." in refused.text
    assert Adjustment.objects.count() == 1
    agree(operator, cart, review(operator, cart, refused))
    assert list(Adjustment.objects.values_list("made_by", flat=True)) == ["sam", "olga"]
    assert by_hand.order(cart)["refundPending"] == "9.80"


def test_a_mistake_is_named_applies_nothing_and_keeps_what_was_typed(operator, cart):
    for fields, cause in [
        ({}, "Give an amount to refund, units that come back, or both."),
        ({"paid_outside": "on"}, "Say how much was paid."),
        ({"replace_with_1": OTHER_SIZE, "refund": "1"}, "Say how many units come back."),
        ({"refund": "0.001"}, "no more than 2 decimal places"),
        ({"refund": "34.91", "quantity_3": 1}, "Only 34.90 is left to refund."),
        ({"refund": "1", "quantity_3": 3}, "The order has 2 of item 3 left."),
        ({"quantity_3": 2, "replace_with_3": OTHER_SIZE}, "Shoe 43: Only 1 left."),
        ({"quantity_3": 1, "replace_with_3": 9}, "There is no item 9."),
    ]:
        for step in (review, agree):
            refused = step(operator, cart, page(operator, cart), note="Ticket 8", **fields)
            assert cause in refused.text
            assert form_of(refused)["note"] == ["Ticket 8"]
    assert (Adjustment.objects.count(), log()) == (0, [])


def test_adjusting_takes_its_own_permission_and_a_paid_order(operator, clerk, cart):
    asked, viewer = review(operator, cart, refund="1"), clerk("orders.view_order", "orders.refund_order")
    assert 'id="adjust"' not in page(viewer, cart).text + page(operator, by_hand.place("bob")).text
    assert agree(viewer, cart, asked).status_code == 403
    assert "Made adjustment 1" in notices(agree(clerk("orders.view_order", "orders.adjust_order"), cart, asked))


def test_a_refund_that_is_answered_while_the_page_is_made_leaves_the_page_of_one_moment(operator, cart, monkeypatch):
    def after_a_refund(order_sn):
        by_hand.adjust(cart, "4.90")
        by_hand.run_until_quiet()
        facts = gather(order_sn)
        by_hand.adjust(cart, "1.00")
        return facts

    gather = order_pages.gather
    monkeypatch.setattr(order_pages, "gather", after_a_refund)
    shown = page(operator, cart)
    for part in ("Paid: 34.90. 4.90 has been refunded.<", "paid, partly refunded", "30.00 is left to refund."):
        assert part in shown.text
    assert form_of(shown)["adjustments_seen"][0] == "1"


def test_each_question_says_what_went_back_before_and_what_goes_back_now(operator, cart):
    assert "Nothing has gone back so far." in operator.choose(ORDERS, "refund", cart).text
    by_hand.adjust(cart, "20.00", returns=[(SHOE, 1)])
    by_hand.run_until_quiet()
    by_hand.adjust(cart, "4.90")
    before = "So far: 20.00 refunded, 4.90 on its way back, 1 of item 1 (Shoe 42) returned."

    adjusting, refunding = review(operator, cart, refund="3").text, operator.choose(ORDERS, "refund", cart).text

    assert all(part in adjusting for part in (before, "Refund 3.00.", "7.00 will then be left to refund."))
    assert before in refunding
    assert "10.00 goes back now. If you tick the box, 2 of item 3 (Socks) will go back on sale." in refunding
    assert all(part in operator.get(ORDERS).text for part in ("paid, partly refunded", "20.00 refunded"))
