"""An order's stored prices, and the terms that the shop gives: `price` and `early`."""

import functools
import json
from decimal import Decimal

import pytest
from django.db import connection
from django.db.migrations.executor import MigrationExecutor

from operations.audit import audit
from orders.documents import read_orders
from orders.items import catalog
from orders.line import serving
from orders.line.entering import EntryRequest, enter
from orders.models import Order
from orders.taking.intake import place_orders
from orders.taking.sale_rules import SoldOut
from tests.integration import by_hand
from tests.integration.by_hand import cart, order, order_for
from tests.integration.line import support as lines
from tests.integration.line.support import in_hours, told

SHOE, SOCKS, VOUCHER = 1, 2, 3


@pytest.fixture
def items(databases):
    by_hand.item(SHOE, name="Shoe", price="100.00", sku="SHOE", shipping=Decimal("4.90"))
    by_hand.item(SOCKS, name="Socks", price="7.50", shipping=Decimal("2.00"))
    by_hand.item(VOUCHER, name="Voucher", price="20.00")
    by_hand.fund("ann", "1000.00")
    yield
    by_hand.run_until_quiet()
    assert audit().findings == []


def stored(order_sn, *fields):
    return [tuple(getattr(item, name) for name in fields) for item in Order.objects.get(pk=order_sn).line_items]


def prices(order_sn):
    return [item["price"] for item in order(order_sn)["lineItems"]], order(order_sn)["amount"]


def test_an_order_keeps_what_its_items_were_when_it_was_placed(items):
    single, both = by_hand.place(), by_hand.place_cart("ann", {SHOE: 1, VOUCHER: 1})
    catalog.save_item(SHOE, {"name": "Boot", "sku": "BOOT", "price": Decimal(1), "shipping": None})
    later = by_hand.place()

    fields, shoe = ("name", "sku", "price", "ships"), ("Shoe", "SHOE", 100, True)
    assert (stored(single, *fields), stored(later, *fields)) == ([shoe], [("Boot", "BOOT", 1, False)])
    assert stored(both, *fields) == [shoe, ("Voucher", None, 20, False)]
    records = {record["orderSn"]: record for record in (json.loads(body) for _, body in by_hand.send())}
    assert (records[single]["name"], records[both]["lineItems"][0]["name"]) == ("Shoe", "Shoe")


def test_shipping_that_the_shop_gives_makes_an_order_ship_unless_its_items_say_which_do(items):
    by_hand.item(4, name="Card")
    plain, mixed = (by_hand.place_cart("ann", {VOUCHER: 1, id: 1}, shipping=Decimal(3)) for id in (4, SHOE))
    assert (stored(plain, "ships"), stored(mixed, "ships")) == ([(True,), (True,)], [(False,), (True,)])


def test_given_prices_are_charged_and_the_batch_keeps_each_order_to_its_own(items):
    requests = [
        order_for(SHOE, "ann", 2, price="80.00"),
        order_for(SHOE, "ann", 2),
        order_for(SOCKS, "ann", price="0.00"),
        cart("ann", {SHOE: 1, SOCKS: 1}, prices={SOCKS: "0.00"}),
    ]
    placed = place_orders(requests)

    assert placed == [order(each["orderSn"]) for each in placed]
    assert [prices(each["orderSn"]) for each in placed] == [
        (["80.00"], "164.90"),
        (["100.00"], "204.90"),
        (["0.00"], "2.00"),
        (["100.00", "0.00"], "104.90"),
    ]
    by_hand.run_until_quiet()
    assert by_hand.balance() == "523.30"


def test_an_order_or_entry_whose_amount_cannot_be_charged_is_refused(items, settings):
    lines.waitlist(4)

    def outcomes(price):
        return told(
            place_orders([order_for(4, "ann", price=price)]) + enter([EntryRequest(4, "bob", price=Decimal(price))])
        )

    assert outcomes("0.00") == ["invalid_request"] * 2
    settings.PAYMENT_PROVIDER, settings.CURRENCY = "stripe", "USD"
    assert (outcomes("0.49"), by_hand.counts(4)) == (["invalid_request"] * 2, (10, 0, 0))
    assert outcomes("0.50") == ["pending", "waiting"]
    settings.PAYMENT_PROVIDER, settings.CURRENCY = "balance", None


@pytest.mark.parametrize("in_one_batch", [True, False])
def test_a_retry_with_another_price_is_refused(items, in_one_batch):
    first, *retries = (order_for(SHOE, "ann", 1, None, "k", price) for price in ("80.00", "80", "70.00", None))
    outcomes = place_orders([first, *retries]) if in_one_batch else place_orders([first]) + place_orders(retries)

    assert told(outcomes) == ["pending", "pending", "idempotency_key_reused", "idempotency_key_reused"]
    assert outcomes[0] == outcomes[1]


def test_a_retry_finds_its_order_although_the_items_price_has_changed(items):
    order_sn = by_hand.place(idempotency_key="k")
    catalog.save_item(SHOE, {"price": Decimal(120)})
    assert by_hand.place(idempotency_key="k") == order_sn


def test_a_swap_after_a_discount_keeps_the_price_that_was_paid(items):
    order_sn = by_hand.place(price="80.00", idempotency_key="k")
    by_hand.run_until_quiet()
    by_hand.adjust(order_sn, returns=[(SHOE, 1, True, VOUCHER)])

    assert (prices(order_sn), stored(order_sn, "name", "ships")) == ((["80.00"], "84.90"), [("Voucher", False)])
    assert by_hand.place(price="80.00", idempotency_key="k") == order_sn


@pytest.mark.parametrize("given", ["5.00", "15.00"])
def test_an_entry_keeps_its_given_price_whatever_the_item_costs_later(items, given):
    lines.waitlist(4)
    request = EntryRequest(4, "ann", idempotency_key="k", price=Decimal(given))
    [entry] = enter([request])
    catalog.save_item(4, {"price": Decimal("2.00")})
    serving.move_lines()

    assert (entry["price"], prices(*lines.field("orderSn", [entry["entryId"]]))) == (given, ([given], given))
    assert told(enter([request, request._replace(price=None)])) == ["served", "idempotency_key_reused"]


def test_no_key_of_a_buyers_costs_them_their_turn(items):
    lines.waitlist(4)
    [entry_id] = lines.entered("ann", goods_id=4)
    by_hand.place(idempotency_key=f"entry:{entry_id}")
    serving.move_lines()

    assert lines.field("status", [entry_id]) == ["served"]
    assert not serving.order_key(entry_id).isascii()  # As every Idempotency-Key must be.


def test_an_early_order_passes_the_start_and_no_other_rule(items):
    by_hand.item(4, stock=2, starts_at=in_hours(1), limit_per_user=1)
    by_hand.item(5, starts_at=in_hours(1), paused=True)
    by_hand.item(6, starts_at=in_hours(-2), ends_at=in_hours(-1))
    lines.raffle(7)
    early = functools.partial(order_for, early=True)

    outcomes = place_orders([order_for(4, "al"), early(4, "ann"), early(4, "ann"), early(4, "bo"), early(4, "cy")])

    assert told(outcomes) == ["sale_not_started", "pending", "limit_reached", "pending", "sold_out"]
    assert not isinstance(outcomes[-1], SoldOut)  # The web role would tell that to those who must wait for the start.
    others = place_orders([early(4, "di"), order_for(4, "al"), *(early(id, "ann") for id in (5, 6, 7))])
    assert told(others) == ["sold_out", "sale_not_started", "sale_paused", "sale_ended", "entry_required"]


def test_the_limit_counts_an_early_order_that_races_the_start(items):
    for id in range(10, 20):
        by_hand.item(id, starts_at=in_hours(1), limit_per_user=1)
        early, ordinary = (
            functools.partial(lines.until_decided, place_orders, order_for(id, "ann", early=early))
            for early in (True, False)
        )
        lines.at_once(early, lambda ordinary=ordinary: (lines.let_the_start_pass(), ordinary()))
        assert by_hand.counts(id) == (9, 1, 0)


OLD_ITEMS = """
    INSERT INTO goods (id, name, price, stock, frozen_stock, sold, paused)
    VALUES (1, 'Shoe', 999, 0, 0, 0, false), (2, 'Socks', 999, 0, 0, 0, false), (3, 'Voucher', 999, 0, 0, 0, false)
"""
OLD_ORDER = """
    INSERT INTO orders (order_sn, user_id, goods_id, quantity, amount, idempotency_key, created_at)
    VALUES (%s, 'ann', 1, %s, %s, %s, now())
"""
OLD_ENTRY = """
    INSERT INTO entries (entry_id, user_id, goods_id, quantity, price, status, order_sn, created_at, finished_at)
    VALUES (%(sn)s, 'ann', 1, 1, 10, 1, %(sn)s, now(), now())
"""


def old_line_item(goods_id, quantity, price, ordered):
    counts = {"quantity": quantity, "returned": 0, "written_off": 0, "ordered": ordered}
    return {"goods_id": goods_id, "sku": None, "price": price, **counts}


def test_orders_of_earlier_formats_show_the_same_prices_after_the_migration(databases):
    first, shipped, mixed, swapped = sns = [f"019b5683-2f00-7000-8000-00000000000{n}" for n in range(4)]
    stored_line_items = {
        mixed: [old_line_item(1, 1, "100.00", 1), old_line_item(3, 2, "20.00", 2)],
        swapped: [old_line_item(3, 0, "20.00", 1), old_line_item(2, 1, "20.00", 0)],
    }
    with connection.cursor() as cursor:
        cursor.execute("CREATE SCHEMA stored; SET search_path = stored")
        try:
            MigrationExecutor(connection).migrate([("orders", "0003_action_permissions")])
            cursor.execute(OLD_ITEMS)
            cursor.execute(OLD_ORDER, [first, 3, "29.97", f"entry:{first}"])
            MigrationExecutor(connection).migrate([("orders", "0013_fuller_message_pages")])
            cursor.execute(OLD_ENTRY, {"sn": first})
            cursor.execute("UPDATE goods SET shipping = 1 WHERE id < 3")
            for order_sn, amount, shipping in [
                (shipped, "204.90", "4.90"),
                (mixed, "144.90", "4.90"),
                (swapped, 20, None),
            ]:
                cursor.execute(OLD_ORDER, [order_sn, 2, amount, f"entry:{order_sn}"])
                changes = [
                    shipping,
                    (order_sn in stored_line_items and json.dumps(stored_line_items[order_sn])) or None,
                ]
                cursor.execute(
                    "UPDATE orders SET shipping = %s, stored_line_items = %s WHERE order_sn = %s", [*changes, order_sn]
                )
            executor = MigrationExecutor(connection)
            executor.migrate(executor.loader.graph.leaf_nodes("orders"))

            shown = {sn: [item["price"] for item in each["lineItems"]] for sn, each in read_orders(sns).items()}
            assert shown == {first: ["9.99"], shipped: ["100.00"], mixed: ["100.00", "20.00"], swapped: ["20.00"]}
            assert [stored(order_sn, "name", "ships") for order_sn in sns] == [
                [("Shoe", False)],
                [("Shoe", True)],
                [("Shoe", True), ("Voucher", False)],
                [("Socks", True)],
            ]
            keys = Order.objects.order_by("pk").values_list("idempotency_key", flat=True)
            assert list(keys[:2]) == [serving.order_key(first), f"entry:{shipped}"]
        finally:
            cursor.execute("RESET search_path; DROP SCHEMA stored CASCADE")
