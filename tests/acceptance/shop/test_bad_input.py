import pytest

from common import limits
from common.values import CENT
from tests.acceptance.shop import support
from tests.acceptance.shop.support import at_once, counts, new_buyer, new_item, order, ordering, problem

ROUTES_WITH_BODIES = [
    ("POST", "/api/orders"),
    ("PUT", "/api/goods/9999"),
    ("POST", "/api/goods/9999/restock"),
    ("POST", "/api/users/nobody/top-ups"),
    ("POST", f"/api/orders/{support.UNKNOWN_ORDER}/refund"),
]
NOT_JSON = [b"{", b"{'goodsId': 1}", b"\xff\xfe", b'{"a": "\xc3"}', b"{} x", b"[" * 5000]
NOT_OBJECTS = [b"[]", b"[1]", b'"text"', b"7", b"true"]
BAD_ORDER_FIELDS = [
    *(b'"quantity": %b' % v for v in (b"0", b"-1", b"1.5", b'"2"', b"true", b"null", b"1e400", b"NaN", b"9" * 5000)),
    *(b'"userId": %b' % v for v in (b'""', b"null", b"1.5", b"true", b"{}", rb'"a\u0000"', rb'"\ud800"', b"9" * 256)),
    *(b'"goodsId": %b' % v for v in (b"0", b'"1"', b"null", b"1.5", b"9223372036854775808")),
    *(b'"reference": %b' % v for v in (b"7", rb'"\u0000"', rb'"\udc00"')),
    b'"amount": "0.01"',
    b'"price": "-0.01"',
]


@pytest.mark.parametrize(("method", "path"), ROUTES_WITH_BODIES)
def test_a_body_that_is_not_a_json_object_is_refused(api, method, path):
    for status, bodies in ((400, NOT_JSON), (422, NOT_OBJECTS)):
        for body in bodies:
            assert problem(api.request(method, path, content=body)) == (status, "invalid_request"), body[:20]


@pytest.mark.parametrize(("method", "path"), ROUTES_WITH_BODIES)
def test_a_body_past_the_limit_is_too_large_even_if_chunked(api, method, path):
    fits = b'{"unknown": 1}'.ljust(limits.MAX_BODY_BYTES)
    assert "unknown" in api.request(method, path, content=iter([fits[:5], fits[5:]])).json()["detail"]
    assert problem(api.request(method, path, content=fits + b" ")) == (413, "too_large")
    assert problem(api.request(method, path, content=iter([fits, b" "]))) == (413, "too_large")


def test_a_bad_order_fails_no_neighbour(shop):
    item = new_item(shop, stock=100)
    requests = []
    for field in BAD_ORDER_FIELDS:
        good = {b'"goodsId"': b"%d" % item, b'"userId"': b'"careless"'}
        fields = [b"%b: %b" % pair for pair in good.items() if not field.startswith(pair[0])]
        body = b"{%b}" % b", ".join([*fields, field])
        head = f"POST /api/orders HTTP/1.1\r\nHost: shop\r\nAuthorization: Bearer {support.NEW_KEY}\r\n"
        requests += [f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body, ordering(item, new_buyer(), "k")]
    replies = at_once([shop.url], requests)
    for field, bad, good in zip(BAD_ORDER_FIELDS, replies[::2], replies[1::2], strict=True):
        assert (bad.status in (400, 422), bad.json()["code"], good.status) == (True, "invalid_request", 202), field[:30]
    assert counts(shop, item) == (100 - len(BAD_ORDER_FIELDS), len(BAD_ORDER_FIELDS), 0)


@pytest.mark.parametrize(
    "amount",
    [*'"1.005" 1.005 "1,50" "1e2" "" "NaN" NaN Infinity 1e400 1e-400 true null [] "١٢" "1_0"'.split(), '" 1"'],  # noqa: SIM905
)
def test_an_amount_is_never_rounded_or_guessed(api, amount):
    for method, path, field in (("POST", "/api/users/nobody/top-ups", "amount"), ("PUT", "/api/goods/9999", "price")):
        refused = api.request(method, path, content=f'{{"{field}": {amount}}}')
        assert problem(refused) == (422, "invalid_request")
        assert refused.json()["detail"].startswith(f"{field}: ")


@pytest.mark.parametrize(
    "terms",
    [
        {"price": "0"},
        {"price": "-1"},
        {"stock": -1},
        {"stock": 1.5},
        {"name": ""},
        {"name": None},
        {"name": "a\x00"},
        {"limitPerUser": 0},
        {"limit_per_user": 1},
        {"paused": "no"},
        {"startsAt": "2030-01-31T09:00:00"},
        {"startsAt": "0001-01-01T00:00:00+23:00"},
        {"endsAt": 1900000000},
    ],
    ids=str,
)
def test_a_wrong_term_of_sale_is_named(api, terms):
    refused = api.put("/api/goods/9999", json={"name": "Lamp", "price": "1", "stock": 1} | terms)
    assert problem(refused) == (422, "invalid_request")
    assert refused.json()["detail"].startswith(f"{next(iter(terms))}: ")


@pytest.mark.parametrize(
    "path",
    [
        *(f"/api/orders/{support.UNKNOWN_ORDER}?wait={wait}" for wait in ("-1", "soon", "nan", "inf", "%ff")),
        *(f"/api/orders?{query}" for query in ("status=lost", "cursor=7", "goodsId=x", "userId=%00")),
        *(f"/api/goods/{goods_id}" for goods_id in ("0", "-1", "x", "1.5", "9" * 30, "%00")),
        "/api/goods?cursor=x",
        "/api/users/a%00b",
    ],
)
def test_a_wrong_parameter_is_refused(api, path):
    assert problem(api.get(path)) == (422, "invalid_request")


def test_a_user_id_in_another_encoding_reaches_no_account(api):
    assert problem(api.post("/api/users/zo%EB/top-ups", json={"amount": "1"})) == (400, "invalid_request")
    assert problem(api.get("/api/orders?userId=zo%EB")) == (400, "invalid_request")


def test_an_upload_past_the_limit_is_refused_before_it_is_sent(shop):
    head = f"POST /admin/import/users/ HTTP/1.1\r\nHost: shop\r\nContent-Length: {2 * limits.MAX_IMPORT_BYTES}\r\n\r\n"
    [reply] = at_once([shop.url], [head.encode()])
    assert (reply.status, reply.json()["code"]) == (413, "too_large")


def test_each_stated_limit_is_the_last_value_accepted(shop, api):
    item = new_item(shop, stock=limits.MAX_STOCK)
    declined = shop.wait_for_status(shop.place(new_buyer(), item)["orderSn"], "pay_failed")

    def put(goods_id=item, **terms):
        return api.put(f"/api/goods/{goods_id}", json={"name": "Lamp", "price": "1", "stock": 1} | terms)

    attempts = {
        "quantity": lambda n: order(api, item, new_buyer(), quantity=limits.MAX_QUANTITY + n),
        "userId": lambda n: order(api, item, "é" * (limits.MAX_USER_ID_LENGTH + n)),
        "reference": lambda n: order(api, item, new_buyer(), reference="é" * (limits.MAX_TEXT_LENGTH + n)),
        "Idempotency-Key": lambda n: order(api, item, new_buyer(), key="k" * (limits.MAX_KEY_LENGTH + n)),
        "wait": lambda n: api.get(f"/api/orders/{declined['orderSn']}?wait={limits.MAX_WAIT_SECONDS + n}"),
        "amount": lambda n: api.post("/api/users/rich/top-ups", json={"amount": str(limits.MAX_AMOUNT + n * CENT)}),
        "name": lambda n: put(name="é" * (limits.MAX_TEXT_LENGTH + n)),
        "stock": lambda n: put(stock=limits.MAX_STOCK + n),
        "id": lambda n: put(limits.MAX_ID + n),
        "price": lambda n: put(price=str(limits.MAX_AMOUNT + n * CENT)),
    }
    for field, attempt in attempts.items():
        assert attempt(0).is_success, field
        refused = attempt(1)
        assert problem(refused) == (422, "invalid_request")
        assert refused.json()["detail"].startswith(f"{field}: ")
    dearest = shop.place("rich", item, quantity=limits.MAX_QUANTITY)
    assert shop.wait_for_status(dearest["orderSn"], "pay_failed")["amount"] == "9999999999999900.00"


@pytest.mark.parametrize(
    ("path", "allowed"),
    [("/api/orders", "GET, POST"), ("/api/orders/1", "GET"), ("/api/goods/1", "GET, PUT"), ("/api/goods", "GET")],
)
def test_a_wrong_method_is_told_the_right_ones(api, path, allowed):
    refused = api.delete(path)
    assert (problem(refused), refused.headers["Allow"]) == ((405, "method_not_allowed"), allowed)


def test_an_unknown_route_is_a_problem_document(api):
    assert problem(api.get("/api/nothing")) == problem(api.get("/api/")) == (404, "not_found")
