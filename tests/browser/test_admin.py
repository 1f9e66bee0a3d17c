import re
import socket
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from playwright.sync_api import expect

from benchmarks import history
from tests.harness import wait_until

DJANGO_THREADS = 8
ZONE = ZoneInfo("Asia/Shanghai")

# The text that lies outside the screen, or outside the box that scrolls around it.
CUT_OFF = """() => [...document.querySelectorAll("#content :is(td, th, h1, h2, p, .readonly)")].filter((each) => {
    const edge = each.closest(".results")?.getBoundingClientRect().right ?? document.documentElement.clientWidth;
    const spills = each.matches(".readonly") && each.scrollWidth > each.clientWidth;
    return !each.closest(".visually-hidden") && (spills || each.getBoundingClientRect().right > edge + 1);
}).map((each) => each.textContent.slice(0, 40))"""


@pytest.fixture(scope="module")
def shop(module_system):
    # With this timeout, only an operator will send anything again.
    system = module_system(reply_timeout_seconds=3600, time_zone=ZONE.key, currency="USD")
    system.put_item(name="Coffee grinder", stock=50)
    return system


@pytest.fixture
def visit(shop, page, log_in):
    log_in(shop)
    return lambda path: page.goto(f"{shop.url}/admin/{path}")


def paid(shop, user, goods_id=1, **fields):
    shop.top_up(user, "10.00")
    return shop.wait_for_status(shop.place(user, goods_id, **fields)["orderSn"], "paid")["orderSn"]


def press(page, *names):
    for name in names:
        with page.expect_navigation():
            page.get_by_role("button", name=name, exact=True).click()


def search(page, term):
    page.locator("#searchbar").fill(term)
    press(page, "Search")
    return page.locator("#result_list tbody tr")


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

    page.locator(".field-see").get_by_role("link", name="messages").click()
    page.wait_for_url(re.compile("localmessage"))
    go(page, "replay")
    expect(page.locator(".messagelist")).to_contain_text("Replay: done for 1 local message")
    shop.wait_for_status(order_sn, "paid")
    page.get_by_role("link", name="timeline").click()
    expect(page.locator("#timeline .outcome")).to_have_text("Paid: 10.00 USD.")
    expect(page.locator("#timeline tbody th")).to_contain_text(["placed", "action", "charged", "settled"])
    assert shop.balance("ann") == "0.00"


def test_an_operator_refunds_an_order_from_its_page_and_exports_the_ledger(shop, page, log_in):
    order_sn = paid(shop, "bob")
    stock = shop.item()["stock"]
    log_in(shop)
    page.goto(f"{shop.url}/admin/orders/order/{order_sn}/change/")
    page.get_by_role("button", name="Refund").click()
    page.get_by_label("Put the units back on sale").check()
    page.get_by_role("button", name="Yes, refund").click()
    expect(page.locator("#timeline")).to_contain_text("Asked to refund 10.00 USD, with restocking.")
    shop.wait_for_status(order_sn, "refunded")
    assert (shop.balance("bob"), shop.item()["stock"]) == ("10.00", stock + 1)

    page.goto(f"{shop.url}/admin/payments/pay/")
    page.get_by_role("link", name="Export").click()
    with page.expect_download() as download:
        page.get_by_role("button", name="Download CSV").click()
    assert f"bob,refund,succeeded,10.00,{order_sn}" in download.value.path().read_text("utf-8-sig")
    shop.assert_balanced()


def test_a_buyers_ledger_has_their_entries_only_with_signs_and_a_running_balance(shop, page, visit):
    shop.top_up("other", "99.00")
    user = str(shop.value("payments", "SELECT max(id) FROM pay"))  # Also the number of another buyer's entry.
    shop.top_up(user, "5.00")
    shop.wait_for_status(shop.place(user)["orderSn"], "pay_failed")
    paid(shop, user)
    visit(f"payments/user/{user}/change/")
    page.locator(".field-see").get_by_role("link", name="ledger").click()
    amounts = ["-10.00 USD", "+10.00 USD", "10.00 USD not moved", "+5.00 USD"]
    expect(page.locator("td.field-signed_amount")).to_have_text(amounts)
    expect(page.locator("td.field-balance_after_shown")).to_have_text(["5.00 USD", "15.00 USD", "5.00 USD", "5.00 USD"])


def test_a_replay_is_explained_and_moves_nothing_in_the_timeline(shop, page, visit):
    shop.top_up("cat", "1.00")
    order_sn = shop.wait_for_status(shop.place("cat")["orderSn"], "pay_failed")["orderSn"]
    shop.top_up("cat", "9.00")
    shop.api.post(f"/api/orders/{order_sn}/pay").raise_for_status()
    shop.wait_for_status(order_sn, "paid")
    unfinished = "SELECT id FROM local_message WHERE business_key = %s AND status NOT IN (2, 3)"
    wait_until(lambda: not shop.sql("orders", unfinished, [order_sn]))
    visit(f"orders/order/{order_sn}/change/")
    expect(page.locator(".row-actions")).to_contain_text("latest request to payments again")
    before = page.locator("#timeline tbody tr").all_inner_texts()

    visit(f"orders/localmessage/?q={order_sn}")
    go(page, "replay")
    expect(page.locator(".messagelist")).to_contain_text("A receiver that has handled it ignores the copy.")
    wait_until(lambda: not shop.sql("orders", unfinished, [order_sn]))
    visit(f"orders/order/{order_sn}/change/")
    after = page.locator("#timeline tbody tr").all_inner_texts()
    assert after[: len(before)] == before
    assert sum("was declined" in row for row in after) == 1
    assert sum("replayed" in row for row in after) == 3


def test_pause_does_not_throw_away_an_edit(shop, page, visit):
    shop.put_item(2, name="Kettel")
    visit("orders/goods/2/change/")
    page.get_by_label("Name:").fill("Kettle")
    page.get_by_role("button", name="Pause").click()
    expect(page.get_by_role("alert")).to_contain_text("your edits below would be lost")
    assert not shop.item(2)["paused"]
    press(page, "Save and continue editing", "Pause")
    assert (shop.item(2)["name"], shop.item(2)["paused"]) == ("Kettle", True)


def test_saving_after_the_browsers_back_button_does_not_undo_a_pause(shop, page, visit):
    shop.put_item(7)
    visit("orders/goods/7/change/")
    press(page, "Pause")
    shop.put_item(7, listed=False, line="waitlist")
    page.go_back()
    page.get_by_label("Name:").fill("Mill")
    press(page, "Save")
    assert [shop.item(7)[name] for name in ("name", "paused", "listed", "line")] == ["Mill", True, False, "waitlist"]


def test_a_raffle_in_six_sizes_is_set_up_on_one_page_and_postponed_with_one_save(shop, page, visit):
    def sizes():
        items = shop.api.get(f"/api/drops/{drop_id}").json()["items"]
        return [(item["name"], item["stock"], item["line"], datetime.fromisoformat(item["startsAt"])) for item in items]

    def expected(day):
        return [
            (f"Runner, EU {size}", size, "raffle", datetime(2040, 1, day, 9, tzinfo=ZONE)) for size in range(40, 46)
        ]

    shop.put_item(1000)  # The sizes get the ids after it, which no other test uses.
    visit("orders/drop/add/")
    drop_id = page.locator("#id_id").input_value()
    for label, value in {"Name": "Runner", "Limit per user": "1", "Price (USD)": "180", "Time to pay": "86400"}.items():
        page.get_by_label(label).fill(value)
    page.get_by_label("Line").select_option("raffle")
    page.locator("#id_starts_at_0").fill("2040-01-01")
    page.locator("#id_starts_at_1").fill("09:00")
    for row, size in enumerate(range(40, 46), 1):
        page.get_by_label(f"Size in row {row}", exact=True).fill(f"EU {size}")
        page.get_by_label(f"Units in row {row}", exact=True).fill(str(size))
    expect(page.locator("#sizes tbody tr:visible")).to_have_count(7)
    press(page, "Save and continue editing")
    assert sizes() == expected(1)

    shop.put_item(1001, name="Runner, EU 40", paused=True)
    page.reload()
    page.locator("#id_starts_at_0").fill("2040-01-08")
    press(page, "Save")
    assert sizes() == expected(8)
    assert (shop.item(1001)["paused"], shop.item(1002)["paused"]) == (True, False)


def fill_moment(page, name, date):
    page.locator(f"#id_{name}_0").fill(date)
    page.locator(f"#id_{name}_1").fill("09:00")


def fill_size(page, size):
    page.get_by_label("Size in row 1", exact=True).fill(size)
    page.get_by_label("Units in row 1", exact=True).fill("5")


def fill_new_raffle(page, name, date="2040-01-01"):
    page.get_by_label("Name").fill(name)
    page.get_by_label("Price (USD)").fill("180")
    page.get_by_label("Line").select_option("raffle")
    fill_moment(page, "starts_at", date)
    fill_size(page, "EU 42")


def go_ahead(page):
    page.get_by_label("Yes, go ahead").check()
    press(page, "Save")


@pytest.fixture
def raffle(shop):
    """A drop in two sizes. Calling it changes the drop through the API, as a colleague might, and gives its answer."""
    drop_id = 5000 + shop.value("orders", "SELECT count(*) FROM drops")
    name = f"Trail {drop_id}"

    def put(**body):
        return shop.api.put(f"/api/drops/{drop_id}", json=body).raise_for_status().json()

    sizes = [{"sku": f"{drop_id}-{size}", "name": f"{name}, EU {size}", "stock": 5} for size in (42, 43)]
    shop.put_item(1100)  # The sizes get the ids after it.
    put(name=name, price="180.00", line="raffle", startsAt="2040-01-01T09:00:00+08:00", sizes=sizes)
    put.page = f"orders/drop/{drop_id}/change/"
    return put


def test_back_and_save_makes_no_second_drop(shop, page, visit, raffle):
    visit("orders/drop/add/")
    fill_new_raffle(page, "Court")
    press(page, "Save")
    page.go_back()
    press(page, "Save")
    expect(page.locator(".errornote")).to_be_visible()
    visit("orders/drop/add/")
    fill_new_raffle(page, "Court")
    press(page, "Save")
    expect(page.locator("#question")).to_contain_text("is already named “Court”")
    assert shop.sql("orders", "SELECT name FROM goods WHERE name LIKE 'Court%%'") == [("Court, EU 42",)]


def test_a_mistyped_year_asks_before_it_calls_a_raffle_off(shop, page, visit, raffle):
    shop.api.post("/api/entries", json={"goodsId": raffle()["items"][0]["id"], "userId": "fan"}).raise_for_status()
    visit(raffle.page)
    fill_moment(page, "ends_at", "2004-01-08")
    press(page, "Save")
    expect(page.locator("#question")).to_contain_text(re.compile("the raffle is called off.*1 entry waits"))
    assert [item["endsAt"] for item in raffle()["items"]] == [None, None]

    go_ahead(page)
    row = page.locator("#result_list tr", has_text=raffle()["name"])
    expect(row).to_contain_text(re.compile("2040-01-01 09:00.*called off"))


def test_a_raffle_that_would_start_in_the_past_asks_first(shop, page, visit):
    visit("orders/drop/add/")
    fill_new_raffle(page, "Late", "2004-01-01")
    press(page, "Save")
    expect(page.locator("#question")).to_contain_text("with no time to enter")
    assert shop.sql("orders", "SELECT FROM drops WHERE name = 'Late'") == []


def test_a_stale_page_asks_before_it_reopens_a_raffle_or_overwrites_a_price(page, visit, raffle):
    visit(raffle.page)
    raffle(callOff=True, price="190.00")
    fill_moment(page, "ends_at", "2040-01-08")
    page.get_by_label("Price (USD)").fill("170")
    press(page, "Save")
    said = ["someone set “Price” to 190.00", "someone set “Ends at”", "was called off, and is opened again"]
    expect(page.locator("#question li")).to_contain_text(said)
    assert {(item["calledOff"], item["price"]) for item in raffle()["items"]} == {(True, "190.00")}
    go_ahead(page)
    assert {(item["calledOff"], item["price"]) for item in raffle()["items"]} == {(False, "170.00")}


def test_a_new_size_takes_the_drops_terms_and_its_new_name_and_is_added_once(page, visit, raffle):
    raffle(sizes=[{"id": raffle()["items"][0]["id"], "price": "150.00", "paused": True}])
    visit(raffle.page)
    page.get_by_label("Name").fill("Racer")
    fill_size(page, "EU 44")
    press(page, "Save and continue editing")
    fill_size(page, "EU 42")
    press(page, "Save")
    expect(page.locator(".errorlist")).to_contain_text("already has “Racer, EU 42”")
    assert [(item["name"], item["price"], item["paused"]) for item in raffle()["items"]] == [
        ("Racer, EU 42", "150.00", True),
        ("Racer, EU 43", "180.00", False),
        ("Racer, EU 44", "180.00", False),
    ]


def test_a_double_click_swaps_and_refunds_once(shop, page, visit):
    shop.put_item(8, name="Shirt S", price="6.00", shipping="4.00")
    shop.put_item(9, name="Shirt M")
    order_sn = paid(shop, "gus", 8, shipTo={"name": "Gus <b>Berg</b>", "city": "Malmö"})
    visit("")
    page.get_by_label("Find a buyer or an order").fill(order_sn[-8:])
    page.keyboard.press("Enter")
    page.get_by_role("region", name="Orders").get_by_role("link", name=order_sn).click()
    expect(page.locator(".field-address")).to_contain_text("name: Gus <b>Berg</b>")
    page.get_by_label("Units of 8: Shirt S that come back").fill("1")
    page.get_by_label("Swap 8: Shirt S for").select_option("9")
    page.get_by_label("Refund:").fill("4.00")
    press(page, "Review the adjustment")
    page.get_by_role("button", name="Yes, adjust").dblclick()

    expect(page.locator("#line-items tbody th")).to_have_text(["9: Shirt M"])
    page.wait_for_load_state()
    expect(page.locator(".messagelist")).to_be_in_viewport()
    expect(page.locator("#adjust")).to_contain_text("6.00 USD is left to refund.")
    expect(page.locator("#timeline")).to_contain_text("adjustment 1, by operator: Swap 1 of item 8 (Shirt S)")
    wait_until(lambda: shop.balance("gus") == "4.00")
    assert len(shop.api.get(f"/api/orders/{order_sn}/adjustments").json()["items"]) == 1


def test_a_phone_shows_the_filters_above_the_list(shop, page, visit):
    paid(shop, "hal")
    page.set_viewport_size({"width": 390, "height": 800})
    visit("orders/order/")
    status = page.locator("#changelist-filter summary", has_text="By status")
    expect(status).to_be_in_viewport()
    status.click()
    page.locator("#changelist-filter").get_by_role("link", name="paid", exact=True).click()
    page.wait_for_url(re.compile("status__exact=1"))


def test_a_start_is_typed_and_shown_in_the_shops_time_zone(shop, page, visit):
    shop.put_item(33)
    start = (datetime.now(ZONE) + timedelta(hours=2, minutes=30)).replace(microsecond=0)
    visit("orders/goods/33/change/")
    expect(page.locator(".field-starts_at")).to_contain_text("Starts at (Asia/Shanghai)")
    page.locator("#id_starts_at_0").fill(f"{start:%F}")
    page.locator("#id_starts_at_1").fill(f"{start:%T}")
    press(page, "Save")
    assert datetime.fromisoformat(shop.item(33)["startsAt"]) == start
    row = search(page, "33")
    expect(row).to_contain_text(f"{start:%F %T} CST")
    expect(row).to_contain_text(re.compile(r"starts in 2 h [23]\d min"))


def test_a_second_refund_and_a_late_restock_say_what_really_happened(shop, page, visit):
    shop.put_item(4)
    order_sn = paid(shop, "dan", 4)
    shop.api.post(f"/api/orders/{order_sn}/refund", json={}).raise_for_status()
    shop.wait_for_status(order_sn, "refunded")
    visit(f"orders/order/?q={order_sn}")
    go(page, "refund")
    page.get_by_label("Put the units back on sale").check()
    press(page, "Yes, refund")
    expect(page.locator(".messagelist")).to_contain_text(
        "A refund without restocking came first, and that stands. No stock was changed now"
    )

    shop.put_item(4, endsAt=datetime.now(UTC).isoformat())
    visit("orders/goods/4/change/")
    press(page, "Restock")
    page.get_by_label("Quantity").fill("5")
    press(page, "Yes, restock")
    expect(page.locator(".messagelist")).to_contain_text("to 14 in stock. None is on sale now (ended).")
    page.locator(".field-see").get_by_role("link", name="movements").click()
    expect(page.locator("td.field-by")).to_have_text(["operator", "the API, or not recorded"])


def test_searches_find_log_entries_by_user_and_item_buyers_by_name_and_orders_by_reference(shop, page, visit):
    shop.put_item(55)
    order_sn = paid(shop, "u-81", 55, reference="cart 9")
    shop.sql("payments", "UPDATE users SET name = 'Eve Example' WHERE id = 'u-81'")
    visit("orders/order/")
    expect(search(page, "cart 9").locator("th")).to_have_text([order_sn])
    go(page, "replay")
    expect(page.locator(".messagelist")).to_contain_text("done for 1 order")
    visit("admin/logentry/")
    for term in ("u-81", "55"):
        expect(search(page, term).locator(".field-row")).to_have_text([order_sn])
    visit("payments/user/")
    expect(search(page, "eve ex").locator("th")).to_have_text(["u-81"])


def test_staff_who_may_only_view_orders_get_names_and_no_dead_link(shop, page, visit):
    order_sn = paid(shop, "fay")
    only_view_orders = """
        UPDATE auth_user SET is_superuser = false;
        INSERT INTO auth_user_user_permissions (user_id, permission_id)
        SELECT auth_user.id, auth_permission.id FROM auth_user, auth_permission WHERE codename = 'view_order'
    """
    shop.sql("orders", only_view_orders)
    try:
        links = set()
        for path in ("", "orders/order/?q=fay", f"orders/order/{order_sn}/change/"):
            visit(path)
            expect(page.locator("#content")).to_contain_text("1: Coffee grinder")
            links |= set(page.locator("a[href^='/admin/']").evaluate_all("links => links.map(link => link.href)"))
        assert f"{shop.url}/admin/orders/order/{order_sn}/history/" in links
        assert [link for link in links if not page.request.get(link).ok] == []
        assert visit("payments/pay/").status == 403
        expect(page.locator(".errornote")).to_contain_text("You do not have the permission")
    finally:
        shop.sql("orders", "UPDATE auth_user SET is_superuser = true")


@pytest.mark.parametrize("width", [390, 1280])
def test_nothing_is_off_the_screen_with_long_ids_and_names(shop, page, visit, width):
    shop.api.put("/api/drops/6", json={"name": "D" * 200}).raise_for_status()
    shop.put_item(6, name="W" * 200, sku="S" * 200, price="999999.99", dropId=6)
    user = str(width).ljust(255, "m")
    shop.top_up(user, "999999.99")
    long_texts = {"reference": "r" * 200, "shipTo": {"line1": "a" * 200}, "metadata": {"k" * 200: "v" * 200}}
    order_sn = shop.wait_for_status(shop.place(user, 6, **long_texts)["orderSn"], "paid")["orderSn"]
    page.set_viewport_size({"width": width, "height": 800})
    lists = ["orders/order/", "orders/goods/", "orders/localmessage/", "payments/user/", "payments/pay/"]
    for path in ("", f"orders/order/{order_sn}/change/", "orders/drop/6/change/", f"search/?q={user}", *lists):
        visit(path)
        assert page.evaluate(CUT_OFF) == [], path
        assert width == 390 or not page.locator(".as-blocks").count(), path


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
