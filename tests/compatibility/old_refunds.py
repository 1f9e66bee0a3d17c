"""Card orders of 10.00 whose refunds and disputes a release leaves in every state, and what today's code must show."""

import uuid
from decimal import Decimal
from typing import NamedTuple

from sandbox.stripe_stand_in import Outage
from tests.harness import wait_until

LOOK_SECONDS = 0.3


def refund_as_each_order_says(account, purchases):
    """Gives each purchase a `new_refunds` of its own, so that their histories can run side by side."""
    refund, by_order = account.refund, {purchase.sn: purchase for purchase in purchases}

    def refund_as_said(payment, *rest):
        with account.lock:
            account.new_refunds = by_order[account.orders_by_payment()[payment]].new_refunds
            return refund(payment, *rest)

    account.refund = refund_as_said


class Purchase:
    """One order, and what its shop and the provider can do to it. Each step waits until the release shows it."""

    def __init__(self, system, stripe, user_id):
        self.system, self.stripe, self.account = system, stripe, stripe.account
        self.sn = system.place(user_id)["orderSn"]
        self.paid_outside, self.new_refunds = Decimal(0), "succeeded"

    def read(self, part=""):
        return self.system.api.get(f"/api/orders/{self.sn}{part}").raise_for_status().json()

    def post(self, verb, **body):
        key = {"Idempotency-Key": uuid.uuid4().hex}
        return self.system.api.post(f"/api/orders/{self.sn}/{verb}", json=body, headers=key).raise_for_status().json()

    def shows(self, **fields):
        wait_until(lambda: fields.items() <= self.read().items(), interval=LOOK_SECONDS)

    def shows_a_refund(self, status):
        wait_until(lambda: (self.read()["failureReason"] or "").startswith(f"refund_{status}"), interval=LOOK_SECONDS)

    def page(self):
        self.shows(status="awaiting_buyer")
        return self.read()["paymentUrl"].rpartition("/")[2]

    def pay(self):
        self.payment = self.account.pay(self.page())
        self.shows(status="paid")

    def pay_after_cancelling(self, outcome):
        page = self.page()
        self.post("cancel")
        self.shows(status="closed")
        self.new_refunds = outcome
        self.payment = self.account.pay(page, even_if_expired=True)
        wait_until(self.at_stripe)

    def at_stripe(self):
        return self.account.of_intent("refund", self.payment)

    def refund(self, outcome="succeeded"):
        self.new_refunds, before = outcome, len(self.at_stripe())
        self.post("refund")
        wait_until(lambda: len(self.at_stripe()) > before)
        if outcome == "succeeded":
            self.shows(netAmount="0.00")
        else:
            self.shows_a_refund(outcome)

    def adjust(self, amount, outcome="succeeded", *, outside=False):
        self.new_refunds, before = outcome, len(self.at_stripe())
        self.post("adjustments", refund=amount, paidOutside=outside)
        self.paid_outside += Decimal(amount) * outside
        wait_until(lambda: outside or len(self.at_stripe()) > before)
        wait_until(lambda: self.read("/adjustments")["items"][-1]["refundStatus"] == outcome, interval=LOOK_SECONDS)

    def adjust_into_a_500(self, amount, then):
        """The provider makes the refund at `catch_up`. `then` is the outage that the release's next try meets."""
        api = self.stripe.api
        api.outage, api.outage_at, api.late_seconds = Outage.FAILING_LATE, "POST refunds", None
        failures = api.calls["POST refunds", 500]
        self.post("adjustments", refund=amount)
        wait_until(lambda: api.calls["POST refunds", 500] > failures, interval=0.005)
        api.outage = then

    def refund_at_stripe(self, cents=None):
        self.new_refunds = "succeeded"
        self.account.refund(self.payment, cents)

    def fail_at_stripe(self, index=-1):
        self.account.update_refund(self.at_stripe()[index]["id"], "failed")

    def dispute(self, state="open"):
        self.dispute_id = self.account.dispute(self.payment)["id"]
        if state != "open":
            self.account.close_dispute(self.dispute_id, state)
        self.shows(dispute=state)


class Shown(NamedTuple):
    status: str
    refunded: int = 0
    pending: int = 0
    owed: int = 0
    refunds: tuple[str, ...] = ()  # The source, amount and status of each, sorted.

    @classmethod
    def of(cls, purchase):
        order, refunds = purchase.read(), purchase.read("/refunds")["items"]
        money = (Decimal(order[name]) for name in ("refundedAmount", "refundPending", "refundOwed"))
        rows = (f"{each['source']} {each['amount'].removesuffix('.00')} {each['status']}" for each in refunds)
        return cls(order["status"], *money, tuple(sorted(rows)))


HISTORIES = {}


def history(status, *refunds, paid=True, **money):
    def register(steps):
        HISTORIES[steps.__name__] = steps, paid, Shown(status, **money, refunds=tuple(sorted(refunds)))

    return register


@history("refunded", "shop 3 succeeded", "shop 7 succeeded", refunded=10)
def a_part_and_the_rest(order):
    order.adjust("3.00")
    order.refund()


@history("paid", "shop 3 failed", "shop 1 succeeded", "shop 2 pending", refunded=1, pending=2)
def parts_in_each_state(order):
    order.adjust("3.00", "failed")
    order.adjust("1.00")
    order.adjust("2.00", "pending")


@history("paid", "shop 3 failed", owed=3)
def a_failed_part(order):
    order.adjust("3.00", "failed")


@history("reversing", "shop 10 pending", pending=10)
def a_pending_refund(order):
    order.refund("pending")


@history("reversing", "shop 10 failed", "shop 10 failed", owed=10)
def a_refund_that_failed_twice(order):
    order.refund("failed")
    order.refund("failed")


@history("refunded", "shop 10 failed", owed=10)
def a_refund_that_came_back(order):
    order.refund()
    order.fail_at_stripe()
    order.shows_a_refund("failed")


@history("refunded", "shop 3 failed", "shop 7 succeeded", refunded=7, owed=3)
def a_part_that_came_back_after_the_rest(order):
    order.adjust("3.00")
    order.refund()
    order.fail_at_stripe(0)
    order.shows_a_refund("failed")


@history("reversing", "outside 4 succeeded", "shop 6 failed", refunded=4, owed=6)
def paid_outside_in_part(order):
    order.adjust("4.00", outside=True)
    order.refund("failed")


@history("refunded", "shop 10 failed", "outside 10 succeeded", refunded=10)
def made_good_outside(order):
    order.refund("failed")
    order.adjust("10.00", outside=True)
    order.shows(status="refunded")


@history("refunded", "provider 10 succeeded", refunded=10)
def refunded_at_the_provider(order):
    order.refund_at_stripe()
    order.shows(status="refunded")


@history("reversing", "provider 3 succeeded", "shop 7 failed", refunded=3, owed=7)
def a_part_at_the_provider_and_a_failed_rest(order):
    order.refund_at_stripe(300)
    order.shows(refundedAmount="3.00")
    order.refund("failed")


@history("paid", "provider 4 failed", owed=4)
def a_failed_part_at_the_provider(order):
    order.refund_at_stripe(400)
    order.shows(refundedAmount="4.00")
    order.fail_at_stripe()
    order.shows(refundedAmount="0.00")


@history("reversing", "shop 10 pending", pending=10)
def held_up_by_a_dispute(order):
    order.dispute()
    order.post("refund")
    order.shows_a_refund("pending")


@history("paid")
def charged_back(order):
    order.dispute("lost")


@history("refunded", "provider 3 succeeded", refunded=3)
def refunded_after_a_chargeback(order):
    order.refund_at_stripe(300)
    order.dispute("lost")
    order.post("refund")
    order.shows(status="refunded")


@history("closed", "late_payment 10 succeeded", refunded=10, paid=False)
def a_late_payment(order):
    order.pay_after_cancelling("succeeded")
    order.shows(refundedAmount="10.00")


@history("closed", "late_payment 10 failed", "late_payment 10 failed", owed=10, paid=False)
def a_late_payment_whose_refund_failed_twice(order):
    order.pay_after_cancelling("failed")
    order.shows_a_refund("failed")
    order.refund("failed")


@history("paid", "late_payment 10 failed", owed=10, paid=False)
def a_stray_payment(order):
    first_page = order.page()
    order.account.expire(first_page)
    order.shows(status="pay_failed")
    order.post("pay")
    order.pay()
    order.new_refunds = "failed"
    stray = order.account.pay(first_page, even_if_expired=True)
    wait_until(lambda: order.account.of_intent("refund", stray))
