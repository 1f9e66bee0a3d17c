"""SKUs, ids for new items, and all the sizes of a drop at once."""

import functools
from decimal import Decimal

import pytest
from pydantic import ValidationError

from common import limits
from common.refusals import Refusal
from orders import catalog
from orders.catalog import Listing
from orders.line import serving
from orders.models import Drop, Goods
from orders.web import drops
from tests.integration import by_hand
from tests.integration.line.support import at_once, entered, field, in_hours, item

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
    by_hand.item(20, drop_id=7)
    line = entered("ann") + entered("bob", goods_id=6)

    put(callOff=True)
    items = put(callOff=True)["items"]
    serving.move_lines()

    assert [each["calledOff"] for each in items] == [True] * 6 + [False]
    assert (field("status", line), item(20).ends_at) == (["ended"] * 2, None)


def test_a_size_needs_an_id_or_a_sku():
    with pytest.raises(ValidationError, match="needs an id or a sku"):
        put(name="Runner", sizes=[{"name": "Runner 40", "price": "1.00", "stock": 1}])
