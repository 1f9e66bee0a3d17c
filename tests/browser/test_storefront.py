"""examples/storefront in Chromium, against every role and the stand-in for Stripe.

Buyers have a window of 390 px and use only the keyboard, unless a test is about the mouse.
"""

import itertools
import runpy
import subprocess
import threading
from datetime import UTC, datetime, timedelta
from pathlib import Path
from uuid import uuid4

import pytest
from playwright.sync_api import expect

from sandbox.embedded.ports import free_port
from sandbox.stripe_stand_in import cards
from tests.browser.conftest import WAIT_MS
from tests.harness import wait_until
from tests.listeners import EventReceiver

SHOP = Path(__file__).parents[2] / "examples" / "storefront" / "shop.py"
SECRET = "a-secret-that-signs-the-storefronts-tokens"
SOCKS = 1
ADDRESS = {
    "Name": "Ann <b>Quillfeather</b>",
    "E-mail": "quillfeather@example.com",
    "Address": "Zwiebelgasse 7",
    "Postal code": "D-79098",
    "City": "Freiburg",
}
PHONE = {"width": 390, "height": 800}

expect.set_options(timeout=WAIT_MS)
_drop_ids = itertools.count(100, 100)


def in_seconds(seconds):
    return (datetime.now(UTC) + timedelta(seconds=seconds)).isoformat()


@pytest.fixture(scope="module")
def receiver():
    with EventReceiver() as listening:
        yield listening


@pytest.fixture(scope="module")
def shop(module_system, receiver):
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    system = module_system(
        cards=True,
        jwt_secret=SECRET,
        cors_origins=url,
        checkout_return_url=f"{url}/?order={{orderSn}}",
        buyer_max_line_items=2,
        ship_to_countries="DE",
        order_events="true",
        webhook_url=receiver.url,
        webhook_secret=receiver.secret,
    )
    system.storefront = url
    system.put_item(SOCKS, name="Socks", price="12.00", shipping="2.90", stock=100)
    system.on_sale = {"drops": [new_drop(system, name="Current")], "extras": [SOCKS], "countries": ["DE"]}
    with runpy.run_path(str(SHOP))["server"](port, system.url, SECRET, system.on_sale) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,)).start()
        yield system
        server.shutdown()


def new_drop(shop, name="Runner", limit=1, stock=1, **terms):
    """Its sizes have the ids drop + 41 and drop + 42."""
    drop = next(_drop_ids)
    sizes = [{"id": drop + size, "name": f"{name}, EU {size}", "stock": stock} for size in (41, 42)]
    body = {"name": name, "limitPerUser": limit, "price": "100.00", "sizes": sizes, **terms}
    shop.api.put(f"/api/drops/{drop}", json=body).raise_for_status()
    return drop


def new_raffle(shop, **terms):
    return new_drop(shop, line="raffle", startsAt=in_seconds(3600), **terms)


def change(shop, goods_id, **terms):
    shop.api.put(f"/api/goods/{goods_id}", json=terms).raise_for_status()


def orders_of(shop, goods_id):
    return shop.api.get(f"/api/orders?goodsId={goods_id}").json()["items"]


class Buyer:
    """A tab, which keeps the buyer that it began with."""

    def __init__(self, tab):
        self.tab = tab

    def tab_to(self, control):
        self.tab.bring_to_front()
        expect(control).to_be_enabled()
        for _ in range(30):
            if control.evaluate("control => control === document.activeElement"):
                return
            self.tab.keyboard.press("Tab")
        pytest.fail(f"The keyboard does not reach {control}")

    def press(self, name):
        self.tab_to(self.tab.get_by_role("button", name=name))
        self.tab.keyboard.press("Enter")

    def choose_the_other_size(self):
        self.tab_to(self.tab.locator("[name=size]:checked"))
        self.tab.keyboard.press("ArrowRight")

    def sees(self, where, *texts):
        self.tab.bring_to_front()
        for text in texts:
            expect(self.tab.locator(f"#{where}")).to_contain_text(text)
        assert self.tab.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]

    def sees_no_trouble(self):
        expect(self.tab.locator("#trouble")).to_be_empty()

    def pay(self, address=None):
        self.press("Go to checkout")
        self.tab.wait_for_url(lambda url: "drop=" not in url)
        for label, text in (address or {}).items():
            self.tab.get_by_label(label, exact=True).fill(text)
        self.press("Pay")
        self.sees("yours", "It's yours")

    def save_card(self, number, button="Save a card"):
        self.press(button)
        self.tab.get_by_label("Card number").fill(number)
        self.press("Save card")
        self.sees("offer", f"ending in {number[-4:]}")

    def fill_in_address(self):
        for label in ("Name", "Address", "Postal code", "City"):
            self.tab.get_by_role("textbox", name=label).fill("somewhere")

    def check_draw(self):
        if not self.tab.locator("#seed").is_visible():
            self.tab_to(self.tab.get_by_text("Is the draw fair?"))
            self.tab.keyboard.press("Enter")
        self.press("Check the draw")


@pytest.fixture
def buyer(shop, page):
    errors = []

    def open_tab(drop, before_loading=lambda tab: None, remembered=False):
        if not remembered:
            page.context.clear_cookies(name="guest")
        tab = page.context.new_page()
        tab.on("pageerror", lambda error: errors.append(error))
        tab.set_viewport_size(PHONE)
        before_loading(tab)
        tab.goto(f"{shop.storefront}/?drop={drop}")
        expect(tab.locator("#buyer")).not_to_be_empty()
        return Buyer(tab)

    yield open_tab
    assert errors == []


def test_a_winner_pays_a_loser_is_told_and_anyone_can_check_the_draw(shop, buyer):
    drop = new_raffle(shop)
    entrants = {}
    for entrant in [buyer(drop) for _ in range(3)]:
        entrant.press("Enter the raffle")
        entrant.sees("yours", "You're in the draw", "59:")
        entrant.sees("commitment", shop.item(drop + 41)["drawCommitment"])
        entrants[entrant.tab.locator("#entry").text_content()] = entrant

    change(shop, drop + 41, startsAt=in_seconds(0.2))
    drawn = wait_until(lambda: shop.api.get(f"/api/goods/{drop + 41}/draw").json().get("items"))
    leaver, second, last = (entrants[entry_id] for entry_id in drawn)
    second.sees("yours", "You did not win", "You're next in line")
    leaver.sees("yours", "You won")
    leaver.press("Give it up")
    leaver.sees("yours", "Your order was cancelled", "You were not charged")
    second.sees("yours", "You won")
    second.pay()
    change(shop, drop + 41, endsAt=in_seconds(0.2))
    last.sees("yours", "You did not win", "The sale has ended")

    last.sees("entries-hash", shop.item(drop + 41)["entriesHash"])
    last.check_draw()
    last.sees("verdict", "The draw checks out. Entries in it: 3. Yours is number 3.")
    for forged, fault in (drawn[::-1], "not in the drawn order"), (drawn[1:], "do not match the list's hash"):
        answer = {"json": {"items": forged, "nextCursor": None}, "headers": {"Access-Control-Allow-Origin": "*"}}
        last.tab.route("**/draw?*", lambda route, _, answer=answer: route.fulfill(**answer))
        last.check_draw()
        last.sees("verdict", fault)
    shop.assert_balanced()


def test_saved_cards_are_charged_as_told_a_shared_one_is_refused_and_a_declined_winner_keeps_the_pair(shop, buyer):
    drop = new_raffle(shop, stock=2, shipping="4.90", requiresCard=True)
    ann, bob = buyer(drop), buyer(drop)
    for entrant in (ann, bob):
        entrant.sees("offer", "First save a card", "If you win", "we charge $104.90 to your card at once")
        entrant.choose_the_other_size()
        entrant.save_card(cards.PAYS)
        entrant.fill_in_address()
        entrant.press("Enter the raffle")
        ann.sees("yours", "EU 42", "You're in the draw", "we charge $104.90 to your Visa ending in 4242 at once")
    bob.sees("trouble", "Someone else has already entered with this card")
    bob.save_card(cards.DECLINED_LATER, "Use another card")
    bob.fill_in_address()
    bob.press("Enter the raffle")
    bob.sees("yours", "You're in the draw", "ending in 0341")

    change(shop, drop + 42, startsAt=in_seconds(0.2))
    ann.sees("yours", "It's yours", "Total$104.90")
    bob.sees(
        "yours", "You won, but you still have to pay", "Your bank declined your Visa ending in 0341", "left to pay"
    )
    bob.press("Pay now")
    bob.pay()
    held = shop.stripe.account.held()
    paid = [(held[order["orderSn"]], order["shipTo"]["country"]) for order in orders_of(shop, drop + 42)]
    assert paid == [(10490, "DE")] * 2
    shop.assert_balanced()


def test_a_buyer_who_closes_the_tab_keeps_their_entry_and_staff_find_it_by_its_number(shop, buyer, page, log_in):
    drop = new_raffle(shop)
    ann = buyer(drop)
    ann.press("Enter the raffle")
    ann.sees("yours", "You're in the draw")
    entry_id = ann.tab.locator("#entry").text_content()
    ann.tab.close()

    ann = buyer(drop, remembered=True)
    ann.sees("yours", f"Entry {entry_id[-8:]} for Runner, EU 41", "You're in the draw")
    ann.press("Become another buyer")
    ann.sees("offer", "The raffle is open")
    expect(ann.tab.locator("#yours")).to_be_empty()

    log_in(shop)
    page.get_by_label("Find a buyer or an order").fill(f"Entry {entry_id[-8:]}")
    page.keyboard.press("Enter")
    expect(page.get_by_role("region", name="Entries")).to_contain_text(entry_id)


def test_a_link_to_no_drop_says_so_and_shows_the_current_one(shop, buyer):
    ann = buyer(123)
    ann.sees("trouble", "That link leads to no drop")
    ann.sees("name", "Current")
    ann.tab.goto(shop.storefront)
    ann.sees("offer", "On sale now")
    ann.sees_no_trouble()


def test_a_drop_with_no_listed_item_is_left_out_until_it_has_one(shop, buyer, monkeypatch):
    hidden, shown = new_drop(shop, name="Hidden", listed=False), new_drop(shop, name="Shown")
    monkeypatch.setitem(shop.on_sale, "drops", [hidden, shown])
    ann = buyer(shown)
    ann.sees("offer", "On sale now")
    ann.sees_no_trouble()
    links = ann.tab.locator("#drops a")
    expect(links).to_have_text(["Shown"])

    change(shop, hidden + 41, listed=True)
    expect(links).to_have_text(["Hidden", "Shown"])
    links.first.click()
    ann.sees("name", "Hidden")

    change(shop, hidden + 41, listed=False)
    ann.sees("name", "Shown")
    expect(links).to_have_text(["Shown"])


def test_pressing_twice_never_undoes_the_first_press(shop, buyer):
    raffle = new_raffle(shop)
    by_mouse = buyer(raffle)
    by_mouse.tab.get_by_role("button", name="Enter the raffle").dblclick(delay=100)
    expect(by_mouse.tab.get_by_role("button", name="Withdraw")).to_be_enabled()
    assert shop.item(raffle + 41)["waiting"] == 1

    sale = new_drop(shop, limit=None, stock=5)
    by_keyboard = buyer(sale)
    by_keyboard.press("Buy now")
    by_keyboard.tab.keyboard.press("Enter")
    expect(by_keyboard.tab.get_by_role("button", name="Give it up")).to_be_enabled()
    expect(by_keyboard.tab.get_by_role("heading", name="Reserved")).to_be_focused()
    by_keyboard.tab.keyboard.press("Tab")
    expect(by_keyboard.tab.get_by_role("button", name="Go to checkout")).to_be_focused()
    assert [order["status"] for order in orders_of(shop, sale + 41)] == ["awaiting_buyer"]


def test_a_barred_buyer_is_told_why_and_not_invited_again(shop, buyer):
    ann = buyer(new_raffle(shop))
    ann.press("Enter the raffle")
    ann.sees("yours", "You're in the draw")
    cancel = f"/api/entries/{ann.tab.locator('#entry').text_content()}/cancel"
    shop.api.post(cancel, json={"reason": "One entry for each household.", "bar": True}).raise_for_status()
    ann.sees("yours", "The shop cancelled your entry", "One entry for each household.")
    ann.choose_the_other_size()
    ann.sees("offer", "You cannot enter again")


def test_a_late_buyer_is_told_and_the_next_in_line_gets_the_pair(shop, buyer):
    drop = new_drop(shop, name="<b>Cap</b>", line="waitlist")
    late = buyer(drop)
    late.press("Buy now")
    late.sees("yours", "Reserved", "1 × <b>Cap</b>, EU 41", "left to pay")

    patient = buyer(drop)
    patient.press("Join the line")
    patient.sees("yours", "You're next in line")
    patient.tab.reload()
    patient.press("Withdraw")
    patient.sees("yours", "You withdrew your entry")
    patient.press("Join the line")
    patient.sees("offer", "You have entered")

    shop.sql("orders", "UPDATE orders SET close_at = now() - interval '1 minute' WHERE goods_id = %s", [drop + 41])
    late.sees("yours", "Your time to pay ran out", "You were not charged")
    patient.sees("yours", "It's your turn")


def test_an_order_whose_answers_are_all_lost_shows_and_is_made_once(shop, buyer):
    def lose_answer(route):
        route.fetch()
        route.abort()

    drop = new_drop(shop, limit=None, stock=5)
    ann = buyer(drop)
    ann.sees("offer", "On sale now")
    ann.tab.route(
        "**/api/orders", lambda route: lose_answer(route) if route.request.method == "POST" else route.abort()
    )
    for _ in range(2):
        ann.press("Buy now")
        ann.sees("trouble", "We could not confirm that")
    ann.tab.unroute("**/api/orders")
    ann.sees("yours", "Reserved")
    ann.sees_no_trouble()
    assert len(orders_of(shop, drop + 41)) == 1


def test_an_error_goes_with_its_size_and_only_the_limit_locks_the_others(shop, buyer):
    drop = new_drop(shop, limit=2, stock=2)
    ann = buyer(drop)
    ann.sees("offer", "On sale now")
    stale = {"json": shop.api.get(f"/api/drops/{drop}").json(), "headers": {"Access-Control-Allow-Origin": "*"}}
    ann.tab.route("**/api/drops/*", lambda route: route.fulfill(**stale))
    shop.place("rival", drop + 41, quantity=2)
    ann.press("Buy now")
    ann.sees("trouble", "Runner, EU 41 has just sold out")
    ann.choose_the_other_size()
    ann.sees_no_trouble()

    ann.tab.unroute("**/api/drops/*")
    ann.press("Buy now")
    ann.sees("yours", "EU 42")
    shop.api.post(f"/api/goods/{drop + 41}/restock", json={"quantity": 2}).raise_for_status()
    ann.choose_the_other_size()
    ann.press("Buy now")
    ann.sees("yours", "EU 41")
    ann.sees("offer", "We are holding a size for you", "To choose another, first give up your order above")


def test_a_paid_order_stays_right_when_its_size_is_unlisted_and_an_open_page_learns_of_its_refund(shop, buyer):
    drop = new_drop(shop)
    ann = buyer(drop)
    ann.press("Buy now")
    ann.pay()
    expect(ann.tab.get_by_role("heading", name="It's yours")).to_be_in_viewport()
    change(shop, drop + 41, listed=False)
    ann.tab.reload()
    ann.sees("yours", "It's yours", "1 × Runner, EU 41")
    ann.sees("offer", "You have reached the limit")

    [order] = orders_of(shop, drop + 41)
    shop.api.post(f"/api/orders/{order['orderSn']}/refund").raise_for_status()
    ann.sees("yours", f"Order {order['orderSn'][-8:]}", "Your order was refunded", "$100.00 went back to you")
    ann.sees("offer", "On sale now")


def open_in_admin(shop, page, order_sn):
    """By the short number that the buyer sees."""
    page.bring_to_front()
    page.goto(f"{shop.url}/admin/")
    page.get_by_label("Find a buyer or an order").fill(f"Order {order_sn[-8:]}")
    page.keyboard.press("Enter")
    page.get_by_role("region", name="Orders").get_by_role("link", name=order_sn).click()


def test_one_payment_buys_a_shoe_socks_and_shipping_and_the_address_can_be_erased(shop, receiver, buyer, page, log_in):
    def parts_in(database):
        url = shop.env[f"SECKILL_{database}_DATABASE_URL"]
        dump = subprocess.check_output([shop.servers.postgres.programs / "pg_dump", "--data-only", url], text=True)
        return {part for part in ("Quillfeather", *ADDRESS.values()) if part in dump or part.encode().hex() in dump}

    drop = new_drop(shop, shipping="4.90")
    ann = buyer(drop)
    ann.tab_to(ann.tab.get_by_label("Add Socks for $12.00"))
    ann.tab.keyboard.press("Space")
    ann.sees("offer", "$116.90 in all, with shipping")
    ann.press("Buy now")
    ann.pay(ADDRESS)
    ann.sees("yours", "1 × Runner, EU 41", "1 × Socks", "Shipping$4.90", "Total$116.90")
    [order] = orders_of(shop, drop + 41)
    charges = "SELECT string_agg(amount::text, ' ') FROM pay WHERE xid = %s"
    assert shop.value("payments", charges, [order["orderSn"]]) == order["netAmount"] == "116.90"

    log_in(shop)
    open_in_admin(shop, page, order["orderSn"])
    for part in ADDRESS.values():
        expect(page.locator(".field-address")).to_contain_text(part)
    wait_until(lambda: "Zwiebelgasse" in str(receiver.events))
    assert parts_in("ORDERS") >= set(ADDRESS.values())

    shop.seckill("erase_user", order["userId"])
    assert parts_in("ORDERS") | parts_in("PAYMENTS") == set()
    shop.assert_balanced()


def test_staff_swap_a_size_and_refund_the_shipping_and_the_open_page_shows_both(shop, buyer, page, log_in):
    drop = new_drop(shop, shipping="4.90")
    ann = buyer(drop)
    ann.press("Buy now")
    ann.pay(dict.fromkeys(ADDRESS, "elsewhere"))

    log_in(shop)
    open_in_admin(shop, page, orders_of(shop, drop + 41)[0]["orderSn"])
    item = f"{drop + 41}: Runner, EU 41"
    page.get_by_label(f"Units of {item} that come back").fill("1")
    page.get_by_label(f"Swap {item} for").select_option(str(drop + 42))
    page.get_by_label("Refund:").fill("4.90")
    page.get_by_role("button", name="Review the adjustment").click()
    page.get_by_role("button", name="Yes, adjust").click()

    ann.sees("yours", "It's yours", "We swapped Runner, EU 41 for Runner, EU 42.", "$4.90 went back to you")
    ann.sees("offer", "You have reached the limit")
    shop.assert_balanced()


def test_a_buyer_is_told_of_returns_and_of_each_refund_that_waits_fails_or_arrives(shop, buyer):
    def ask(path, **body):
        headers = {"Idempotency-Key": str(uuid4())}
        shop.api.post(f"/api/orders/{order['orderSn']}/{path}", json=body, headers=headers).raise_for_status()

    def latest_refund_becomes(status):
        account.update_refund(account.of_intent("refund", order["paymentRef"])[-1]["id"], status)

    drop, account = new_drop(shop), shop.stripe.account
    ann = buyer(drop)
    ann.tab.get_by_label("Add Socks").check()
    ann.press("Buy now")
    ann.pay(dict.fromkeys(ADDRESS, "elsewhere"))
    [order] = orders_of(shop, drop + 41)

    ask("adjustments", refund="100.00", returns=[{"goodsId": drop + 41, "quantity": 1}])
    ann.sees("yours", "You returned part of your order", "We took back Runner, EU 41. You keep Socks.")
    ann.sees("yours", "$100.00 went back to you")
    latest_refund_becomes("failed")
    ann.sees("yours", "We could not send $100.00 back to your card", "Owed to you$100.00")

    account.new_refunds = "pending"
    ask("refund")
    ann.sees("yours", "Your refund is under way", "$114.90 is on its way back to you")
    wait_until(lambda: len(account.of_intent("refund", order["paymentRef"])) == 2)
    account.new_refunds = "succeeded"
    latest_refund_becomes("succeeded")
    ann.sees("yours", "Your order was refunded", "$114.90 went back to you")
    latest_refund_becomes("failed")
    ann.sees("yours", "We owe you a refund", "We could not send $114.90 back to your card. We still owe it to you")
    expect(ann.tab.locator("#yours")).not_to_contain_text("went back")

    ask("refund")
    ann.sees("yours", "Your order was refunded", "$114.90 went back to you")
    shop.assert_balanced()


def test_an_outage_is_told_and_ends_by_itself_whenever_it_begins(shop, buyer):
    def cut_off(tab):
        tab.route("**/api/**", lambda route: route.abort())

    ann = buyer(new_drop(shop), before_loading=cut_off)
    for _ in ("while the page loads", "once it is open"):
        ann.sees("trouble", "The shop is not answering")
        ann.tab.unroute("**/api/**")
        ann.sees_no_trouble()
        ann.sees("offer", "On sale now")
        cut_off(ann.tab)
