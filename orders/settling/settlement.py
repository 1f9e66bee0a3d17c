"""Applying the payment service's results: each moves its order, and finishes the request that it answers."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from common.batches import grouped
from common.databases import ORDERS, as_array, query
from common.messaging.inbox import Leftovers
from common.messaging.publisher import publisher
from common.messaging.records import Rejected, encode
from common.protocol import topology
from common.protocol.records import ReceiptRecord, ResultRecord, ResultStatus
from orders import isolation, transitions
from orders.after_sale import adjustment_documents, refund_reports, refunds
from orders.outbox import finishing, notices
from orders.statuses import OrderStatus
from orders.stock import Moved
from orders.transitions import Trigger

Results = Sequence[ResultRecord]

REQUIRED = {ResultStatus.AWAITING_BUYER: ("paymentUrl",), ResultStatus.REPORT: ("revision", "refundedAmount")}

BEING_REFUNDED = f"""
    SELECT order_sn::text FROM orders WHERE order_sn = ANY (%(order_sns)s::uuid[])
        AND status = {OrderStatus.REVERSING} AND (paid_at IS NOT NULL OR refund_owed IS NOT NULL)
"""


def settle(results: Results) -> Leftovers[ResultRecord]:
    """Results may come in any order, so taking a batch status by status changes nothing."""
    leftovers: Leftovers[ResultRecord] = Leftovers()
    by_status = grouped((result["status"], result) for result in results)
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


def _settle_notices(results: Results) -> set[str]:
    notices.put_off_resending(results)
    return set()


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


def _settle_checkouts(results: Results) -> set[str]:
    rows = [
        {"sn": r["orderSn"], "attempt": r.get("attempt"), "url": r["paymentUrl"], "ref": r.get("paymentRef")}
        for r in results
    ]
    return transitions.apply(Trigger.CHECKOUT_OPENED, rows, lambda moved: finishing.finish_pay_requests(results, moved))


def _settle_declines(results: Results) -> set[str]:
    rows: list[dict[str, Any]] = [
        {"sn": r["orderSn"], "attempt": r.get("attempt"), "reason": r.get("errorMessage") or "declined"}
        for r in results
    ]

    unnumbered = {row["sn"]: row["reason"] for row in rows if not row["attempt"]}  # These may answer a reversal.
    every = {sn: books for sn, books in refunds.lock(unnumbered).items() if books.order.status == OrderStatus.REVERSING}
    for order_sn, books in every.items():
        refund_reports.take_failure(books, unnumbered[order_sn])
    finishing.fail_reversals(list(every))
    failed = _save(every)
    return failed | transitions.apply(Trigger.DECLINED, rows, lambda moved: finishing.fail_pay_requests(results, moved))


def _settle_voids(results: Results) -> set[str]:
    order_sns = [result["orderSn"] for result in results]
    every = refunds.lock([order_sn for (order_sn,) in query(ORDERS, BEING_REFUNDED, order_sns=as_array(order_sns))])
    for books in every.values():
        refund_reports.take_void(books)
    refunds.save(every.values())
    return _end(Trigger.VOIDED, order_sns)


def _settle_refunds(results: Results) -> set[str]:
    every = refunds.lock({result["orderSn"] for result in results})
    for result in results:
        if books := every.get(result["orderSn"]):
            refund_reports.take_refunded(books, result.get("paymentRef"))
    return _save(every, refunded=every.keys())


def _settle_reports(results: Results) -> set[str]:
    every = refunds.lock({result["orderSn"] for result in results})
    newest = {r["orderSn"]: r for r in sorted(results, key=lambda r: r["revision"] or 0) if r["orderSn"] in every}
    refunded = {order_sn for order_sn, report in newest.items() if refund_reports.take_report(every[order_sn], report)}
    return _save(every, refunded)


def _save(every: Mapping[str, refunds.Books], refunded: Collection[str] = ()) -> set[str]:
    """Each order that shows a change gets one new version, and one event."""
    changed = refunds.save(every.values())
    answered = adjustment_documents.for_events({order_sn: books.moved_on for order_sn, books in every.items()})
    whole = {order_sn for order_sn, books in every.items() if books.order.refunded >= books.order.amount}
    # A refund made at the provider ends an order too, while the shop's own request may yet be lost.
    still_asking = {order_sn for order_sn, books in every.items() if books.unanswered_rests}
    ended = _end(Trigger.REFUNDED, whole.union(refunded), answered, still_asking)
    transitions.apply(Trigger.ADJUSTED, [{"sn": sn} for sn in sorted(changed - ended)], adjustments=answered)
    return changed | ended


def _end(
    trigger: Trigger,
    order_sns: Collection[str],
    answered: Mapping[str, list[Any]] | None = None,
    still_asking: Collection[str] = (),
) -> set[str]:
    """A void or a refund answers every request that its order has open, but for the reversals of `still_asking`."""

    def finish(ended: list[Moved]) -> None:
        finishing.retire_current_pay_requests(ended, "the order has ended")
        reversed_now = [order.order_sn for order in ended if order.order_sn not in still_asking]
        finishing.finish_reversals([sn for sn in order_sns if sn not in still_asking], reversed_now)
        finishing.finish_expiries(list(order_sns))

    return transitions.apply(trigger, [{"sn": order_sn} for order_sn in sorted(order_sns)], finish, answered)


def _send_receipts(told: Results) -> None:
    """After the commit, and not through the outbox: payments repeats a report whose receipt is lost."""
    if receipts := [ReceiptRecord(orderSn=report["orderSn"], received=report["revision"] or 0) for report in told]:
        publisher.publish_records(topology.REVERSE, [encode(receipt) for receipt in receipts])


# In the order in which they run, each in a transaction of its own.
STEPS: dict[ResultStatus, isolation.Step[ResultRecord]] = {
    ResultStatus.WAITING: _settle_notices,
    ResultStatus.CHARGED: _settle_charges,
    ResultStatus.AWAITING_BUYER: _settle_checkouts,
    ResultStatus.DECLINED: _settle_declines,
    ResultStatus.VOIDED: _settle_voids,
    ResultStatus.REPORT: _settle_reports,  # Before result 3, so that the event of a refund has its figures.
    ResultStatus.REFUNDED: _settle_refunds,
}
