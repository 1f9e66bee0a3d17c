"""Refunds of part of an order, returns and swaps with balances, and what payments' reports do to an order."""

from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from decimal import Decimal
from threading import Barrier

import orjson
import pytest
from django.db import connections
from django.utils import timezone

from common.refusals import Refusal
from operations.audit import audit, orders_side
from orders.after_sale import adjusting
from orders.items import catalog
from orders.line import serving
from orders.line.entering import EntryRequest, enter
from orders.models import Adjustment, LocalMessage, Order, Refund
from orders.outbox.replay import replay_order
from orders.settling import changes
from orders.taking import intake
from orders.web.order_adjustments import adjust_orders, page_of
from tests.integration import by_hand
from tests.integration.by_hand import adjust, adjustment, balance, counts, deliver, messages, order_for, run_until_quiet

SMALL, LARGE, SOCKS = 1, 2, 3


@pytest.fixture
def paid(databases, settings):
    """Two small shoes, one pair of socks and shipping: 210.00 of Ann's 500.00. She is at the drop's limit."""
    settings.ORDER_EVENTS = True
    catalog.save_drop(7, {"name": "Shoe", "limit_per_user": 2})
    by_hand.item(SMALL, price="100.00", drop_id=7, sku="S", shipping=Decimal("4.00"))
    by_hand.item(LARGE, price="120.00", drop_id=7, sku="L", stock=2)
    by_hand.item(SOCKS, price="6.00")
    by_hand.fund("ann", "500.00")
    order_sn = by_hand.place_cart("ann", {SMALL: 2, SOCKS: 1}, key="cart")
    run_until_quiet()
    yield order_sn
    assert [*orders_side.findings()] == []
    told = events(order_sn)
    assert [event["version"] for event in told] == list(range(2, by_hand.order(order_sn)["version"] + 1))
    assert told[-1]["order"] == by_hand.order(order_sn)


def events(order_sn):
    return [
        row.content for row in LocalMessage.objects.filter(business_key=order_sn, business_type="event").order_by("id")
    ]


def money(order_sn):
    order = by_hand.order(order_sn)
    assert order["netAmount"] == str(Order.objects.get(pk=order_sn).net_amount)
    return order["status"], order["refundedAmount"], order["netAmount"]


def line_items(order_sn):
    return [(i["goodsId"], i["quantity"], i["price"], i["returned"]) for i in by_hand.order(order_sn)["lineItems"]]


def refund_statuses():
    return list(Refund.objects.exclude(number=None).values_list("status", flat=True))


def report(order_sn, revision, refunded, **fields):
    deliver("result", {"orderSn": order_sn, "status": 5, "revision": revision, "refundedAmount": refunded, **fields})


def sent():
    """Everything that is due, although an order's messages leave one after the other."""
    records = []
    while more := by_hand.send():
        records += [(kind, orjson.loads(body)) for kind, body in more if kind != "event"]
    return records


def at_once(*requests):
    start = Barrier(len(requests))

    def run(request):
        start.wait()
        try:
            while (outcome := adjust_orders([request])[0]) and getattr(outcome, "code", None) == "unavailable":
                pass
            return outcome.code if isinstance(outcome, Refusal) else outcome["number"]
        finally:
            connections.close_all()

    with ThreadPoolExecutor(len(requests)) as pool:
        return sorted(map(str, pool.map(run, requests)))


def test_a_refund_is_pending_until_payments_has_made_it_and_each_step_has_an_event(paid):
    made = adjust(paid, "4.00", note="Late delivery", made_by="sam")
    assert (made["number"], made["refundStatus"], money(paid)) == (1, "pending", ("paid", "0.00", "210.00"))

    run_until_quiet()

    assert (money(paid), balance()) == (("paid", "4.00", "206.00"), "294.00")
    assert page_of(paid, 0) == {"items": [made | {"refundStatus": "succeeded"}], "nextCursor": None}
    assert [(e["type"], e["adjustments"][0]["refundStatus"]) for e in events(paid)[1:]] == [
        ("order.updated", "pending"),
        ("order.updated", "succeeded"),
    ]
    assert (Adjustment.objects.get().made_by, messages(paid)["adjust:1"], audit().findings) == ("sam", "succeeded", [])


def test_two_keys_make_two_refunds_and_one_key_makes_one(paid):
    assert at_once(adjustment(paid, "5.00"), adjustment(paid, "5.00")) == ["1", "2"]
    assert at_once(*[adjustment(paid, "5.00", key="same")] * 5) == ["3"] * 5
    assert [o.is_repeat for o in adjusting.adjust([adjustment(paid, "1.00", key="twice")] * 2)] == [False, True]
    assert adjust(paid, "6.00", key="same") == "idempotency_key_reused"

    run_until_quiet()

    assert balance() == "306.00"


def test_concurrent_refunds_and_returns_never_add_up_to_more_than_there_is(paid):
    assert at_once(*[adjustment(paid, "100.00") for _ in range(3)]) == ["1", "2", "invalid_state"]
    assert at_once(*[adjustment(paid, returns=[(SMALL, 1, True)]) for _ in range(3)]) == ["3", "4", "invalid_state"]
    in_one_batch = adjusting.adjust([adjustment(paid, "6.00", [(SOCKS, 1)]), adjustment(paid, returns=[(SOCKS, 1)])])

    assert in_one_batch[1].code == adjust(paid, "4.01") == "invalid_state"
    assert adjusting.left_of(Order.objects.get()) == (Decimal("4.00"), {SMALL: 0, SOCKS: 0})
    assert (counts(SMALL), counts(SOCKS)) == ((10, 0, 0), (9, 0, 1))


def test_a_whole_refund_after_returns_gives_back_only_what_is_left(paid):
    adjust(paid, "106.00", [(SMALL, 1, True), (SOCKS, 1, False)])
    assert line_items(paid) == [(SMALL, 2, "100.00", 1), (SOCKS, 1, "6.00", 1)]

    changes.refund([paid], restock=True)
    run_until_quiet()

    assert (money(paid), balance(), refund_statuses()) == (("refunded", "210.00", "0.00"), "500.00", ["succeeded"])
    assert (counts(SMALL), counts(SOCKS), audit().findings) == ((10, 0, 0), (9, 0, 1), [])
    assert adjust(paid, returns=[(SMALL, 1, True)]) == adjust(paid, "0.01") == "invalid_state"


def test_units_that_a_voided_refund_restocked_cannot_come_back_again(paid):
    changes.refund([paid], restock=True)
    deliver("result", {"orderSn": paid, "status": 2})  # As from a payments database that has lost the charge.

    assert (by_hand.status(paid), adjust(paid, returns=[(SMALL, 1, True)])) == ("closed", "invalid_state")
    assert counts(SMALL) == (10, 0, 0)
    assert (by_hand.order(paid)["netAmount"], Order.objects.get(pk=paid).net_amount) == ("0.00", 0)


def test_the_order_ends_with_its_last_cent_and_its_units_can_still_come_back(paid):
    adjust(paid, "209.99")
    run_until_quiet()
    assert by_hand.status(paid) == "paid"

    adjust(paid, "0.01")
    run_until_quiet()

    assert (money(paid), counts(SMALL)) == (("refunded", "210.00", "0.00"), (8, 0, 2))
    assert adjust(paid, returns=[(SMALL, 1, True, LARGE)]) == "invalid_state"
    adjust(paid, returns=[(SMALL, 1, True)])
    assert counts(SMALL) == (9, 0, 1)


def test_a_buyer_at_the_limit_swaps_within_the_drop_at_the_price_paid(paid):
    catalog.save_item(LARGE, {"paused": True, "line": "raffle", "starts_at": timezone.now() + timedelta(days=1)})

    adjust(paid, returns=[(SMALL, 1, True, LARGE)])
    assert line_items(paid) == [(SMALL, 1, "100.00", 0), (SOCKS, 1, "6.00", 0), (LARGE, 1, "100.00", 0)]
    adjust(paid, returns=[(SMALL, 1, False, LARGE)])

    assert line_items(paid) == [(SOCKS, 1, "6.00", 0), (LARGE, 2, "100.00", 0)]
    assert (by_hand.order(paid)["lineItems"][1]["sku"], counts(SMALL), counts(LARGE)) == ("L", (9, 0, 1), (0, 0, 2))
    repeat, one_more = intake.place_orders(
        [by_hand.cart("ann", {SMALL: 2, SOCKS: 1}, "cart"), by_hand.cart("ann", {1: 1})]
    )
    assert (repeat, one_more.code) == (by_hand.order(paid), "limit_reached")
    changes.refund([paid], restock=True)
    run_until_quiet()
    assert (counts(SMALL), counts(LARGE), audit().findings) == ((9, 0, 1), (2, 0, 0), [])


def test_an_order_for_one_item_shows_the_item_that_it_was_swapped_for(paid):
    by_hand.fund("bob", "500.00")
    order_sn = by_hand.place("bob", SMALL)
    run_until_quiet()

    adjust(order_sn, returns=[(SMALL, 1, True, LARGE)])
    adjust(order_sn, returns=[(LARGE, 1, False, LARGE)])  # The first was damaged.

    assert (by_hand.order(order_sn)["goodsId"], line_items(order_sn)) == (LARGE, [(LARGE, 1, "100.00", 0)])
    assert counts(LARGE) == (0, 0, 2)


@pytest.mark.parametrize(
    ("swap", "code"),
    [
        ((SMALL, 2, True, 4), "sold_out"),
        ((SOCKS, 1, True, LARGE), "limit_reached"),
        ((SOCKS, 1, True, 9), "goods_not_found"),
    ],
)
def test_nothing_of_an_adjustment_applies_if_its_swap_is_refused(paid, swap, code):
    by_hand.item(4, stock=1)
    before = by_hand.order(paid)

    assert adjust(paid, "10.00", [swap], key="key") == code

    assert (by_hand.order(paid), counts(SMALL), counts(SOCKS), sent()) == (before, (8, 0, 2), (9, 0, 1), [])
    assert adjust(paid, "10.00", key="key")["number"] == 1


def test_a_swap_takes_no_unit_from_a_line_and_a_return_serves_one(paid):
    by_hand.item(4, stock=1, line="waitlist", paused=True)
    enter([EntryRequest(4, "bob")])
    assert adjust(paid, returns=[(SOCKS, 1, True, 4)]) == "sold_out"
    catalog.restock(SOCKS, -9)
    catalog.save_item(SOCKS, {"line": "waitlist"})
    enter([EntryRequest(SOCKS, "cy")])

    adjust(paid, returns=[(SOCKS, 1, True)])
    serving.move_lines()

    assert counts(SOCKS) == (0, 1, 0)


def test_two_swaps_in_one_batch_do_not_share_the_last_unit(paid):
    by_hand.item(4, stock=1)

    first, second = adjusting.adjust([adjustment(paid, returns=[(SMALL, 1, True, 4)]) for _ in range(2)])

    assert (first.document["number"], second.code, counts(4)) == (1, "sold_out", (0, 0, 1))


def test_a_returned_unit_no_longer_counts_towards_a_limit(paid):
    adjust(paid, returns=[(SMALL, 1)])

    first, second = intake.place_orders([order_for(LARGE, "ann")] * 2)

    assert (first["status"], second.code) == ("pending", "limit_reached")


def test_an_unpaid_order_and_a_senseless_request_are_refused(paid):
    unpaid = by_hand.place("bob", SOCKS)

    assert adjust(unpaid, "1.00") == adjust(unpaid, returns=[(SOCKS, 1)]) == "invalid_state"
    assert adjust(unpaid, "1.00", paid_outside=True) == "invalid_state"
    assert adjust(paid) == adjust(paid, paid_outside=True) == adjust(paid, "-1") == "invalid_request"
    assert adjust(paid, returns=[(SMALL, -1, True)]) == "invalid_request"
    assert adjust("0" * 8 + "-0000" * 3 + "-" + "0" * 12, "1.00") == "order_not_found"


@pytest.mark.parametrize("first", ["adjust", "reverse"])
def test_a_partial_refund_that_races_a_whole_one_never_gives_back_more_than_was_paid(paid, first):
    adjust(paid, "50.00")
    changes.refund([paid])
    assert adjust(paid, "1.00") == "invalid_state"

    for kind, record in sorted(sent(), key=lambda message: message[0] != first) * 2:
        for reply in deliver(kind, record):
            deliver(*reply)

    assert (money(paid), balance(), refund_statuses()) == (("refunded", "210.00", "0.00"), "500.00", ["succeeded"])


def test_a_service_that_knows_no_adjustments_is_never_asked_for_money_that_was_paid_outside(paid):
    adjust(paid, "50.00", paid_outside=True)
    changes.refund([paid])
    [(kind, request)] = sent()
    assert (kind, "amount" in request, [*orders_side.findings()]) == ("adjust", False, [])

    deliver(*deliver(kind, request)[0])
    run_until_quiet()

    assert (money(paid), balance()) == (("refunded", "210.00", "0.00"), "450.00")


def test_a_refund_that_fails_days_later_frees_its_amount_whatever_the_order_of_the_reports(paid):
    adjust(paid, "210.00")
    succeeded = {"refunds": [{"number": 1, "status": "succeeded"}]}
    report(paid, 1, "210.00", **succeeded)
    assert adjust(paid, "0.01") == "invalid_state"

    report(paid, 2, "0.00", refunds=[{"number": 1, "status": "failed", "reason": "lost_card"}])
    report(paid, 1, "210.00", **succeeded)

    assert (money(paid), page_of(paid, 0)["items"][0]["failureReason"]) == (("refunded", "0.00", "210.00"), "lost_card")
    assert adjust(paid, "210.00", paid_outside=True)["refundStatus"] == "pending"


@pytest.mark.parametrize("state", ["pending", "failed"])
def test_a_refund_that_is_held_up_is_stored_as_such_and_not_asked_for_again(paid, state):
    changes.refund([paid])
    sent()

    report(paid, 1, "0.00", refundStatus=state, retry=0, errorMessage=f"refund_{state}: why")

    refund = Refund.objects.get()
    assert (refund.status, refund.reason, events(paid)[-1]["type"]) == (state, "why", "order.updated")
    by_hand.give_up_waiting_for_replies()
    assert sent() == []
    order, figures = by_hand.order(paid), ("210.00", "0.00") if state == "pending" else ("0.00", "210.00")
    assert (order["failureReason"], order["refundPending"], order["refundOwed"]) == (f"refund_{state}: why", *figures)
    assert (adjust(paid, "210.00") == "invalid_state") == (state == "pending")


def test_a_part_that_fails_after_an_outside_service_has_refunded_the_rest_is_owed(paid):
    adjust(paid, "40.00")
    changes.refund([paid])
    report(paid, 1, "210.00", refundStatus="succeeded", refunds=[{"number": 1, "status": "succeeded"}])
    report(paid, 2, "170.00", refundStatus="succeeded", refunds=[{"number": 1, "status": "failed"}])
    assert (money(paid), by_hand.order(paid)["refundOwed"]) == (("refunded", "170.00", "40.00"), "40.00")


@pytest.mark.parametrize("revision", [1, 2])
def test_a_total_that_came_before_its_repeated_adjustment_is_not_counted_twice(paid, revision):
    report(paid, 1, "40.00")
    adjust(paid, "40.00")
    [(_, request)] = sent()
    report(paid, revision, "40.00", refunds=[{"refundId": request["refundId"], "number": 2, "status": "succeeded"}])
    assert (money(paid), by_hand.order(paid)["refundOwed"]) == (("paid", "40.00", "170.00"), "0.00")
    assert refund_statuses() == ["succeeded"]


def test_an_old_result_3_does_not_end_a_retry(paid):
    changes.refund([paid])
    deliver("result", {"orderSn": paid, "status": 3})
    report(paid, 1, "0.00", refundStatus="failed", retry=0)
    changes.refund([paid])
    deliver("result", {"orderSn": paid, "status": 3})
    assert (by_hand.order(paid)["refundPending"], [record["retry"] for _, record in sent()]) == ("210.00", [1])


def test_a_failed_refund_ends_when_the_shop_pays_by_other_means(paid):
    changes.refund([paid], restock=True)
    sent()
    deliver("result", {"orderSn": paid, "status": 1, "errorMessage": "the card is gone"})
    assert messages(paid)["reverse:1"] == "failed downstream"

    adjust(paid, "210.00", paid_outside=True)
    run_until_quiet()

    assert (money(paid), balance(), counts(SMALL)) == (("refunded", "210.00", "0.00"), "290.00", (10, 0, 0))
    assert (by_hand.order(paid)["refundOwed"], by_hand.order(paid)["failureReason"]) == ("0.00", None)
    assert audit().findings == []


def test_a_refund_with_restock_returns_the_units_of_an_order_refunded_at_the_provider_once(paid):
    report(paid, 1, "210.00")
    assert (by_hand.status(paid), counts(SMALL)) == ("refunded", (8, 0, 2))

    for _ in range(2):
        assert changes.refund([paid], restock=True)[0]["status"] == "refunded"

    assert (counts(SMALL), counts(SOCKS), sent()) == ((10, 0, 0), (10, 0, 0), [])


def test_a_dispute_shows_its_state_and_its_money_and_bars_refunds_while_it_is_open(paid):
    def shown():
        order = by_hand.order(paid)
        return order["dispute"], order["disputed"], money(paid)[2]

    report(paid, 1, "10.00", dispute="open", netAmount="-10.00")
    assert shown() == ("open", True, "-10.00")
    assert adjust(paid, "1.00") == adjust(paid, "1.00", paid_outside=True) == "invalid_state"
    assert adjust(paid, returns=[(SOCKS, 1)])["refundStatus"] is None

    report(paid, 2, "10.00", dispute="won", netAmount="200.00")
    assert shown() == ("won", False, "200.00")
    report(paid, 3, "10.00", disputed=True)  # As an outside service may say it.
    assert shown() == ("open", True, "0.00")
    report(paid, 4, "10.00", dispute="lost", netAmount="0.00")
    assert (shown(), by_hand.status(paid), adjust(paid, "1.00")) == (("lost", True, "0.00"), "paid", "invalid_state")

    changes.refund([paid])
    report(paid, 5, "10.00", dispute="lost", netAmount="0.00", refundStatus="succeeded", retry=0)
    assert money(paid) == ("refunded", "10.00", "0.00")


def test_an_address_from_the_providers_page_is_in_the_paid_event_and_never_replaces_the_shops(paid):
    address = {"line1": "1 Markt", "city": "Bonn", "country": "DE"}
    asked, given = by_hand.place("bob", SOCKS), by_hand.place("bob", SOCKS, ship_to=address)

    deliver("result", *[{"orderSn": sn, "status": 0, "shipTo": {"city": "Ulm"}} for sn in (asked, given)])

    told = [(event["type"], event["order"]["shipTo"]["city"]) for sn in (asked, given) for event in events(sn)]
    assert told == [("order.paid", "Ulm"), ("order.paid", "Bonn")]


def test_replaying_an_order_repeats_its_refunds_harmlessly(paid):
    adjust(paid, "5.00")
    run_until_quiet()
    LocalMessage.objects.filter(business_type="adjust").delete()

    assert replay_order(paid) == 2
    run_until_quiet()

    assert (balance(), messages(paid)["adjust:1"]) == ("295.00", "succeeded")


def test_a_locked_order_or_replacement_fails_no_other_adjustment(paid, databases):
    by_hand.fund("bob", "500.00")
    other_order = by_hand.place("bob", SOCKS)
    run_until_quiet()
    batch = [
        adjustment(other_order, "1.00"),
        adjustment(paid, "1.00"),
        adjustment(paid, returns=[(SMALL, 1, True, LARGE)]),
    ]
    with databases.connect("orders") as other, other.transaction():
        other.execute("SELECT FROM orders WHERE order_sn = %s FOR UPDATE", [other_order])
        other.execute("SELECT FROM drops FOR UPDATE")

        locked, free, swap = adjust_orders(batch)

    assert (locked.code, free["number"], swap.code) == ("unavailable", 1, "unavailable")


def test_adjustments_come_in_pages(paid):
    adjusting.adjust([adjustment(paid, "0.01") for _ in range(101)])

    first = page_of(paid, 0)

    assert (len(first["items"]), [each["number"] for each in page_of(paid, int(first["nextCursor"]))["items"]]) == (
        100,
        [101],
    )
