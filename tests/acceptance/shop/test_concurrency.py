from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

from tests.acceptance.shop.support import at_once, counts, new_buyer, new_item, order, ordering, outcomes, problem
from tests.harness import wait_until


def test_two_thousand_requests_for_a_hundred_units_give_a_hundred_orders(shop):
    item = new_item(shop, stock=100)
    replies = at_once(shop.stack.urls, [ordering(item, new_buyer(), "cart") for _ in range(2000)])
    assert outcomes(replies) == {202: 100, "sold_out": 1900}
    stored = shop.sql("orders", "SELECT order_sn::text FROM orders WHERE goods_id = %s", [item])
    assert {row.order_sn for row in stored} == {reply.json()["orderSn"] for reply in replies if reply.status == 202}
    assert counts(shop, item) == (0, 100, 0)


def test_fifty_orders_by_one_buyer_with_a_limit_of_one_give_one_order(shop):
    item, buyer = new_item(shop, stock=100, limitPerUser=1), new_buyer(shop, "1000")
    replies = at_once(shop.stack.urls, [ordering(item, buyer, f"cart-{number}") for number in range(50)])
    assert outcomes(replies) == {202: 1, "limit_reached": 49}
    wait_until(lambda: counts(shop, item) == (99, 0, 1))
    assert shop.balance(buyer) == "990.00"


def test_a_cancel_that_races_the_charge_restores_balance_and_stock(shop):
    """The cancel of a pending order overtakes the charge or follows it. One that finds it paid is refused."""
    item, buyer = new_item(shop, stock=1000, price="0.07"), new_buyer(shop, "100.00")

    def cancel_meets_a_pending_order():
        path = f"/api/orders/{shop.place(buyer, item)['orderSn']}"
        cancel = shop.api.post(f"{path}/cancel")
        if cancel.status_code != 202:
            assert problem(cancel) == (409, "invalid_state")
            assert shop.api.post(f"{path}/refund", json={"restock": True}).status_code == 202
        return cancel.status_code == 202

    with ThreadPoolExecutor(10) as pool:
        assert all(pool.map(lambda _: any(cancel_meets_a_pending_order() for _ in range(50)), range(200)))

    wait_until(lambda: counts(shop, item) == (1000, 0, 0))
    assert shop.balance(buyer) == "100.00"
    ended = dict(shop.sql("orders", "SELECT order_sn::text, status FROM orders WHERE goods_id = %s", [item]))
    refunds = shop.sql("payments", "SELECT xid::text FROM pay WHERE user_id = %s AND trantype = 2", [buyer])
    closed, refunded = 3, 5
    assert set(ended.values()) <= {closed, refunded}
    assert {sn for sn, status in ended.items() if status == refunded} == {row.xid for row in refunds}


def test_one_key_sent_many_times_at_once_gives_one_order(shop):
    item, buyer = new_item(shop, stock=1), new_buyer(shop, "50")
    replies = at_once(shop.stack.urls, [ordering(item, buyer, "cart")] * 40)
    assert outcomes(replies) == {202: 40}
    assert len({reply.json()["orderSn"] for reply in replies}) == 1
    wait_until(lambda: counts(shop, item) == (0, 0, 1))
    assert shop.balance(buyer) == "40.00"


def test_one_key_for_two_items_at_once_buys_only_one_of_them(shop):
    items, buyer = [new_item(shop), new_item(shop)], new_buyer()
    replies = at_once(shop.stack.urls, [ordering(item, buyer, "cart") for item in items] * 20)
    assert outcomes(replies) == {202: 20, "idempotency_key_reused": 20}
    assert sorted(counts(shop, item) for item in items) == [(9, 1, 0), (10, 0, 0)]


def test_a_key_finds_its_order_after_the_item_sold_out_and_belongs_to_one_buyer(shop, api):
    item, buyer = new_item(shop, stock=1), new_buyer()
    first = order(api, item, buyer, key="cart", reference="c-1").json()
    repeat = order(api, item, buyer, key="cart", reference="c-1")
    assert (repeat.status_code, repeat.json()["orderSn"]) == (202, first["orderSn"])
    assert problem(order(api, item, new_buyer(), key="cart", reference="c-1")) == (409, "sold_out")
    for other_body in ({"reference": "c-2"}, {"reference": "c-1", "quantity": 2}, {}):
        assert problem(order(api, item, buyer, key="cart", **other_body)) == (422, "idempotency_key_reused")


def test_a_top_up_and_a_restock_apply_once_for_each_key(shop, api):
    item, buyer = new_item(shop, stock=0), new_buyer()
    top_ups, restock = f"/api/users/{buyer}/top-ups", f"/api/goods/{item}/restock"
    requests = [("POST", top_ups, {"amount": "0.10"}, f"k{n % 3}") for n in range(18)]
    requests += [("POST", restock, {"quantity": 5}, f"k{n % 3}") for n in range(18)]
    assert outcomes(at_once(shop.stack.urls, requests)) == {200: 36}
    assert Decimal(shop.balance(buyer)) == Decimal("0.30")
    assert counts(shop, item) == (15, 0, 0)
    for path, body in ((top_ups, {"amount": "0.20"}), (restock, {"quantity": 6})):
        assert problem(api.post(path, json=body, headers={"Idempotency-Key": "k0"})) == (422, "idempotency_key_reused")


def test_an_item_put_many_times_at_once_is_created_and_stocked_once(shop):
    item = new_item(shop) + 1_000_000
    put = ("PUT", f"/api/goods/{item}", {"name": "Lamp", "price": "5", "stock": 7}, "")
    assert outcomes(at_once(shop.stack.urls, [put] * 16)) == {201: 1, 200: 15}
    assert counts(shop, item) == (7, 0, 0)
