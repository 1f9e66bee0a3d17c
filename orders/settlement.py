"""Applying the payment service's results. Each kind is one guarded update, so a repeat matches nothing."""

import logging
from collections.abc import Sequence

from django.conf import settings

from common.databases import ORDERS, as_json, query, transactional
from common.messaging.inbox import Leftovers
from common.messaging.records import ResultRecord, ResultStatus
from orders import batches, effects, stock
from orders.models import MessageStatus, MessageType, OrderStatus
from orders.models.message import message_id
from orders.outbox import answering, writing

logger = logging.getLogger(__name__)

PAY_IF_UNPAID = f"""
    UPDATE orders AS o SET status = {OrderStatus.PAID}, version = version + 1, paid_at = now(),
        finished_at = now(), payment_ref = r.ref, failure_reason = NULL
    FROM jsonb_to_recordset(%(results)s) AS r (sn uuid, ref text)
    WHERE o.order_sn = r.sn AND o.status IN ({OrderStatus.PENDING}, {OrderStatus.PAY_FAILED})
"""

FAIL_IF_CURRENT_ATTEMPT = f"""
    UPDATE orders AS o SET version = version + 1, failure_reason = r.reason,
        status = CASE WHEN close_at <= now() THEN {OrderStatus.CLOSED} ELSE {OrderStatus.PAY_FAILED} END,
        finished_at = CASE WHEN close_at <= now() THEN now() END,
        close_at = coalesce(close_at, now() + %(delay_ms)s * interval '1 millisecond')
    FROM jsonb_to_recordset(%(results)s) AS r (sn uuid, attempt int, reason text)
    WHERE o.order_sn = r.sn AND o.status = {OrderStatus.PENDING} AND o.attempt = coalesce(r.attempt, o.attempt)
"""

END_IF_REVERSING = f"""
    UPDATE orders AS o SET version = version + 1, finished_at = now(),
        status = CASE WHEN r.refunded THEN {OrderStatus.REFUNDED} ELSE {OrderStatus.CLOSED} END
    FROM jsonb_to_recordset(%(results)s) AS r (sn uuid, refunded bool)
    WHERE o.order_sn = r.sn AND o.status = {OrderStatus.REVERSING}
"""

CLOSED_AND_NEVER_PAID = f"""
    SELECT order_sn::text FROM orders
    WHERE order_sn = ANY (%(order_sns)s::uuid[]) AND status = {OrderStatus.CLOSED} AND paid_at IS NULL
"""

# Not of a pending order: that attempt began after the guarded update looked, so the result is not about it.
LAST_ATTEMPTS = f"""
    SELECT order_sn::text, attempt FROM orders
    WHERE order_sn = ANY (%(order_sns)s::uuid[]) AND status <> {OrderStatus.PENDING}
"""


def settle(results: Sequence[ResultRecord]) -> Leftovers[ResultRecord]:
    """Results may come in any order, so taking a batch kind by kind changes nothing."""
    leftovers: Leftovers[ResultRecord] = Leftovers()
    for step, statuses in (
        (_settle_charges, {ResultStatus.CHARGED}),
        (_settle_declines, {ResultStatus.DECLINED}),
        (_settle_reversals, {ResultStatus.VOIDED, ResultStatus.REFUNDED}),
    ):
        batches.apply(step, [result for result in results if result["status"] in statuses], leftovers)
    return leftovers


@transactional(ORDERS, batches.LOCK_TIMEOUT_MS)
def _settle_charges(results: Sequence[ResultRecord]) -> set[str]:
    rows = [{"sn": result["orderSn"], "ref": result.get("paymentRef")} for result in results]
    paid = stock.transition(PAY_IF_UNPAID, results=as_json(rows))
    attempts = {order.order_sn: order.attempt for order in paid}
    # Whichever attempt paid, the current one needs no answer any more.
    current = [message_id(order_sn, MessageType.PAY, attempt) for order_sn, attempt in attempts.items()]
    others = [r for r in results if attempts.get(r["orderSn"], 0) != r.get("attempt")]
    answered = dict.fromkeys([*current, *_requests_answered_by(others)])
    answering.finish_requests(MessageType.PAY, answered, MessageStatus.SUCCEEDED)
    _give_back_charges_for_closed([r["orderSn"] for r in others if r["orderSn"] not in attempts])
    effects.paid(paid)
    return set(attempts)


def _requests_answered_by(results: Sequence[ResultRecord]) -> dict[str, str | None]:
    """The ids of the pay messages that these results answer, each with the result's error message."""
    unnumbered = [result["orderSn"] for result in results if not result.get("attempt")]
    last = dict(query(ORDERS, LAST_ATTEMPTS, order_sns=unnumbered)) if unnumbered else {}
    return {
        message_id(result["orderSn"], MessageType.PAY, attempt): result.get("errorMessage")
        for result in results
        if (attempt := result.get("attempt") or last.get(result["orderSn"]))
    }


def _give_back_charges_for_closed(order_sns: list[str]) -> None:
    """Only a faulty payment service charges a closed order. Its stock is gone, so the money goes back."""
    closed = [sn for (sn,) in query(ORDERS, CLOSED_AND_NEVER_PAID, order_sns=order_sns)] if order_sns else []
    if closed:
        logger.error("The payment service charged closed orders, which are being reversed: %s", " ".join(closed))
        writing.write(MessageType.REVERSE, closed)


@transactional(ORDERS, batches.LOCK_TIMEOUT_MS)
def _settle_declines(results: Sequence[ResultRecord]) -> set[str]:
    rows = [
        {"sn": r["orderSn"], "attempt": r.get("attempt"), "reason": r.get("errorMessage") or "declined"}
        for r in results
    ]
    declined = stock.transition(FAIL_IF_CURRENT_ATTEMPT, results=as_json(rows), delay_ms=settings.CLOSE_DELAY_MS)
    answering.finish_requests(MessageType.PAY, _requests_answered_by(results), MessageStatus.FAILED)
    writing.write(MessageType.DELAY, [order.order_sn for order in declined if order.attempt == 1])
    effects.count_after_commit("orders.pay_failed", len(declined))
    effects.ended([order for order in declined if order.status == OrderStatus.CLOSED])
    return {order.order_sn for order in declined}


@transactional(ORDERS, batches.LOCK_TIMEOUT_MS)
def _settle_reversals(results: Sequence[ResultRecord]) -> set[str]:
    rows = [{"sn": r["orderSn"], "refunded": r["status"] == ResultStatus.REFUNDED} for r in results]
    ended = stock.transition(END_IF_REVERSING, results=as_json(rows))
    answering.finish_reversals([result["orderSn"] for result in results], [order.order_sn for order in ended])
    effects.ended(ended)
    return {order.order_sn for order in ended}
