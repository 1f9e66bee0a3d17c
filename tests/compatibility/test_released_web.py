"""A program that built on the released web classes and views."""

import asyncio
from decimal import Decimal
from types import SimpleNamespace

import httpx
from common.web.hot_route import HotRequest, HotRoute
from pydantic import BaseModel

from common.refusals import Code, Refusal
from common.web.front import Front
from common.web.tokens import SHOP
from orders.intake import OrderRequest
from orders.web import goods_routes, hot, order_routes
from payments import routes as user_routes


class Greeting(BaseModel):
    name: str


async def greet(request):
    return {"name": request.argument} if request.argument != "nobody" else Refusal(Code.NOT_FOUND, "Who?")


async def fallback(scope, receive, send):
    await send({"type": "http.response.start", "status": 200, "headers": []})
    await send({"type": "http.response.body", "body": scope["path"].encode() + (await receive())["body"]})


def test_a_front_of_ones_own_serves_its_hot_routes_and_hands_on_the_rest():
    route = HotRoute("GET", "/api/greetings/{name}", greet, Greeting)
    transport = httpx.ASGITransport(Front([route], fallback, []))

    async def ask():
        async with httpx.AsyncClient(transport=transport, base_url="http://shop") as client:
            found, missing = [await client.get(f"/api/greetings/{name}") for name in ("ann", "nobody")]
            return found.json(), missing.status_code, (await client.post("/api/other", content="!")).text

    assert asyncio.run(ask()) == ({"name": "ann"}, 404, "/api/other!")
    route.add_to(document := {"paths": {}, "components": {"schemas": {}}})
    assert "Greeting" in str(document["paths"][route.path]["get"]["responses"][200])


def test_the_released_views_take_their_released_arguments(databases):
    request = SimpleNamespace(auth=SHOP, headers={})
    terms = goods_routes.ItemTerms(name="Lamp", price=Decimal("5.00"), stock=3)
    assert goods_routes.put_item(request, 1, terms).status_code == 201
    assert goods_routes.restock_item(request, 1, goods_routes.Restock(quantity=1))["stock"] == 4
    assert goods_routes.list_items(request, goods_routes.ItemFilter()).items[0]["id"] == 1
    assert asyncio.run(hot.read_item(HotRequest({}, b"", "1", b"")))["name"] == "Lamp"
    [order] = hot.place_orders([OrderRequest(1, "ann")])
    assert order_routes.cancel_order(request, order["orderSn"]).value["status"] == "reversing"
    assert len(order_routes.list_orders(request, order_routes.OrderFilter(userId="ann")).items) == 1
    assert user_routes.top_up(request, "ann", user_routes.TopUp(amount="2")) == user_routes.read_user(request, "ann")
