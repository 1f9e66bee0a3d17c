"""Entering, serving by arrival, and leaving."""

import functools
from datetime import timedelta
from decimal import Decimal

import pytest
from django.db.models.functions import Now

from common import limits
from orders.items import catalog
from orders.line import documents, serving
from orders.line.entering import EntryRequest, enter
from orders.models import Entry, Goods, Order
from orders.settling import changes, closing
from orders.taking.intake import place_orders
from tests.integration import by_hand
from tests.integration.by_hand import order_for
from tests.integration.line.support import (
    at_once,
    buyers,
    entered,
    events_written,
    field,
    in_drawn_order,
    in_hours,
    item,
    let_the_start_pass,
    raffle,
    told,
    until_decided,
    waitlist,
    withdraw,
)


def cancel(order_sn):
    changes.cancel([order_sn])


def expire(order_sn):
    by_hand.run_until_quiet()
    by_hand.let_close_at_pass(order_sn)
    closing.sweep()


def refund(order_sn):
    by_hand.fund("ann", "10.00")
    by_hand.run_until_quiet()
    changes.refund([order_sn], restock=True)


def restock(order_sn):
    catalog.restock(1, 1)


@pytest.mark.parametrize("bring_back", [cancel, expire, refund, restock])
def test_a_unit_that_comes_back_goes_to_the_next_in_line_and_not_to_a_script(bring_back):
    waitlist(stock=1)
    order_sn = by_hand.place("ann")
    line = entered("bob", "cy")

    bring_back(order_sn)
    by_hand.run_until_quiet()

    assert item().stock == 1
    assert told(place_orders([order_for(1, "script"), order_for(1, "script", idempotency_key="k")])) == [
        "sold_out",
        "sold_out",
    ]
    serving.move_lines()
    assert field("status", line) == ["served", "waiting"]
    assert by_hand.order(field("orderSn", line)[0])["userId"] == "bob"
    assert (field("position", line), field("ahead", line)) == ([1, 2], [None, 0])


def test_the_item_sells_directly_again_once_nobody_waits():
    waitlist(stock=3)
    entered("ann")
    serving.move_lines()

    assert told(place_orders([order_for(1, "bob")])) == ["pending"]


def test_units_that_no_waiting_entry_can_take_stay_on_sale():
    waitlist(stock=49)
    big = entered("big", quantity=50)
    serving.move_lines()
    assert told(place_orders([order_for(1, "ann"), order_for(1, "bob", idempotency_key="k")])) == ["pending"] * 2

    small = entered("small")
    assert told(place_orders([order_for(1, "script")])) == ["sold_out"]
    withdraw(small)
    assert told(place_orders([order_for(1, "cy")])) == ["pending"]

    catalog.restock(1, 4)
    assert told(place_orders([order_for(1, "script")])) == ["sold_out"]
    serving.move_lines()
    assert field("status", big) == ["served"]


@pytest.mark.parametrize(("later", "charged"), [("400.00", "40.00"), ("30.00", "30.00")])
def test_an_entry_is_charged_the_lower_of_its_price_and_the_items(later, charged):
    waitlist(price="40.00")
    line = entered("ann")

    catalog.save_item(1, {"price": Decimal(later)})
    serving.move_lines()

    assert by_hand.order(field("orderSn", line)[0])["amount"] == charged
    assert field("price", line) == ["40.00"]


@pytest.mark.parametrize(
    ("at_entry", "given", "at_turn", "charged"),
    [
        ("5.00", None, "9.00", "5.00"),
        ("5.00", None, "2.00", "2.00"),
        (None, None, "9.00", "0.00"),
        ("5.00", None, None, None),
        ("5.00", "25.00", "2.00", "25.00"),
    ],
)
def test_an_entrys_order_inherits_its_details_and_ships_for_no_more_than_it_showed(at_entry, given, at_turn, charged):
    waitlist(shipping=at_entry and Decimal(at_entry))
    details = {"reference": "r-1", "ship_to": {"city": "Köln"}, "metadata": {"size": "42"}}
    [entry] = enter([EntryRequest(1, "ann", 2, shipping=given and Decimal(given), **details)])
    assert entry == documents.read_entries([entry["entryId"]])[entry["entryId"]]
    assert entry["shipping"] == (given or at_entry)

    catalog.save_item(1, {"shipping": at_turn and Decimal(at_turn)})
    serving.move_lines()

    order = Order.objects.get()
    assert (order.shipping, order.amount) == (charged and Decimal(charged), 20 + Decimal(charged or 0))
    assert {name: getattr(order, name) for name in details} == details


def test_the_line_moves_past_a_buyer_at_the_limit_and_one_who_wants_more_than_is_free():
    waitlist(stock=3, limit_per_user=3)
    by_hand.place("full", quantity=3)
    line = entered("full") + entered("big", quantity=3) + entered("ann", "bob", "cy")

    catalog.restock(1, 2)
    serving.move_lines()
    assert field("status", line) == ["passed", "waiting", "served", "served", "waiting"]
    assert field("reason", line)[0] == "A buyer may have 3 of this item."

    catalog.restock(1, 3)
    serving.move_lines()
    assert field("status", line)[1:] == ["served", "served", "served", "waiting"]
    assert (item().waiting, item().stock) == (1, 0)


def test_an_entry_whose_order_can_never_be_placed_does_not_keep_the_units_off_sale():
    waitlist(stock=limits.MAX_QUANTITY, price=limits.MAX_AMOUNT, shipping=Decimal("1.00"))
    line = entered("ann", quantity=limits.MAX_QUANTITY)

    serving.move_lines()

    assert (field("status", line), item().waiting) == (["passed"], 0)


def test_a_winner_has_the_items_time_to_pay_from_their_own_turn():
    raffle(stock=1, pay_within_seconds=86_400)
    line = entered("ann", "bob")
    let_the_start_pass()

    for position in range(2):
        serving.move_lines()
        order_sn = field("orderSn", in_drawn_order(line))[position]
        by_hand.run_until_quiet()  # With no money, each winner is declined and keeps the unit.
        order = Order.objects.get(pk=order_sn)
        assert round((order.close_at - order.created_at) / timedelta(hours=1)) == 24
        closing.sweep()
        assert by_hand.status(order_sn) == "pay_failed"
        expire(order_sn)
        by_hand.run_until_quiet()


def test_nobody_is_served_during_a_pause_and_entries_end_with_the_sale(monkeypatch):
    monkeypatch.setattr(serving, "ENDED_AT_ONCE", 2)
    waitlist(stock=1, paused=True)
    line = entered(*buyers(6))

    serving.move_lines()
    assert set(field("status", line)) == {"waiting"}

    catalog.save_item(1, {"paused": False})
    serving.move_lines()
    catalog.restock(1, 5)
    Goods.objects.update(ends_at=Now())
    serving.end(1)
    assert item().waiting == 3
    serving.move_lines()

    assert field("status", line) == ["served"] + ["ended"] * 5
    assert (item().waiting, item().stock) == (0, 5)
    assert told(enter([EntryRequest(1, "late")])) == ["sale_ended"]


def test_a_line_that_is_locked_holds_up_no_other(databases):
    waitlist(1)
    waitlist(2)
    line = entered("ann") + entered("ann", goods_id=2)
    with databases.connect("orders") as other, other.transaction():
        other.execute("SELECT FROM goods WHERE id = 1 FOR UPDATE")

        serving.move_lines()

    assert field("status", line) == ["waiting", "served"]


def test_a_locked_item_holds_up_only_the_cancels_of_its_own_entries(databases):
    waitlist(1)
    waitlist(2)
    line = entered("ann") + entered("ann", goods_id=2)
    with databases.connect("orders") as other, other.transaction():
        other.execute("SELECT FROM goods WHERE id = 1 FOR UPDATE")

        assert told(withdraw(line)) == ["later", "cancelled"]
        assert told(withdraw(line[:1])) == ["later"]

    assert told(withdraw(line)) == ["cancelled"] * 2


def test_an_entry_is_cancelled_or_served_and_never_both():
    waitlist(stock=100)
    for buyer in buyers(12):
        entry = entered(buyer)

        cancelled, _ = at_once(functools.partial(until_decided, withdraw, *entry), serving.move_lines)

        orders = Order.objects.filter(user_id=buyer).count()
        assert (*told([cancelled]), *field("status", entry), orders) in [
            ("cancelled", "cancelled", 0),
            ("invalid_state", "served", 1),
        ]
    assert item().waiting == 0


def test_cancelling_twice_is_harmless_and_entering_again_goes_to_the_back():
    waitlist(stock=0)
    first, _ = entered("ann", "bob")

    assert told(withdraw([first, first]) + withdraw([first])) == ["cancelled"] * 3

    again = entered("ann")
    assert (field("position", again), field("ahead", again), item().waiting) == ([3], [1], 2)


def test_ahead_is_exact_at_the_head_and_never_too_low_behind_it():
    waitlist(stock=5)
    line = entered(*buyers(150)) + entered(*buyers(150, "pair"), quantity=2)
    serving.move_lines()
    withdraw([line[10], line[200]])
    waiting = [entry_id for at, entry_id in enumerate(line) if at >= 5 and at not in (10, 200)]

    ahead = field("ahead", waiting)

    assert documents.EXACTLY_COUNTED < 194
    assert ahead[:194] == list(range(194))
    assert all(true <= said <= true + 1 for true, said in enumerate(ahead))


def test_asking_again_returns_the_entry_and_another_size_is_refused():
    catalog.save_drop(7, {"name": "Shoe"})
    raffle(1, drop_id=7)
    raffle(2, drop_id=7)
    raffle(7)

    first = enter([EntryRequest(goods_id, "ann") for goods_id in (1, 1, 2, 7)])
    later = enter([EntryRequest(goods_id, "ann", 2) for goods_id in (1, 2)])

    assert told(first + later) == ["waiting", "waiting", "already_entered", "waiting", "waiting", "already_entered"]
    assert first[0] == first[1] == later[0]
    assert later[1].facts == {"entryId": first[0]["entryId"]}


def test_entering_every_size_at_once_gives_one_entry():
    catalog.save_drop(7, {"name": "Shoe"})
    for size in range(1, 7):
        raffle(size, drop_id=7)

    outcomes = at_once(*[functools.partial(until_decided, enter, EntryRequest(size, "ann")) for size in range(1, 7)])

    assert sorted(told(outcomes)) == ["already_entered"] * 5 + ["waiting"]


def test_each_key_that_was_answered_with_an_entry_finds_it_after_its_turn():
    waitlist()
    first, second = (EntryRequest(1, "ann", idempotency_key=key) for key in ("made it", "was answered with it"))
    enter([first])
    enter([second])
    serving.move_lines()

    assert told(enter([first, second])) == ["served"] * 2
    changed = [first._replace(quantity=2), second._replace(quantity=2), first._replace(ship_to={"city": "Rome"})]
    assert told(enter(changed)) == ["idempotency_key_reused"] * 3
    assert Entry.objects.count() == 1


def test_entries_that_could_never_be_served_are_refused():
    catalog.save_drop(7, {"name": "Shoe", "limit_per_user": 2})
    waitlist(1, limit_per_user=1)
    waitlist(2, drop_id=7)
    waitlist(3, starts_at=in_hours(1))
    by_hand.item(4)
    waitlist(5, listed=False)

    outcomes = enter([EntryRequest(goods_id, "ann", 3, by_buyer=True) for goods_id in range(1, 7)])

    assert told(outcomes) == [
        "limit_reached",
        "limit_reached",
        "sale_not_started",
        "no_line",
        "goods_not_found",
        "goods_not_found",
    ]
    assert not Entry.objects.exists()


def test_the_shop_hears_of_each_entry_that_leaves_the_line(settings):
    settings.ORDER_EVENTS = True
    waitlist(stock=2, limit_per_user=1)
    by_hand.place("full")
    line = entered("full", "ann", "bob", "cy")
    withdraw(line[3:])
    serving.move_lines()
    Goods.objects.update(ends_at=Now())
    serving.move_lines()

    events = {event["entry"]["entryId"]: event for event in events_written()}

    assert [events[entry_id]["type"] for entry_id in line] == [
        "entry.passed",
        "entry.served",
        "entry.ended",
        "entry.cancelled",
    ]
    assert events[line[1]]["entry"]["orderSn"] == field("orderSn", line)[1]
