"""Random histories of a card sale, over both services and the stand-in, with records lost, repeated and reordered."""

from collections import Counter
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest
from hypothesis import event
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from common.messaging.records import encode
from operations.audit import orders_side
from orders import catalog, changes, intake
from orders.documents import read_orders
from orders.models import Adjustment, Order
from payments import notifications, tasks
from payments.cards import requests
from payments.models import Checkout
from payments.providers import provider
from sandbox.stripe_stand_in.account import ApiError
from tests.harness.in_process import empty_tables
from tests.integration import by_hand
from tests.integration.by_hand import order_for
from tests.integration.cards.shop import RECEIVERS, Shop
from tests.integration.test_any_history import picks, run_histories

STOCK = 5


class Unreliable(Shop):
    """Requests and results wait in `in_flight` until the history says what becomes of them."""

    def __init__(self, databases, stripe):
        super().__init__(databases, stripe)
        self.in_flight = []
        self.reliable = False

    def settle(self, results):
        if self.reliable:
            return super().settle(results)
        self.in_flight += [("result", encode(result)) for result in results]
        return results

    def receive(self, kind, body):
        if kind in RECEIVERS:
            self.deliver((kind, body))
        else:
            by_hand.deliver(kind, body)


class CardSale(RuleBasedStateMachine):
    def __init__(self, databases, stripe):
        super().__init__()
        empty_tables(databases)
        databases.purge_queues("order.reverse.queue")
        stripe.account.objects.clear()
        stripe.account.new_refunds = "succeeded"
        self.shop, self.account = Unreliable(databases, stripe), stripe.account
        catalog.restock(1, STOCK - 1)
        self.orders = {}
        self.delivered = []
        self.order(2)
        self.let_all_work()
        self.buyer(0, "pays")
        self.let_all_work()

    @rule(count=st.integers(1, 2))
    def order(self, count):
        placed = intake.place_orders([order_for(1, "ann")] * count)
        self.orders |= {order["orderSn"]: order for order in placed if isinstance(order, dict)}

    @rule(pick=picks, change=st.sampled_from([changes.pay_again, changes.cancel, changes.refund]))
    def ask(self, pick, change):
        change([_one_of(self.orders, pick)])

    @rule(pick=picks)
    def pass_the_deadline(self, pick):
        self.shop.pass_deadline(_one_of(self.orders, pick))

    @rule(pick=picks, what=st.sampled_from(["pays", "pays", "pays", "pays late", "lets it expire"]))
    def buyer(self, pick, what):
        sessions = [
            id for id, session in self.account.objects["checkout.session"].items() if not session["payment_intent"]
        ]
        if sessions:
            with suppress(ApiError):
                if what == "lets it expire":
                    self.account.expire(_one_of(sessions, pick))
                else:
                    self.account.pay(_one_of(sessions, pick), even_if_expired=what == "pays late")

    @precondition(lambda self: self.account.objects["payment_intent"])
    @rule(pick=picks, cents=st.sampled_from([None, 250]))
    def refund_at_the_provider(self, pick, cents):
        with suppress(ApiError):
            self.account.refund(_one_of(self.account.objects["payment_intent"], pick), cents)

    @rule(pick=picks, amount=st.sampled_from(["2.50", "7.50"]), outside=st.sampled_from([False, False, True]))
    def adjust(self, pick, amount, outside):
        by_hand.adjust(_one_of(self.orders, pick), amount, paid_outside=outside)

    @precondition(lambda self: self.account.objects["payment_intent"])
    @rule(pick=picks, verdict=st.sampled_from(["won", "lost"]))
    def open_or_decide_a_dispute(self, pick, verdict):
        intent = _one_of(self.account.objects["payment_intent"], pick)
        if not (disputes := self.account.of_intent("dispute", intent)):
            self.account.dispute(intent)
        elif disputes[0]["status"] != "won":
            self.account.close_dispute(disputes[0]["id"], verdict)

    @precondition(lambda self: self.account.objects["refund"])
    @rule(pick=picks)
    def fail_a_refund_that_had_succeeded(self, pick):
        self.account.update_refund(_one_of(self.account.objects["refund"], pick), "failed")

    @rule(status=st.sampled_from(["succeeded", "pending", "failed"]))
    def let_new_refunds_be(self, status):
        self.account.new_refunds = status

    @rule(stored=st.booleans())
    def call_the_provider(self, stored):
        self.shop.call() if stored else self.shop.make_calls()  # Or the worker dies with the answers.

    @rule()
    def hear_from_the_provider(self):
        notifications.keep(list(provider().changes(datetime.now(UTC) - timedelta(hours=1))))

    @rule()
    def resend(self):
        by_hand.give_up_waiting_for_replies()

    @precondition(lambda self: self.shop.in_flight)
    @rule(pick=picks, lost=st.booleans())
    def deliver_or_lose_one(self, pick, lost):
        self.delivered.append(self.shop.in_flight.pop(pick % len(self.shop.in_flight)))
        if not lost:
            self.shop.receive(*self.delivered[-1])

    @precondition(lambda self: self.delivered)
    @rule(pick=picks)
    def repeat(self, pick):
        self.shop.receive(*_one_of(self.delivered, pick))

    @rule()
    def let_all_work(self):
        self.hear_from_the_provider()
        for _ in range(2):
            self.shop.call()
            self.shop.settle(self.shop.take_results())
            self.shop.in_flight += by_hand.send()
            while self.shop.in_flight:
                self.deliver_or_lose_one(0, lost=False)

    @invariant()
    def stock_adds_up_and_nothing_final_is_undone(self):
        self.shop.in_flight += by_hand.send()
        self.shop.settle(self.shop.take_results())
        now = read_orders(self.orders)
        for order_sn, before in self.orders.items():
            assert before["status"] not in ("closed", "refunded") or now[order_sn]["status"] == before["status"]
        self.orders = {order_sn: now[order_sn] for order_sn in self.orders}
        assert [*orders_side.findings()] == []

    def teardown(self):
        """With all in flight lost, the databases and an operator who retries failed refunds finish every order."""
        self.shop.reliable, self.account.new_refunds = True, "succeeded"
        for id, refund in list(self.account.objects["refund"].items()):
            if refund["status"] == "pending":
                self.account.update_refund(id, "succeeded")
        for id, dispute in list(self.account.objects["dispute"].items()):
            if dispute["status"] == "needs_response":
                self.account.close_dispute(id, "won")
        receipts, _ = tasks.reverse_requests.reader.read(self.shop.databases.take("order.reverse.queue"))
        requests.note_receipts(receipts[::2])
        for _ in range(2):
            by_hand.give_up_waiting_for_replies()
            Checkout.objects.filter(reply_at__isnull=False).update(reply_at=datetime.now(UTC) - timedelta(seconds=1))
            self.shop.hear()
            for order_sn in self.orders:
                self.shop.pass_deadline(order_sn)
            changes.refund([str(order.pk) for order in Order.objects.filter(refund_status="failed")])
            self.shop.run()
            for unshown in Checkout.objects.filter(refund_status="failed"):  # No order shows it; see the runbook.
                self.account.refund(unshown.payment_ref)
        self.shop.hear()

        kept = Counter()
        assert not Adjustment.objects.filter(refund_status="pending")
        for outside in Adjustment.objects.filter(paid_outside=True, refund_status="succeeded"):
            kept[str(outside.order_id)] += int(outside.refund * 100)
        for order in read_orders(self.orders).values():
            event(f"an order ended {order['status']}")
            assert order["status"] in ("paid", "closed", "refunded")
            assert order["status"] == "paid" or Decimal(order["netAmount"]) <= 0
            kept[order["orderSn"]] += int(Decimal(order["netAmount"]) * 100)
        self.shop.assert_in_order(held={order_sn: cents for order_sn, cents in kept.items() if cents})


def _one_of(candidates, pick):
    return list(candidates)[pick % len(candidates)]


def test_the_provider_holds_the_paid_orders_money_after_any_history(databases, stripe):
    run_histories(lambda: CardSale(databases, stripe), 8)


@pytest.mark.long
@pytest.mark.timeout(1800)
def test_the_provider_holds_the_paid_orders_money_after_many_histories(databases, stripe):
    run_histories(lambda: CardSale(databases, stripe), 150)
