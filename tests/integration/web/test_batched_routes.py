"""What the routes do with a whole batch, in which one request must not spoil another."""

from decimal import Decimal

import orjson
import pytest
from django.db import connections

from common.databases import ORDERS, query
from common.refusals import Code
from common.web.batcher import Later
from common.web.tokens import SHOP, Caller
from operations.monitoring import readiness
from orders.items import catalog
from orders.settling import changes
from orders.taking import intake
from orders.web.order_changes import REFUNDS, Asked, change_orders
from orders.web.order_lists import OrderFilter, anyones_page, buyers_pages
from payments.accounts import Deposit
from payments.user_routes import make_deposits
from tests.integration.by_hand import order_for


def told(outcomes, field):
    return [outcome[field] if isinstance(outcome, dict) else getattr(outcome, "code", outcome) for outcome in outcomes]


@pytest.fixture
def place(databases):
    catalog.save_item(1, {"name": "Lamp", "price": Decimal("5.00")}, 1000)
    return lambda *buyers, **more: told(intake.place_orders([order_for(1, b, **more) for b in buyers]), "orderSn")


def test_top_ups_of_one_batch_are_decided_in_turn_and_once_for_each_key(databases):
    batch = [
        (Deposit("ann", Decimal("-1.00"), "a"), Code.INVALID_STATE),
        (Deposit("ann", Decimal("5.00"), "a"), "5.00"),
        (Deposit("ann", Decimal("5.00"), "a"), "5.00"),
        (Deposit("ann", Decimal("6.00"), "a"), Code.IDEMPOTENCY_KEY_REUSED),
        (Deposit("ann", Decimal("-2.00")), "3.00"),
        (Deposit("ann", Decimal("-2.00")), "1.00"),
        (Deposit("ann", Decimal("-2.00")), Code.INVALID_STATE),
        (Deposit('b"o\\b', Decimal("7.00"), "a"), "7.00"),
        (Deposit("never", Decimal("-1.00")), Code.INVALID_STATE),
    ]
    assert told(make_deposits([deposit for deposit, _ in batch]), "balance") == [outcome for _, outcome in batch]
    assert told(make_deposits([batch[1][0]]), "balance") == ["1.00"]
    books = "SELECT u.id, balance, (SELECT sum(amount) FROM pay WHERE user_id = u.id) FROM users AS u ORDER BY 1"
    assert databases.sql("payments", books) == [("ann", 1, 1), ('b"o\\b', 7, 7)]


def test_a_locked_account_holds_up_no_other_top_up(databases):
    batch = [Deposit(user, Decimal("1.00")) for user in ("ann", "bob")]
    make_deposits(batch)
    with databases.connect("payments") as db, db.transaction():
        db.execute("SELECT FROM users WHERE id = 'ann' FOR UPDATE")
        assert told(make_deposits(batch), "balance") == [Later.LATER, "2.00"]


def test_changes_of_one_batch_answer_each_caller_for_their_own_order(databases, place):
    anns, bobs, locked = place("ann", "bob", "cy")
    batch = [
        (Asked(changes.cancel, anns, Caller("ann")), "reversing"),
        (Asked(changes.cancel, anns, SHOP), "reversing"),
        (Asked(changes.cancel, anns, Caller("bob")), Code.ORDER_NOT_FOUND),
        (Asked(changes.cancel, bobs, Caller("ann")), Code.ORDER_NOT_FOUND),
        (Asked(changes.cancel, locked, SHOP), Code.UNAVAILABLE),
        (Asked(changes.pay_again, bobs, Caller("bob")), "pending"),
        (Asked(REFUNDS[True], bobs, SHOP), Code.INVALID_STATE),
    ]
    with databases.connect("orders") as db, db.transaction():
        db.execute("SELECT FROM orders WHERE order_sn = %s FOR UPDATE", [locked])
        assert told(change_orders([asked for asked, _ in batch]), "status") == [outcome for _, outcome in batch]


def as_sent(pages):
    return orjson.loads(orjson.dumps(pages))


def test_buyers_lists_share_a_query_and_page_like_the_shops(place):
    anns = sorted(place(*["ann"] * 101), reverse=True)
    bobs = place("bob", reference="cart-7")
    everything, by_cart = OrderFilter(), OrderFilter(reference="cart-7")
    wanted = [("ann", everything), ("bob", by_cart), ("cy", everything), ("ann", by_cart), ("ann", everything)]
    *answered, put_off, repeated = buyers_pages(wanted)
    first, of_bob, of_cy, same = as_sent([*answered, repeated])
    [second] = as_sent(buyers_pages([("ann", OrderFilter(cursor=first["nextCursor"], status="pending", goodsId=1))]))
    assert told(first["items"] + second["items"], "orderSn") == anns
    assert (told(of_bob["items"], "orderSn"), of_cy["items"], put_off, same) == (bobs, [], Later.LATER, first)
    assert as_sent(anyones_page(by_cart)) == of_bob
    assert as_sent([*buyers_pages([("ann", by_cart)]), anyones_page(OrderFilter(status="closed"))]) == [of_cy] * 2


def test_readiness_names_a_full_disk(databases):
    """The session's next temporary file is /dev/full, where every write fails as on a full disk."""
    connections.close_all()
    [(pid,)] = query(ORDERS, "SELECT pg_backend_pid()")
    assert readiness.why_no_orders() is None  # Makes the folder, and file number 0.
    folder = databases.servers.postgres.folder / "data" / "base" / "pgsql_tmp"
    links = [folder / f"pgsql_tmp{pid}.{n}" for n in (1, 2, 3, 4)]
    try:
        for link in links:
            link.symlink_to("/dev/full")
        assert readiness.why_no_orders() == "the orders database's disk is full"
        assert readiness.probe_for([None]) == [readiness.NOT_READY]
    finally:
        for link in links:
            link.unlink(missing_ok=True)
    assert readiness.probe_for([None]) == [readiness.READY]
