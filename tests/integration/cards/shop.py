"""A card sale in one process: the real adapter, SDK and databases, with the test as broker and runner."""

from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

from django.db.models.functions import Now

from common.messaging.records import encode
from operations.audit import audit
from orders.models import LocalMessage, Order
from orders.settling import closing
from payments import card_routes, notifications, reversing, tasks
from payments.cards import calls, due, provider_state, requests, saved
from payments.cards.reconciling import Reconciliation
from payments.models import Card, Checkout, Pay, ProviderCall, TranType
from payments.providers import provider
from payments.results import results_of
from sandbox.stripe_stand_in import cards
from tests.harness.stand_in import sessions_of
from tests.integration import by_hand

RECEIVERS = {
    "pay": (tasks.card_requests, requests.pay),
    "reverse": (tasks.reverse_requests, reversing.reverse),
    "adjust": (tasks.refund_requests, reversing.refund),
}


class Shop:
    def __init__(self, databases, stripe):
        self.databases, self.stripe, self.account = databases, stripe, stripe.account
        self.requests = []  # All that payments has been sent, as (kind, body).
        by_hand.item(stock=1)

    def check_out(self, **fields):
        order_sn = by_hand.place(**fields)
        self.run()
        assert by_hand.status(order_sn) == "awaiting_buyer"
        return order_sn

    def buy(self, **fields):
        """Returns the order's number and its PaymentIntent."""
        order_sn = self.check_out(**fields)
        intent = self.pay(order_sn)
        self.hear()
        assert by_hand.status(order_sn) == "paid"
        return order_sn, intent

    def save_card(self, user="ann", number=cards.PAYS):
        """Returns the card's document."""
        card = saved.begin(user)
        self.run()
        self.account.save_card(self.session(str(card.pk))["id"], number)
        self.hear()
        return card_routes.document_of(Card.objects.get(pk=card.pk))

    def session(self, order_sn, number=-1):
        return sessions_of(self.account, order_sn)[number]

    def pay(self, order_sn, **how):
        return self.account.pay(self.session(order_sn)["id"], **how)

    def hear(self):
        """Let payments learn of all that happened at the provider, and act on it."""
        notifications.keep(list(provider().changes(datetime.now(UTC) - timedelta(hours=1))))
        self.run()

    def pass_deadline(self, order_sn):
        by_hand.let_close_at_pass(order_sn)
        closing.close([{"orderSn": order_sn}])

    @contextmanager
    def outage_of_refunds(self, outage):
        """A refund starts with a look-up, which this lets through."""
        self.stripe.api.outage, self.stripe.api.outage_at = outage, "POST refunds"
        yield
        self.stripe.api.outage = self.stripe.api.outage_at = None

    def take_requests(self):
        sent = [message for message in by_hand.send() if message[0] in RECEIVERS]
        self.requests += sent
        self.deliver(*sent)
        return sent

    def deliver(self, *messages):
        for kind, body in messages:
            inbox, handle = RECEIVERS[kind]
            records, rejected = inbox.reader.read([body])
            assert not rejected
            self.settle(handle(records))

    def make_calls(self):
        """Those that are due or pausing after a failure. Their answers are not stored."""
        due.take_notifications()
        for model in Checkout, Card:
            model.objects.filter(failures__gt=0).update(due_at=Now())
        checkouts = due.find(dict.fromkeys(ProviderCall, 100), []).to_call
        return [calls.make(provider(), checkout, provider_state.deployment()) for checkout in checkouts]

    def call(self):
        if made := self.make_calls():
            calls.store(made, polling=False)
        return made

    def take_results(self):
        checkouts = due.find({}, []).to_reply
        due.note_replied(checkouts)
        return [result for checkout in checkouts for result in results_of(checkout)]

    def settle(self, results):
        if results:
            by_hand.deliver("result", *map(encode, results))
        if any(result["status"] == 5 for result in results):
            receipts, _ = tasks.reverse_requests.reader.read(self.databases.take("order.reverse.queue"))
            requests.note_receipts(receipts)
        return results

    def run(self, rounds=8):
        """Until nothing is left to do, or for as long as calls that keep failing are worth watching."""
        for _ in range(rounds):
            if not any([self.take_requests(), self.call(), self.settle(self.take_results())]):
                return

    def ledger(self, order_sn):
        entries = Pay.objects.filter(xid=order_sn).order_by("id")
        return [entry.reason or TranType(entry.trantype).name.lower() for entry in entries]

    def assert_in_order(self, held=None):
        """The audit balances, no request is open, and the provider holds each order's `netAmount`, or `held`."""
        __tracebackhide__ = True
        net = {str(order.pk): int(order.net_amount * 100) for order in Order.objects.all() if order.net_amount}
        assert self.account.held() == (net if held is None else held)
        assert audit().findings == []
        assert list(Reconciliation(provider(), None, None).differences()) == []
        assert not LocalMessage.objects.filter(status__in=[0, 1, 4]).values_list("message_id")
        assert not Checkout.objects.exclude(call=None, reply_at=None)
