"""/api/docs, tried as a newcomer tries it: authorize once, and send each example as it stands."""

import pytest
from playwright.sync_api import expect


@pytest.fixture(scope="module")
def shop(module_system):
    return module_system()


def test_the_first_calls_lead_to_a_paid_order_with_one_authorize_box_and_do_no_harm(shop, page):
    before = shop.put_item(1, name="A real item")
    page.goto(f"{shop.url}/api/docs")
    page.get_by_role("button", name="Authorize", exact=True).click()
    dialog = page.locator(".modal-ux")
    expect(dialog).to_contain_text("SECKILL_SERVICE_KEY")
    dialog.locator("input").fill(shop.service_key)  # Fails if there are two.
    dialog.get_by_role("button", name="Apply credentials").click()
    dialog.get_by_role("button", name="Close").click()

    def execute(step, times=1, **parameters):
        block = page.locator(".opblock").nth(step - 1)
        expect(block).to_contain_text(f"Step {step}: ")
        block.locator(".opblock-summary-control").click()
        block.get_by_role("button", name="Try it out").click()
        for name, value in parameters.items():
            block.get_by_placeholder(name).fill(value)
        for _ in range(times):
            with page.expect_response(lambda response: "/api/" in response.url) as answered:
                block.get_by_role("button", name="Execute").click()
        assert answered.value.ok, answered.value.text()
        return answered.value.json()

    example = execute(1)
    assert execute(2, times=2)["balance"] == "200.00"
    order = execute(3)
    assert order["goodsId"] == example["id"]
    assert execute(4, orderSn=order["orderSn"], wait="30")["status"] == "paid"
    [public] = shop.api.get("/api/goods", headers={"Authorization": ""}).json()["items"]
    assert public == before | {"serverTime": public["serverTime"]}
