"""A shop's own provider, with only the methods that it must have, under the real runner."""

import json
from dataclasses import replace
from decimal import Decimal

import pytest

from orders.settling import changes
from payments.cards import checking
from payments.cards.facts import provider_facts
from payments.cards.runner import Runner
from payments.models import Checkout
from payments.providers import provider
from payments.providers.base import Payment, Provider, Refund, RefundState, Session, SessionState
from tests.harness import wait_until
from tests.integration import by_hand
from tests.integration.by_hand import order, status


class Wallet(Provider):
    """Sends no notifications and lists no changes."""

    def __init__(self):
        self.trades, self.purchases = {}, {}
        self.can_tell = True

    def open(self, purchase, key):
        ref = f"{purchase.order_sn}.{purchase.attempt}"
        self.purchases[ref] = purchase
        self.trades.setdefault(ref, Payment(ref, SessionState.OPEN))
        return Session(ref, f"weixin://wxpay/{ref}")

    def look_up(self, session_ref):
        return self.trades[session_ref]

    def close(self, session_ref):
        if self.can_tell and self.trades[session_ref].state == SessionState.OPEN:
            self.trades[session_ref] = Payment(session_ref, SessionState.CLOSED)
        return self.trades[session_ref]

    def refund(self, payment_ref, amount, key):
        pending = Refund(key, amount, RefundState.PENDING)
        done = replace(pending, state=RefundState.SUCCEEDED)
        self.trades[payment_ref] = replace(self.trades[payment_ref], refunds=[done])
        return [pending]

    def verify(self, body, header):
        return []

    def scan(self, order_sn):
        ref = f"{order_sn}.1"
        self.trades[ref] = Payment(ref, SessionState.PAID, ref, self.purchases[ref].amount, "CNY")


@pytest.fixture
def wallet(shop, settings):
    settings.PAYMENT_PROVIDER, settings.CURRENCY = f"{__name__}.Wallet", "CNY"
    settings.PROVIDER_POLL_SECONDS = 0.1
    provider.cache_clear()
    shop.databases.purge_queues("pay.result.queue")
    by_hand.item(2)
    runner = Runner(provider())
    runner.start()
    yield provider()
    runner.stop()
    shop.databases.purge_queues("pay.result.queue", "order.reverse.queue")


def reaches(shop, order_sn, wanted):
    def step():
        shop.take_requests()
        for body in shop.databases.take("pay.result.queue"):
            results = json.loads(body)
            shop.settle(results if isinstance(results, list) else [results])
        return status(order_sn) == wanted

    wait_until(step)


def test_a_payment_and_a_pending_refund_are_found_by_polling(shop, wallet):
    order_sn = by_hand.place()
    reaches(shop, order_sn, "awaiting_buyer")
    assert order(order_sn)["paymentUrl"].startswith("weixin://")
    wallet.scan(order_sn)
    reaches(shop, order_sn, "paid")
    changes.refund([order_sn])
    reaches(shop, order_sn, "refunded")
    assert shop.ledger(order_sn) == ["charge", "refund"]
    wait_until(lambda: Checkout.objects.get().call is None)


def test_it_takes_a_cart_as_one_purchase_and_passes_the_check(shop, wallet):
    by_hand.item(3, name="Socks", price="6.00", shipping=Decimal("4.90"))
    order_sn = by_hand.place_cart("ann", {2: 1, 3: 2})
    reaches(shop, order_sn, "awaiting_buyer")
    [purchase] = wallet.purchases.values()
    assert (purchase.name, purchase.quantity, purchase.amount) == ("Item, Socks", 1, Decimal("26.90"))
    assert [each.verdict for each in checking.check(wallet)] == ["ok"] * 4 + ["skipped"] * 3


def test_an_order_stays_until_the_provider_can_tell(shop, wallet):
    order_sn = by_hand.place()
    reaches(shop, order_sn, "awaiting_buyer")
    wallet.can_tell = False
    shop.pass_deadline(order_sn)
    wait_until(shop.take_requests)
    wait_until(lambda: Checkout.objects.get().failures)
    assert (shop.ledger(order_sn), provider_facts().waiting["close"]) == ([], 1)
    wallet.scan(order_sn)
    reaches(shop, order_sn, "paid")


def test_an_answer_that_cannot_be_stored_holds_up_no_other(shop, wallet):
    broken, sound = by_hand.place(goods_id=2), by_hand.place("bob", 2)
    for order_sn in (broken, sound):
        reaches(shop, order_sn, "awaiting_buyer")
    wallet.trades[f"{broken}.1"] = Payment(f"{broken}.1", SessionState.PAID)
    wallet.scan(sound)
    reaches(shop, sound, "paid")
    assert "needs the payment's ref" in wait_until(lambda: Checkout.objects.get(order_sn=broken).last_error)
    assert shop.ledger(broken) == []
