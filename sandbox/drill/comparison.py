"""What the API, the databases and the provider hold, against what the buyers were told."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from decimal import Decimal
from typing import Any

import psycopg

from common.messaging.outbox.models import FINISHED
from operations.audit.report import Finding
from orders.models import OrderStatus
from sandbox.drill.plan import Plan
from sandbox.drill.visits import Document, Visit

FINAL = {"paid", "closed", "refunded"}
NEVER_LEFT = {"closed", "refunded"}

COUNT_AWAITING_ANSWER = f"SELECT count(*) FROM orders WHERE status IN ({OrderStatus.PENDING}, {OrderStatus.REVERSING})"
COUNT_UNFINISHED = f"""
    SELECT (SELECT count(*) FROM orders WHERE finished_at IS NULL)
        + (SELECT count(*) FROM local_message WHERE status NOT IN {FINISHED})
        + (SELECT count(*) FROM goods WHERE stock > 0 AND waiting > 0)
"""
READ_OPEN_MESSAGES = f"SELECT message_id, last_error FROM local_message WHERE status NOT IN {FINISHED}"

Orders = Mapping[str, Document]  # As the API lists them, by number.


def read(env: Mapping[str, str], service: str, sql: str) -> list[Any]:
    with psycopg.connect(env[f"SECKILL_{service.upper()}_DATABASE_URL"], connect_timeout=30) as database:
        return database.execute(sql).fetchall()


def count(env: Mapping[str, str], sql: str) -> int:
    return int(read(env, "orders", sql)[0][0])


def at_any_moment(plan: Plan, visits: Iterable[Visit], orders: Orders) -> Iterator[Finding]:
    """What must hold in the middle of a sale too. `orders` were listed after these visits were over."""
    certainly_sold: Counter[int] = Counter()
    for visit in visits:
        buyer, order_sn = visit.buyer, visit.order_sn
        if visit.complaint:
            yield Finding("wrong_answer", order_sn or buyer.user_id, f"{buyer.user_id} {visit.complaint}")
        if order_sn is None:
            continue
        if len(visit.may_end) == 1:
            certainly_sold.update(visit.units_sold(*visit.may_end))
        if (order := orders.get(order_sn)) is None:
            yield Finding("lost_order", order_sn, f"order {order_sn} was accepted but does not exist")
        elif not _is_as_asked(order, visit):
            yield Finding("wrong_order", order_sn, f"order {order_sn} is not what {buyer.user_id} asked for")
        elif order["status"] in NEVER_LEFT - visit.may_end:
            yield _wrong_outcome(order, visit)
    for item in plan.items:
        if (sold := certainly_sold[item.id]) > item.units:
            yield Finding("oversold", str(item.id), f"buyers got {sold} units of item {item.id}, of {item.units}")


def at_rest(env: Mapping[str, str], plan: Plan, visits: Sequence[Visit], orders: Orders) -> Iterator[Finding]:
    """For a sale that has come to rest. Looks only at the plan's own items and accounts."""
    yield from at_any_moment(plan, visits, orders)
    ended = [(visit, orders[visit.order_sn]) for visit in visits if visit.order_sn and visit.order_sn in orders]
    for visit, order in ended:
        yield from _ending_findings(visit, order)
    item_ids, told = {item.id for item in plan.items}, {visit.order_sn for visit in visits}
    for order_sn, order in orders.items():
        if order_sn not in told and order["lineItems"][0]["goodsId"] in item_ids:
            yield Finding("extra_order", order_sn, f"order {order_sn} exists but no buyer was told of it")
    yield from _stock_findings(env, plan, ended)
    if not plan.cards:
        yield from _balance_findings(env, plan, ended)
    for message_id, error in read(env, "orders", READ_OPEN_MESSAGES):
        yield Finding("open_message", message_id, f"message {message_id} is unfinished: {error or 'no error'}")
    for service in ("orders", "payments"):
        for id, queue, cause in read(env, service, "SELECT id, queue, cause FROM dead_letter"):
            yield Finding("dead_letter", str(id), f"a valid record from {queue} became a dead letter: {cause}")


def with_provider(orders: Orders, visits: Iterable[Visit], held: Mapping[str, int]) -> Iterator[Finding]:
    """`held` is the provider's money, in cents by order. What the shop paid back by other means is still there."""
    outside = {visit.order_sn: visit.paid_outside for visit in visits}
    for order_sn in sorted({*orders, *held}):
        net = Decimal(orders[order_sn]["netAmount"]) if order_sn in orders else 0
        if (has := held.get(order_sn, 0)) != (owed := int(100 * (net + outside.get(order_sn, 0)))):
            yield Finding("wrong_money", order_sn, f"the provider holds {has} cents for order {order_sn}, not {owed}")


def stuck_money(orders: Orders, visits: Iterable[Visit]) -> Iterator[Finding]:
    promised = {visit.order_sn for visit in visits if visit.may_end == {"refunded"}}
    for order_sn, order in orders.items():
        pending, owed, net = (Decimal(order[name]) for name in ("refundPending", "refundOwed", "netAmount"))
        if stuck := pending + owed or net * (order_sn in promised):
            yield Finding("stuck_money", order_sn, f"{stuck} of order {order_sn} has not gone back to its buyer")


def _is_as_asked(order: Document, visit: Visit) -> bool:
    """Also after every return and swap that was accepted."""
    kept: Counter[int] = Counter()
    for line_item in order["lineItems"]:
        kept[line_item["goodsId"]] += line_item["quantity"] - line_item["returned"]
    same_units = kept == visit.units or order["status"] == "refunded"
    return same_units and (order["userId"], Decimal(order["amount"])) == (visit.buyer.user_id, visit.buyer.amount)


def _wrong_outcome(order: Document, visit: Visit) -> Finding:
    order_sn, promised = order["orderSn"], " or ".join(sorted(visit.may_end))
    return Finding("wrong_outcome", order_sn, f"order {order_sn} is {order['status']} but should be {promised}")


def _ending_findings(visit: Visit, order: Document) -> Iterator[Finding]:
    order_sn, status = order["orderSn"], order["status"]
    if status not in FINAL:
        yield Finding("stuck_order", order_sn, f"order {order_sn} is still {status}")
    elif status not in visit.may_end | NEVER_LEFT:
        yield _wrong_outcome(order, visit)
    elif Decimal(order["netAmount"]) != (net := visit.spent(status) - visit.paid_outside):
        yield Finding("wrong_money", order_sn, f"order {order_sn} has the netAmount {order['netAmount']}, not {net}")


def _stock_findings(env: Mapping[str, str], plan: Plan, ended: Sequence[tuple[Visit, Document]]) -> Iterator[Finding]:
    sold: Counter[int] = Counter()
    for visit, order in ended:
        sold.update(visit.units_sold(order["status"]))
    counts = {id: rest for id, *rest in read(env, "orders", "SELECT id, stock, frozen_stock, sold FROM goods")}
    for item in plan.items:
        if counts[item.id] != (expected := [item.units - sold[item.id], 0, sold[item.id]]):
            detail = f"item {item.id} has {counts[item.id]} in stock, frozen and sold, but should have {expected}"
            yield Finding("wrong_stock", str(item.id), detail)


def _balance_findings(env: Mapping[str, str], plan: Plan, ended: Sequence[tuple[Visit, Document]]) -> Iterator[Finding]:
    expected = dict(plan.balances)
    for visit, order in ended:
        user_id = visit.buyer.user_id
        expected[user_id] = expected.get(user_id, Decimal(0)) + visit.topped_up - visit.spent(order["status"])
    balances = dict(read(env, "payments", "SELECT id, balance FROM users"))
    for user_id, amount in expected.items():
        if (balance := balances.get(user_id, 0)) != amount:
            yield Finding("wrong_balance", user_id, f"{user_id} has {balance} but should have {amount}")
