"""`seckill drill`, and that its comparison notices what a fault could leave behind."""

import itertools
import random
import re
from collections import Counter
from decimal import Decimal

import pytest

from orders.documents import read_orders
from orders.models import Order
from sandbox.drill import comparison
from sandbox.drill.plan import Buyer, Habit, Item, Plan, draw_plan
from sandbox.drill.schedule import draw_rounds, every_fault
from sandbox.drill.visits import Visit
from tests.harness.terminal import DRILL_SECONDS
from tests.integration import by_hand


def test_the_seed_decides_the_buyers_and_a_fifth_of_them_have_carts():
    assert draw_plan(1, 500, 3) == draw_plan(1, 500, 3) != draw_plan(2, 500, 3)
    buyers = [buyer for cards in (False, True) for buyer in draw_plan(1, 2000, 0, cards).buyers]
    assert {buyer.habit for buyer in buyers} == set(Habit)
    assert sum(len(buyer.wants) > 1 for buyer in buyers) / len(buyers) == pytest.approx(0.2, abs=0.02)


@pytest.mark.parametrize(("hard", "sizes"), [(False, {1}), (True, {2, 3})])
def test_the_seed_decides_the_faults_and_those_of_a_round_leave_each_other_alone(hard, sizes):
    kinds = every_fault(cards=False, hard=hard)

    def rounds(seed):
        return draw_rounds(len(kinds), random.Random(seed), cards=False, hard=hard)

    assert rounds(1) == rounds(1) != rounds(2)
    for seed in range(50):
        assert Counter(itertools.chain(*rounds(seed))) == Counter(kinds)
        assert {len(together) for together in rounds(seed)} <= sizes
        for together in rounds(seed):
            assert all(one.needs.isdisjoint(other.needs) for one, other in itertools.combinations(together, 2))


def test_too_few_orders_for_the_faults_are_refused(terminal):
    done = terminal.run("drill", "--orders", 100, "--faults", 2)
    assert done.returncode == 1
    assert "--orders of at least 200" in done.stderr


@pytest.mark.long
@pytest.mark.timeout(DRILL_SECONDS + 60)
@pytest.mark.parametrize("how", [["--orders", 2000], ["--orders", 800, "--cards"]])
def test_a_small_drill_passes_and_leaves_nothing_behind(terminal, how):
    done = terminal.run("drill", "--seed", 3, "--faults", 8, *how, timeout=DRILL_SECONDS)
    assert done.returncode == 0, done.stdout + done.stderr
    under_way = re.findall(r"^ +\d+ +[\d.]+ s  .+ ([\d,]+) +[\d.]+ s$", done.stdout, re.MULTILINE)
    assert len(under_way) == 8
    assert "0" not in under_way
    assert "The drill passed" in done.stdout
    assert (terminal.leftovers(), list(terminal.temp.iterdir()), terminal.home.exists()) == ([], [], False)


def listed():
    return read_orders(str(order_sn) for order_sn in Order.objects.values_list("pk", flat=True))


@pytest.mark.parametrize(
    ("service", "damage", "check"),
    [
        ("orders", "DELETE FROM orders", "lost_order"),
        ("orders", "UPDATE orders SET quantity = 2", "wrong_order"),
        ("orders", "UPDATE orders SET status = 0, finished_at = NULL", "stuck_order"),
        ("orders", "UPDATE orders SET status = 3", "wrong_outcome"),
        ("orders", "UPDATE orders SET refunded_amount = 0.01", "wrong_money"),
        ("orders", "UPDATE orders SET order_sn = gen_random_uuid()", "extra_order"),
        ("orders", "UPDATE goods SET stock = stock + 1", "wrong_stock"),
        ("orders", "UPDATE local_message SET status = 1", "open_message"),
        ("payments", "UPDATE users SET balance = balance + 0.01", "wrong_balance"),
        ("payments", "INSERT INTO dead_letter (queue, digest, body, cause) VALUES ('', '', '', '')", "dead_letter"),
    ],
)
def test_the_comparison_names_what_differs_from_what_the_buyer_was_told(databases, service, damage, check):
    item = Item(1, Decimal("10.00"), units=1)
    buyer = Buyer("key", "ann", {item: 1}, Habit.PAYS)
    plan = Plan([item], [buyer], [], {"ann": Decimal("30.00")})
    by_hand.item(stock=1)
    by_hand.fund("ann", "30.00")
    visits = [Visit(buyer, by_hand.place(), {"paid"}, Counter([item.id]))]
    by_hand.run_until_quiet()
    assert list(comparison.at_rest(databases.env, plan, visits, listed())) == []
    assert [finding.check for finding in comparison.at_any_moment(plan, visits * 2, listed())] == ["oversold"]

    databases.sql(service, damage)
    assert check in {finding.check for finding in comparison.at_rest(databases.env, plan, visits, listed())}


def test_the_providers_money_must_be_exactly_that_of_the_paid_orders(databases):
    by_hand.item()
    paid, unpaid = by_hand.place(), by_hand.place()
    by_hand.deliver("result", {"orderSn": paid, "status": 0})

    def wrong(held):
        return [finding.subject for finding in comparison.with_provider(listed(), [], held)]

    assert (wrong({paid: 1000}), wrong({paid: 999}), wrong({paid: 1000, unpaid: 1})) == ([], [paid], [unpaid])


def test_money_that_should_have_gone_back_and_has_not_is_stuck(databases):
    by_hand.item()
    by_hand.fund("ann", "10.00")
    order_sn = by_hand.place()
    by_hand.run_until_quiet()

    def stuck(may_end):
        return [finding.subject for finding in comparison.stuck_money(listed(), [Visit(None, order_sn, {may_end})])]

    assert (stuck("paid"), stuck("refunded")) == ([], [order_sn])
    for figures in ("0.01, NULL", "NULL, 0.01"):
        databases.sql("orders", f"UPDATE orders SET (refund_pending, refund_owed) = ({figures})")
        assert stuck("paid") == [order_sn]
