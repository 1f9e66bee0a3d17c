"""examples/storefront in Chromium, against every role and the stand-in for Stripe."""

import runpy
import threading
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from playwright.sync_api import expect

from sandbox.embedded.ports import free_port
from tests.browser.conftest import WAIT_MS
from tests.harness import wait_until

SHOP = Path(__file__).parents[2] / "examples" / "storefront" / "shop.py"
SECRET = "a-secret-that-signs-the-storefronts-tokens"
RAFFLE, SALE = 1, 2
PHONE = {"width": 375, "height": 800}

expect.set_options(timeout=WAIT_MS)


def in_seconds(seconds):
    return (datetime.now(UTC) + timedelta(seconds=seconds)).isoformat()


@pytest.fixture(scope="module")
def shop(module_system):
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    system = module_system(
        cards=True, jwt_secret=SECRET, cors_origins=url, checkout_return_url=f"{url}/?order={{orderSn}}"
    )
    system.storefront = url
    for drop, name in ((RAFFLE, "Runner"), (SALE, "<b>Cap</b>")):
        system.api.put(f"/api/drops/{drop}", json={"name": name, "limitPerUser": 1}).raise_for_status()
    for size in (41, 42):
        system.put_item(
            size, name=f"Runner, EU {size}", stock=2, dropId=RAFFLE, line="raffle", startsAt=in_seconds(3600)
        )
    system.put_item(50, name="One size", stock=1, dropId=SALE, line="waitlist")
    with runpy.run_path(str(SHOP))["server"](port, system.url, SECRET, [RAFFLE, SALE]) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,)).start()
        yield system
        server.shutdown()


@pytest.fixture
def buyer(shop, page):
    """Opens the storefront in another tab, which makes another buyer."""
    errors = []

    def open_tab(drop):
        tab = page.context.new_page()
        tab.on("pageerror", lambda error: errors.append(error))
        tab.set_viewport_size(PHONE)
        tab.goto(f"{shop.storefront}/?drop={drop}")
        return tab

    yield open_tab
    assert errors == []


def press(tab, name):
    tab.bring_to_front()
    tab.get_by_role("button", name=name).click()


def says(tab, text):
    tab.bring_to_front()
    expect(tab.get_by_role("status")).to_contain_text(text)


def pay(tab):
    press(tab, "Go to checkout")
    press(tab, "Pay 10.00 USD")
    says(tab, "is paid")


def test_a_winner_pays_and_a_loser_is_served_when_another_winner_walks_away(shop, buyer):
    tabs = {}
    for tab in [buyer(RAFFLE) for _ in range(3)]:
        tab.bring_to_front()
        tab.get_by_label("EU 42").check()
        press(tab, "Enter the raffle")
        says(tab, "You're in the draw")
        expect(tab.get_by_role("timer")).to_contain_text("59:")
        tabs[tab.locator("#entry").text_content()] = tab

    shop.api.put("/api/goods/42", json={"startsAt": in_seconds(0.2)}).raise_for_status()
    drawn = wait_until(lambda: shop.api.get("/api/goods/42/draw").json().get("items"))
    winner, leaver, loser = (tabs[entry_id] for entry_id in drawn)

    says(winner, "You won")
    pay(winner)
    says(loser, "You're next in lineYour place is number 3.")
    assert loser.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]

    press(leaver, "Give it up")
    says(leaver, "Your order was closed.")
    says(loser, "You won")
    pay(loser)

    assert [shop.item(42)[count] for count in ("stock", "frozenStock", "sold", "waiting")] == [0, 0, 2, 0]
    shop.assert_balanced()


def test_one_buyer_orders_directly_and_the_next_joins_and_leaves_the_line(shop, buyer):
    first = buyer(SALE)
    press(first, "Buy now")
    says(first, "Reserved")
    expect(first.get_by_role("heading", level=1)).to_have_text("<b>Cap</b>")

    second = buyer(SALE)
    press(second, "Join the line")
    says(second, "You're next in line")
    second.reload()
    press(second, "Leave the line")
    says(second, "Sold out for now")

    assert shop.item(50)["waiting"] == 0
