"""What the databases hold, read past the product, against what the buyers were told."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from decimal import Decimal
from typing import Any, NamedTuple

import psycopg

from common.messaging.outbox.models import FINISHED
from operations.audit.report import Finding
from orders.documents import STATUS_NAMES
from orders.models import OrderStatus
from sandbox.drill.plan import KEEP_THE_GOODS, Plan
from sandbox.drill.visits import Visit

FINAL = {"paid", "closed", "refunded"}

COUNT_AWAITING_ANSWER = f"SELECT count(*) FROM orders WHERE status IN ({OrderStatus.PENDING}, {OrderStatus.REVERSING})"
COUNT_UNFINISHED = f"""
    SELECT (SELECT count(*) FROM orders WHERE finished_at IS NULL)
        + (SELECT count(*) FROM local_message WHERE status NOT IN {FINISHED})
        + (SELECT count(*) FROM goods WHERE stock > 0 AND waiting > 0)
"""
READ_ORDERS = "SELECT order_sn::text, status, user_id, goods_id, quantity, amount FROM orders"
READ_CENTS_PAID = f"SELECT order_sn::text, (amount * 100)::bigint FROM orders WHERE status = {OrderStatus.PAID}"
READ_OPEN_MESSAGES = f"SELECT message_id, last_error FROM local_message WHERE status NOT IN {FINISHED}"


class Booked(NamedTuple):
    status: str
    terms: tuple[Any, ...]  # User, item, quantity and amount.


def read(env: Mapping[str, str], service: str, sql: str) -> list[Any]:
    with psycopg.connect(env[f"SECKILL_{service.upper()}_DATABASE_URL"], connect_timeout=30) as database:
        return database.execute(sql).fetchall()


def count(env: Mapping[str, str], sql: str) -> int:
    return int(read(env, "orders", sql)[0][0])


def compare(env: Mapping[str, str], plan: Plan, visits: Sequence[Visit]) -> Iterator[Finding]:
    """For a sale that has come to rest. Looks only at the plan's own items and accounts."""
    item_ids = {item.id for item in plan.items}
    orders = {
        order_sn: Booked(STATUS_NAMES[status], tuple(terms))
        for order_sn, status, *terms in read(env, "orders", READ_ORDERS)
        if terms[1] in item_ids
    }
    yield from _order_findings(orders, visits)
    ended = [(visit, orders[visit.order_sn].status) for visit in visits if visit.order_sn in orders]
    yield from _stock_findings(env, plan, ended)
    if not plan.cards:
        yield from _money_findings(env, plan, ended)
    for message_id, error in read(env, "orders", READ_OPEN_MESSAGES):
        yield Finding("open_message", message_id, f"message {message_id} is unfinished: {error or 'no error'}")
    for service in ("orders", "payments"):
        for id, queue, cause in read(env, service, "SELECT id, queue, cause FROM dead_letter"):
            yield Finding("dead_letter", str(id), f"a valid record from {queue} became a dead letter: {cause}")


def compare_with_provider(env: Mapping[str, str], held: Mapping[str, int]) -> Iterator[Finding]:
    """`held` is the provider's money, in cents by order."""
    paid = dict(read(env, "orders", READ_CENTS_PAID))
    for order_sn in sorted(paid.keys() | held.keys()):
        if (has := held.get(order_sn, 0)) != (owed := paid.get(order_sn, 0)):
            yield Finding("wrong_money", order_sn, f"the provider holds {has} cents for order {order_sn}, not {owed}")


def _order_findings(orders: Mapping[str, Booked], visits: Sequence[Visit]) -> Iterator[Finding]:
    for visit in visits:
        buyer, order_sn = visit.buyer, visit.order_sn
        if visit.complaint:
            yield Finding("wrong_answer", buyer.user_id, f"{buyer.user_id} {visit.complaint}")
        if order_sn is None:
            continue
        if (order := orders.get(order_sn)) is None:
            yield Finding("lost_order", order_sn, f"order {order_sn} was accepted but does not exist")
        elif order.terms != (buyer.user_id, buyer.item.id, buyer.quantity, buyer.amount):
            yield Finding("wrong_order", order_sn, f"order {order_sn} is not what {buyer.user_id} asked for")
        elif order.status not in FINAL:
            yield Finding("stuck_order", order_sn, f"order {order_sn} is still {order.status}")
        elif order.status not in visit.may_end:
            promised = " or ".join(sorted(visit.may_end))
            yield Finding("wrong_outcome", order_sn, f"order {order_sn} is {order.status} but should be {promised}")
    for order_sn in sorted(orders.keys() - {visit.order_sn for visit in visits}):
        yield Finding("extra_order", order_sn, f"order {order_sn} exists but no buyer was told of it")


def _stock_findings(env: Mapping[str, str], plan: Plan, ended: Sequence[tuple[Visit, str]]) -> Iterator[Finding]:
    gone: Counter[int] = Counter()
    for visit, status in ended:
        if status == "paid" or (status == "refunded" and visit.buyer.habit in KEEP_THE_GOODS):
            gone[visit.buyer.item.id] += visit.buyer.quantity
    counts = {id: rest for id, *rest in read(env, "orders", "SELECT id, stock, frozen_stock, sold FROM goods")}
    for item in plan.items:
        sold, name = gone[item.id], str(item.id)
        if sold > item.units:
            yield Finding("oversold", name, f"buyers hold {sold} units of item {name}, which had {item.units}")
        if counts[item.id] != (expected := [item.units - sold, 0, sold]):
            detail = f"item {name} has {counts[item.id]} in stock, frozen and sold, but should have {expected}"
            yield Finding("wrong_stock", name, detail)


def _money_findings(env: Mapping[str, str], plan: Plan, ended: Sequence[tuple[Visit, str]]) -> Iterator[Finding]:
    expected = dict(plan.balances)
    for visit, status in ended:
        spent = visit.buyer.amount if status == "paid" else 0
        user_id = visit.buyer.user_id
        expected[user_id] = expected.get(user_id, Decimal(0)) + visit.topped_up - spent
    balances = dict(read(env, "payments", "SELECT id, balance FROM users"))
    for user_id, amount in expected.items():
        if (balance := balances.get(user_id, 0)) != amount:
            yield Finding("wrong_balance", user_id, f"{user_id} has {balance} but should have {amount}")
