import re
import time

import pytest
from django.urls import get_resolver

from tests.acceptance.shop import support
from tests.acceptance.shop.support import as_buyer, bearer, new_buyer, new_item, order_in, problem

PUBLIC = {
    ("get", "/api/goods"),
    ("get", "/api/goods/{id}"),
    ("get", "/api/goods/{id}/draw"),
    ("get", "/api/drops/{id}"),
}
FOR_BUYERS = {
    ("post", "/api/orders"),
    ("get", "/api/orders"),
    ("get", "/api/orders/{orderSn}"),
    ("post", "/api/orders/{orderSn}/pay"),
    ("post", "/api/orders/{orderSn}/cancel"),
    ("post", "/api/entries"),
    ("get", "/api/entries"),
    ("get", "/api/entries/{entryId}"),
    ("post", "/api/entries/{entryId}/cancel"),
    ("get", "/api/orders/{orderSn}/refunds"),
    ("get", "/api/users/{id}"),
    ("post", "/api/users/{id}/cards"),
    ("get", "/api/users/{id}/cards"),
    ("get", "/api/users/{id}/cards/{cardId}"),
    ("post", "/api/users/{id}/cards/{cardId}/remove"),
}
PUBLIC_PAGES = {
    "/admin/login/",
    "/api/docs",
    "/api/openapi.json",
    "/api/goods",
    "/api/goods/1",
    "/healthz",
    "/readyz",
}


def test_every_documented_route_asks_for_the_token_that_it_should(anonymous):
    paths = anonymous.get("/api/openapi.json").json()["paths"]
    routes = {(method, path) for path in paths for method in paths[path]}
    assert routes > PUBLIC | FOR_BUYERS
    for route in routes:
        method, path = route
        url = path.format(id=1, **dict.fromkeys(("orderSn", "entryId", "cardId"), support.UNKNOWN_ORDER))
        refused = [
            anonymous.request(method, url, headers=headers, json={}).status_code in (401, 403)
            for headers in ({}, bearer("wrong"), as_buyer("1"), bearer(support.NEW_KEY))
        ]
        needs_token = route not in PUBLIC
        assert refused == [needs_token, needs_token, route not in PUBLIC | FOR_BUYERS, False], route
        assert bool(paths[path][method].get("security")) == needs_token, route


def example_urls(patterns, prefix="/"):
    for pattern in patterns:
        text = re.sub(r"\(\?P<app_label>(\w+)[^)]*\)", r"\1", str(pattern.pattern))
        text = re.sub(r"<uuid:\w+>", support.UNKNOWN_ORDER, text)
        url = prefix + re.sub(r"\(\?P<\w+>[^)]*\)|<[\w:]+>", "1", text).strip("^$").replace("(?:admin)?", "")
        yield from example_urls(pattern.url_patterns, url) if hasattr(pattern, "url_patterns") else [url]


def test_no_url_that_django_serves_is_open_by_accident(anonymous):
    urls = set(example_urls(get_resolver().url_patterns)) - {"/", "/api/", "/admin/logout/"}
    assert {"/admin/", "/metrics", "/admin/orders/order/1/change/"} <= urls
    # With a valid CSRF token, so that what refuses a POST is the lack of a login.
    csrf = {"X-CSRFToken": anonymous.get("/admin/login/").cookies["csrftoken"]}
    for url in urls:
        for method in ("GET", "POST", "PUT"):
            if url == "/admin/login/" or (url in PUBLIC_PAGES and (method == "GET" or "goods" not in url)):
                continue
            answer = anonymous.request(method, url, headers=csrf)
            to_login = answer.headers.get("Location", "").startswith("/admin/login/")
            assert to_login or answer.status_code in (401, 405), (method, url, answer.status_code)
    anonymous.cookies.clear()


def test_a_buyer_orders_reads_pays_and_cancels_with_their_own_token(shop, anonymous):
    item, buyer = new_item(shop), new_buyer(shop, "1")
    me = as_buyer(buyer)
    placed = anonymous.post("/api/orders", json={"goodsId": item}, headers=me).json()
    path = f"/api/orders/{placed['orderSn']}"
    assert placed["userId"] == buyer
    assert anonymous.get(f"{path}?wait=30", headers=me).json()["status"] == "pay_failed"
    assert anonymous.post(f"{path}/pay", headers=me).status_code == 202
    assert anonymous.post(f"{path}/cancel", headers=me).status_code == 202
    assert anonymous.get(f"{path}?wait=30", headers=me).json()["status"] == "closed"
    assert [o["orderSn"] for o in anonymous.get("/api/orders", headers=me).json()["items"]] == [placed["orderSn"]]
    assert anonymous.get(f"/api/users/{buyer}", headers=me).json() == {"id": buyer, "balance": "1.00"}


def test_a_buyer_cannot_read_spend_or_cancel_for_another(shop, anonymous):
    item, owner = new_item(shop), new_buyer(shop, "1")
    declined = order_in(shop, "pay_failed", item, owner)
    other, path = as_buyer(new_buyer()), f"/api/orders/{declined['orderSn']}"
    for method, url in (("GET", path), ("GET", f"{path}?wait=5"), ("POST", f"{path}/pay"), ("POST", f"{path}/cancel")):
        assert problem(anonymous.request(method, url, headers=other)) == (404, "order_not_found")
    for url in (f"/api/users/{owner}", "/api/users/nobody", f"/api/orders?userId={owner}"):
        assert problem(anonymous.get(url, headers=other)) == (403, "forbidden")
    spend = anonymous.post("/api/orders", json={"goodsId": item, "userId": owner}, headers=other)
    assert problem(spend) == (403, "forbidden")
    assert anonymous.get(f"/api/orders?goodsId={item}&userId=", headers=other).json()["items"] == []
    assert shop.order(declined["orderSn"]) == declined


BAD_TOKENS = {
    "expired": lambda: as_buyer("b", exp=int(time.time()) - 5),
    "never expiring": lambda: as_buyer("b", exp=None),
    "not valid yet": lambda: as_buyer("b", nbf=int(time.time()) + 600),
    "no subject": lambda: as_buyer(None),
    "empty subject": lambda: as_buyer(""),
    "subject too long": lambda: as_buyer("b" * 256),
    "subject not text": lambda: as_buyer(["b"]),
    "unsigned": lambda: as_buyer("b", None, "none"),
    "another secret": lambda: as_buyer("b", "x" * 40),
    "another audience": lambda: as_buyer("b", aud="elsewhere"),
    "another scheme": lambda: {"Authorization": f"Basic {support.NEW_KEY}"},
    "part of the key": lambda: bearer(support.NEW_KEY[:-1]),
    "not ASCII": lambda: {"Authorization": b"Bearer \xff\xfe"},
}


@pytest.mark.parametrize("kind", BAD_TOKENS)
def test_a_bad_token_is_refused_on_both_kinds_of_route(anonymous, kind):
    for method in ("GET", "POST"):
        refused = anonymous.request(method, "/api/orders", headers=BAD_TOKENS[kind]())
        assert (problem(refused), refused.headers["WWW-Authenticate"]) == ((401, "unauthorized"), "Bearer")


def test_a_numeric_subject_is_read_as_its_digits(shop, anonymous):
    placed = anonymous.post("/api/orders", json={"goodsId": new_item(shop), "userId": "815"}, headers=as_buyer(815))
    assert placed.json()["userId"] == "815"


def test_a_public_key_verifies_tokens_for_its_audience_alone(strict, private_key):
    def status(*key, **claims):
        return strict.get("/api/orders", headers=as_buyer(new_buyer(), *key, **claims)).status_code

    assert status(private_key, "RS256", aud="seckill") == 200
    assert status(private_key, "RS256", aud="elsewhere") == 401
    assert status(private_key, "RS256") == 401
    assert status(support.JWT_SECRET, "HS256", aud="seckill") == 401
    assert status(None, "none", aud="seckill") == 401


def test_both_keys_work_during_a_rotation_and_the_old_one_stops_after_it(api, strict):
    def statuses(client):
        keys = (support.OLD_KEY, support.NEW_KEY)
        return [client.get("/api/orders?userId=nobody", headers=bearer(key)).status_code for key in keys]

    assert (statuses(api), statuses(strict)) == ([200, 200], [401, 200])


def test_only_the_listed_origins_may_call_from_a_browser(anonymous, strict):
    listed = {"Origin": support.ORIGIN}
    preflight = anonymous.options("/api/orders", headers=listed | {"Access-Control-Request-Method": "POST"})
    assert (preflight.status_code, preflight.headers["Access-Control-Allow-Origin"]) == (204, support.ORIGIN)
    assert {"Authorization", "Idempotency-Key"} <= set(preflight.headers["Access-Control-Allow-Headers"].split(", "))
    for path in ("/api/goods", "/api/goods/9999", "/api/orders"):
        allowed = anonymous.get(path, headers=listed).headers
        assert allowed["Access-Control-Allow-Origin"] == support.ORIGIN
        assert allowed["Access-Control-Expose-Headers"] == "Retry-After"
        assert "Origin" in allowed["Vary"]
        assert "Access-Control-Allow-Credentials" not in allowed
    for refused in (
        anonymous.get("/api/goods", headers={"Origin": f"{support.ORIGIN}.example"}),
        anonymous.get("/admin/login/", headers=listed),
        strict.get("/api/goods", headers=listed),
    ):
        assert "Access-Control-Allow-Origin" not in refused.headers
