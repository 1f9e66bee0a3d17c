import json
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import datetime

import pytest

from tests.acceptance.shop.support import (
    UNKNOWN_ORDER,
    at_once,
    change,
    counts,
    new_buyer,
    new_item,
    order_in,
    ordering,
    problem,
)
from tests.harness import wait_until


@contextmanager
def charges_held(shop, buyer):
    """Payments waits for the account's lock, so the buyer's orders stay as they are."""
    with shop.connect("payments") as db, db.transaction():
        db.execute("SELECT FROM users WHERE id = %s FOR UPDATE", [buyer])
        yield


def test_a_balance_equal_to_the_amount_pays(shop):
    item, buyer = new_item(shop, price="0.10"), new_buyer(shop, "0.30")
    paid = order_in(shop, "paid", item, buyer, quantity=3, reference="cart-7")
    times = [datetime.fromisoformat(paid.pop(name)) for name in ("createdAt", "paidAt", "finishedAt")]
    assert times == sorted(times)
    assert all(moment.tzinfo for moment in times)
    assert paid.pop("paymentRef")
    assert paid == {
        "orderSn": paid["orderSn"],
        "userId": buyer,
        "goodsId": item,
        "quantity": 3,
        "amount": "0.30",
        "status": "paid",
        "failureReason": None,
        "reference": "cart-7",
        "closeAt": None,
        "paymentUrl": None,
        "refundedAmount": "0.00",
        "disputed": False,
        "currency": None,
        "lineItems": [{"goodsId": item, "sku": None, "quantity": 3, "price": "0.10", "returned": 0}],
        "shipping": None,
        "shipTo": None,
        "metadata": {},
        "version": 2,
        "dispute": None,
        "netAmount": "0.30",
        "refundPending": "0.00",
        "refundOwed": "0.00",
    }
    assert (shop.balance(buyer), counts(shop, item)) == ("0.00", (7, 0, 3))


@pytest.mark.parametrize(("balance", "reason"), [("9.99", "insufficient_balance"), (None, "user_not_found")])
def test_a_declined_buyer_tops_up_and_pays_the_price_at_which_they_ordered(shop, balance, reason):
    item, buyer = new_item(shop), new_buyer(shop, balance)
    declined = order_in(shop, "pay_failed", item, buyer)
    assert (declined["failureReason"], counts(shop, item)) == (reason, (9, 1, 0))

    assert change(shop, declined, "pay").json()["status"] == "pending"
    assert shop.wait_for_status(declined["orderSn"], "pay_failed")["closeAt"] == declined["closeAt"]

    shop.put_item(item, price="99.00")
    before = shop.top_up(buyer, "100.00")["balance"]
    assert [change(shop, declined, "pay").status_code for _ in range(3)] == [202] * 3
    paid = shop.wait_for_status(declined["orderSn"], "paid")
    assert (paid["amount"], paid["failureReason"]) == ("10.00", None)
    assert change(shop, declined, "pay").json() == paid
    assert (before, shop.balance(buyer)) == (("109.99", "99.99") if balance else ("100.00", "90.00"))
    assert shop.place(new_buyer(), item)["amount"] == "99.00"


def test_cancelling_a_declined_order_closes_it_once_and_its_unit_sells_again(shop):
    item = new_item(shop, stock=1)
    declined = order_in(shop, "pay_failed", item, new_buyer())
    closed = change(shop, declined, "cancel").json()
    assert (closed["status"], counts(shop, item)) == ("closed", (1, 0, 0))
    shop.place(new_buyer(), item)
    assert change(shop, declined, "cancel").json() == closed
    assert counts(shop, item) == (0, 1, 0)
    assert problem(change(shop, declined, "pay")) == (409, "invalid_state")
    assert problem(change(shop, declined, "refund")) == (409, "invalid_state")


@pytest.mark.parametrize(
    ("body", "after"), [(None, (8, 0, 2)), ({"restock": False}, (8, 0, 2)), ({"restock": True}, (10, 0, 0))]
)
def test_a_refund_returns_the_money_once_and_restocks_only_when_asked(shop, body, after):
    item, buyer = new_item(shop), new_buyer(shop, "25.00")
    paid = order_in(shop, "paid", item, buyer, quantity=2)
    assert problem(change(shop, paid, "cancel")) == (409, "invalid_state")
    cut_off = shop.api.post(f"/api/orders/{paid['orderSn']}/refund", content=iter([]))
    assert problem(cut_off) == (400, "invalid_request")
    assert change(shop, paid, "refund", body).json()["status"] == "reversing"
    assert change(shop, paid, "refund", {"restock": True}).status_code == 202
    refunded = shop.wait_for_status(paid["orderSn"], "refunded")
    assert change(shop, paid, "refund", {"restock": True}).json() == refunded
    assert problem(change(shop, paid, "pay")) == (409, "invalid_state")
    assert (shop.balance(buyer), counts(shop, item)) == ("25.00", after)


@pytest.mark.parametrize("order_sn", [UNKNOWN_ORDER, "nonsense"])
def test_an_unknown_order_is_not_found(api, order_sn):
    assert problem(api.get(f"/api/orders/{order_sn}?wait=30")) == (404, "order_not_found")
    for verb in ("pay", "cancel", "refund"):
        assert problem(api.post(f"/api/orders/{order_sn}/{verb}")) == (404, "order_not_found")


def test_wait_holds_while_an_order_is_pending_or_reversing(shop, api):
    item, buyer = new_item(shop), new_buyer(shop, "10")

    def ends_as(placed, held_status):
        path = f"/api/orders/{placed['orderSn']}"
        held = pool.submit(api.get, f"{path}?wait=30")
        started = time.monotonic()
        assert api.get(f"{path}?wait=0.3").json()["status"] == held_status
        assert time.monotonic() - started >= 0.29
        assert not held.done()
        return held

    with ThreadPoolExecutor() as pool:
        with charges_held(shop, buyer):
            placed = shop.place(buyer, item)
            answer = ends_as(placed, "pending")
        assert answer.result().json()["status"] == "paid"
        with charges_held(shop, buyer):
            answer = ends_as(change(shop, placed, "refund").json(), "reversing")
        assert answer.result().json()["status"] == "refunded"


def test_orders_are_listed_newest_first_by_filter_and_cursor(shop, api):
    item, other_item, buyer = new_item(shop, stock=300), new_item(shop), new_buyer(shop, "10")
    paid = order_in(shop, "paid", item, buyer)
    declined = order_in(shop, "pay_failed", other_item, buyer)
    crowd = at_once(shop.stack.urls, [ordering(item, new_buyer(), "cart") for _ in range(199)])

    def page(**where):
        return api.get("/api/orders", params=where).json()

    first = page(goodsId=item)
    shop.place(new_buyer(), item)  # An order that arrives meanwhile shifts nothing.
    second = page(goodsId=item, cursor=first["nextCursor"])
    listed = first["items"] + second["items"]
    assert (len(first["items"]), len(second["items"]), second["nextCursor"]) == (100, 100, None)
    assert {o["orderSn"] for o in listed} == {paid["orderSn"], *(reply.json()["orderSn"] for reply in crowd)}
    assert listed[-1] == paid
    assert page(userId=buyer) == {"items": [declined, paid], "nextCursor": None}
    assert page(userId=buyer, status="pay_failed")["items"] == [declined]
    assert page(goodsId=item, status="paid")["items"] == [paid]
    assert page(userId=buyer, goodsId="", status="", cursor="")["items"] == [declined, paid]


def test_a_repeated_record_of_any_kind_changes_nothing(shop):
    item, rich, poor = new_item(shop), new_buyer(shop, "100"), new_buyer(shop, "1")
    paid, refunded = order_in(shop, "paid", item, rich), order_in(shop, "paid", item, rich)
    declined, closed = order_in(shop, "pay_failed", item, poor), order_in(shop, "pay_failed", item, poor)
    change(shop, closed, "cancel")
    change(shop, refunded, "refund", {"restock": True})
    shop.wait_for_status(refunded["orderSn"], "refunded")
    shop.top_up(poor, "100")  # A repeated charge would now go through.
    orders = [paid, refunded, declined, closed]

    def state():
        ledger = shop.sql("payments", "SELECT * FROM pay WHERE user_id = ANY (%s) ORDER BY id", [[rich, poor]])
        return (
            [shop.order(o["orderSn"]) for o in orders],
            counts(shop, item),
            shop.balance(rich),
            shop.balance(poor),
            ledger,
        )

    def request(placed):
        return {name: placed[name] for name in ("orderSn", "userId", "amount")}

    def repeat(queue, records):
        """Returns once a bad record, sent last, has been set aside."""
        service = "payments" if queue in ("order.pay.queue", "order.reverse.queue") else "orders"
        before = shop.value(service, "SELECT count(*) FROM dead_letter")
        shop.publish(queue, *records, [*records, *records, "the end"])
        wait_until(lambda: shop.value(service, "SELECT count(*) FROM dead_letter") == before + 1)

    before = state()
    repeat("order.pay.queue", [request(o) for o in orders])
    repeat("order.reverse.queue", [request(refunded)])
    results = [(paid, 0), (refunded, 0), (refunded, 3), (declined, 1), (closed, 1)]
    repeat("pay.result.queue", [{"orderSn": o["orderSn"], "status": status} for o, status in results])
    repeat("order.delay.process.queue", [{"orderSn": o["orderSn"], "type": "0"} for o in orders])
    assert state() == before
    assert counts(shop, item) == (8, 1, 1)
    for service in ("orders", "payments"):
        shop.sql(service, "DELETE FROM dead_letter")


def test_events_tell_of_each_change_with_a_stable_id_and_a_rising_version(shop):
    item, buyer = new_item(shop), new_buyer(shop, "10")
    shop.purge_queues("order.events.queue")
    with shop.channel() as channel:
        channel.queue_declare("refunds-only", durable=True, auto_delete=False)
        channel.queue_bind("refunds-only", "order.events.exchange", "order.refunded")
    paid = order_in(shop, "paid", item, buyer)
    declined = order_in(shop, "pay_failed", item, buyer)
    closed = change(shop, declined, "cancel").json()
    reversing = change(shop, paid, "refund").json()
    refunded = shop.wait_for_status(paid["orderSn"], "refunded")

    def received(queue, count):
        events = []

        def enough():
            for body in map(json.loads, shop.take(queue)):
                events.extend(e for e in (body if isinstance(body, list) else [body]) if e["order"]["goodsId"] == item)
            return len(events) >= count

        wait_until(enough)
        return {event["type"]: event for event in events}

    events = received("order.events.queue", 5)
    assert {kind: event["order"] for kind, event in events.items()} == {
        "order.paid": paid,
        "order.pay_failed": declined,
        "order.closed": closed,
        "order.reversing": reversing,
        "order.refunded": refunded,
    }
    assert events["order.paid"]["version"] < events["order.refunded"]["version"]
    assert len({event["eventId"] for event in events.values()}) == 5
    assert received("refunds-only", 1) == {"order.refunded": events["order.refunded"]}

    # As after a sender died between publishing and marking.
    unmark = "UPDATE local_message SET status = 0, next_retry_time = now() WHERE message_id = ANY (%s)"
    shop.sql("orders", unmark, [[event["eventId"] for event in events.values()]])
    assert received("order.events.queue", 5) == events
