"""Applying a batch of records to orders, so that a locked row or an unknown order holds up no other."""

from collections.abc import Callable, Iterable, Sequence

from django.db import OperationalError

from common.databases import ORDERS, is_lock_timeout, query, transactional
from common.messaging.inbox import Leftovers
from common.messaging.records import RecordT, Rejected
from orders import stock

LOCK_TIMEOUT_MS = 500

# A transaction over records, which returns the numbers of the orders that it matched.
Step = Callable[[Sequence[RecordT]], Iterable[str]]

UNKNOWN_ORDERS = """
    SELECT wanted.order_sn::text FROM unnest(%(order_sns)s::uuid[]) AS wanted (order_sn)
    LEFT JOIN LATERAL (SELECT true AS found FROM orders WHERE order_sn = wanted.order_sn LIMIT 1) AS o ON true
    WHERE o.found IS NULL
"""

ORDERS_THAT_ARE_LOCKED = """
    WITH free AS MATERIALIZED (
        SELECT order_sn FROM orders WHERE order_sn = ANY (%(order_sns)s::uuid[]) FOR NO KEY UPDATE SKIP LOCKED
    )
    SELECT order_sn::text FROM orders
    WHERE order_sn = ANY (%(order_sns)s::uuid[]) AND order_sn NOT IN (SELECT order_sn FROM free)
"""


def apply(step: Step[RecordT], records: Sequence[RecordT], leftovers: Leftovers[RecordT]) -> None:
    if not records:
        return
    records = sorted(records, key=lambda record: record["orderSn"])  # The lock order.
    try:
        moved = set(step(records))
    except OperationalError as error:
        if not is_lock_timeout(error):
            raise
        blocked = _held_up([record["orderSn"] for record in records])
        leftovers.blocked += [record for record in records if record["orderSn"] in blocked]
        records = [record for record in records if record["orderSn"] not in blocked]
        moved = set(step(records)) if records else set()
    if unmoved := [record["orderSn"] for record in records if record["orderSn"] not in moved]:
        unknown = {order_sn for (order_sn,) in query(ORDERS, UNKNOWN_ORDERS, order_sns=unmoved)}
        leftovers.hopeless += [
            Rejected.record(record, "there is no such order") for record in records if record["orderSn"] in unknown
        ]


@transactional(ORDERS)
def _held_up(order_sns: list[str]) -> set[str]:
    locked = {order_sn for (order_sn,) in query(ORDERS, ORDERS_THAT_ARE_LOCKED, order_sns=order_sns)}
    return locked | stock.orders_on_locked_items(order_sns)
