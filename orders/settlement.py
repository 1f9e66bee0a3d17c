"""Applying the payment service's results: each moves its order, and finishes the request that it answers."""

from collections import defaultdict
from collections.abc import Sequence

from common.databases import ORDERS, as_array, query, transactional
from common.messaging.inbox import Leftovers
from common.messaging.publisher import publisher
from common.messaging.records import Rejected, encode
from common.protocol import topology
from common.protocol.records import (
    ReceiptRecord,
    RefundStatus,
    ResultRecord,
    ResultStatus,
    dispute_of,
    refund_status_of,
)
from orders import adjustments, isolation, transitions
from orders.outbox import finishing, writing
from orders.stock import Moved
from orders.transitions import Trigger

Results = Sequence[ResultRecord]

REQUIRED = {ResultStatus.AWAITING_BUYER: ("paymentUrl",), ResultStatus.REPORT: ("revision", "refundedAmount")}

WHOLLY_REFUNDED = """
    SELECT order_sn::text FROM orders WHERE order_sn = ANY (%(order_sns)s::uuid[]) AND refunded_amount >= amount
"""


def settle(results: Results) -> Leftovers[ResultRecord]:
    """Results may come in any order, so taking a batch status by status changes nothing."""
    leftovers: Leftovers[ResultRecord] = Leftovers()
    by_status: dict[int, list[ResultRecord]] = defaultdict(list)
    for result in results:
        by_status[result["status"]].append(result)
    for status, step in STEPS.items():
        by_status[status] = _complete(by_status[status], REQUIRED.get(status, ()), leftovers)
        isolation.apply(step, by_status[status], leftovers)
    _send_receipts([report for report in by_status[ResultStatus.REPORT] if report not in leftovers.blocked])
    return leftovers


def _complete(results: Results, fields: Sequence[str], leftovers: Leftovers[ResultRecord]) -> list[ResultRecord]:
    for field in fields:
        cause = f"{field}: required with this status"
        leftovers.rejected += [Rejected.record(result, cause) for result in results if result.get(field) is None]
        results = [result for result in results if result.get(field) is not None]
    return list(results)


@transactional(ORDERS, isolation.LOCK_TIMEOUT_MS)
def _settle_charges(results: Results) -> set[str]:
    def finish(paid: list[Moved]) -> None:
        finishing.finish_pay_requests(results, paid)
        never_at_checkout = {order.order_sn for order in paid if not order.has_close_at}
        if len(never_at_checkout) < len(results):
            finishing.finish_expiries([r["orderSn"] for r in results if r["orderSn"] not in never_at_checkout])

    rows: list[dict[str, object]] = [{"sn": r["orderSn"], "ref": r.get("paymentRef")} for r in results]
    for row, result in zip(rows, results, strict=True):
        if "shipTo" in result:
            row["ship_to"] = result["shipTo"] or None
    return transitions.apply(Trigger.CHARGED, rows, finish)


@transactional(ORDERS, isolation.LOCK_TIMEOUT_MS)
def _settle_checkouts(results: Results) -> set[str]:
    rows = [
        {"sn": r["orderSn"], "attempt": r.get("attempt"), "url": r["paymentUrl"], "ref": r.get("paymentRef")}
        for r in results
    ]
    return transitions.apply(Trigger.CHECKOUT_OPENED, rows, lambda moved: finishing.finish_pay_requests(results, moved))


@transactional(ORDERS, isolation.LOCK_TIMEOUT_MS)
def _settle_declines(results: Results) -> set[str]:
    rows = [
        {"sn": r["orderSn"], "attempt": r.get("attempt"), "reason": r.get("errorMessage") or "declined"}
        for r in results
    ]

    def finish(declined: list[Moved]) -> None:
        finishing.fail_pay_requests(results, declined)
        finishing.fail_reversals([result["orderSn"] for result in results if not result.get("attempt")])

    return transitions.apply(Trigger.DECLINED, rows, finish)


@transactional(ORDERS, isolation.LOCK_TIMEOUT_MS)
def _settle_voids(results: Results) -> set[str]:
    return _end(Trigger.VOIDED, {result["orderSn"]: None for result in results})


@transactional(ORDERS, isolation.LOCK_TIMEOUT_MS)
def _settle_refunds(results: Results) -> set[str]:
    return _end(Trigger.REFUNDED, {result["orderSn"]: result.get("paymentRef") for result in results})


@transactional(ORDERS, isolation.LOCK_TIMEOUT_MS)
def _settle_reports(results: Results) -> set[str]:
    newest = {r["orderSn"]: r for r in sorted(results, key=lambda r: (r["orderSn"], r["revision"]))}
    rows = [
        {
            "sn": order_sn,
            "revision": report["revision"],
            "refunded": report["refundedAmount"],
            "net": report.get("netAmount"),
            "dispute": dispute_of(report),
            "refund_status": refund_status_of(report),
            "reason": report.get("errorMessage"),
            "ref": report.get("paymentRef"),
        }
        for order_sn, report in newest.items()
    ]
    # A repeated request is answered with the same revision, so requests are finished whatever the revision is.
    answered = adjustments.record_outcomes(results)
    reported = transitions.apply(Trigger.REPORTED, rows, adjustments=answered)
    if only_answered := sorted(answered.keys() - reported):
        transitions.apply(Trigger.ADJUSTED, [{"sn": order_sn} for order_sn in only_answered], adjustments=answered)
    finishing.finish_reported(results)

    whole = {order_sn for order_sn in reported if refund_status_of(newest[order_sn]) == RefundStatus.SUCCEEDED}
    whole |= {order_sn for (order_sn,) in query(ORDERS, WHOLLY_REFUNDED, order_sns=as_array(reported))}
    if whole:
        _end(Trigger.REFUNDED, dict.fromkeys(sorted(whole)))
    writing.write_postponed_reversals(list(answered))
    return reported | answered.keys()


def _end(trigger: Trigger, refs: dict[str, str | None]) -> set[str]:
    """A void or a refund answers every request that its order has open."""

    def finish(ended: list[Moved]) -> None:
        finishing.retire_current_pay_requests(ended, "the order has ended")
        finishing.finish_reversals(list(refs), [order.order_sn for order in ended])
        finishing.finish_expiries(list(refs))

    return transitions.apply(trigger, [{"sn": order_sn, "ref": ref} for order_sn, ref in refs.items()], finish)


def _send_receipts(reports: Results) -> None:
    """After the commit, and not through the outbox: payments repeats a report whose receipt is lost."""
    if receipts := [ReceiptRecord(orderSn=report["orderSn"], received=report["revision"] or 0) for report in reports]:
        publisher.publish_records(topology.REVERSE, [encode(receipt) for receipt in receipts])


STEPS: dict[ResultStatus, isolation.Step[ResultRecord]] = {
    ResultStatus.CHARGED: _settle_charges,
    ResultStatus.AWAITING_BUYER: _settle_checkouts,
    ResultStatus.DECLINED: _settle_declines,
    ResultStatus.VOIDED: _settle_voids,
    ResultStatus.REPORT: _settle_reports,  # First, so that the event of a refund has the report's figures.
    ResultStatus.REFUNDED: _settle_refunds,
}
