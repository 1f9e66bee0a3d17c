"""Applying a batch of records to orders, so that a locked row or an unknown order holds up no other."""

from collections.abc import Callable, Iterable, Sequence
from operator import itemgetter
from typing import TypeVar

from common.batches import around_locks, locked_rows
from common.databases import ORDERS, as_array, ignoring_lock_timeout, query, transactional
from common.messaging.inbox import Leftovers
from common.messaging.records import RecordT, Rejected
from orders.line_items import LINE_ITEMS

LOCK_TIMEOUT_MS = 500

T = TypeVar("T")
R = TypeVar("R")

_order_sn = itemgetter("orderSn")

# What one transaction does with records. It returns the numbers of the orders that it matched.
Step = Callable[[Sequence[RecordT]], Iterable[str]]

READ_OWNERS = """
    SELECT wanted.order_sn::text, o.user_id FROM unnest(%(order_sns)s::uuid[]) AS wanted (order_sn),
    LATERAL (SELECT user_id FROM orders WHERE order_sn = wanted.order_sn LIMIT 1) AS o
"""

ORDERS_ON_LOCKED_ITEMS = f"""
    WITH wanted AS MATERIALIZED (
        SELECT o.order_sn, li.goods_id FROM orders AS o, {LINE_ITEMS} WHERE o.order_sn = ANY (%(order_sns)s::uuid[])
    ), free AS MATERIALIZED (
        SELECT id FROM goods WHERE id = ANY (ARRAY(SELECT goods_id FROM wanted)) FOR NO KEY UPDATE SKIP LOCKED
    )
    SELECT order_sn::text FROM wanted WHERE goods_id NOT IN (SELECT id FROM free)
"""


def apply(step: Step[RecordT], records: Sequence[RecordT], leftovers: Leftovers[RecordT]) -> None:
    """Run the step in a transaction of its own."""
    if not records:
        return
    step = transactional(ORDERS, LOCK_TIMEOUT_MS)(step)
    records = sorted(records, key=_order_sn)  # The lock order.
    moved, blocked = around_locks(lambda free: set(step(free)) if free else set(), records, _order_sn, _held_up)
    leftovers.blocked += blocked
    passed_over = moved | set(map(_order_sn, blocked))
    if unmoved := [record["orderSn"] for record in records if record["orderSn"] not in passed_over]:
        unknown = set(unmoved) - owners_of(unmoved).keys()
        leftovers.rejected += [
            Rejected.record(record, "there is no such order") for record in records if record["orderSn"] in unknown
        ]


def owners_of(order_sns: Iterable[str]) -> dict[str, str]:
    """The buyer of each order that exists."""
    return dict(query(ORDERS, READ_OWNERS, order_sns=as_array(order_sns)))


def decide_unless_locked(
    decide: Callable[[Sequence[T]], Sequence[R]], requests: Sequence[T], order_sn: Callable[[T], str]
) -> list[R | None]:
    """For requests that a caller waits on. One that a lock kept from being decided gets None."""
    with ignoring_lock_timeout():
        outcomes, blocked = around_locks(lambda free: decide(free) if free else [], requests, order_sn, _held_up)
        left_out, decided = set(map(order_sn, blocked)), iter(outcomes)
        return [None if order_sn(request) in left_out else next(decided) for request in requests]
    return [None] * len(requests)


@transactional(ORDERS)
def _held_up(order_sns: list[str]) -> set[str]:
    locked = locked_rows(ORDERS, "orders", "order_sn", "uuid", order_sns)
    return locked | {order_sn for (order_sn,) in query(ORDERS, ORDERS_ON_LOCKED_ITEMS, order_sns=order_sns)}
