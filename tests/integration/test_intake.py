import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from uuid import UUID

import pytest
from django.db import IntegrityError, connections

from common.refusals import Refusal
from common.web.batcher import Later
from orders.models import Goods, LocalMessage, Order
from orders.numbers import first_order_sn_at
from orders.taking import intake
from orders.taking.intake import place_orders
from tests.integration import by_hand
from tests.integration.by_hand import order_for

pytestmark = pytest.mark.usefixtures("databases")


def told(outcomes):
    return [o.code if isinstance(o, Refusal) else o.value if isinstance(o, Later) else "placed" for o in outcomes]


def at_once(*batches):
    """Place each batch from a connection of its own, trying again as the web process does."""
    start = threading.Barrier(len(batches))

    def place(batch):
        start.wait()
        try:
            while Later.LATER in (outcomes := place_orders(batch)):
                pass
            return outcomes
        finally:
            connections.close_all()

    with ThreadPoolExecutor(len(batches)) as pool:
        return [outcome for outcomes in pool.map(place, batches) for outcome in outcomes]


def test_a_batch_is_decided_in_the_order_it_arrived():
    by_hand.item(stock=5)
    wanted = [("zoe", 3), ("yan", 3), ("xia", 2), ("abe", 1)]

    outcomes = place_orders([order_for(1, user, quantity) for user, quantity in wanted] + [order_for(2, "abe")])

    assert told(outcomes) == ["placed", "sold_out", "placed", "sold_out", "goods_not_found"]
    assert outcomes[3].facts == {"frozenStock": 5, "goodsId": 1}
    assert by_hand.counts() == (0, 5, 0)


def test_the_answer_is_the_order_as_stored_with_its_pay_message():
    by_hand.item(price="0.10")
    user_id = "o'\"\\%s 限"

    [order] = place_orders([order_for(1, user_id, 3, "cart %(x)s")])

    assert order == by_hand.order(order["orderSn"])
    content = LocalMessage.objects.get().content
    assert abs(content.pop("timestamp") / 1000 - datetime.fromisoformat(order["createdAt"]).timestamp()) < 60
    for_a_checkout = {"currency": None, "goodsId": 1, "name": "Item", "quantity": 3, "reference": "cart %(x)s"}
    assert content == {"orderSn": order["orderSn"], "userId": user_id, "amount": "0.30", "attempt": 1, **for_a_checkout}


def test_order_numbers_are_version_7_uuids_that_begin_with_the_time():
    by_hand.item(stock=300)

    orders = place_orders([order_for(1, f"u{n}") for n in range(300)])

    numbers = {UUID(order["orderSn"]) for order in orders}
    created = datetime.fromisoformat(orders[0]["createdAt"])
    assert len(numbers) == 300
    assert {number.version for number in numbers} == {7}
    assert first_order_sn_at(created) <= min(numbers)
    assert max(numbers) < first_order_sn_at(created + timedelta(milliseconds=1))


def test_only_one_buyer_gets_the_last_unit():
    by_hand.item(stock=1)

    outcomes = at_once(*[[order_for(1, f"u{n}")] for n in range(8)])

    assert sorted(told(outcomes)) == ["placed"] + ["sold_out"] * 7


def test_without_the_lock_the_constraint_still_refuses_to_oversell(monkeypatch):
    by_hand.item(stock=1)
    both_have_read = threading.Barrier(2)
    write = intake.placing.write
    monkeypatch.setattr(intake, "wait_for_items", lambda *arguments: "SELECT id FROM goods")
    monkeypatch.setattr(intake.placing, "write", lambda *accepted: (both_have_read.wait(30), write(*accepted)))
    monkeypatch.setattr("common.databases.is_lock_timeout", lambda error: False)

    with pytest.raises(IntegrityError, match="stock_never_negative"):
        at_once([order_for(1, "ann")], [order_for(1, "bob")])

    assert Order.objects.count() == 1


@pytest.mark.parametrize("limit", [None, 5])
def test_a_key_repeated_within_a_batch_gives_one_order(limit):
    by_hand.item(limit_per_user=limit)
    request = order_for(1, "ann", idempotency_key="k")

    outcomes = place_orders([request, request, order_for(1, "ann", 2, None, "k"), request._replace(user_id="bob")])

    assert told(outcomes) == ["placed", "placed", "idempotency_key_reused", "placed"]
    assert outcomes[0] == outcomes[1] != outcomes[3]
    assert by_hand.counts() == (8, 2, 0)


def test_one_key_raced_on_two_items_gives_one_order():
    by_hand.item(1, stock=100)
    by_hand.item(2, stock=100)
    keys = [f"k{n}" for n in range(40)]

    outcomes = at_once(
        [order_for(1, "ann", idempotency_key=key) for key in keys],
        [order_for(2, "ann", idempotency_key=key) for key in reversed(keys)],
    )

    assert sorted(told(outcomes)) == ["idempotency_key_reused"] * 40 + ["placed"] * 40
    assert by_hand.counts(1)[1] + by_hand.counts(2)[1] == 40


def test_a_limit_counts_units_within_a_batch_and_across_batches():
    by_hand.item(limit_per_user=3)
    by_hand.item(2, limit_per_user=1)
    by_hand.place("ann", quantity=2)

    outcomes = place_orders([order_for(1, "ann", 2), *[order_for(1, "ann")] * 2, order_for(2, "ann")])

    assert told(outcomes) == ["limit_reached", "placed", "limit_reached", "placed"]


def test_a_buyer_with_no_order_yet_is_held_to_the_limit_too():
    by_hand.item(limit_per_user=1)

    outcomes = place_orders([order_for(1, "ann", 2), *[order_for(1, "bob")] * 2, order_for(1, "cy")])

    assert told(outcomes) == ["limit_reached", "placed", "limit_reached", "placed"]


@pytest.mark.parametrize(
    ("terms", "code"),
    [
        ({"starts_at": datetime.now(UTC) + timedelta(days=1)}, "sale_not_started"),
        ({"ends_at": datetime.now(UTC) - timedelta(days=1)}, "sale_ended"),
        ({"paused": True}, "sale_paused"),
        ({"stock": 0}, "sold_out"),
    ],
)
def test_a_repeat_finds_its_order_after_the_item_stopped_selling(terms, code):
    by_hand.item()
    order_sn = by_hand.place(idempotency_key="k")
    Goods.objects.update(**terms)

    repeat, newcomer = place_orders([order_for(1, "ann", idempotency_key="k"), order_for(1, "bob")])

    assert repeat["orderSn"] == order_sn
    assert newcomer.code == code


def test_a_locked_item_holds_up_no_other_and_sold_out_needs_no_lock(databases):
    by_hand.item(1)
    by_hand.item(2)
    by_hand.item(3, stock=0)
    with databases.connect("orders") as other, other.transaction():
        other.execute("SELECT FROM goods WHERE id IN (1, 3) FOR UPDATE")

        assert told(place_orders([order_for(id, "ann") for id in (1, 2, 3)])) == ["later", "placed", "sold_out"]
        assert told(place_orders([order_for(1, "ann")])) == ["later"]
        assert told(place_orders([order_for(3, "ann")])) == ["sold_out"]


def test_a_repeat_just_after_the_end_waits_for_whoever_holds_the_item(databases):
    by_hand.item(1, ends_at=datetime.now(UTC) - timedelta(seconds=1))
    by_hand.item(2)
    batch = [order_for(1, "ann", idempotency_key="k"), order_for(1, "bob"), order_for(2, "bob")]
    with databases.connect("orders") as first_request, first_request.transaction():
        first_request.execute("SELECT FROM goods WHERE id = 1 FOR NO KEY UPDATE")

        assert told(place_orders(batch)) == ["later", "sale_ended", "placed"]

    assert told(place_orders(batch))[0] == "sale_ended"
