"""Buyers who keep ordering through every fault, and retry as the manual tells them to."""

import itertools
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from decimal import Decimal

import httpx

from tests.failover.support import numbers
from tests.harness import wait_until
from tests.harness.stand_in import sessions_of

BUYERS = 4
PATIENCE_SECONDS = 120


class Sale:
    """Of each three orders, one is kept, one refunded whole and one in part."""

    def __init__(self, shop):
        self.shop, self.stripe = shop, getattr(shop, "stripe", None)
        self.item = shop.put_item(next(numbers), stock=100_000)["id"]
        self.accepted_at = {}  # By order number.
        self.kept = {}  # The money that the shop should hold, for each order whose buyer is done.
        self.closing = threading.Event()
        self.buyers = []

    def wait_for_orders(self, count=2 * BUYERS):
        """Until this many more buyers are done."""
        goal = len(self.kept) + count
        wait_until(lambda: self._raise_failures() or len(self.kept) >= goal, timeout=PATIENCE_SECONDS)

    def buy(self, user):
        if not self.stripe:
            self._post(f"/api/users/{user}/top-ups", {"amount": "100000.00"}, "funds")
        for number in itertools.takewhile(lambda _: not self.closing.is_set(), itertools.count()):
            order_sn = self._post("/api/orders", {"goodsId": self.item, "userId": user}, str(number))["orderSn"]
            assert order_sn not in self.accepted_at
            self.accepted_at[order_sn] = time.monotonic()
            if self.stripe:
                assert self.shop.pay(self._wait_for(order_sn, "status", "awaiting_buyer"))
            self._wait_for(order_sn, "status", "paid")
            route, body, kept = [
                (None, {}, "10.00"),
                ("refund", {}, "0.00"),
                ("adjustments", {"refund": "4.00"}, "6.00"),
            ][number % 3]
            if route:
                self._post(f"/api/orders/{order_sn}/{route}", body, "refund")
                self._wait_for(order_sn, "netAmount", kept)
            self.kept[order_sn] = kept

    def assert_nothing_was_lost_or_doubled(self):
        shop = self.shop
        assert {sn: self._get(sn)["netAmount"] for sn in self.accepted_at} == self.kept
        assert shop.item(self.item)["sold"] == len(self.kept)
        if self.stripe:
            account, held = self.stripe.account, self.stripe.account.held()
            for order_sn, kept in self.kept.items():
                [session] = sessions_of(account, order_sn)
                assert len(account.of_intent("refund", session["payment_intent"])) == (kept != "10.00")
                assert held.get(order_sn, 0) == Decimal(kept) * 100
        shop.assert_balanced()

    def _raise_failures(self):
        for buyer in self.buyers:
            if buyer.done():
                buyer.result()

    def _post(self, path, body, key):
        return self._until_answered(lambda: self.shop.api.post(path, json=body, headers={"Idempotency-Key": key}))

    def _get(self, order_sn):
        return self._until_answered(lambda: self.shop.api.get(f"/api/orders/{order_sn}"))

    def _wait_for(self, order_sn, field, value):
        def reached():
            order = self._get(order_sn)
            return order[field] == value and order

        return wait_until(reached, timeout=PATIENCE_SECONDS, interval=0.2)

    def _until_answered(self, request):
        def answered():
            with suppress(httpx.TransportError):
                return (answer := request()).status_code != 503 and answer

        answer = wait_until(answered, timeout=PATIENCE_SECONDS, interval=0.1)
        assert answer.is_success, answer.text
        return answer.json()


@contextmanager
def sale_in(shop):
    """Checks the outcome when the block ends."""
    sale = Sale(shop)
    with ThreadPoolExecutor(BUYERS) as threads:
        sale.buyers = [threads.submit(sale.buy, f"buyer-{next(numbers)}") for _ in range(BUYERS)]
        try:
            sale.wait_for_orders(BUYERS)
            yield sale
            sale.wait_for_orders()
        finally:
            sale.closing.set()
    for buyer in sale.buyers:
        buyer.result()
    sale.assert_nothing_was_lost_or_doubled()
