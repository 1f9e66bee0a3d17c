from concurrent.futures import ThreadPoolExecutor

import pytest

from common.messaging.outbox.models import MessageStatus
from sandbox.embedded.ports import free_port
from tests.acceptance.shop import support
from tests.acceptance.shop.support import as_buyer, at_once, change, new_buyer, new_item, order_in, outcomes, problem
from tests.acceptance.shop.test_orders import charges_held
from tests.harness import wait_until


def test_wait_returns_at_checkout_and_until_final_holds_on(shop, api):
    item, buyer = new_item(shop), new_buyer(shop, "10")
    with ThreadPoolExecutor() as pool:
        with charges_held(shop, buyer):
            order_sn = shop.place(buyer, item)["orderSn"]
            path = f"/api/orders/{order_sn}"
            plain, final = (pool.submit(api.get, f"{path}?wait=30&until={until}") for until in ("", "final"))
            # An answer that came before its request had left would finish that request, and nobody would charge.
            request_status = "SELECT status FROM local_message WHERE business_key = %s AND business_type = 'pay'"
            wait_until(lambda: shop.value("orders", request_status, [order_sn]) == MessageStatus.SENT)
            at_checkout = {"orderSn": order_sn, "status": 4, "attempt": 1, "paymentUrl": "https://pay.example/1"}
            shop.publish("pay.result.queue", at_checkout)
            assert plain.result().json()["paymentUrl"] == "https://pay.example/1"
            assert api.get(f"{path}?wait=0.6&until=final").json()["status"] == "awaiting_buyer"
            assert not final.done()
        assert final.result().json()["status"] == "paid"


def test_until_final_holds_through_a_decline(shop, api):
    declined = order_in(shop, "pay_failed", new_item(shop), new_buyer())
    path = f"/api/orders/{declined['orderSn']}?until=final"
    with ThreadPoolExecutor() as pool:
        held = pool.submit(api.get, f"{path}&wait=30")
        assert api.get(f"{path}&wait=0.3").json() == declined
        change(shop, declined, "cancel")
        assert held.result().json()["status"] == "closed"


def test_orders_are_found_by_reference_and_a_buyer_finds_only_their_own(shop, api):
    item, ann, cart = new_item(shop), new_buyer(), f"cart é&{new_buyer()}"
    placed = [shop.place(buyer, item, reference=cart)["orderSn"] for buyer in (ann, new_buyer())]
    shop.place(ann, item, reference="another")

    def found(**options):
        return {o["orderSn"] for o in api.get("/api/orders", params={"reference": cart}, **options).json()["items"]}

    assert (found(), found(headers=as_buyer(ann))) == (set(placed), {placed[0]})


@pytest.mark.parametrize(
    ("url", "meant"),
    [
        ("/api/orders?user_id=nobody", "userId"),
        ("/api/orders?GOODSID=1", "goodsId"),
        ("/api/goods?Cursor=1", "cursor"),
        (f"/api/orders/{support.UNKNOWN_ORDER}?Wait=1", "wait"),
    ],
)
def test_a_misspelt_parameter_is_refused_with_its_spelling(api, url, meant):
    refused = api.get(url)
    assert (problem(refused), refused.json()["detail"].split()[-1]) == ((422, "invalid_request"), meant)


def test_an_unknown_parameter_is_ignored_but_not_fifteen_hundred(api):
    assert api.get("/api/orders?_=1735689600").status_code == 200
    many = "&".join(f"p{number}=1" for number in range(1500))
    for path in ("/api/orders", "/api/goods", "/api/goods/1", "/api/users/ann", "/admin/login/"):
        assert problem(api.get(f"{path}?{many}")) == (400, "invalid_request"), path


def test_only_the_service_key_sees_or_orders_an_unlisted_item(shop, api, anonymous):
    item = new_item(shop, listed=False)

    def sees(client, headers=None):
        listed = client.get(f"/api/goods?cursor={item - 1}", headers=headers).json()["items"]
        return [
            item in [found["id"] for found in listed],
            client.get(f"/api/goods/{item}", headers=headers).status_code,
        ]

    buyer = as_buyer(new_buyer())
    assert (sees(api), sees(anonymous), sees(anonymous, buyer)) == ([True, 200], [False, 404], [False, 404])
    assert problem(anonymous.post("/api/orders", json={"goodsId": item}, headers=buyer)) == (404, "goods_not_found")
    shop.place(new_buyer(), item)
    assert api.put(f"/api/goods/{item}", json={"listed": None}).json()["listed"]
    assert sees(anonymous) == [True, 200]


def test_only_an_anonymous_read_may_be_cached_and_head_gives_its_headers(shop, api, anonymous):
    for path in (f"/api/goods/{new_item(shop)}", "/api/goods"):
        head = anonymous.head(path)
        assert (head.status_code, head.content, head.headers["Cache-Control"]) == (200, b"", "public, max-age=1")
        assert "Authorization" in head.headers["Vary"]
        assert api.get(path).headers["Cache-Control"] == "no-store"


def test_a_preflight_is_cached_and_lets_a_trace_through(anonymous):
    asking = {"Origin": support.ORIGIN, "Access-Control-Request-Method": "POST"}
    allowed = anonymous.options("/api/orders", headers=asking).headers
    assert int(allowed["Access-Control-Max-Age"]) >= 7200
    assert {"traceparent", "tracestate"} <= set(allowed["Access-Control-Allow-Headers"].split(", "))


def test_a_polling_crowd_is_answered_and_so_are_readiness_and_the_shop(shop):
    item = new_item(shop)
    poll = b"GET /api/goods HTTP/1.1\r\nHost: shop\r\n\r\n"
    ours = [("GET", "/readyz", None, ""), ("PUT", f"/api/goods/{item}", {"paused": True}, "")]
    assert outcomes(at_once([shop.url], [poll] * 300 + ours + [poll] * 300)) == {200: 602}


def test_while_the_database_is_down_the_admin_says_so(shop):
    down = {"SECKILL_ORDERS_DATABASE_URL": f"postgresql://shop@127.0.0.1:{free_port()}/orders"}
    with support.another_web(shop, "serve", "--port", env=down) as web:
        del web.headers["Authorization"]
        page = web.get("/admin/", headers={"Cookie": f"sessionid={'a' * 32}"})
        assert (page.status_code, "database is unavailable" in page.text) == (503, True)
        assert web.get("/readyz").status_code == 503
