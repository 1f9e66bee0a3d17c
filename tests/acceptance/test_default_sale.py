"""A sale that starts from nothing, with no beat and so no sweep until a test adds it."""

import json
import re
from datetime import datetime

import amqp
import httpx
import pytest

from tests.acceptance import manual
from tests.acceptance.shop.support import change, counts, new_buyer, new_item, order_in, problem
from tests.harness import wait_until


@pytest.fixture(scope="module")
def sale(module_system):
    return module_system(roles=["web", "outbox", "orders", "payments"], close_delay_seconds=4)


def test_the_walk_through_gives_the_answers_that_it_shows(sale):
    start, variables, *steps = manual.blocks("walk-through.md")
    assert "seckill up" in start[1]
    assert re.findall(r"^(\w+)=", variables[1], re.MULTILINE) == ["API", "KEY"]
    assert "refunded" in [answer.get("status") for answer in manual.follow(steps, sale)]


@pytest.mark.parametrize("cards", [False, True])
def test_the_guide_to_the_shops_own_terms_gives_the_answers_that_it_shows(sale, system, cards, tmp_path):
    shop = system(cards=True, ship_to_countries="DE,AT,CH") if cards else sale
    [call] = [block for block in manual.blocks("walk-through.md") if block[1].startswith("call()")]
    *ordering, vat, figures = manual.blocks("own-terms.md")
    if not cards:
        for buyer in ("member-1", "fan-2", "friend-3", "fan-4"):
            shop.top_up(buyer, "200.00")

    for order_sn in filter(None, [answer.get("orderSn") for answer in manual.follow([call, *ordering], shop)]):
        if cards:
            page = shop.wait_for_status(order_sn, "awaiting_buyer")["paymentUrl"]
            address = {"name": "Bo", "email": "bo@example.com", "line1": "1 Elm Row", "postal_code": "1", "city": "Ulm"}
            httpx.post(page, data=address | {"country": "DE"}, trust_env=False)
        shop.wait_for_status(order_sn, "paid")

    [by_country] = manual.follow([vat, ("json", '{"CH": "198.00"}')], shop, tmp_path)
    assert cards is (by_country == json.loads(figures[1]))  # Only a pay page asks the others for their country.
    shop.assert_balanced()


def test_the_ttl_queue_closes_a_declined_order_and_spares_one_paid_since(sale):
    item, late_payer = new_item(sale, stock=2), new_buyer()
    paid_late = order_in(sale, "pay_failed", item, late_payer)
    sale.top_up(late_payer, "10")
    assert change(sale, paid_late, "pay").status_code == 202
    sale.wait_for_status(paid_late["orderSn"], "paid")

    # Its timer is behind the other's in the queue.
    closed = order_in(sale, "closed", item, new_buyer())
    assert datetime.fromisoformat(closed["finishedAt"]) >= datetime.fromisoformat(closed["closeAt"])
    assert sale.value("orders", "SELECT count(*) FROM tally WHERE name = 'sweep'") == 0
    assert (sale.order(paid_late["orderSn"])["status"], counts(sale, item)) == ("paid", (1, 0, 1))
    assert problem(change(sale, closed, "pay")) == (409, "invalid_state")
    sale.assert_balanced()


def test_events_are_off_by_default(sale):
    order_in(sale, "paid", new_item(sale), new_buyer(sale, "10"))
    assert sale.value("orders", "SELECT count(*) FROM local_message WHERE business_type = 'event'") == 0
    with pytest.raises(amqp.NotFound):
        sale.depth("order.events.queue")


@pytest.mark.long  # The fault tests stop the broker too, under load.
def test_orders_are_accepted_with_the_broker_stopped_and_settle_once_it_is_back(sale, servers):
    item, buyer = new_item(sale, stock=20), new_buyer(sale, "150")
    sale.stack.add("beat")
    servers.broker.stop()
    try:
        placed = [sale.place(buyer, item)["orderSn"] for _ in range(20)]
        assert sale.api.get(f"/api/orders/{placed[0]}?wait=1").json()["status"] == "pending"
        assert counts(sale, item) == (0, 20, 0)
    finally:
        servers.broker.start()
    wait_until(lambda: counts(sale, item) == (5, 0, 15), timeout=120)
    assert sale.balance(buyer) == "0.00"
    sale.assert_balanced()
