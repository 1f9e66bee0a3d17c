"""Orders whose time to pay has run out: a declined one closes, and one at checkout asks payments to expire it."""

from collections.abc import Sequence

from common.databases import ORDERS, query_in_transaction
from common.messaging.inbox import Leftovers
from common.protocol.records import OrderRecord
from orders import isolation, transitions
from orders.models import OrderStatus, tallies
from orders.numbers import BEFORE_ALL

SWEEP_BATCH = 1000
SWEEP_GRACE_SECONDS = 2  # Lets the TTL queue do its work first.

# An order at checkout has lost its URL once its expire request is written.
FIND_OVERDUE = f"""
    SELECT order_sn::text FROM orders
    WHERE side_status = %(status)s AND order_sn > %(after)s AND close_at <= now() - %(grace)s * interval '1 second'
        AND (status = {OrderStatus.PAY_FAILED} OR payment_url IS NOT NULL)
    ORDER BY order_sn LIMIT {SWEEP_BATCH}
"""


def close(timers: Sequence[OrderRecord]) -> Leftovers[OrderRecord]:
    leftovers: Leftovers[OrderRecord] = Leftovers()
    isolation.apply(_close_if_overdue, timers, leftovers)
    return leftovers


def sweep() -> int:
    """Act on the overdue orders whose timers were lost. Returns how many it found."""
    with tallies.timed("sweep") as swept:
        for status in (OrderStatus.PAY_FAILED, OrderStatus.AWAITING_BUYER):
            after = BEFORE_ALL
            overdue = {"status": status.value, "grace": SWEEP_GRACE_SECONDS}
            while rows := query_in_transaction(ORDERS, FIND_OVERDUE, after=after, **overdue):
                close([{"orderSn": order_sn} for (order_sn,) in rows])
                swept.count += len(rows)
                (after,) = rows[-1]
    return swept.count


def _close_if_overdue(timers: Sequence[OrderRecord]) -> set[str]:
    return transitions.apply(transitions.Trigger.TIMER, [{"sn": timer["orderSn"]} for timer in timers])
