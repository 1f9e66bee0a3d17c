from datetime import datetime

import openpyxl
import pytest
from playwright.sync_api import expect

CHINESE = "编号,name,price,stock,限购,开始时间,颜色\r\n602,保温杯,59.90,100,1,2040/3/1 9:00,红\r\n"


@pytest.fixture(scope="module")
def shop(module_system):
    return module_system(roles=["web"], time_zone="Asia/Shanghai", currency="CNY")


def choose_file(page, content):
    page.get_by_label("File:").set_input_files({"name": "spring.csv", "mimeType": "text/csv", "buffer": content})


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def fits_its_window(page):
    return page.evaluate("document.documentElement.scrollWidth <= innerWidth")


@pytest.mark.parametrize("width", [390, 1280])
def test_a_file_is_chosen_once_then_matched_checked_and_imported(shop, page, log_in, width, tmp_path):
    log_in(shop)
    page.set_viewport_size({"width": width, "height": 800})
    page.goto(f"{shop.url}/admin/import/goods/")
    choose_file(page, CHINESE.replace("602", str(width)).encode("gbk"))
    expect(page.get_by_role("alert")).to_contain_text("not UTF-8 text. Choose its language")

    page.get_by_label("Encoding:").select_option("gb18030")
    expect(page.locator("#matching")).to_contain_text("保温杯")
    expect(page.locator(".undecided")).to_have_count(4)
    expect(page.get_by_role("button", name="Import")).to_have_count(0)
    page.screenshot(path=tmp_path / "matching.png", full_page=True)
    for heading, column in {"编号": "id", "限购": "limit_per_user", "开始时间": "starts_at", "颜色": "-"}.items():
        page.get_by_label(heading).select_option(column)
    press(page, "Preview")
    expect(page.locator("#rows")).to_contain_text("2040-03-01 09:00:00+08:00")
    expect(page.locator("#result")).to_contain_text(f"Not started: {width}")
    page.screenshot(path=tmp_path / "result.png", full_page=True)
    assert fits_its_window(page)
    start = page.locator('[data-column="starts_at"]').bounding_box()
    assert start["x"] + start["width"] <= width

    page.get_by_label("限购").select_option("max_unpaid_orders")
    expect(page.locator("#result")).to_have_count(0)
    page.get_by_label("限购").select_option("limit_per_user")
    press(page, "Preview")
    expect(page.locator("#rows")).to_be_visible()
    corrected = f"开始时间,颜色,编号,name,price,stock,限购\r\n2040/3/1 9:00,红,{width},保温杯,49.90,100,1\r\n"
    choose_file(page, corrected.encode("gbk"))
    expect(page.locator("#rows")).to_contain_text("49.90")  # With no matching again, though the columns have moved.
    assert shop.api.get(f"/api/goods/{width}").status_code == 404
    press(page, "Import")
    expect(page.locator(".messagelist")).to_contain_text("1 created")
    item = shop.item(width)
    assert (item["name"], item["limitPerUser"]) == ("保温杯", 1)
    assert datetime.fromisoformat(item["startsAt"]) == datetime.fromisoformat("2040-03-01T01:00Z")


def test_importing_again_shows_old_and_new_first_and_leaves_history(shop, page, log_in, tmp_path):
    shop.put_item(7, name="Lamp", price="50.00", paused=True)
    log_in(shop)
    page.set_viewport_size({"width": 390, "height": 800})
    page.goto(f"{shop.url}/admin/import/goods/")
    with page.expect_download() as template:
        page.get_by_role("link", name="CSV").click()
    assert template.value.path().read_text("utf-8-sig").startswith("id,name,price,stock,limit_per_user,")
    choose_file(page, "id,name,price,stock,paused\n7,Lamp,¥5.00,10,\n".encode())
    expect(page.locator("#changes tbody td")).to_have_text(["7", "price", "50.00", "5.00", "7", "paused", "yes", "no"])
    page.screenshot(path=tmp_path / "changes.png", full_page=True)

    shop.put_item(7, name="Lamp", price="60.00")
    press(page, "Import")
    expect(page.get_by_role("alert")).to_contain_text("not the changes that you were shown")
    assert shop.item(7)["price"] == "60.00"
    press(page, "Import")
    expect(page.locator(".messagelist")).to_contain_text("1 changed")
    page.goto(f"{shop.url}/admin/orders/goods/7/history/")
    expect(page.locator("#change-history")).to_contain_text("price from 60.00 to 5.00; paused from yes to no")


def test_a_shops_export_needs_no_matching_and_opens_only_if_asked(shop, page, log_in, tmp_path):
    log_in(shop)
    page.goto(f"{shop.url}/admin/import/goods/")
    choose_file(page, b"ID,Type,SKU,Name,Published,Stock,Regular price,Weight (kg)\n8,simple,BOWL,Bowl,1,3,12,2\n")
    expect(page.locator("#result")).to_contain_text("Paused: 8")
    page.screenshot(path=tmp_path / "shop.png", full_page=True)
    page.get_by_label("Open new items at once").check()
    press(page, "Preview")
    expect(page.locator("#on-sale")).to_contain_text("Bowl")
    press(page, "Import")
    expect(page.locator(".messagelist")).to_contain_text("Open for sale now: 8")


def test_a_date_with_an_offset_is_that_zones_midnight_and_today_downloads_a_workbook(shop, page, log_in, tmp_path):
    shop.top_up("007", "25.00")
    log_in(shop)
    page.set_viewport_size({"width": 390, "height": 800})
    page.goto(f"{shop.url}/admin/payments/pay/export/")
    page.get_by_label("From:").fill("2026-12-26+08:00")
    press(page, "Show totals")
    expect(page.locator("#totals")).to_contain_text("from 2026-12-26 00:00:00 Asia/Shanghai")
    page.screenshot(path=tmp_path / "export.png", full_page=True)
    assert fits_its_window(page)

    press(page, "Today")
    expect(page.get_by_label("From:")).to_have_value("today")
    page.get_by_label("From:").fill("yesterday")  # Midnight may have passed since the top-up.
    with page.expect_download() as download:
        press(page, "Download xlsx")
    assert download.value.suggested_filename.startswith("payments-from-")
    download.value.save_as(file := tmp_path / download.value.suggested_filename)
    assert list(openpyxl.load_workbook(file).active.values)[1][2:6] == ("007", "top_up", "succeeded", 25)
