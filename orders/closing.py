"""Closing declined orders whose time to pay has run out. No timer closes a pending order."""

from collections.abc import Sequence

from common.databases import ORDERS, query, transactional
from common.messaging.inbox import Leftovers
from common.messaging.records import OrderRecord
from orders import batches, effects, stock
from orders.models import OrderStatus, tallies

SWEEP_BATCH = 1000
SWEEP_GRACE_SECONDS = 2  # Lets the TTL queue do its work first.

CLOSE_IF_OVERDUE = f"""
    UPDATE orders AS o SET status = {OrderStatus.CLOSED}, version = version + 1, finished_at = now()
    FROM unnest(%(order_sns)s::uuid[]) AS due (order_sn)
    WHERE o.order_sn = due.order_sn AND o.status = {OrderStatus.PAY_FAILED} AND o.close_at <= now()
"""

FIND_OVERDUE = f"""
    SELECT order_sn::text FROM orders
    WHERE side_status = {OrderStatus.PAY_FAILED} AND order_sn > %(after)s
        AND close_at <= now() - %(grace)s * interval '1 second'
    ORDER BY order_sn LIMIT {SWEEP_BATCH}
"""


def close(timers: Sequence[OrderRecord]) -> Leftovers[OrderRecord]:
    leftovers: Leftovers[OrderRecord] = Leftovers()
    batches.apply(_close_if_overdue, timers, leftovers)
    return leftovers


def sweep() -> int:
    """Close the overdue orders whose timers were lost. Returns how many it found."""
    with tallies.timed("sweep") as swept:
        after = "00000000-0000-0000-0000-000000000000"
        while overdue := _find_overdue(after):
            close([{"orderSn": order_sn} for order_sn in overdue])
            swept.count += len(overdue)
            after = overdue[-1]
    return swept.count


@transactional(ORDERS)
def _find_overdue(after: str) -> list[str]:
    return [order_sn for (order_sn,) in query(ORDERS, FIND_OVERDUE, after=after, grace=SWEEP_GRACE_SECONDS)]


@transactional(ORDERS, batches.LOCK_TIMEOUT_MS)
def _close_if_overdue(timers: Sequence[OrderRecord]) -> set[str]:
    closed = stock.transition(CLOSE_IF_OVERDUE, order_sns=[timer["orderSn"] for timer in timers])
    effects.ended(closed)
    return {order.order_sn for order in closed}
