"""`seckill drill`, and that its comparison notices what a fault could leave behind."""

import hashlib
import itertools
import random
import re
from decimal import Decimal

import pytest

from orders import catalog, intake, settlement
from orders.line import entering, serving
from orders.models import Order
from payments import accounts, charging
from sandbox.drill import comparison
from sandbox.drill.drop import Drop, Try
from sandbox.drill.faults import DECK, deal
from sandbox.drill.plan import Buyer, Habit, Item, Plan, draw_plan
from sandbox.drill.visits import Visit
from tests.integration import by_hand


def test_the_seed_decides_the_buyers_and_the_faults():
    assert draw_plan(1, 500, 3) == draw_plan(1, 500, 3) != draw_plan(2, 500, 3)
    assert {buyer.habit for cards in (False, True) for buyer in draw_plan(1, 2000, 0, cards).buyers} == set(Habit)
    dealt = deal(len(DECK), random.Random(1))
    assert dealt == deal(len(DECK), random.Random(1)) != deal(len(DECK), random.Random(2))
    assert set(dealt) == set(DECK)


def test_too_few_orders_for_the_faults_are_refused(terminal):
    done = terminal.run("drill", "--orders", 100, "--faults", 2)
    assert done.returncode == 1
    assert "--orders of at least 200" in done.stderr


@pytest.mark.long
@pytest.mark.parametrize("how", [["--orders", 2000], ["--orders", 800, "--cards"]])
def test_a_small_drill_passes_and_leaves_nothing_behind(terminal, how):
    done = terminal.run("drill", "--seed", 3, "--faults", 8, *how)
    assert done.returncode == 0, done.stdout + done.stderr
    under_way = re.findall(r"^ +\d+  .+ (\d+) +[\d.]+ s$", done.stdout, re.MULTILINE)
    assert len(under_way) == 8
    assert "0" not in under_way
    assert "The drill passed" in done.stdout
    assert (terminal.leftovers(), list(terminal.temp.iterdir()), terminal.home.exists()) == ([], [], False)


@pytest.mark.parametrize(
    ("service", "damage", "check"),
    [
        ("orders", "DELETE FROM orders", "lost_order"),
        ("orders", "UPDATE orders SET quantity = 2", "wrong_order"),
        ("orders", "UPDATE orders SET status = 0, finished_at = NULL", "stuck_order"),
        ("orders", "UPDATE orders SET status = 3", "wrong_outcome"),
        ("orders", "UPDATE orders SET order_sn = gen_random_uuid()", "extra_order"),
        ("orders", "UPDATE goods SET stock = stock + 1", "wrong_stock"),
        ("orders", "UPDATE local_message SET status = 1", "open_message"),
        ("payments", "UPDATE users SET balance = balance + 0.01", "wrong_balance"),
        ("payments", "INSERT INTO dead_letter (queue, digest, body, cause) VALUES ('', '', '', '')", "dead_letter"),
    ],
)
def test_the_comparison_names_what_differs_from_what_the_buyer_was_told(databases, service, damage, check):
    item = Item(1, Decimal("10.00"), units=1)
    buyer = Buyer("key", "ann", item, 1, Habit.PAYS)
    plan = Plan([item], [buyer], [], {"ann": Decimal("30.00")})
    catalog.save_item(item.id, {"name": "Item", "price": item.price}, item.units)
    accounts.top_up("ann", plan.balances["ann"])
    [order] = intake.place_orders([intake.OrderRequest(item.id, "ann")])
    settlement.settle(charging.charge([{"orderSn": order["orderSn"], "userId": "ann", "amount": item.price}]))
    visits = [Visit(buyer, order["orderSn"], {"paid"})]
    assert list(comparison.compare(databases.env, plan, visits)) == []
    assert "oversold" in {finding.check for finding in comparison.compare(databases.env, plan, visits * 2)}

    databases.sql(service, damage)
    assert check in {finding.check for finding in comparison.compare(databases.env, plan, visits)}


@pytest.mark.parametrize(
    ("damage", "check"),
    [
        ("DELETE FROM entries WHERE user_id = 'fan-2'", "lost_entry"),
        ("UPDATE entries SET turn = 9 WHERE user_id = 'fan-1'", "overtaken"),
        ("UPDATE goods SET starts_at = now(), secret_seed = '{seed}' WHERE id = 12", "wrong_draw"),
        ("UPDATE orders SET user_id = 'fan-0'", "over_the_limit"),
        ("UPDATE orders SET order_sn = gen_random_uuid()", "extra_order"),
        ("UPDATE goods SET sold = 1", "wrong_stock"),
    ],
)
def test_the_drops_comparison_names_what_is_unfair(databases, damage, check):
    drop = Drop(seed=1, fans=0)
    drop.units, drop.payers = 2, {"fan-0", "fan-1"}
    by_hand.item(12, stock=2, line="waitlist")
    entries = entering.enter([entering.EntryRequest(12, f"fan-{number}") for number in range(3)])
    drop.tries = [Try("", entry["userId"], 12, False, entry_id=entry["entryId"]) for entry in entries]
    serving.move_lines()
    by_hand.deliver("result", *({"orderSn": order.pk, "status": 0} for order in Order.objects.all()))
    assert list(drop.compare(databases.env, cards=True)) == []

    ids = [entry["entryId"] for entry in entries]
    hashes = ([hashlib.sha256(f"{seed}:{id}".encode()).hexdigest() for id in ids] for seed in itertools.count())
    databases.sql("orders", damage.format(seed=next(seed for seed, each in enumerate(hashes) if each != sorted(each))))
    assert check in {finding.check for finding in drop.compare(databases.env, cards=True)}


def test_the_providers_money_must_be_exactly_that_of_the_paid_orders(databases):
    by_hand.item()
    paid, unpaid = by_hand.place(), by_hand.place()
    by_hand.deliver("result", {"orderSn": paid, "status": 0})

    def wrong(held):
        return [finding.subject for finding in comparison.compare_with_provider(databases.env, held)]

    assert (wrong({paid: 1000}), wrong({paid: 999}), wrong({paid: 1000, unpaid: 1})) == ([], [paid], [unpaid])
