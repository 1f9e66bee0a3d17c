"""SKUs, ids for new items, and all the sizes of a drop at once."""

import functools
from decimal import Decimal

import pytest
from pydantic import ValidationError

from common import limits
from common.refusals import Refusal
from orders.items import catalog
from orders.items.catalog import Listing
from orders.line import serving
from orders.models import Drop, Goods
from orders.taking.intake import place_orders
from orders.web import drops, items
from tests.integration import by_hand
from tests.integration.line.support import at_once, entered, field, in_hours, item, told

NEW = {"name": "Sock", "price": Decimal("4.00")}
SIZES = [{"sku": f"RUN-{size}", "name": f"Runner {size}", "stock": 5} for size in range(40, 46)]


def put(**body):
    return drops.save(7, drops.DropTerms.model_validate(body))


def six_size_raffle():
    put(name="Runner", limitPerUser=1, price="180.00", line="raffle", startsAt=in_hours(1), listed=False, sizes=SIZES)


def test_a_listing_without_an_id_is_matched_by_its_sku_or_gets_a_free_id():
    by_hand.item(5, sku="A")
    by_hand.item(limits.MAX_ID - 7)  # As a rehearsal leaves one.

    saved = catalog.save_items(
        [Listing(None, {**NEW, "sku": "B"}, 1), Listing(None, {"sku": "A", "name": "Hat"}, 99), Listing(8, NEW, 1)]
    )

    assert [(each.id, each.name, each.stock, is_new) for each, is_new in saved] == [
        (9, "Sock", 1, True),
        (5, "Hat", 10, False),
        (8, "Sock", 1, True),
    ]


def test_items_that_are_made_at_once_get_different_ids():
    saved = at_once(*[functools.partial(catalog.save_item, None, NEW, 1)] * 4)

    assert sorted((each.id, is_new) for each, is_new in saved) == [(1, True), (2, True), (3, True), (4, True)]


def test_an_item_that_is_made_under_a_picked_id_at_that_moment_is_not_overwritten(monkeypatch):
    pick = catalog._with_free_ids

    def pick_and_lose_it(listings):
        monkeypatch.setattr(catalog, "_with_free_ids", pick)
        picked = pick(listings)
        at_once(functools.partial(by_hand.item, picked[0].id))
        return picked

    monkeypatch.setattr(catalog, "_with_free_ids", pick_and_lose_it)
    put(name="Runner", price="180.00", sizes=SIZES[:1])

    assert list(Goods.objects.order_by("id").values_list("name", "drop_id")) == [("Item", None), ("Runner 40", 7)]


@pytest.mark.parametrize(
    ("listings", "why"),
    [
        ([Listing(2, {**NEW, "sku": "A"}, 1)], "sku: A belongs to item 1"),
        ([Listing(None, {**NEW, "sku": "B"}, 1)] * 2, "sku: B belongs to item 2"),
        ([Listing(1, NEW), Listing(None, {"sku": "A"})], "item 1 is given twice"),
    ],
)
def test_a_sku_names_one_item(listings, why):
    by_hand.item(1, sku="A")

    with pytest.raises(Refusal, match=why):
        catalog.save_items(listings)

    assert list(Goods.objects.values_list("name", flat=True)) == ["Item"]


def test_shipping_must_be_payable_in_the_currency(settings):
    settings.CURRENCY = "JPY"

    with pytest.raises(Refusal, match="shipping: must be a whole number of JPY"):
        by_hand.item(shipping=Decimal("0.50"))


def test_one_put_makes_a_raffle_in_six_sizes_and_one_postpones_it():
    six_size_raffle()
    six_size_raffle()
    commitments = [each.draw_commitment for each in Goods.objects.order_by("id")]
    later = in_hours(24)

    items = put(startsAt=later, payWithinSeconds=86_400, sizes=[{"sku": "RUN-45", "price": "190.00"}])["items"]

    assert [(each["sku"], each["stock"]) for each in items] == [(size["sku"], 5) for size in SIZES]
    assert {(each["startsAt"], each["payWithinSeconds"], each["listed"]) for each in items} == {(later, 86_400, False)}
    assert [each["price"] for each in items] == ["180.00"] * 5 + ["190.00"]
    assert [each["drawCommitment"] for each in items] == commitments


def test_a_drop_that_is_read_and_put_back_changes_no_item():
    six_size_raffle()
    read = put()
    put(paused=True)

    assert {each["paused"] for each in put(**read)["items"]} == {True}


def test_a_change_that_one_size_refuses_changes_nothing():
    six_size_raffle()
    entered("ann", goods_id=6)

    with pytest.raises(Refusal, match="line cannot change"):
        put(name="Walker", line=None, sizes=[{"sku": "RUN-46", "name": "New", "price": "1.00", "stock": 1}])

    assert (Drop.objects.get().name, list(Goods.objects.values_list("line", flat=True))) == ("Runner", ["raffle"] * 6)


def test_calling_a_drop_off_ends_its_raffles_and_nothing_else():
    six_size_raffle()
    by_hand.item(20, drop_id=7, line=None)
    line = entered("ann") + entered("bob", goods_id=6)

    put(callOff=True)
    items = put(callOff=True)["items"]
    serving.move_lines()

    assert [each["calledOff"] for each in items] == [True] * 6 + [False]
    assert (field("status", line), item(20).ends_at) == (["ended"] * 2, None)


def put_item(goods_id, **body):
    items.save(goods_id, items.ItemTerms.model_validate(body))
    return item(goods_id)


@pytest.mark.parametrize(("line", "refusal"), [("raffle", "entry_required"), (None, "sale_not_started")])
def test_an_item_that_joins_takes_the_terms_of_a_drop_that_had_none(line, refusal):
    start = in_hours(1)
    put(name="Runner", price="180.00", line=line, startsAt=start)
    by_hand.item(3)

    shown = put(sizes=[{"id": 1, "name": "42", "stock": 5}])
    put_item(2, name="43", stock=5, dropId=7, price="190.00")
    put_item(3, dropId=7)

    assert (shown["terms"]["price"], shown["terms"]["line"], shown["terms"]["startsAt"]) == ("180.00", line, start)
    assert [item(id).price for id in (1, 2, 3)] == [180, 190, 180]
    assert told(place_orders([by_hand.order_for(id, "ann") for id in (1, 2, 3)])) == [refusal] * 3


def test_joining_lifts_no_pause_and_a_member_keeps_its_own_terms():
    put(name="Runner", price="180.00", paused=False)
    by_hand.item(1, paused=True, listed=False)
    assert (put_item(1, dropId=7).paused, item(1).listed) == (True, False)
    put_item(1, price="150.00")
    assert put_item(1, dropId=7, name="Own").price == 150


def test_a_size_that_joins_a_raffle_that_was_called_off_is_called_off():
    six_size_raffle()
    put(callOff=True)
    assert put(sizes=[{"sku": "RUN-46", "name": "46", "stock": 1}])["items"][-1]["calledOff"]


def test_an_item_that_joins_while_the_drop_changes_gets_the_change():
    put(name="Runner", price="180.00")
    for goods_id in range(1, 9):
        price = f"{100 + goods_id}.00"
        at_once(
            functools.partial(put_item, goods_id, name="Size", stock=1, dropId=7), functools.partial(put, price=price)
        )
        assert item(goods_id).price == Decimal(price)


def test_a_drop_refuses_terms_that_no_item_could_take(settings):
    settings.CURRENCY = "JPY"
    for terms, cause in [
        ({"price": "0.50"}, "whole number of JPY"),
        ({"startsAt": in_hours(2), "endsAt": in_hours(1)}, "must end after it starts"),
        ({"requiresCard": True}, "requiresCard: Cards cannot be saved"),
    ]:
        with pytest.raises(Refusal, match=cause):
            put(name="Runner", **terms)


def test_a_drop_has_a_limited_number_of_items():
    sizes = [Listing(id, NEW, 1) for id in range(1, limits.MAX_DROP_ITEMS + 1)]
    catalog.save_drop(7, {"name": "Runner"}, sizes=sizes)
    by_hand.item(1000)
    for goods_id in (1000, 1001):
        with pytest.raises(Refusal, match="would have 501 items, and may have 500"):
            catalog.save_item(goods_id, {**NEW, "drop_id": 7}, 1)
    assert Goods.objects.filter(drop_id=7).count() == limits.MAX_DROP_ITEMS


@pytest.mark.parametrize(("ours", "cause"), [("EUR", "must be EUR"), (None, "SECKILL_CURRENCY is not set")])
def test_a_currency_that_is_not_ours_is_refused(settings, ours, cause):
    settings.CURRENCY = ours
    for body in ({"currency": "GBP"}, {"sizes": [{"id": 1, "currency": "GBP"}]}):
        with pytest.raises(ValidationError, match=cause):
            put(name="Runner", **body)
    with pytest.raises(ValidationError, match=cause):
        put_item(1, currency="GBP")
    assert put_item(1, name="Sock", price="4.00", stock=1, currency=ours and ours.lower()).price == 4


def test_a_size_needs_an_id_or_a_sku():
    with pytest.raises(ValidationError, match="needs an id or a sku"):
        put(name="Runner", sizes=[{"name": "Runner 40", "price": "1.00", "stock": 1}])
