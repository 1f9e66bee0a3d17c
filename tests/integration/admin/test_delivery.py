"""Getting the parcel out: corrected addresses, finding a delivery, and the warehouse's exports."""

import json
import threading
import time
from datetime import timedelta
from decimal import Decimal

import pytest
from django.db import connections, transaction
from django.db.models import F
from django.utils import timezone

from benchmarks import history
from common.databases import ORDERS as ORDERS_DATABASE
from common.databases import query
from operations import exporting
from operations.admin.corrections import _field_of
from operations.erasing.erasure import erase_user
from operations.exporting import Period, export
from operations.timeline import trace
from orders.items import catalog
from orders.models import Adjustment, LocalMessage, Order
from orders.settling import changes
from tests.integration import by_hand
from tests.integration.admin.support import ORDERS, form_of, log, notices
from tests.integration.by_hand import adjust, order
from tests.integration.line.support import rows_read_by

SHOE, OTHER_SIZE, VOUCHER = 1, 2, 3
OLD = {"name": "Ann Lee", "line1": "1 Old Street", "postalCode": "EC1V 9HL", "country": "GB", "email": "a@example.com"}
NEW = {"name": "Ann <b>Lee</b>", "line1": "2 New Road", "country": "DE"}


@pytest.fixture(autouse=True)
def shop(databases):
    by_hand.item(SHOE, name="Shoe 42", sku="S-42", shipping=Decimal("4.90"))
    by_hand.item(OTHER_SIZE, name="Shoe 43", shipping=Decimal("4.90"))
    by_hand.item(VOUCHER, name="Voucher")


def bought(quantities, user="ann", **fields):
    by_hand.fund(user, "100.00")
    order_sn = by_hand.place_cart(user, quantities, **fields)
    by_hand.run_until_quiet()
    return order_sn


def rows(table, start=None, end=None, item=None):
    file = table.narrowed(None, item, True).file("jsonl", Period(start, end))
    return [json.loads(line) for line in b"".join(file).splitlines()]


def picking(*period, **narrowed):
    found = rows(exporting.PICKING, *period, **narrowed)
    return [(row["change"], row["adjustment"], row["name"], row["units"]) for row in found]


def now():
    return query(ORDERS_DATABASE, "SELECT clock_timestamp()")[0][0]


def test_each_change_is_in_the_picking_of_its_own_period_and_no_later_change_alters_that(monkeypatch):
    monkeypatch.setattr(export, "PAGE_ROWS", 1)
    moments = [now()]
    order_sn = bought({SHOE: 3, VOUCHER: 1}, ship_to=OLD)
    by_hand.place("nobody")
    catalog.save_item(SHOE, {"name": "Renamed"})
    for step in (
        lambda: adjust(order_sn, returns=[(SHOE, 1, False, SHOE)]),
        lambda: [adjust(order_sn, returns=[(SHOE, 1, True, OTHER_SIZE)], ship_to=NEW), adjust(order_sn, "1.00")],
        lambda: adjust(order_sn, returns=[(SHOE, 1), (VOUCHER, 1)]),
        lambda: changes.refund([order_sn]),
        lambda: [by_hand.run_until_quiet(), adjust(order_sn, returns=[(SHOE, 1, True)])],
    ):
        moments.append(now())
        step()

    assert [picking(start, end) for start, end in zip(moments, [*moments[1:], None], strict=True)] == [
        [("order", None, "Shoe 42", 3)],
        [("withdrawn", 1, "Shoe 42", -1), ("replacement", 1, "Shoe 42", 1)],
        [("address", 2, None, 0), ("withdrawn", 2, "Shoe 42", -1), ("replacement", 2, "Shoe 43", 1)],
        [("withdrawn", 4, "Shoe 42", -1)],
        [("withdrawn", None, "Shoe 42", -1), ("withdrawn", None, "Shoe 43", -1)],
        [],
    ]
    assert {row["shipTo.line1"] for row in rows(exporting.PICKING)} == {"2 New Road"}
    assert [change for change, *_ in picking(item=OTHER_SIZE)] == ["address", "replacement", "withdrawn"]
    assert [line.amount for line in exporting.PICKING.totals(Period()).lines()] == ["3", "2", "-5", "0"]


def test_line_items_keep_their_names_and_only_what_ships_is_to_ship():
    bought({SHOE: 1}), bought({SHOE: 2, VOUCHER: 1})
    catalog.save_item(SHOE, {"name": "Renamed", "shipping": None})
    found = [(row["name"], row["quantity"], row["toShip"]) for row in rows(exporting.LINE_ITEMS)]
    assert found == [("Shoe 42", 1, 1), ("Shoe 42", 2, 2), ("Voucher", 1, 0)]


@pytest.mark.parametrize(
    "delay", [timedelta(minutes=59), timedelta(minutes=61), timedelta(days=40), timedelta(days=-1)]
)
def test_an_order_is_picked_once_and_when_it_was_paid_however_late(delay):
    bought({SHOE: 1})
    Order.objects.update(paid_at=F("created_at") + delay)
    at = Order.objects.get().paid_at
    for table in (exporting.PICKING, exporting.LINE_ITEMS):
        periods = [(None, at), (at, at + timedelta(seconds=1)), (at + timedelta(seconds=1), None), (None, None)]
        assert [len(rows(table, *period)) for period in periods] == [0, 1, 0, 1]


def test_an_export_waits_for_a_change_that_began_in_its_period():
    order_sn, adjusted = bought({SHOE: 1}), threading.Event()

    def commit_late():
        with transaction.atomic():
            adjust(order_sn, ship_to=NEW)
            adjusted.set()
            time.sleep(1)
        connections.close_all()

    start = now()
    (thread := threading.Thread(target=commit_late)).start()
    adjusted.wait()
    assert picking(start, now()) == [("address", 1, None, 0)]
    thread.join()


def test_a_days_picking_does_not_read_older_orders(databases):
    history.fill(databases.env, 5000)
    order_sn = bought({SHOE: 2})
    adjust(order_sn, returns=[(SHOE, 1)]), changes.refund([order_sn])
    start = timezone.now() - timedelta(minutes=5)
    assert len(picking(start)) == 3
    assert rows_read_by(picking, start) < 200


def test_the_admin_offers_picking_and_keeps_addresses_from_those_who_may_not_see_them(operator, clerk):
    bought({SHOE: 1}, ship_to=OLD)
    for client, sees in ((operator, True), (clerk("orders.view_order", "orders.export_order"), False)):
        file = b"".join(client.get(f"{ORDERS}export/", {"rows": "picking", "download": 1}).streaming_content)
        assert (b"S-42" in file, b"Old Street" in file) == (True, sees)


def test_a_correction_replaces_the_address_or_the_metadata_and_copies_neither(settings):
    settings.ORDER_EVENTS = True
    placed = {"ship_to": OLD, "metadata": {"gift": "yes"}, "key": "cart"}
    order_sn = bought({SHOE: 1}, **placed)

    made = adjust(order_sn, ship_to=NEW, key="k")

    event = LocalMessage.objects.filter(business_type="event").latest("id").content
    assert (event["type"], event["order"]["shipTo"], event["adjustments"]) == ("order.updated", NEW, [made])
    assert (made["corrected"], order(order_sn)["metadata"]) == (["shipTo"], {"gift": "yes"})
    assert adjust(order_sn, metadata={})["corrected"] == ["metadata"]
    assert (order(order_sn)["shipTo"], order(order_sn)["metadata"]) == (NEW, {})
    assert [adjust(order_sn, ship_to=each, key="k") for each in (NEW, OLD)] == [made, "idempotency_key_reused"]
    assert by_hand.place_cart("ann", {SHOE: 1}, **placed) == order_sn
    assert "New Road" not in str([*Adjustment.objects.values(), trace(order_sn)])


def test_only_a_paid_order_is_corrected_and_only_with_a_whole_address():
    paid, unpaid = bought({SHOE: 1}, ship_to=OLD), by_hand.place("nobody")
    assert [adjust(paid, ship_to=each) for each in ({}, {"city": "Ulm"}, NEW | {"line1": " "})] == [
        "invalid_request"
    ] * 3
    assert (adjust(unpaid, ship_to=NEW), adjust(paid, "999.00", ship_to=NEW)) == ("invalid_state", "invalid_state")
    assert order(paid)["shipTo"] == OLD


def test_a_swap_into_an_item_that_ships_needs_an_address(settings):
    settings.SHIP_TO_COUNTRIES = ["DE"]
    order_sn, swap = bought({VOUCHER: 2}, ship_to={"email": "a@example.com"}), [(VOUCHER, 1, True, SHOE)]
    assert adjust(order_sn, returns=swap) == "invalid_state"
    assert [adjust(order_sn, returns=swap, **more)["number"] for more in ({"ship_to": NEW}, {})] == [1, 2]
    assert [change for change, *_ in picking()] == ["address", "replacement", "replacement"]


def test_staff_correct_an_order_on_its_page_once_and_only_if_they_may_see_addresses(operator, clerk):
    order_sn = bought({SHOE: 1}, ship_to=OLD, metadata={"gift": "Dear Bo,\r\nlove", "old": "x"})
    page, url = f"{ORDERS}{order_sn}/change/", f"{ORDERS}{order_sn}/correct/"
    assert "Nothing was changed" in operator.confirm(url, operator.get(page)).text
    assert "needs a first line" in operator.confirm(url, operator.get(page), line1="").text

    typed = {"line1": "<b>2</b> New Road", _field_of("old"): "", "new_name": "door", "new_value": "Ring\r\ntwice"}
    asked = operator.confirm(url, operator.get(page), **typed)
    assert ("&lt;b&gt;2" in asked.text, "<b>2" in asked.text, order(order_sn)["shipTo"]) == (True, False, OLD)
    first, second = (operator.post(url, form_of(asked) | {"confirmed": "Yes"}, follow=True) for _ in range(2))

    assert "Correct the address. Correct the metadata." in notices(first)
    assert (Adjustment.objects.count(), "Already done" in notices(second), "New Road" in str(log())) == (1, True, False)
    assert order(order_sn)["shipTo"] == OLD | {"line1": "<b>2</b> New Road"}
    assert order(order_sn)["metadata"] == {"gift": "Dear Bo,\r\nlove", "door": "Ring\ntwice"}
    blind = clerk("orders.view_order", "orders.adjust_order")
    assert ("New Road" in blind.get(page).text, blind.post(url, form_of(asked)).status_code) == (False, 403)


def test_staff_who_may_see_addresses_find_an_order_by_its_delivery(operator, clerk):
    of_ann = bought({SHOE: 1}, ship_to=OLD)
    of_bo, of_number = bought({SHOE: 1}, "bo", ship_to={"postalCode": "10115"}), bought({SHOE: 1}, "10115")
    for typed in ("ann lee", " Lee ", "A@example.com", "ec1v9hl", "EC1V 9HL"):
        assert (operator.listed(ORDERS, q=typed), operator.found(q=typed)["orders"]) == ([of_ann], [of_ann]), typed
        assert clerk("orders.view_order").listed(ORDERS, q=typed) == []
    assert operator.listed(ORDERS, q="10115") == [of_number, of_bo]
    assert operator.listed(ORDERS, q="%") == operator.listed(ORDERS, q="example.com") == []


def test_an_erased_buyers_orders_keep_only_their_country():
    order_sn = bought({SHOE: 1}, ship_to=OLD)
    adjust(order_sn, ship_to=NEW, key="k")
    by_hand.fund("ann", f"-{by_hand.balance()}")

    erase_user("ann")

    assert adjust(order_sn, ship_to=NEW, key="k")["number"] == 1
    assert (order(order_sn)["shipTo"], rows(exporting.ORDERS)[0]["country"]) == ({"country": "DE"}, "DE")
    assert Adjustment.objects.get().correction_digest is None
