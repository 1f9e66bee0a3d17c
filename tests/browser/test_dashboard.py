import json
import re

import pytest
from playwright.sync_api import expect

from tests.listeners import dead_port

NAME = "<img src=x onerror=\"throw 'ran'\"> & lamp"
WAIT = {"timeout": 60_000}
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
    expect(page.locator("#verdict")).to_contain_text("Nothing is wrong", **WAIT)
    expect(page.locator("#items tbody th")).to_have_text(NAME)
    expect(page.locator("#items .sold")).to_have_text("0")
    expect(page.locator("#charts .line").first).to_have_attribute("d", LINE_AT_ZERO, **WAIT)

    for user in ["ann"] * 12 + ["nobody"] * 3:
        shop.place(user)
    expect(page.locator("#items tbody td:not(:has(.bar))")).to_have_text(["12", "3", "85"], **WAIT)
    expect(page.locator("#declines")).to_contain_text("user_not_found3", **WAIT)
    expect(page.locator("#figures dl", has_text="Settled / second")).to_contain_text("15 in all", **WAIT)
    expect(page.locator("#charts .line").first).not_to_have_attribute("d", LINE_AT_ZERO, **WAIT)

    shop.stack["payments"].kill()
    expect(page.locator("#verdict")).to_contain_text("nothing consumes order.pay.queue", **WAIT)
    assert all(url.startswith(shop.url) for url in requested)

    shop.sql("orders", "DELETE FROM django_session")
    expect(page.get_by_role("alert")).to_contain_text("you are logged out", **WAIT)


def test_the_lists_stay_within_reach(shop, page, log_in):
    log_in(shop)
    page.get_by_role("navigation", name="Lists").locator(".app-orders caption a").click()
    expect(page.locator("#content-main")).to_contain_text("Items", **WAIT)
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
        expect(page.locator("#items tbody th")).to_have_text(NAME)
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
