"""`seckill drill`, and that its comparison notices what a fault could leave behind."""

import random
import re
from decimal import Decimal

import pytest

from orders import catalog, intake, settlement
from payments import accounts, charging
from sandbox.drill import books
from sandbox.drill.buyers import Visit
from sandbox.drill.faults import DECK, deal
from sandbox.drill.plan import Buyer, Habit, Item, Plan, draw_plan


def test_the_seed_decides_the_buyers_and_the_faults():
    assert draw_plan(1, 500, 3) == draw_plan(1, 500, 3) != draw_plan(2, 500, 3)
    assert {buyer.habit for buyer in draw_plan(1, 2000, 0).buyers} == set(Habit)
    dealt = deal(len(DECK), random.Random(1))
    assert dealt == deal(len(DECK), random.Random(1)) != deal(len(DECK), random.Random(2))
    assert set(dealt) == set(DECK)


def test_too_few_orders_for_the_faults_are_refused(terminal):
    done = terminal.run("drill", "--orders", 100, "--faults", 2)
    assert done.returncode == 1
    assert "--orders of at least 200" in done.stderr


@pytest.mark.long
def test_a_small_drill_passes_and_leaves_nothing_behind(terminal):
    done = terminal.run("drill", "--seed", 3, "--orders", 2000, "--faults", 8)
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
    assert list(books.compare(databases.env, plan, visits)) == []
    assert "oversold" in {finding.check for finding in books.compare(databases.env, plan, visits * 2)}

    databases.sql(service, damage)
    assert check in {finding.check for finding in books.compare(databases.env, plan, visits)}
