import pytest
from playwright.sync_api import expect

from tests.harness import wait_until


@pytest.fixture(scope="module")
def shop(module_system):
    return module_system(cards=True)


def test_one_buyer_pays_one_walks_away_and_a_third_gets_that_unit(shop, page):
    def place(user_id):
        return shop.api.post("/api/orders", json={"goodsId": 1, "userId": user_id}).json()

    def order_and_go_to_checkout(user_id):
        # A web process remembers "sold out" for a moment.
        order = wait_until(lambda: "orderSn" in (answer := place(user_id)) and answer)
        order = shop.api.get(f"/api/orders/{order['orderSn']}?wait=30").json()
        assert order["status"] == "awaiting_buyer"
        page.goto(order["paymentUrl"])
        expect(page.get_by_text("1 × Sneakers")).to_be_visible()
        return order["orderSn"]

    def pay_and_come_back(order_sn):
        page.get_by_role("button", name="Pay 99.00 USD").click()
        page.wait_for_url(f"**/returned/{order_sn}")
        page.set_extra_http_headers({"Authorization": f"Bearer {shop.service_key}"})
        page.goto(f"{shop.url}/api/orders/{order_sn}?wait=30&until=final")
        page.set_extra_http_headers({})
        expect(page.locator("body")).to_contain_text('"status":"paid"')

    shop.put_item(name="Sneakers", price="99.00", stock=2)
    first = order_and_go_to_checkout("ann")
    pay_and_come_back(first)

    second = order_and_go_to_checkout("bob")
    assert place("cat")["code"] == "sold_out"
    shop.sql("orders", "UPDATE orders SET close_at = now() - interval '1 minute' WHERE order_sn = %s", [second])
    shop.publish("order.delay.process.queue", {"orderSn": second})  # As its timer would.
    shop.wait_for_status(second, "closed")
    page.get_by_role("button", name="Pay 99.00 USD").click()
    expect(page.get_by_role("heading", name="This checkout has expired")).to_be_visible()

    third = order_and_go_to_checkout("cat")
    pay_and_come_back(third)
    assert shop.stripe.account.held() == {first: 9900, third: 9900}
    shop.assert_balanced()
