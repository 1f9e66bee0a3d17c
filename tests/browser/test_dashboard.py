import json
import re

import psutil
import pytest
from playwright.sync_api import expect

from tests.harness import wait_until
from tests.listeners import dead_port

NAME = "<img src=x onerror=\"throw 'ran'\"> & lamp"
LINE_AT_ZERO = re.compile(r"^(M([\d.]+,100.0 ?)+h0)+$")


@pytest.fixture(scope="module")
def shop(module_system):
    shop = module_system()
    shop.put_item(stock=100, name=NAME)
    shop.top_up("ann", "1000.00")
    return shop


def test_the_dashboard_follows_a_sale_without_reloading(shop, page, log_in):
    requested = []
    page.on("request", lambda request: requested.append(request.url))
    log_in(shop)
    expect(page.locator("#verdict")).to_contain_text("Nothing is wrong")
    expect(page.locator("#items tbody th")).to_have_text(f"1: {NAME} on sale")
    expect(page.locator("#items .sold")).to_have_text("0")
    expect(page.locator("#charts .line").first).to_have_attribute("d", LINE_AT_ZERO)

    link = page.locator("#items").get_by_role("link", name=NAME)
    link.focus()
    for user in ["ann"] * 12 + ["nobody"] * 3:
        shop.place(user)
    expect(page.locator("#items tbody td:not(:has(.bar))")).to_have_text(["12", "3", "85"])
    expect(page.locator("#declines")).to_contain_text("user_not_found3")
    expect(page.locator("#figures dl", has_text="Settled / second")).to_contain_text("15 payments and declines ever")
    expect(page.locator("#charts .line").first).not_to_have_attribute("d", LINE_AT_ZERO)
    expect(link).to_be_focused()

    shop.stack["payments"].kill()
    expect(page.locator("#verdict")).to_contain_text("nothing consumes order.pay.queue")
    assert all(url.startswith(shop.url) for url in requested)

    shop.sql("orders", "DELETE FROM django_session")
    expect(page.get_by_role("alert")).to_contain_text("you are logged out")
    shop.stack.start()


def test_selected_text_does_not_hide_that_a_task_was_switched_off(shop, page, log_in):
    log_in(shop)
    page.get_by_text("Nothing is wrong").dblclick()
    with page.context.new_page() as other:
        other.goto(f"{shop.url}/admin/django_celery_beat/periodictask/")
        other.get_by_role("link", name="Audit").click()
        other.get_by_label("Enabled").uncheck()
        with other.expect_navigation():
            other.get_by_role("button", name="Save", exact=True).click()
    expect(page.locator("#verdict li")).to_contain_text(["switched off under Periodic tasks: Audit"])
    shop.sql("orders", "UPDATE django_celery_beat_periodictask SET enabled = true")


def test_a_frozen_payments_worker_is_named_with_links_to_the_order_and_the_remedy(shop, page, log_in):
    log_in(shop)
    shop.wait_for_status(shop.place("ann")["orderSn"], "paid")
    pool = psutil.Process(shop.stack["payments"].pid).children()
    for child in pool:
        child.suspend()
    try:
        order_sn = shop.place("ann")["orderSn"]
        shop.sql("orders", "UPDATE local_message SET created_time = now() - interval '1 min' WHERE status IN (0, 1, 4)")
        cause = page.locator("#verdict li", has_text="the payments worker is connected to order.pay.queue")
        remedy = cause.get_by_role("link", name="what to do").get_attribute("href")
        page.get_by_role("link", name="stuck orders").click()
        expect(page.locator("#result_list tbody th")).to_have_text([order_sn])
        page.goto(shop.url + remedy)
        expect(page.locator(":target ~ table").first).to_contain_text("it may be frozen")
    finally:
        for child in pool:
            child.resume()
    shop.wait_for_status(order_sn, "paid")


def test_a_message_of_an_unknown_type_is_not_blamed_on_the_broker(shop, page, log_in):
    log_in(shop)
    odd = "INSERT INTO local_message (message_id, business_key, business_type, content) VALUES ('odd', %s, 'odd', '{}')"
    shop.sql("orders", odd, ["01900000-0000-7000-8000-000000000000"])
    cause = "the outbox worker cannot send 1 message: unknown message type 'odd'"
    expect(page.locator("#verdict")).to_contain_text(cause)
    assert "broker" not in page.locator("#verdict").inner_text()
    shop.sql("orders", "DELETE FROM local_message WHERE business_type = 'odd'")


def test_the_busiest_item_is_first_and_an_old_time_to_settle_is_marked(shop, page, log_in):
    for goods_id in range(2, 61):
        shop.put_item(goods_id, stock=30)
    shop.sql("orders", "UPDATE goods SET sold = 1000 WHERE id BETWEEN 2 AND 59")  # In earlier sales.
    for _ in range(30):
        shop.place("ann", 60)
    wait_until(lambda: shop.item(60)["sold"] == 30)
    assert shop.api.post("/api/orders", json={"goodsId": 60, "userId": "ann"}).status_code == 409
    earlier = "UPDATE orders SET created_at = created_at - interval '1 min', paid_at = paid_at - interval '1 min'"
    shop.sql("orders", earlier)
    log_in(shop)
    busiest = page.locator("#items tbody th").first
    expect(busiest).to_contain_text(re.compile(r"^60: Item sold outfirst sold out [-\d: ]+ UTCrefused: 1 sold_out$"))
    expect(page.locator("#figures .stale")).to_contain_text(re.compile("Time to settle.*stale: last paid .* ago"))

    link = page.get_by_role("link", name="60: Item")
    link.focus()
    shop.sql("orders", "UPDATE goods SET frozen_stock = 100 WHERE id = 2")
    expect(busiest).to_contain_text("2: Item")
    expect(link).to_be_focused()  # It has moved down a row.
    shop.sql("orders", "UPDATE goods SET sold = 0, frozen_stock = 0 WHERE id BETWEEN 2 AND 59")


def test_the_lists_stay_within_reach(shop, page, log_in):
    log_in(shop)
    page.get_by_role("navigation", name="Lists").locator(".app-orders caption a").click()
    expect(page.locator("#content-main")).to_contain_text("Items")
    expect(page.locator("#panels")).to_have_count(0)


@pytest.mark.parametrize("silent", [False, pytest.param(True, marks=pytest.mark.long)])
@pytest.mark.parametrize(
    ("server", "setting", "url"),
    [
        ("broker", "SECKILL_BROKER_URL", "amqp://shop:hunter2@127.0.0.1:{}/"),
        ("payments", "SECKILL_PAYMENTS_DATABASE_URL", "postgresql://shop:hunter2@127.0.0.1:{}/payments"),
    ],
)
def test_the_dashboard_renders_without_a_server(shop, page, log_in, server, setting, url, silent):
    log_in(shop)
    with dead_port(silent=silent) as port:
        env = {setting: url.format(port)}
        web = shop.stack.add("web", env=env)
        shop.stack.wait_ready()
        cut_off = shop.stack.urls[-1]
        page.goto(f"{cut_off}/admin/")
        expect(page.locator("#verdict li").first).to_contain_text(f"the {server}")
        expect(page.locator("#verdict li").first).to_contain_text("is unreachable")
        expect(page.locator("#items")).to_contain_text(NAME)
        assert "hunter2" not in page.content()
        assert f'seckill_server_up{{server="{server}"}} 0' in shop.api.get(f"{cut_off}/metrics").text
        assert shop.api.get(f"{cut_off}/readyz").status_code == 200
        assert list(json.loads(shop.seckill("status", "--json", env=env).stdout)["unreachable"]) == [server]
        web.kill()


@pytest.mark.parametrize(("server", "other"), [("orders", "payments"), ("payments", "orders")])
def test_status_works_with_one_database_only(shop, server, other):
    done = shop.seckill("status", env={f"SECKILL_{server.upper()}_DATABASE_URL": ""})
    assert f"Not checked: the {server} database" in done.stdout
    assert f"the {other} database" not in done.stdout
