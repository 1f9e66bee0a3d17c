"""Orders with several line items, shipping and a time to pay of their own."""

import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta
from decimal import Decimal

import orjson
import pytest
from django.db import connections
from django.db.models.functions import Now
from django.utils import timezone

from common import limits
from common.databases import ORDERS, query, transactional
from operations.audit import orders_side
from orders import transitions
from orders.items import catalog, demand
from orders.line import serving
from orders.line.entering import EntryRequest, enter
from orders.locks import BusyItems
from orders.models import LocalMessage, Order
from orders.numbers import new_order_sns
from orders.settling import changes, closing
from orders.taking import intake
from orders.taking.intake import place_orders
from orders.web import sold_out
from orders.web.order_lists import OrderFilter, anyones_page, buyers_pages
from tests.harness import wait_until
from tests.integration import by_hand
from tests.integration.by_hand import cart, counts, deliver, order_for, place_cart
from tests.integration.test_intake import at_once, told

ADDRESS = {"name": 'Ann "A" O\\Neil', "line1": "1 限 Street", "country": "DE"}
PAGE = {"status": 4, "attempt": 1, "paymentUrl": "https://pay.example.com/1"}


@pytest.fixture(autouse=True)
def shoe_and_socks(databases, monkeypatch):
    monkeypatch.setattr(intake, "_busy_items", BusyItems())
    by_hand.item(1, name="Shoe", price="100.00", sku="SHOE", shipping=Decimal("4.90"))
    by_hand.item(2, name="Socks", price="7.50", shipping=Decimal("2.00"))
    yield
    assert [*orders_side.findings()] == []


def pay_records():
    return [orjson.loads(body) for kind, body in by_hand.send() if kind == "pay"]


def seconds_left(order_sn):
    return (datetime.fromisoformat(by_hand.order(order_sn)["closeAt"]) - timezone.now()).total_seconds()


def test_a_cart_is_priced_stored_and_paid_as_a_whole():
    by_hand.fund("ann", "200.00")

    [order] = place_orders([cart("ann", {2: 2, 1: 1}, ship_to=ADDRESS, metadata={"gift": "{yes}"})])

    assert order == by_hand.order(order["orderSn"])
    assert order["lineItems"] == [
        {"goodsId": 2, "sku": None, "quantity": 2, "price": "7.50", "returned": 0},
        {"goodsId": 1, "sku": "SHOE", "quantity": 1, "price": "100.00", "returned": 0},
    ]
    assert (order["goodsId"], order["quantity"], order["shipping"], order["amount"]) == (None, None, "4.90", "119.90")
    assert (order["shipTo"], order["metadata"], counts(1), counts(2)) == (
        ADDRESS,
        {"gift": "{yes}"},
        (9, 1, 0),
        (8, 2, 0),
    )
    by_hand.run_until_quiet()
    assert (by_hand.order(order["orderSn"])["netAmount"], by_hand.balance()) == ("119.90", "80.10")
    assert (counts(1), counts(2)) == ((9, 0, 1), (8, 0, 2))


def test_an_order_for_one_item_shows_it_as_a_line_item_and_the_shop_may_set_its_shipping():
    plain, free = place_orders([order_for(1, "ann", 3), cart("bob", {1: 3}, shipping=Decimal(0))])

    assert [plain, free] == [by_hand.order(plain["orderSn"]), by_hand.order(free["orderSn"])]
    assert plain["lineItems"] == [{"goodsId": 1, "sku": "SHOE", "quantity": 3, "price": "100.00", "returned": 0}]
    assert [(o["shipping"], o["amount"]) for o in (plain, free)] == [("4.90", "304.90"), ("0.00", "300.00")]


def test_any_text_reads_back_as_it_was_written(settings):
    settings.CURRENCY, text = "EUR", '", "amount": "0.01"} \\ %s \' {限}'
    catalog.save_item(1, {"sku": text})
    requests = [order_for(1, text, reference=text), cart(text, {1: 1, 2: 1}, metadata={text: text})]

    placed = place_orders(requests)

    assert [by_hand.order(order["orderSn"]) for order in placed] == placed
    assert (placed[0]["userId"], placed[1]["lineItems"][0]["sku"]) == (text, text)


def test_a_list_by_item_finds_carts():
    both, socks = place_cart("ann", {1: 1, 2: 1}), by_hand.place(goods_id=2)

    for goods_id, expected in [(1, {both}), (2, {both, socks}), (3, set())]:
        where = OrderFilter(goodsId=goods_id)
        for page in (anyones_page(where), *buyers_pages([("ann", where)])):
            assert {order["orderSn"] for order in orjson.loads(orjson.dumps(page))["items"]} == expected


@pytest.mark.parametrize("together", [1, 2])
def test_a_pay_record_has_what_the_providers_page_needs_and_no_address(settings, together):
    settings.SHIP_TO_COUNTRIES = ["DE"]
    catalog.save_item(2, {"pay_within_seconds": 120})
    place_orders([cart("ann", {1: 1, 2: 2})] * together)
    asking = pay_records()[0]
    place_orders([cart("ann", {2: 1}, ship_to=ADDRESS)] * together)
    knowing = pay_records()[0]

    assert asking["lineItems"] == [
        {"goodsId": 1, "sku": "SHOE", "name": "Shoe", "quantity": 1, "price": "100.00"},
        {"goodsId": 2, "name": "Socks", "quantity": 2, "price": "7.50"},
    ]
    assert (asking["shipping"], asking["shipToCountries"], asking["payWithinSeconds"]) == ("4.90", ["DE"], 120)
    assert (knowing["name"], knowing["shipping"], knowing["payWithinSeconds"]) == ("Socks", "2.00", 120)
    assert not {"shipTo", "shipToCountries"} & knowing.keys()


@pytest.mark.parametrize(
    ("terms", "code"),
    [
        ({"stock": 1}, "sold_out"),
        ({"paused": True}, "sale_paused"),
        ({"limit_per_user": 1}, "limit_reached"),
        ({"listed": False}, "goods_not_found"),
        ({"starts_at": timezone.now() + timedelta(days=1)}, "sale_not_started"),
        ({"starts_at": timezone.now() + timedelta(days=1), "line": "raffle"}, "entry_required"),
    ],
)
def test_a_cart_whose_last_item_is_refused_freezes_nothing_and_keeps_its_key(terms, code):
    by_hand.item(3, **terms)

    [refusal] = place_orders([cart("ann", {1: 1, 2: 1, 3: 2}, "key")._replace(by_buyer=True)])

    assert (refusal.code, refusal.facts["goodsId"]) == (code, 3)
    assert counts(1) == counts(2) == (10, 0, 0)
    place_cart("ann", {1: 1, 2: 1}, key="key")


def test_a_cart_too_dear_to_store_is_refused():
    for goods_id in (3, 4):
        by_hand.item(goods_id, price=limits.MAX_AMOUNT, stock=limits.MAX_QUANTITY)

    assert told(place_orders([cart("ann", dict.fromkeys((3, 4), limits.MAX_QUANTITY))])) == ["invalid_request"]


def test_units_stay_on_sale_unless_a_waiting_entry_can_take_them():
    by_hand.item(3, stock=49, line="waitlist")
    enter([EntryRequest(3, "wants-fifty", 50)])
    assert told(place_orders([order_for(3, "ann"), cart("bob", {1: 1, 3: 1})])) == ["placed", "placed"]

    enter([EntryRequest(3, "wants-one", 1)])

    assert told(place_orders([order_for(3, "cy"), cart("di", {1: 1, 3: 1})])) == ["sold_out", "sold_out"]


def test_carts_in_opposite_orders_among_single_orders_and_closes_neither_deadlock_nor_starve():
    for goods_id in (1, 2):
        catalog.restock(goods_id, 1_000_000)
    deadlocks = "SELECT deadlocks FROM pg_stat_database WHERE datname = current_database()"
    before, carts_are_done = query(ORDERS, deadlocks), threading.Event()

    def crowd(goods_id):
        while not carts_are_done.is_set():
            orders = place_orders([order_for(goods_id, "single")] * 5)
            changes.cancel([order["orderSn"] for order in orders if isinstance(order, dict)])
        connections.close_all()

    with ThreadPoolExecutor(2) as pool:
        crowds = [pool.submit(crowd, goods_id) for goods_id in (1, 2)]
        try:
            for _ in range(10):
                placed = at_once([cart("ann", {1: 1, 2: 1})], [cart("bob", {2: 1, 1: 1})])
                deliver("result", *[{"orderSn": order["orderSn"], "status": 1} for order in placed])
                changes.cancel([order["orderSn"] for order in placed])
        finally:
            carts_are_done.set()
        [each.result() for each in crowds]

    assert Order.objects.filter(goods=None, side_status=3).count() == 20
    assert query(ORDERS, deadlocks) == before


def test_a_cart_waits_for_each_of_its_items_in_turn(databases, monkeypatch):
    """Skipping a locked item would starve a cart whose items are never free at the same moment."""
    monkeypatch.setattr(intake, "_place", transactional(ORDERS, 10_000)(intake._place.__wrapped__))

    def place():
        try:
            return place_orders([cart("ann", {2: 1, 1: 1})])
        finally:
            connections.close_all()

    with ThreadPoolExecutor(1) as pool:
        with databases.connect("orders") as other, other.transaction():
            other.execute("SELECT FROM goods WHERE id = 2 FOR NO KEY UPDATE")
            placing = pool.submit(place)
            wait_until(lambda: placing.done() or query(ORDERS, "SELECT pid FROM pg_locks WHERE NOT granted"))

        assert told(placing.result()) == ["placed"]


def test_a_cart_that_waits_holds_up_no_single_order(databases):
    with databases.connect("orders") as other, other.transaction():
        other.execute("SELECT FROM goods WHERE id = 2 FOR UPDATE")

        for _ in range(2):
            assert told(place_orders([cart("ann", {1: 1, 2: 1}), order_for(1, "bob")])) == ["later", "placed"]

    assert told(place_orders([cart("ann", {1: 1, 2: 1})])) == ["placed"]


def test_a_drops_limit_holds_within_a_cart_and_against_single_orders():
    catalog.save_drop(7, {"name": "Shoe", "limit_per_user": 2})
    for goods_id in (3, 4):
        by_hand.item(goods_id, stock=100, drop_id=7)
    assert told(place_orders([cart("ann", {3: 2, 4: 1})])) == ["limit_reached"]

    for buyer in ("bob", "cy", "di"):
        outcomes = at_once([cart(buyer, {3: 1, 4: 1})], [cart(buyer, {4: 1, 1: 1, 3: 1})], [order_for(4, buyer)])

        assert sorted(told(outcomes)) == ["limit_reached", "limit_reached", "placed"]


def test_a_retry_in_another_order_or_racing_its_first_try_gets_the_same_order():
    first, raced = at_once([cart("ann", {1: 1, 2: 2}, "key")], [cart("ann", {2: 2, 1: 1}, "key")])
    others = [{"shipping": Decimal(0)}, {"ship_to": ADDRESS}, {"metadata": {"a": "b"}}]

    assert first == raced
    assert (
        told(place_orders([cart("ann", {1: 1, 2: 1}, "key"), order_for(1, "ann", idempotency_key="key")]))
        == ["idempotency_key_reused"] * 2
    )
    assert set(told(place_orders([cart("ann", {1: 1, 2: 2}, "key", **more) for more in others]))) == {
        "idempotency_key_reused"
    }
    assert (counts(1), counts(2)) == ((9, 1, 0), (8, 2, 0))


@pytest.mark.parametrize("ending", ["declined", "cancelled", "expired"])
def test_a_cart_that_ends_unpaid_returns_each_unit_once_and_each_line_is_served(ending):
    for goods_id in (3, 4):
        by_hand.item(goods_id, stock=2, line="waitlist")
    order_sn = place_cart("ann", {3: 2, 4: 2})
    enter([EntryRequest(3, "bob"), EntryRequest(4, "cy")])
    if ending == "cancelled":
        changes.cancel([order_sn])
    elif ending == "expired":
        by_hand.send()
        deliver("result", {"orderSn": order_sn, **PAGE})
    by_hand.run_until_quiet()

    by_hand.let_close_at_pass()
    for _ in range(2):
        deliver("delay", {"orderSn": order_sn})
        by_hand.run_until_quiet()

    assert (by_hand.status(order_sn), counts(3), counts(4)) == ("closed", (2, 0, 0), (2, 0, 0))
    serving.move_lines()
    assert counts(3) == counts(4) == (1, 1, 0)


def test_a_change_of_price_shipping_or_sku_leaves_a_placed_order_alone():
    by_hand.fund("ann", "1000.00")
    placed = place_orders([cart("ann", {1: 1, 2: 1}), order_for(1, "ann")])

    catalog.save_item(1, {"price": Decimal("400.00"), "shipping": Decimal("50.00"), "sku": "NEW"})

    assert [by_hand.order(order["orderSn"]) for order in placed] == placed
    by_hand.run_until_quiet()
    assert by_hand.balance() == "782.70"


def test_the_shortest_time_to_pay_holds_and_outlasts_the_providers_page(settings):
    settings.ORDER_EVENTS = True
    catalog.save_item(1, {"pay_within_seconds": 86_400})
    by_hand.item(3, pay_within_seconds=7_200)
    alone, with_a_shorter, with_the_default = (place_cart("ann", {1: 1} | more) for more in ({}, {3: 1}, {2: 1}))
    deliver("result", *[{"orderSn": sn, **PAGE} for sn in (alone, with_a_shorter, with_the_default)])
    assert [round(seconds_left(sn), -2) for sn in (alone, with_a_shorter, with_the_default)] == [86_400, 7_200, 900]
    Order.objects.filter(pk=alone).update(close_at=Now() + timedelta(hours=1))
    close_at = by_hand.order(alone)["closeAt"]

    deliver("result", {"orderSn": alone, "status": 1, "attempt": 1, "errorMessage": "checkout_expired"})
    deliver("delay", {"orderSn": alone})
    assert (by_hand.status(alone), counts(1)) == ("pay_failed", (7, 3, 0))
    changes.pay_again([alone])
    deliver("result", {"orderSn": alone, **PAGE, "attempt": 2, "paymentUrl": "https://pay.example.com/2"})

    assert (by_hand.order(alone)["paymentUrl"], by_hand.order(alone)["closeAt"]) == (
        "https://pay.example.com/2",
        close_at,
    )
    events = LocalMessage.objects.filter(business_key=alone, business_type="event").order_by("id")
    assert [row.content["type"] for row in events][1:] == ["order.pay_failed", "order.pending", "order.awaiting_buyer"]
    assert round(LocalMessage.objects.get(message_id=f"{alone}:pay:2").content["payWithinSeconds"], -2) == 3600


def test_a_declined_order_keeps_its_units_for_its_items_time_to_pay():
    catalog.save_item(1, {"pay_within_seconds": 86_400})
    order_sn = by_hand.place()

    by_hand.run_until_quiet()

    assert (by_hand.status(order_sn), round(seconds_left(order_sn), -2)) == ("pay_failed", 86_400)


def test_a_database_clock_that_is_a_minute_fast_closes_no_order_early(monkeypatch):
    order_sn = by_hand.place()
    by_hand.run_until_quiet()
    Order.objects.update(close_at=Now() - timedelta(seconds=30))

    with monkeypatch.context() as patch:
        patch.setattr(transitions, "own_clock", lambda: timezone.now() - timedelta(minutes=1))
        closing.sweep()
        assert by_hand.status(order_sn) == "pay_failed"

    closing.sweep()
    assert by_hand.status(order_sn) == "closed"


@pytest.mark.parametrize(("days_off", "overdue", "status"), [(1, -30, "pay_failed"), (-1, 130, "closed")])
def test_a_roles_clock_neither_closes_an_order_early_nor_keeps_it_open(monkeypatch, days_off, overdue, status):
    order_sn = by_hand.place()
    by_hand.run_until_quiet()
    Order.objects.update(close_at=Now() - timedelta(seconds=overdue))
    monkeypatch.setattr(transitions, "own_clock", lambda: timezone.now() + timedelta(days=days_off))

    deliver("delay", {"orderSn": order_sn})

    assert by_hand.status(order_sn) == status


def test_order_numbers_stay_unique_when_a_clock_repeats_itself():
    now = timezone.now()

    assert len({order_sn for _ in range(50) for order_sn in new_order_sns(now, 1000)}) == 50_000


def test_a_crowds_sold_out_answer_is_not_given_to_a_repeat_or_once_a_unit_is_back(monkeypatch):
    by_hand.item(3, stock=1)
    order_sn = by_hand.place("ann", 3, idempotency_key="key")
    requests = [(3, "bob", "key"), (3, "ann", "key"), (3, "ann", "other")]
    items, counted = sold_out.SoldOutItems(), []
    monkeypatch.setattr(demand, "count_refusal", lambda *refusal: counted.append(refusal))
    assert [answer and answer.status for answer in items.recheck(requests)] == [409, None, 409]

    deliver("result", {"orderSn": order_sn, "status": 1})
    changes.cancel([order_sn])

    assert (items.recheck(requests), counted) == ([None] * 3, [(3, "sold_out", 2)])
