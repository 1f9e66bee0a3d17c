"""Random histories of a card sale, over both services and the stand-in, with records lost, repeated and reordered.

A seed decides a whole history. `scripts/histories` runs new ones.
"""

import os
import random
import secrets
import time
from collections import Counter
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest
from django.db.models import F
from django.db.models.functions import Now

from common.messaging.records import encode
from common.web.tokens import Caller
from orders.documents import read_orders
from orders.items import catalog
from orders.settling import changes
from orders.taking import intake
from orders.web.order_refunds import page_of
from payments import notifications, tasks
from payments.cards import requests, saved
from payments.models import Card, CardStatus, Checkout, Refund
from payments.providers import provider
from sandbox.stripe_stand_in import Outage, cards
from sandbox.stripe_stand_in.account import ApiError
from tests.harness.in_process import empty_tables
from tests.integration import by_hand
from tests.integration.cards.shop import RECEIVERS, Shop

STEPS = 30
BY_THE_CLOCK = {"closeAt": None, "paymentUrl": None}  # The test moves these, with no new version.
FINAL = ("paid", "closed", "refunded")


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


def step(weight):
    def mark(method):
        method.weight = weight
        return method

    return mark


class History:
    def __init__(self, databases, stripe, seed):
        empty_tables(databases)
        databases.purge_queues("order.reverse.queue")
        self.random, self.api, self.account = random.Random(seed), stripe.api, stripe.account
        self.account.objects.clear()
        self.account.new_refunds, self.api.late_seconds = "succeeded", None
        self.shop = Unreliable(databases, stripe)
        catalog.restock(1, 2)
        self.orders, self.delivered, self.told = {}, [], []

    def run(self):
        steps = [each for each in vars(History).values() if hasattr(each, "weight")]
        self.order()
        self.let_all_work()
        if self.account.objects["checkout.session"]:
            self.buyer(self.one_of(["pays"] * 4 + [None]))
        if self.one_of([True, True, False]):  # Or else a saved card is yet to be charged.
            self.let_all_work()
        for each in self.random.choices(steps, [each.weight for each in steps], k=STEPS):
            self.told.append(each.__name__)
            with suppress(ApiError, NothingToChoose):
                each(self)
            self.see_that_nothing_final_is_undone()
        self.finish()

    def one_of(self, candidates):
        if not candidates:
            raise NothingToChoose
        self.told.append(chosen := self.random.choice(list(candidates)))
        return chosen

    def an_intent(self):
        return self.one_of([charge["payment_intent"] for charge in self.account.objects["charge"].values()])

    def a_saved_card(self, number):
        ref = "/".join(self.account.add_card(number))
        return str(Card.objects.create(user_id="ann", status=CardStatus.SAVED, provider_ref=ref, created_at=Now()).pk)

    @step(1)
    def remove_the_cards(self):
        saved.remove("ann")

    @step(2)
    def lose_the_answer_to_a_charge(self):
        self.carry_all()
        self.api.outage = self.one_of([Outage.FAILING_LATE, Outage.FAILING_AFTER, Outage.FAILING])
        self.api.outage_at = self.one_of(["POST payment_intents", "POST payment_intents/ID/confirm"])
        self.shop.call()
        self.api.outage = self.api.outage_at = None

    @step(2)
    def order(self):
        number = self.one_of([None] * 4 + [cards.PAYS] * 3 + [cards.DECLINED_LATER])
        placed = intake.place_orders([by_hand.cart("ann", {1: 1}, card_id=number and self.a_saved_card(number))])
        self.orders |= {order["orderSn"]: order for order in placed if isinstance(order, dict)}

    @step(4)
    def ask(self):
        self.one_of([changes.pay_again, changes.cancel, changes.refund, changes.refund])([self.one_of(self.orders)])

    @step(1)
    def pass_the_deadline(self):
        self.shop.pass_deadline(self.one_of(self.orders))

    @step(3)
    def buyer(self, what=None):
        sessions = self.account.objects["checkout.session"]
        session = self.one_of([id for id, session in sessions.items() if not session["payment_intent"]])
        what = what or self.one_of(["pays", "pays late", "pays late", "lets it expire"])
        if what == "lets it expire":
            self.account.expire(session)
        else:
            self.account.pay(session, even_if_expired=what == "pays late")

    @step(2)
    def refund_at_the_provider(self):
        self.account.refund(self.an_intent(), self.one_of([None, 250]))

    @step(4)
    def adjust(self):
        order_sn, amount = self.one_of(self.orders), self.one_of(["1.25", "2.50", "7.50"])
        by_hand.adjust(order_sn, amount, paid_outside=self.one_of([False, False, True]))

    @step(2)
    def open_or_decide_a_dispute(self):
        if disputes := self.account.of_intent("dispute", intent := self.an_intent()):
            verdicts = [verdict for verdict in ("won", "lost") if verdict != disputes[0]["status"]]
            self.account.close_dispute(disputes[0]["id"], self.one_of(verdicts))
        else:
            self.account.dispute(intent)

    @step(3)
    def fail_a_refund(self):
        refunds = self.account.objects["refund"]
        self.account.update_refund(self.one_of([id for id in refunds if refunds[id]["status"] != "failed"]), "failed")

    @step(2)
    def let_new_refunds_be(self):
        self.account.new_refunds = self.one_of(["succeeded", "succeeded", "pending", "failed"])

    @step(2)
    def call_the_provider(self):
        self.one_of([self.shop.call, self.shop.make_calls])()  # With the second, the worker dies with the answers.

    @step(3)
    def get_a_500(self):
        self.carry_all()
        with self.shop.outage_of_refunds(self.one_of([Outage.FAILING_LATE, Outage.FAILING_AFTER, Outage.FAILING])):
            self.shop.call()

    @step(2)
    def carry_out_what_got_a_500(self):
        self.api.catch_up()

    @step(1)
    def let_a_day_pass(self):
        Refund.objects.update(in_doubt_since=F("in_doubt_since") - timedelta(days=1))
        Checkout.objects.filter(call="look_up").update(due_at=F("created_at"))

    @step(1)
    def hear_from_the_provider(self):
        notifications.keep(list(provider().changes(datetime.now(UTC) - timedelta(hours=1))))

    @step(1)
    def resend(self):
        by_hand.give_up_waiting_for_replies()

    @step(3)
    def deliver_or_lose_one(self):
        self.collect()
        self.delivered.append(self.shop.in_flight.pop(self.one_of(range(len(self.shop.in_flight)))))
        if self.one_of([True, False]):
            self.shop.receive(*self.delivered[-1])

    @step(2)
    def repeat(self):
        self.shop.receive(*self.delivered[self.one_of(range(len(self.delivered)))])

    @step(4)
    def let_all_work(self):
        self.hear_from_the_provider()
        self.carry_all()
        self.shop.call()
        self.carry_all()

    def collect(self):
        self.shop.in_flight += by_hand.send()
        self.shop.settle(self.shop.take_results())

    def carry_all(self):
        self.collect()
        while self.shop.in_flight:
            self.delivered.append(self.shop.in_flight.pop(0))
            self.shop.receive(*self.delivered[-1])

    def see_that_nothing_final_is_undone(self):
        now = read_orders(self.orders)
        for order_sn, before in self.orders.items():
            assert before["status"] not in ("closed", "refunded") or now[order_sn]["status"] == before["status"]
            if now[order_sn]["version"] == before["version"]:
                assert now[order_sn] | BY_THE_CLOCK == before | BY_THE_CLOCK
        self.orders = {order_sn: now[order_sn] for order_sn in self.orders}

    def finish(self):
        """All in flight is lost, the provider ends what it has begun, and time passes. The shop has only the API."""
        self.shop.reliable, self.account.new_refunds = True, "succeeded"
        self.api.catch_up()
        for id, refund in list(self.account.objects["refund"].items()):
            if refund["status"] == "pending":
                self.account.update_refund(id, "succeeded")
        for id, dispute in list(self.account.objects["dispute"].items()):
            if dispute["status"] == "needs_response":
                self.account.close_dispute(id, "won")
        receipts, _ = tasks.reverse_requests.reader.read(self.shop.databases.take("order.reverse.queue"))
        requests.note_receipts(receipts[::2])
        Checkout.objects.filter(reply_at__isnull=False).update(reply_at=F("created_at"))
        for _ in range(5):
            by_hand.give_up_waiting_for_replies()
            self.let_a_day_pass()
            self.shop.hear()
            self.see_that_nothing_final_is_undone()
            if not (unfinished := [order for order in self.orders.values() if not _is_finished(order)]):
                break
            for order in unfinished:
                self.shop.pass_deadline(order["orderSn"])
                if Decimal(order["refundOwed"]) and order["status"] == "paid":
                    assert isinstance(by_hand.adjust(order["orderSn"], order["refundOwed"]), dict)
                elif Decimal(order["refundOwed"]):
                    changes.refund([order["orderSn"]])
        assert unfinished == []
        self.let_a_day_pass()  # A look for a refund that was in doubt may still be ahead.
        self.shop.run()
        self.compare_with_the_provider()

    def compare_with_the_provider(self):
        held = Counter()
        for order_sn, order in self.orders.items():
            assert order["status"] == "paid" or Decimal(order["netAmount"]) <= 0
            refunds = [each for each in page_of(order_sn, Caller(None), 0)["items"] if each["status"] == "succeeded"]
            outside = sum(Decimal(each["amount"]) for each in refunds if each["source"] == "outside")
            held[order_sn] = int((Decimal(order["netAmount"]) + outside) * 100)
        self.shop.assert_in_order(held={order_sn: cents for order_sn, cents in held.items() if cents})
        intents = self.account.objects["payment_intent"].values()
        charged = [
            each["metadata"]["seckill_order"] for each in intents if each.get("_off_session") and each["latest_charge"]
        ]
        assert len(charged) == len(set(charged))
        assert len(self.account.chargeable_cards()) == Card.objects.filter(status=CardStatus.SAVED).count()
        made = Counter(refund["metadata"].get("seckill_refund") for refund in self.account.objects["refund"].values())
        assert [id for id, times in made.items() if id and times > 1] == []


class NothingToChoose(Exception):
    pass


def _is_finished(order):
    return order["status"] in FINAL and order["refundPending"] == order["refundOwed"] == "0.00"


def run_history(databases, stripe, seed):
    history = History(databases, stripe, seed)
    try:
        history.run()
    except BaseException as error:
        error.add_note(f"This history failed: scripts/histories --seed {seed}\n{history.told}")
        raise


def test_the_provider_holds_the_paid_orders_money_after_any_history(databases, stripe):
    for seed in range(12):
        run_history(databases, stripe, seed)


@pytest.mark.long
@pytest.mark.timeout(0)
def test_new_histories(databases, stripe, capsys):
    if seed := os.environ.get("HISTORY_SEED"):
        return run_history(databases, stripe, int(seed))
    end, count = time.monotonic() + float(os.environ.get("HISTORY_SECONDS", 60)), 0
    try:
        while time.monotonic() < end:
            run_history(databases, stripe, secrets.randbits(40))
            count += 1
    finally:
        with capsys.disabled():
            print(f"\n{count} new histories passed.")
