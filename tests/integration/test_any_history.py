"""Random histories over the real service functions, with records lost, repeated and reordered."""

from collections import Counter
from decimal import Decimal

import pytest
from hypothesis import HealthCheck, Phase, event, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule, run_state_machine_as_test

from common.messaging.outbox.models import FINISHED
from operations.audit import audit
from orders import changes, closing, intake
from orders.documents import read_orders
from orders.models import LocalMessage
from payments.models import User
from tests.harness.in_process import empty_tables
from tests.integration import by_hand

STOCK = {1: 8, 2: 4}
LIMIT = 2  # Of item 2.
users = st.sampled_from(["ann", "bob", "eve"])
picks = st.integers(0, 1000)


def _settled(order):
    """Without the reference of a cancelled order's charge, whose result may come after the refund's."""
    return order if order["paidAt"] else order | {"paymentRef": None}


class Sale(RuleBasedStateMachine):
    def __init__(self, databases):
        super().__init__()
        empty_tables(databases)
        by_hand.item(1, price="10.00", stock=STOCK[1])
        by_hand.item(2, price="0.01", stock=STOCK[2], limit_per_user=LIMIT)
        self.topped_up = Counter()
        self.orders = {}  # As last seen.
        self.kept_after_refund = set()
        self.in_flight = []
        self.delivered = []
        self.top_up("ann", "20.01")
        self.order([(1, "ann", 1, None), (1, "bob", 1, None)])

    @rule(user=users, amount=st.sampled_from(["0.01", "10.00", "25.00"]))
    def top_up(self, user, amount):
        by_hand.fund(user, amount)
        self.topped_up[user] += Decimal(amount)

    @rule(
        wanted=st.lists(
            st.tuples(st.sampled_from([1, 2]), users, st.integers(1, 2), st.sampled_from([None, "a", "b"])),
            min_size=1,
            max_size=3,
        )
    )
    def order(self, wanted):
        requests = [intake.OrderRequest(goods, user, quantity, None, key) for goods, user, quantity, key in wanted]
        self.orders |= {order["orderSn"]: order for order in intake.place_orders(requests) if isinstance(order, dict)}

    @rule(pick=picks, change=st.sampled_from([changes.pay_again, changes.cancel]))
    def ask(self, pick, change):
        change([self._pick(pick, "pay_failed" if change is changes.pay_again else None)])

    @rule(pick=picks, restock=st.booleans())
    def refund(self, pick, restock):
        order_sn = self._pick(pick, "paid")
        if self.orders[order_sn]["status"] == "paid" and not restock:
            self.kept_after_refund.add(order_sn)
        changes.refund([order_sn], restock)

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
        self.in_flight += by_hand.deliver(*self.delivered[pick % len(self.delivered)])

    @precondition(lambda self: self.in_flight)
    @rule(pick=picks)
    def deliver_one(self, pick):
        self.delivered.append(self.in_flight.pop(pick % len(self.in_flight)))
        self.in_flight += by_hand.deliver(*self.delivered[-1])

    @precondition(lambda self: self.in_flight)
    @rule(kinds=st.permutations(list(by_hand.READERS)))
    def deliver_in_batches_twice_over(self, kinds):
        for kind in kinds:
            batch = [message for message in self.in_flight if message[0] == kind]
            self.in_flight = [message for message in self.in_flight if message[0] != kind]
            self.delivered += batch
            bodies = [body for _, body in batch]
            self.in_flight += list(dict.fromkeys(by_hand.deliver(kind, *reversed(bodies), *bodies)))

    @invariant()
    def nothing_is_oversold_and_nothing_final_is_undone(self):
        self.in_flight += by_hand.send()
        now = read_orders(self.orders)
        for order_sn, before in self.orders.items():
            if before["status"] in ("closed", "refunded"):
                assert _settled(now[order_sn]) == _settled(before)
            elif before["paidAt"]:
                assert now[order_sn]["status"] in ("paid", "reversing", "refunded")
        self.orders = {order_sn: now[order_sn] for order_sn in self.orders}
        live = [order for order in now.values() if order["status"] not in ("closed", "refunded")]
        for goods_id, stock in STOCK.items():
            gone = [*live, *(now[sn] for sn in self.kept_after_refund if now[sn] not in live)]
            assert by_hand.counts(goods_id)[0] == stock - sum(o["quantity"] for o in gone if o["goodsId"] == goods_id)
        for user in ("ann", "bob", "eve"):
            assert sum(o["quantity"] for o in live if (o["goodsId"], o["userId"]) == (2, user)) <= LIMIT
        assert audit().findings == []

    def teardown(self):
        """With all in flight lost, the databases alone must finish every order. Then every record comes again."""
        by_hand.give_up_waiting_for_replies()
        by_hand.run_until_quiet()
        by_hand.let_close_at_pass()
        closing.sweep()
        finished = read_orders(self.orders)
        for message in self.in_flight + self.delivered:
            for reply in by_hand.deliver(*message):
                by_hand.deliver(*reply)

        assert {sn: _settled(order) for sn, order in read_orders(self.orders).items()} == {
            sn: _settled(order) for sn, order in finished.items()
        }
        assert not LocalMessage.objects.exclude(status__in=FINISHED).exists()
        expected = dict(self.topped_up)
        for order in finished.values():
            event(f"an order ended {order['status']}")
            assert order["status"] in ("paid", "closed", "refunded")
            if order["status"] == "paid":
                expected[order["userId"]] -= Decimal(order["amount"])
        assert dict(User.objects.values_list("id", "balance")) == expected
        assert audit().findings == []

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


def test_stock_and_money_balance_after_any_history(databases):
    run_histories(lambda: Sale(databases), 30)


@pytest.mark.long
@pytest.mark.timeout(1800)
def test_stock_and_money_balance_after_many_histories(databases):
    run_histories(lambda: Sale(databases), 600)
