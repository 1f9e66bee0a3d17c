"""Carts and adjustments as a shop's back end and a buyer's page meet them."""

import pytest

from tests.acceptance.shop.support import (
    NEW_KEY,
    UNKNOWN_ORDER,
    as_buyer,
    at_once,
    bearer,
    counts,
    new_buyer,
    new_item,
    order,
    ordering,
    outcomes,
    problem,
)
from tests.harness import wait_until

LINE = {"goodsId": 1}


def test_a_cart_is_paid_then_a_size_is_swapped_and_the_shipping_refunded(shop, api):
    small, large, socks = (new_item(shop, price=price, stock=5) for price in ("100.00", "100.00", "7.50"))
    buyer = new_buyer(shop, "200.00")
    body = {"userId": buyer, "lineItems": [{"goodsId": small}, {"goodsId": socks, "quantity": 2}], "shipping": 4.9}
    body |= {
        "shipTo": {"name": "<b>Ann</b>", "country": "DE"},
        "metadata": {"campaign": "=1+1", "gift": "Dear Bo,\r\n\tlove"},
    }
    placed = api.post("/api/orders", json=body).json()
    assert (placed["amount"], placed["shipTo"], placed["metadata"]) == ("119.90", body["shipTo"], body["metadata"])
    shop.wait_for_status(placed["orderSn"], "paid")
    path = f"/api/orders/{placed['orderSn']}/adjustments"
    change = {"refund": "4.90", "note": "Too small.\nCalled twice."}
    change |= {"returns": [{"goodsId": small, "quantity": 1, "restock": True, "replaceWith": large}]}

    assert problem(api.post(path, json=change)) == (422, "invalid_request")
    assert problem(api.post(path, json=change, headers=as_buyer(buyer) | {"Idempotency-Key": "k"})) == (
        403,
        "forbidden",
    )
    replies = at_once([shop.url], [("POST", path, change, "k")] * 5)

    assert {(reply.status, reply.json()["number"]) for reply in replies} == {(202, 1)}
    wait_until(lambda: [each["refundStatus"] for each in api.get(path).json()["items"]] == ["succeeded"])
    [seen] = api.get("/api/orders", params={"goodsId": large}, headers=as_buyer(buyer)).json()["items"]
    assert [each["goodsId"] for each in seen["lineItems"]] == [socks, large]
    assert (seen["status"], seen["refundedAmount"], seen["netAmount"]) == ("paid", "4.90", "115.00")
    assert (counts(shop, small), counts(shop, large)) == ((5, 0, 0), (4, 0, 1))
    moved = {"shipTo": {"line1": "2 New Road", "postalCode": "1010", "country": "AT"}, "metadata": {}}
    assert api.post(path, json=moved, headers={"Idempotency-Key": "moved"}).json()["corrected"] == list(moved)
    assert moved.items() <= shop.order(placed["orderSn"]).items()
    assert problem(api.get(path, headers=as_buyer(buyer))) == (403, "forbidden")
    assert problem(api.get(f"/api/orders/{UNKNOWN_ORDER}/adjustments")) == (404, "order_not_found")


@pytest.mark.parametrize(
    ("body", "field"),
    [
        ({}, "goodsId"),
        ({"lineItems": []}, "lineItems"),
        ({"lineItems": [{"goodsId": id + 1} for id in range(21)]}, "lineItems"),
        ({"lineItems": [LINE, LINE]}, "lineItems"),
        ({"lineItems": [LINE], "quantity": 2}, "lineItems"),
        ({"lineItems": [LINE | {"price": "-0.01"}]}, "lineItems.0.price"),
        ({"lineItems": [LINE], "price": "1.00"}, "lineItems"),
        (LINE | {"early": "yes"}, "early"),
        (LINE | {"metadata": {"a": "\x1b[2J"}}, "metadata.a"),
        (LINE | {"shipTo": {"zip": "1"}}, "shipTo.zip"),
        (LINE | {"shipTo": {"name": "a\0b"}}, "shipTo.name"),
        (LINE | {"metadata": {"a": "é" * 1000}}, "metadata"),
        (LINE | {"metadata": {str(n): "" for n in range(21)}}, "metadata"),
        (LINE | {"metadata": {"a": 1}}, "metadata.a"),
        (LINE | {"shipping": "-1.00"}, "shipping"),
    ],
)
def test_a_malformed_cart_is_refused_by_the_name_of_its_field(api, body, field):
    response = api.post("/api/orders", json={"userId": "ann", **body})

    assert problem(response) == (422, "invalid_request")
    assert response.json()["detail"].startswith(f"{field}: ")


def test_a_buyer_can_neither_set_the_terms_nor_send_a_cart_that_the_shop_did_not_allow(shop, api):
    first, second, token = new_item(shop), new_item(shop), as_buyer(new_buyer())

    def post(**body):
        return api.post("/api/orders", json=body, headers=token)

    for terms in ({"shipping": "0.00"}, {"price": "0.01"}, {"early": True}):
        assert problem(post(goodsId=first, **terms)) == (403, "forbidden")
    assert problem(post(lineItems=[{"goodsId": first, "price": "0.01"}])) == (403, "forbidden")
    assert problem(api.post("/api/entries", json={"goodsId": first, "price": 1}, headers=token)) == (403, "forbidden")
    assert problem(post(lineItems=[{"goodsId": first}, {"goodsId": second}])) == (422, "invalid_request")
    assert post(lineItems=[{"goodsId": first}]).json()["goodsId"] == first


def test_a_buyer_is_held_to_the_countries_that_the_shop_ships_to(shop, strict, private_key):
    def post(path, country, **headers):
        item, buyer = new_item(shop, line="waitlist"), new_buyer()
        body = {"goodsId": item, "userId": buyer, "shipTo": {"line1": "1 Lamp Post", "country": country}}
        return strict.post(path, json=body, headers=headers or as_buyer(buyer, private_key, "RS256", aud="seckill"))

    for path in ("/api/orders", "/api/entries"):
        assert problem(post(path, "Narnia")) == (422, "invalid_request")
        assert post(path, "FR").json()["detail"] == "shipTo.country: must be one of AT, DE"
        assert post(path, "FR", **bearer(NEW_KEY)).status_code == post(path, "DE").status_code == 202


def test_in_a_crowd_at_a_sold_out_item_every_repeat_finds_its_order(shop, api):
    item, buyer = new_item(shop, stock=1), new_buyer()
    order_sn = order(api, item, buyer, key="mine").json()["orderSn"]
    crowd = [ordering(item, buyer, "mine") if n % 20 == 19 else ordering(item, f"late-{n}", "key") for n in range(400)]

    replies = at_once([shop.url], crowd)

    assert outcomes(replies) == {"sold_out": 380, 202: 20}
    assert {reply.json()["orderSn"] for reply in replies if reply.status == 202} == {order_sn}
