import re
import socket

import pytest
from playwright.sync_api import expect

from benchmarks import history
from tests.harness import wait_until

DJANGO_THREADS = 8


@pytest.fixture(scope="module")
def shop(module_system):
    system = module_system(reply_timeout_seconds=3600)  # Only an operator will send anything again.
    system.put_item(name="Coffee grinder", stock=50)
    return system


def go(page, action):
    page.locator("#action-toggle").check()
    page.get_by_label("Action:").select_option(action)
    page.get_by_role("button", name="Go").click()


def test_an_operator_finds_a_stuck_order_and_replays_its_message(shop, page, log_in):
    shop.top_up("ann", "10.00")
    shop.stack["payments"].stop()
    order_sn = shop.place("ann")["orderSn"]
    wait_until(lambda: shop.sql("orders", "SELECT id FROM local_message WHERE status = 1"))
    assert len(shop.take("order.pay.queue")) == 1
    shop.stack.start()

    log_in(shop)
    page.goto(f"{shop.url}/admin/orders/order/")
    page.locator("#searchbar").fill("ann")
    page.locator("#searchbar").press("Enter")
    page.wait_for_url(re.compile("q=ann"))
    page.get_by_role("link", name=order_sn).click()
    expect(page.locator("#timeline")).to_contain_text("Waiting for: The payment service to answer its pay request 1")

    page.locator(".field-related").get_by_role("link", name="messages").click()
    page.wait_for_url(re.compile("localmessage"))
    go(page, "replay")
    expect(page.locator(".messagelist")).to_contain_text("Replay: done for 1 local message")
    shop.wait_for_status(order_sn, "paid")
    page.get_by_role("link", name="timeline").click()
    expect(page.locator("#timeline .outcome")).to_have_text("Paid: 10.00.")
    expect(page.locator("#timeline tbody th")).to_contain_text(["placed", "action", "charged", "settled"])
    assert shop.balance("ann") == "0.00"


def test_an_operator_refunds_an_order_from_its_page_and_exports_the_ledger(shop, page, log_in):
    shop.top_up("bob", "10.00")
    order_sn = shop.wait_for_status(shop.place("bob")["orderSn"], "paid")["orderSn"]
    stock = shop.item()["stock"]
    log_in(shop)
    page.goto(f"{shop.url}/admin/orders/order/{order_sn}/change/")
    page.get_by_role("button", name="Refund").click()
    page.get_by_label("Put the units back on sale").check()
    page.get_by_role("button", name="Yes, refund").click()
    expect(page.locator("#timeline")).to_contain_text("Asked to refund 10.00, with restocking.")
    shop.wait_for_status(order_sn, "refunded")
    assert (shop.balance("bob"), shop.item()["stock"]) == ("10.00", stock + 1)

    page.goto(f"{shop.url}/admin/payments/pay/")
    page.get_by_role("link", name="Export").click()
    with page.expect_download() as download:
        page.get_by_role("button", name="Download CSV").click()
    assert f"bob,refund,succeeded,10.00,{order_sn}" in download.value.path().read_text("utf-8-sig")
    shop.assert_balanced()


@pytest.mark.long
def test_abandoned_downloads_leave_the_admin_its_threads(shop, page, log_in):
    history.fill(shop.env, 40_000)
    log_in(shop)
    cookies = "; ".join(f"{cookie['name']}={cookie['value']}" for cookie in page.context.cookies())
    request = f"GET /admin/orders/order/export/?download=1 HTTP/1.1\r\nHost: localhost\r\nCookie: {cookies}\r\n\r\n"
    for _ in range(DJANGO_THREADS + 1):
        with socket.create_connection(("127.0.0.1", shop.stack.port), timeout=60) as connection:
            connection.sendall(request.encode())
            assert connection.recv(12) == b"HTTP/1.1 200"
    assert page.goto(f"{shop.url}/admin/orders/order/").ok
