"""Finishing the requests that a result answers, or that an order no longer needs."""

from collections.abc import Collection, Mapping, Sequence

from common import limits
from common.databases import ORDERS, as_array, query
from common.messaging.outbox.models import FINISHED, MessageStatus, message_id
from common.protocol.records import ResultRecord
from orders.models import OrderStatus
from orders.outbox import kinds, outbox, shared_rows
from orders.outbox.kinds import ADJUST, ASKED_REVERSAL, CORRECTIVE_REVERSAL, EXPIRE, PAY, REFUND_AGAIN, REVERSE
from orders.stock import Moved

# Not of a pending order: that attempt began after the guarded update looked, so the result is not about it.
LAST_ATTEMPTS = f"""
    SELECT order_sn::text, attempt FROM orders
    WHERE order_sn = ANY (%(order_sns)s::uuid[]) AND status <> {OrderStatus.PENDING}
"""

# A repeat of an older answer must not finish a reversal that has yet to leave.
SENT_REVERSALS = f"""
    SELECT m.message_id FROM unnest(%(order_sns)s::text[]) AS sn, LATERAL (
        SELECT * FROM {kinds.own_rows("sn")} OFFSET 0
    ) AS m
    WHERE business_type = '{REVERSE}' AND status NOT IN {FINISHED} AND sent_time IS NOT NULL
"""


def finish_pay_requests(results: Sequence[ResultRecord], moved: Sequence[Moved]) -> None:
    """For results 0 and 4. Whichever attempt moved an order, its current one needs no answer any more."""
    current = [_current(order) for order in shared_rows.count_down(moved, answered=True)]
    attempts = {order.order_sn: order.attempt for order in moved}
    others = [result for result in results if attempts.get(result["orderSn"], 0) != result.get("attempt")]
    outbox.finish(PAY, dict.fromkeys([*current, *_answered_by(others)]))


def fail_pay_requests(declines: Sequence[ResultRecord], moved: Sequence[Moved]) -> None:
    """Each keeps its decline's reason, so an order that shares a row gets one of its own."""
    shared_rows.give_own_rows([order.order_sn for order in moved if order.shared_row])
    shared_rows.count_down(moved, answered=True)
    outbox.finish(PAY, _answered_by(declines), MessageStatus.FAILED)


def retire_current_pay_requests(moved: Sequence[Moved], why: str) -> None:
    """An order that shares a row may also have one of its own, which a replay gave it. Neither may be sent now."""
    shared_rows.count_down(moved, answered=False)
    outbox.retire([_current(order) for order in moved], why)


def finish_expiries(order_sns: Sequence[str]) -> None:
    outbox.finish(EXPIRE, dict.fromkeys(message_id(order_sn, EXPIRE, 1) for order_sn in order_sns))


def finish_reversals(answered: Sequence[str], ended: Sequence[str]) -> None:
    """`answered` are the orders that a reversal result came for, and `ended` those that it moved."""
    asked = [message_id(order_sn, REVERSE, ASKED_REVERSAL) for order_sn in ended]
    outbox.finish(REVERSE, dict.fromkeys([*asked, *_sent_reversals(answered)]))


def fail_reversals(order_sns: Sequence[str]) -> None:
    """For declines without an attempt. Resending would change nothing: only a retry starts another refund."""
    if order_sns:
        outbox.finish(REVERSE, dict.fromkeys(_sent_reversals(order_sns), "the refund failed"), MessageStatus.FAILED)


def finish_refund_requests(answered: Mapping[str, tuple[Collection[int], int | None]]) -> None:
    """For each order: the numbers of the adjustments that payments has told of, and the last `retry` that it has.

    Payments reports what becomes of those without being asked, and repeats that until it has a receipt.
    """
    parts = [message_id(order_sn, ADJUST, number) for order_sn, (numbers, _) in answered.items() for number in numbers]
    outbox.finish(ADJUST, dict.fromkeys(parts))
    reversals: list[str] = []
    for order_sn, (_, retry) in answered.items():
        if retry is not None:
            reversals += [message_id(order_sn, REVERSE, number) for number in (ASKED_REVERSAL, CORRECTIVE_REVERSAL)]
            reversals += [message_id(order_sn, REFUND_AGAIN, n + 1) for n in range(min(retry, limits.MAX_ATTEMPTS))]
    outbox.finish(REVERSE, dict.fromkeys(reversals))


def _sent_reversals(order_sns: Sequence[str]) -> list[str]:
    return [id for (id,) in query(ORDERS, SENT_REVERSALS, order_sns=as_array(set(order_sns)))]


def _current(order: Moved) -> str:
    return message_id(order.order_sn, PAY, order.attempt)


def _answered_by(results: Sequence[ResultRecord]) -> Mapping[str, str | None]:
    """The ids of the pay messages that these results answer, each with the result's error message."""
    unnumbered = [result["orderSn"] for result in results if not result.get("attempt")]
    last = dict(query(ORDERS, LAST_ATTEMPTS, order_sns=unnumbered)) if unnumbered else {}
    return {
        message_id(result["orderSn"], PAY, attempt): result.get("errorMessage")
        for result in results
        if (attempt := result.get("attempt") or last.get(result["orderSn"]))
    }
