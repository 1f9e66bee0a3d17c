"""Random histories over the real service functions, with records lost, repeated and reordered."""

from collections import Counter
from decimal import Decimal

import orjson
import pytest
from hypothesis import HealthCheck, Phase, event, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule, run_state_machine_as_test

from common.messaging.outbox.models import FINISHED
from operations.audit import audit
from orders.documents import read_orders
from orders.models import LocalMessage, Refund
from orders.settling import changes, closing
from orders.taking import intake
from payments.models import User
from tests.harness.in_process import empty_tables
from tests.integration import by_hand

STOCK = {1: 8, 2: 4, 3: 4}
LIMIT = 2  # Of item 2.
users = st.sampled_from(["ann", "bob", "eve"])
items = st.sampled_from(list(STOCK))
picks = st.integers(0, 1000)


def _settled(order):
    """Without the reference of a cancelled order's charge, whose result may come after the refund's."""
    return order if order["paidAt"] else order | {"paymentRef": None, "version": None}


def _but_close_at(order):
    """The test moves it from outside, to let time pass."""
    return order | {"closeAt": None}


def _kept(order, goods_id):
    return sum(each["quantity"] - each["returned"] for each in order["lineItems"] if each["goodsId"] == goods_id)


class Disputes:
    """Balances know no disputes, so this stands between payments and orders and adds them to the reports.

    Its disputes withdraw no money, which keeps the ledger true. Those that do are in the histories with cards.
    """

    def __init__(self):
        self.latest = {}  # By order number.

    def passed_on(self, replies):
        for kind, body in replies:
            result = orjson.loads(body)
            if result["status"] == 5:
                yield self.report(result["orderSn"], **result)
                continue
            yield kind, body
            if result["status"] == 3 and result["orderSn"] in self.latest:
                amount = by_hand.order(result["orderSn"])["amount"]
                yield self.report(result["orderSn"], refundedAmount=amount, netAmount="0.00")

    def report(self, order_sn, /, **news):
        before = self.latest.get(order_sn, {"orderSn": order_sn, "status": 5, "revision": 0})
        news = {name: value for name, value in news.items() if name != "revision" and value is not None}
        self.latest[order_sn] = before | news | {"revision": before["revision"] + (before | news != before)}
        return "result", orjson.dumps(self.latest[order_sn])


class Sale(RuleBasedStateMachine):
    def __init__(self, databases):
        super().__init__()
        empty_tables(databases)
        by_hand.item(1, price="10.00", stock=STOCK[1])
        by_hand.item(2, price="0.01", stock=STOCK[2], limit_per_user=LIMIT)
        by_hand.item(3, price="5.00", stock=STOCK[3], shipping=Decimal("1.00"))
        self.topped_up = Counter()
        self.orders = {}  # As last seen.
        self.restocks = {}  # What each order's first whole refund asked for.
        self.written_off = Counter()
        self.disputes = Disputes()
        self.in_flight = []
        self.delivered = []
        self.top_up("ann", "50.01")
        self.order([({1: 2, 3: 1}, "ann", None)])
        by_hand.run_until_quiet()
        self.order([({1: 1}, "ann", None), ({1: 1}, "bob", None)])

    @rule(user=users, amount=st.sampled_from(["0.01", "10.00", "25.00"]))
    def top_up(self, user, amount):
        by_hand.fund(user, amount)
        self.topped_up[user] += Decimal(amount)

    @rule(
        wanted=st.lists(
            st.tuples(st.dictionaries(items, st.integers(1, 2), min_size=1), users, st.sampled_from([None, "a", "b"])),
            min_size=1,
            max_size=3,
        )
    )
    def order(self, wanted):
        carts = [by_hand.cart(user, quantities, key) for quantities, user, key in wanted]
        self.orders |= {order["orderSn"]: order for order in intake.place_orders(carts) if isinstance(order, dict)}

    @rule(pick=picks, change=st.sampled_from([changes.pay_again, changes.cancel]))
    def ask(self, pick, change):
        change([self._pick(pick, "pay_failed" if change is changes.pay_again else None)])

    @rule(pick=picks, restock=st.booleans())
    def refund(self, pick, restock):
        order_sn = self._pick(pick, "paid")
        order = self.orders[order_sn]
        if order["status"] == "paid" or (order["status"] == "refunded" and restock):
            self.restocks.setdefault(order_sn, restock)
        changes.refund([order_sn], restock)

    @rule(
        pick=picks,
        refund=st.sampled_from([None, "0.01", "10.00", "all"]),
        outside=st.booleans(),
        returns=st.lists(st.tuples(picks, st.integers(1, 2), st.booleans(), st.none() | items), max_size=2),
    )
    def adjust(self, pick, refund, outside, returns):
        order = self.orders[self._pick(pick, "paid")]
        bought = [each["goodsId"] for each in order["lineItems"]]
        returns = [(bought[which % len(bought)], *rest) for which, *rest in returns]
        refund = order["netAmount"] if refund == "all" else refund
        outcome = by_hand.adjust(order["orderSn"], refund, returns, paid_outside=bool(refund and outside))
        event(f"an adjustment: {outcome if isinstance(outcome, str) else 'made'}")
        if isinstance(outcome, dict):
            assert not (refund and order["dispute"] == "open")
            for goods_id, quantity, restock, _ in returns:
                self.written_off[goods_id] += 0 if restock else quantity

    @rule(pick=picks, state=st.sampled_from(["open", "won"]))
    def dispute(self, pick, state):
        order = self.orders[self._pick(pick, "paid")]
        if order["status"] == "paid":
            first = {"refundedAmount": "0.00", "netAmount": order["amount"]}
            money = {} if order["orderSn"] in self.disputes.latest else first
            self.in_flight.append(self.disputes.report(order["orderSn"], dispute=state, **money))

    @rule(pick=picks, sweep=st.booleans())
    def let_time_pass(self, pick, sweep):
        by_hand.let_close_at_pass(self._pick(pick, "pay_failed"))
        if sweep:
            closing.sweep()

    @rule()
    def resend(self):
        by_hand.give_up_waiting_for_replies()

    @precondition(lambda self: self.in_flight)
    @rule(pick=picks)
    def lose(self, pick):
        self.delivered.append(self.in_flight.pop(pick % len(self.in_flight)))  # It may still turn up.

    @precondition(lambda self: self.delivered)
    @rule(pick=picks)
    def repeat(self, pick):
        self.in_flight += self._deliver(*self.delivered[pick % len(self.delivered)])

    @precondition(lambda self: self.in_flight)
    @rule(pick=picks)
    def deliver_one(self, pick):
        self.delivered.append(self.in_flight.pop(pick % len(self.in_flight)))
        self.in_flight += self._deliver(*self.delivered[-1])

    @precondition(lambda self: self.in_flight)
    @rule(kinds=st.permutations(list(by_hand.READERS)))
    def deliver_in_batches_twice_over(self, kinds):
        for kind in kinds:
            batch = [message for message in self.in_flight if message[0] == kind]
            self.in_flight = [message for message in self.in_flight if message[0] != kind]
            self.delivered += batch
            bodies = [body for _, body in batch]
            self.in_flight += list(dict.fromkeys(self._deliver(kind, *reversed(bodies), *bodies)))

    @invariant()
    def nothing_is_oversold_and_nothing_final_is_undone(self):
        self.in_flight += self._send()
        now = read_orders(self.orders)
        for order_sn, before in self.orders.items():
            order = now[order_sn]
            assert _but_close_at(order) == _but_close_at(before) or order["version"] > before["version"]
            assert order["amount"] == before["amount"]
            assert Decimal(order["amount"]) == Decimal(order["shipping"] or 0) + sum(
                each["quantity"] * Decimal(each["price"]) for each in order["lineItems"]
            )
            if before["status"] in ("closed", "refunded"):
                assert order["status"] == before["status"]
                assert before["paidAt"] or _settled(order) == _settled(before)
            elif before["paidAt"]:
                assert order["status"] in ("paid", "reversing", "refunded")
        self.orders = {order_sn: now[order_sn] for order_sn in self.orders}
        live = [order for order in now.values() if order["status"] not in ("closed", "refunded")]
        gone = [o for sn, o in now.items() if o in live or (o["paidAt"] and not self.restocks.get(sn))]
        for goods_id, stock in STOCK.items():
            taken = self.written_off[goods_id] + sum(_kept(order, goods_id) for order in gone)
            assert by_hand.counts(goods_id)[0] == stock - taken
        for user in ("ann", "bob", "eve"):
            assert sum(_kept(order, 2) for order in live if order["userId"] == user) <= LIMIT
        assert audit().findings == []

    def teardown(self):
        """With all in flight lost, the databases alone must finish every order. Then every record comes again."""
        by_hand.give_up_waiting_for_replies()
        self._run_until_quiet([("result", report) for report in self.disputes.latest.values()])  # Which repeat.
        by_hand.let_close_at_pass()
        closing.sweep()
        finished = read_orders(self.orders)
        self._run_until_quiet(self.in_flight + self.delivered)

        orders = read_orders(self.orders)
        assert {sn: _settled(order) for sn, order in orders.items()} == {
            sn: _settled(order) for sn, order in finished.items()
        }
        assert not LocalMessage.objects.exclude(status__in=FINISHED).exists()
        assert not Refund.objects.filter(number__isnull=False, status__in=["pending", "failed"]).exists()
        events = LocalMessage.objects.filter(business_type="event").order_by("id").values_list("content", flat=True)
        assert {each["order"]["orderSn"]: _but_close_at(each["order"]) for each in events} == {
            sn: _but_close_at(order) for sn, order in orders.items()
        }
        assert len(events) == sum(order["version"] - 1 for order in orders.values())
        expected = dict(self.topped_up)
        for order in orders.values():
            event(f"an order ended {order['status']}")
            assert order["status"] in ("paid", "closed", "refunded")
            assert (order["status"] == "paid") == (order["netAmount"] != "0.00")
            if order["paidAt"]:
                outside = Refund.objects.filter(order_sn=order["orderSn"], source="outside")
                expected[order["userId"]] -= Decimal(order["netAmount"]) + sum(each.amount for each in outside)
        assert dict(User.objects.values_list("id", "balance")) == expected
        assert audit().findings == []

    def _send(self):
        return [message for message in by_hand.send() if message[0] in by_hand.READERS]

    def _deliver(self, kind, *bodies):
        return list(self.disputes.passed_on(by_hand.deliver(kind, *bodies)))

    def _run_until_quiet(self, in_flight):
        while in_flight := in_flight or by_hand.send():
            kind, body = in_flight.pop(0)
            if kind in by_hand.READERS:
                in_flight += self._deliver(kind, body)

    def _pick(self, pick, preferred_status):
        likely = [sn for sn, order in self.orders.items() if order["status"] == preferred_status]
        candidates = likely or list(self.orders)
        return candidates[pick % len(candidates)]


def run_histories(machine, count):
    chosen = settings(
        max_examples=count,
        stateful_step_count=30,
        derandomize=True,
        database=None,
        phases=[Phase.generate],  # Shrinking on real databases takes minutes; a history is short as it is.
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(machine, settings=chosen)


@pytest.fixture
def with_events(settings):
    settings.ORDER_EVENTS = True


@pytest.mark.usefixtures("with_events")
def test_stock_and_money_balance_after_any_history(databases):
    run_histories(lambda: Sale(databases), 10)


@pytest.mark.long
@pytest.mark.usefixtures("with_events")
@pytest.mark.timeout(1800)
def test_stock_and_money_balance_after_many_histories(databases):
    run_histories(lambda: Sale(databases), 600)
