"""/api/docs, tried as a newcomer tries it: authorize once, and send each example as it stands."""

import pytest
from playwright.sync_api import expect


@pytest.fixture(scope="module")
def shop(module_system):
    return module_system(roles=["web"])


def test_there_is_one_authorize_box_and_the_examples_do_no_harm(shop, page):
    before = shop.put_item(1, name="A real item")
    page.goto(f"{shop.url}/api/docs")
    page.get_by_role("button", name="Authorize", exact=True).click()
    dialog = page.locator(".modal-ux")
    expect(dialog).to_contain_text("SECKILL_SERVICE_KEY")
    dialog.locator("input").fill(shop.service_key)  # Fails if there are two.
    dialog.get_by_role("button", name="Apply credentials").click()
    dialog.get_by_role("button", name="Close").click()

    def execute(operation, times=1):
        block = page.locator(f"#operations-{operation}")
        block.locator(".opblock-summary-control").click()
        block.get_by_role("button", name="Try it out").click()
        for _ in range(times):
            with page.expect_response(lambda response: "/api/" in response.url) as answered:
                block.get_by_role("button", name="Execute").click()
        assert answered.value.ok, answered.value.text()
        return answered.value.json()

    example = execute("goods-put_item")
    assert execute("users-top_up", times=2)["balance"] == "200.00"
    assert execute("orders-place_order")["goodsId"] == example["id"]
    assert len(execute("orders-list_orders")["items"]) == 1
    [public] = shop.api.get("/api/goods", headers={"Authorization": ""}).json()["items"]
    assert public == before | {"serverTime": public["serverTime"]}
