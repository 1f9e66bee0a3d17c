from datetime import UTC, datetime, timedelta
from unittest.mock import ANY

import pytest

from tests.acceptance.shop.support import change, counts, new_buyer, new_item, order, order_in, problem
from tests.harness import wait_until

PAST, FUTURE = "2001-01-01T00:00:00+00:00", "2101-01-01T00:00:00+00:00"
ANY_TIME = {"serverTime": ANY}


@pytest.mark.parametrize(
    ("field", "value", "code"),
    [("startsAt", FUTURE, "sale_not_started"), ("endsAt", PAST, "sale_ended"), ("paused", True, "sale_paused")],
)
def test_an_item_sells_only_while_its_sale_is_open(shop, api, field, value, code):
    item = new_item(shop, **{field: value})
    assert problem(order(api, item, new_buyer())) == (409, code)
    assert api.put(f"/api/goods/{item}", json={"name": "Renamed"}).json()[field] == value
    assert problem(order(api, item, new_buyer())) == (409, code)
    assert not api.put(f"/api/goods/{item}", json={field: None}).json()[field]
    assert order(api, item, new_buyer()).status_code == 202
    assert counts(shop, item) == (9, 1, 0)


def test_a_sale_opens_by_itself_at_its_time(shop, api):
    opens = datetime.now(UTC) + timedelta(seconds=1)
    item = new_item(shop, startsAt=opens.isoformat())
    placed = wait_until(lambda: order(api, item, new_buyer()).json().get("createdAt"))
    assert datetime.fromisoformat(placed) >= opens


def test_the_limit_counts_units_until_their_order_is_closed_or_refunded(shop, api):
    item, buyer = new_item(shop, limitPerUser=3), new_buyer(shop, "20")
    assert problem(order(api, item, buyer, quantity=4)) == (409, "limit_reached")
    paid = order_in(shop, "paid", item, buyer, quantity=2)
    declined = order_in(shop, "pay_failed", item, buyer)
    assert problem(order(api, item, buyer)) == (409, "limit_reached")
    change(shop, declined, "cancel")
    order_in(shop, "pay_failed", item, buyer)
    change(shop, paid, "refund")
    shop.wait_for_status(paid["orderSn"], "refunded")
    assert problem(order(api, item, buyer, quantity=3)) == (409, "limit_reached")
    assert order(api, item, buyer, quantity=2).status_code == 202


def test_a_buyer_who_keeps_freezing_stock_without_paying_is_stopped(shop, api):
    item, buyer = new_item(shop, maxUnpaidOrders=2), new_buyer(shop, "20")
    for _ in range(2):
        order_in(shop, "paid", item, buyer)
    for _ in range(2):
        change(shop, order_in(shop, "pay_failed", item, buyer), "cancel")
    assert problem(order(api, item, buyer)) == (409, "limit_reached")
    assert order(api, item, new_buyer()).status_code == 202


def test_sold_out_says_how_many_units_may_come_back(shop, api):
    item = new_item(shop, stock=3)
    shop.place(new_buyer(), item, quantity=2)
    refused = order(api, item, new_buyer(), quantity=2)
    assert (problem(refused), refused.json()["frozenStock"]) == ((409, "sold_out"), 2)


def test_restocking_and_withdrawing_are_recorded_and_never_touch_ordered_units(shop, api):
    item = new_item(shop, stock=2)
    shop.place(new_buyer(), item, quantity=2)

    def restock(quantity):
        return api.post(f"/api/goods/{item}/restock", json={"quantity": quantity})

    assert restock(5).json()["stock"] == 5
    shop.place(new_buyer(), item)
    assert problem(restock(-5)) == (409, "invalid_state")
    assert restock(-4).json()["stock"] == 0
    assert shop.put_item(item, stock=500)["stock"] == 0
    moved = shop.sql("orders", "SELECT quantity FROM stock_movement WHERE goods_id = %s ORDER BY id", [item])
    assert ([row.quantity for row in moved], counts(shop, item)) == ([2, 5, -4], (0, 3, 0))


def test_an_item_can_be_read_and_put_back(shop, api):
    item = shop.item(new_item(shop, price=12.5, limitPerUser=2, startsAt="2030-01-31T09:00:00+01:00"))
    assert (item["price"], item["startsAt"]) == ("12.50", "2030-01-31T08:00:00+00:00")
    again = api.put(f"/api/goods/{item['id']}", json=item)
    assert (again.status_code, again.json()) == (200, item | ANY_TIME)
    assert problem(api.put(f"/api/goods/{item['id']}", json={"endsAt": PAST})) == (422, "invalid_request")


def test_an_unknown_item_or_user_is_not_found(api):
    assert problem(api.get("/api/goods/9999")) == (404, "goods_not_found")
    assert problem(order(api, 9999, "anyone")) == (404, "goods_not_found")
    assert problem(api.post("/api/goods/9999/restock", json={"quantity": 1})) == (404, "goods_not_found")
    assert problem(api.put("/api/goods/9999", json={"name": "No price"})) == (422, "invalid_request")
    assert problem(api.get("/api/users/nobody")) == (404, "user_not_found")


def test_items_are_listed_by_cursor(shop, anonymous):
    items = [new_item(shop) for _ in range(101)]
    first = anonymous.get("/api/goods", params={"cursor": items[0] - 1}).json()
    second = anonymous.get("/api/goods", params={"cursor": first["nextCursor"]}).json()
    assert [item["id"] for item in first["items"]] == items[:100]
    assert second["items"][0] == shop.item(items[100]) | ANY_TIME
    blank, none = (anonymous.get(path).json() for path in ("/api/goods?cursor=", "/api/goods"))
    assert blank["nextCursor"] == none["nextCursor"] is not None


def test_a_correction_never_takes_a_balance_below_zero(shop, api):
    buyer, stranger = new_buyer(shop, 0.1), new_buyer()
    assert shop.top_up(buyer, 0.2)["balance"] == "0.30"
    assert problem(api.post(f"/api/users/{buyer}/top-ups", json={"amount": "-0.31"})) == (409, "invalid_state")
    assert shop.top_up(buyer, "-0.30")["balance"] == "0.00"
    assert problem(api.post(f"/api/users/{stranger}/top-ups", json={"amount": "-1"})) == (409, "invalid_state")
    assert problem(api.get(f"/api/users/{stranger}")) == (404, "user_not_found")


@pytest.mark.parametrize(
    ("user_id", "in_path"),
    [(4711, "4711"), ("auth0|a/b c", "auth0%7Ca%2Fb%20c"), ("测试'%41", "%E6%B5%8B%E8%AF%95'%2541")],
)
def test_a_user_id_is_the_same_in_a_path_and_in_a_body(shop, user_id, in_path):
    assert shop.top_up(in_path, "10")["id"] == str(user_id)
    assert order_in(shop, "paid", new_item(shop), user_id)["userId"] == str(user_id)
    assert shop.balance(in_path) == "0.00"
