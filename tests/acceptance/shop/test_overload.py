from concurrent.futures import ThreadPoolExecutor

from tests.acceptance.shop.support import as_buyer, counts, locked, new_buyer, new_item, order, problem
from tests.harness import wait_until


def test_a_full_intake_queue_answers_503_and_a_retry_buys_once(shop, strict):
    item, buyers = new_item(shop, stock=30), [new_buyer() for _ in range(30)]
    with ThreadPoolExecutor(30) as pool, locked(shop, item):
        answers = list(pool.map(lambda buyer: order(strict, item, buyer, key="cart"), buyers))
    assert {(problem(answer), answer.headers["Retry-After"]) for answer in answers} == {((503, "unavailable"), "1")}
    assert any("Too many requests are waiting" in answer.text for answer in answers)
    assert counts(shop, item) == (30, 0, 0)
    assert {order(strict, item, buyer, key="cart").status_code for buyer in buyers} == {202}
    assert counts(shop, item) == (0, 30, 0)


def test_a_buyer_who_asks_too_often_gets_429_and_no_one_else_does(shop, strict, private_key):
    item, buyer = new_item(shop, stock=0), new_buyer()
    token = as_buyer(buyer, private_key, "RS256", aud="seckill")
    for ask in (lambda: order(strict, item, buyer), lambda: strict.get("/api/orders", headers=token)):
        refused = wait_until(lambda ask=ask: (answer := ask()).status_code == 429 and answer, interval=0)
        assert (problem(refused), refused.headers["Retry-After"]) == ((429, "rate_limited"), "1")
    assert problem(order(strict, item, new_buyer())) == (409, "sold_out")
    wait_until(lambda: order(strict, item, buyer).status_code == 409)


def test_sold_out_is_answered_while_the_items_row_is_locked(shop, api):
    item = new_item(shop, stock=0)
    with locked(shop, item):
        assert problem(order(api, item, new_buyer())) == (409, "sold_out")
        assert counts(shop, item) == (0, 0, 0)


def test_a_locked_item_stops_no_other_from_selling(shop, api):
    stuck, free = new_item(shop), new_item(shop)
    with ThreadPoolExecutor() as pool, locked(shop, stuck):
        waiting = pool.submit(order, api, stuck, new_buyer())
        restock = pool.submit(api.post, f"/api/goods/{stuck}/restock", json={"quantity": 1})
        assert [order(api, free, new_buyer()).status_code for _ in range(5)] == [202] * 5
        assert problem(waiting.result()) == problem(restock.result()) == (503, "unavailable")
    assert counts(shop, stuck) == (10, 0, 0)
