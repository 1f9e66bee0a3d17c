"""One limit across a drop's items, what a long history costs, and the count of refusals."""

import functools

import pytest

from common.databases import ORDERS, query
from common.refusals import Refusal
from orders.items import catalog, demand
from orders.line import serving
from orders.models import Order, tallies
from orders.settling import changes
from orders.taking import holdings, intake
from orders.taking.intake import place_orders
from orders.taking.sale_rules import SoldOut
from tests.integration import by_hand
from tests.integration.by_hand import order_for
from tests.integration.line.support import at_once, entered, field, item, rows_read_by, told, until_decided, waitlist

SIZES = range(1, 9)


def shoe(limit=1, **terms):
    catalog.save_drop(7, {"name": "Shoe", "limit_per_user": limit})
    for size in SIZES:
        by_hand.item(size, drop_id=7, **terms)


def test_the_limit_counts_units_of_all_items_within_a_batch_and_across_batches():
    shoe(limit=3)
    by_hand.item(20, limit_per_user=5)
    by_hand.place("ann", 20, quantity=5)
    by_hand.place("ann", 1, quantity=2)

    outcomes = place_orders([order_for(2, "ann", 2), order_for(3, "ann"), order_for(4, "ann")])

    assert told(outcomes) == ["limit_reached", "pending", "limit_reached"]
    assert outcomes[0].detail == "A buyer may have 3 of this drop's items together."
    assert told(place_orders([order_for(2, "bob", 4), order_for(2, "bob", 3)])) == ["limit_reached", "pending"]


def test_an_items_own_limit_applies_beside_the_drops():
    shoe(limit=2, limit_per_user=1)

    outcomes = place_orders([order_for(size, "ann") for size in (1, 1, 2, 3)])

    assert told(outcomes) == ["pending", "limit_reached", "pending", "limit_reached"]


def test_an_order_that_closed_no_longer_counts():
    shoe()
    changes.cancel([by_hand.place("ann", 1)])
    assert told(place_orders([order_for(2, "ann")])) == ["limit_reached"]

    by_hand.run_until_quiet()

    assert told(place_orders([order_for(2, "ann")])) == ["pending"]


def test_one_buyer_ordering_every_size_at_once_gets_one():
    shoe()
    for buyer in ("ann", "bob", "cy"):
        orders = [functools.partial(until_decided, place_orders, order_for(size, buyer)) for size in SIZES]

        assert sorted(told(at_once(*orders))) == ["limit_reached"] * 7 + ["pending"]


def test_a_buyer_who_wins_one_size_while_ordering_another_gets_one():
    shoe()
    waitlist(9, drop_id=7)
    for buyer in ("ann", "bob", "cy", "di"):
        entry = entered(buyer, goods_id=9)

        order, _ = at_once(functools.partial(until_decided, place_orders, order_for(1, buyer)), serving.move_lines)

        serving.move_lines()
        assert told([order]) + field("status", entry) in (["pending", "passed"], ["limit_reached", "served"])
        assert Order.objects.filter(user_id=buyer).count() == 1


def test_a_locked_drop_holds_up_no_other_item(databases):
    shoe()
    by_hand.item(20)
    with databases.connect("orders") as other, other.transaction():
        other.execute("SELECT FROM drops FOR NO KEY UPDATE")

        assert told(place_orders([order_for(1, "ann"), order_for(20, "ann")])) == ["later", "pending"]
        assert told(place_orders([order_for(1, "ann")])) == ["later"]


def test_an_unknown_drop_and_a_drop_without_a_name_are_refused():
    with pytest.raises(Refusal, match="there is no drop 7"):
        by_hand.item(drop_id=7)
    with pytest.raises(Refusal, match="name: required"):
        catalog.save_drop(7, {"limit_per_user": 1})


def test_an_unlisted_item_is_found_only_with_the_service_key():
    by_hand.item(stock=1, listed=False)

    outcomes = place_orders([order_for(1, "ann", by_buyer=True), order_for(1, "bob"), order_for(1, "cy")])

    assert told(outcomes) == ["goods_not_found", "pending", "sold_out"]
    assert not isinstance(outcomes[2], SoldOut)  # Which the web role would repeat to buyers.


def test_a_long_history_is_summed_once_and_its_buyer_then_waits(monkeypatch):
    history = 3000
    monkeypatch.setattr(intake, "_pacing", holdings.Pacing())
    monkeypatch.setattr(holdings.time, "monotonic", lambda: clock)
    clock = 0.0
    by_hand.item(stock=10_000)
    place_orders([order_for(1, "whale")] * history)
    catalog.save_item(1, {"limit_per_user": history + 30})
    query(ORDERS, "ANALYZE orders")
    batch = [order_for(1, "whale")] * 20 + [order_for(1, "ann")]

    assert history <= rows_read_by(place_orders, batch) < history + 200
    assert rows_read_by(place_orders, batch) < 200
    assert told(place_orders(batch)) == ["later"] * 20 + ["pending"]

    clock += 2 * history * holdings.PAUSE_PER_ORDER_SECONDS
    assert told(place_orders(batch)) == ["pending"] * 10 + ["limit_reached"] * 10 + ["pending"]


def test_refusals_are_counted_by_item_and_code_and_the_first_sell_out_is_kept():
    by_hand.item(stock=2, limit_per_user=1)
    place_orders([order_for(1, "ann")] * 3 + [order_for(unknown, "ann") for unknown in range(100, 150)])
    assert item().sold_out_at is None

    last, *_ = place_orders([order_for(1, buyer) for buyer in ("bob", "cy", "di", "ed")])
    catalog.restock(1, 1)
    place_orders([order_for(1, "cy")])

    tallies.flush()
    assert demand.refusals_by_item([1, 2]) == {1: {"sold_out": 3, "limit_reached": 2}}
    assert item().sold_out_at == Order.objects.get(pk=last["orderSn"]).created_at
