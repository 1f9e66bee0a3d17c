"""Turning what a payment service says of an order's money into refund rows.

Our own service reports its rows. An outside one reports totals, the statuses of numbered refunds and that of the
whole refund, or only answers a reverse request. Rows are made up for those, so nothing else needs to know.
"""

from decimal import Decimal

from common.protocol.records import (
    DisputeStatus,
    RefundReport,
    RefundSource,
    RefundStatus,
    ResultRecord,
    dispute_of,
    refund_status_of,
)
from common.protocol.refunds import MADE_LATE, NO_MONEY, NOT_CHARGED, total
from orders.after_sale.refunds import Books, of_adjustments
from orders.models import OrderStatus, Refund

PENDING, SUCCEEDED, FAILED = RefundStatus

_UNASKED = "whole-"  # Begins the key of a whole refund that the shop did not ask for with a row.
_FROM_A_TOTAL = "total-"
_SOURCES = {OrderStatus.PAID: RefundSource.PROVIDER, OrderStatus.CLOSED: RefundSource.LATE_PAYMENT}


def take_report(books: Books, report: ResultRecord) -> bool:
    """Reports may come in any order. Returns whether this one says that the order's money has all gone back."""
    revision, has_rows = report["revision"] or 0, "strayAmount" in report
    is_newer, is_current = revision > books.order.report_revision, revision >= books.order.report_revision
    if is_newer:
        _take_disputes(books, report, has_rows)
    take = _take_rows if has_rows else _take_totals
    return take(books, report, is_newer, is_current)


def take_refunded(books: Books, payment_ref: str | None) -> None:
    """Result 3. Once a service has reported, this may be older than its report, and cannot speak for a retry."""
    order, wholes = books.order, _wholes(books)
    order.payment_ref = order.payment_ref or payment_ref
    if not (order.report_revision and wholes and (wholes[-1].status != PENDING or wholes[-1].retry)):
        _take_whole(books, SUCCEEDED, order.amount - (order.disputed_amount or 0))


def take_failure(books: Books, words: str) -> None:
    """Result 1 with no attempt, from a service that never reports."""
    books.order.charged_while_unpaid = books.order.paid_at is None
    _take_whole(books, FAILED, NO_MONEY, words)
    _answer(books, _wholes(books)[-1].retry or 0)


def take_void(books: Books) -> None:
    """Result 2, for an order that is being refunded: payments has found no charge."""
    books.order.status, books.order.charged_while_unpaid = OrderStatus.CLOSED, False
    for refund in books.unanswered_rests:
        books.change(refund, status=FAILED, reason=NOT_CHARGED)
        _answer(books, refund.retry or 0)


def _take_disputes(books: Books, report: ResultRecord, has_rows: bool) -> None:
    order, net = books.order, report.get("netAmount")
    order.report_revision, order.payment_ref = report["revision"] or 0, order.payment_ref or report.get("paymentRef")
    order.dispute = dispute_of(report) or (order.dispute and DisputeStatus.WON)
    order.stray_amount = report.get("strayAmount") or None
    if net is not None or not has_rows:  # Or else the order itself was not charged.
        order.refunded_amount = order.refunded
        unrefunded = order.amount - (report["refundedAmount"] or 0)
        # Without a net amount, a dispute is taken to hold all that is left.
        is_disputed = order.dispute in (DisputeStatus.OPEN, DisputeStatus.LOST)
        order.disputed_amount = (unrefunded - net if net is not None else unrefunded * is_disputed) or None


def _take_rows(books: Books, report: ResultRecord, is_newer: bool, is_current: bool) -> bool:
    """From our own service."""
    rows = report["refunds"] or []
    known = {refund.key: refund for refund in books.refunds}
    for told in rows:
        key, failed_at = told["refundId"] or "", told.get("failedAt")
        refund = known.get(key)
        if refund is None and is_current:
            # Payments' number may be that of an adjustment which a restore has lost.
            number = asked.number if (asked := known.get(key.partition(MADE_LATE)[0])) else None
            created_at = min(told["createdAt"], books.now)
            refund = books.add(key, told["source"], told["amount"], number=number, created_at=created_at)
        if refund is None:
            continue
        if is_newer or not refund.reported or refund.may_become(told["status"]):
            failed_at = failed_at and (refund.failed_at or min(failed_at, books.now))
            values = {name: told.get(name) for name in ("source", "amount", "status", "reason", "stray")}
            books.change(refund, **values, failed_at=failed_at, reported=True, words=None)
        if refund.number:
            books.answered_numbers.add(refund.number)
    if is_current:  # Those that were made up from totals, or that payments has lost in a restore.
        listed = {told["refundId"] for told in rows}
        books.dropped += [r for r in books.refunds if r.reported and not r.number and r.key not in listed]
        books.refunds = [r for r in books.refunds if not r.reported or r.number or r.key in listed]
    books.answered_retry = report.get("retry")
    return is_current and report.get("refundStatus") == SUCCEEDED


def _take_totals(books: Books, report: ResultRecord, is_newer: bool, is_current: bool) -> bool:
    """From an outside service."""
    order, before = books.order, total(books.refunds, SUCCEEDED)
    by_number, by_id = of_adjustments(books.refunds), {refund.key: refund for refund in books.refunds if refund.number}
    for told in report.get("refunds") or ():
        refund = by_id.get(told["refundId"] or "") if told.get("refundId") else by_number.get(told["number"] or 0)
        if refund:
            _move_on(books, refund, told)
    refunded, retry = report["refundedAmount"] or NO_MONEY, report.get("retry")
    status = SUCCEEDED if refunded >= order.amount else refund_status_of(report)
    if is_current:
        _shrink_made_up_rows(books, total(books.refunds, SUCCEEDED) - max(before, refunded))
    if is_newer:
        has_failed = any(refund.number and refund.status == FAILED for refund in books.refunds)
        has_succeeded = any(refund.status == SUCCEEDED for refund in _wholes(books)[-1:])
        if status == SUCCEEDED and not (order.disputed_amount or has_failed or has_succeeded):
            refunded = order.amount  # It says the same as result 3.
        _take_whole(books, status, refunded, report.get("errorMessage"), retry)
        _match_the_total(books, refunded)
    if is_current and status and retry is not None:
        _answer(books, retry)
    return is_newer and status == SUCCEEDED


def _move_on(books: Books, refund: Refund, told: RefundReport) -> None:
    books.answered_numbers.add(refund.number or 0)
    books.change(refund, reported=True)
    if refund.may_become(told["status"]):
        reason = (told.get("reason") or "unknown") if told["status"] == FAILED else None
        books.change(refund, status=told["status"], reason=reason)


def _wholes(books: Books) -> list[Refund]:
    return [refund for refund in books.refunds if refund.retry is not None or refund.key.startswith(_UNASKED)]


def _take_whole(
    books: Books, status: RefundStatus | None, refunded: Decimal, words: str | None = None, retry: int | None = None
) -> None:
    """`refunded` is all that has gone back, this one included if it has succeeded."""
    order = books.order
    wholes = [refund for refund in _wholes(books) if retry is None or (refund.retry or 0) <= retry]
    for refund in wholes:
        books.change(refund, words="")
    if status is None:
        return
    if wholes and (wholes[-1].status == status or wholes[-1].may_become(status)):
        whole = wholes[-1]
    else:
        source = _SOURCES.get(OrderStatus(order.status), RefundSource.SHOP)
        whole = books.add(f"{_UNASKED}{len(books.refunds)}-{order.report_revision}", source, NO_MONEY, reported=True)
    others = [refund for refund in books.refunds if refund is not whole]
    taken = total(others, SUCCEEDED) + total((refund for refund in others if refund.reported), PENDING)
    if whole.status == PENDING or refunded >= order.amount:
        rest = (refunded if status == SUCCEEDED else order.amount) - taken
        books.change(whole, amount=max(NO_MONEY, rest))
    if status == SUCCEEDED:
        books.change(whole, status=status, reason=None)
        _answer(books, whole.retry or 0)
    else:
        reason = words and words.removeprefix(f"refund_{status}: ")
        books.change(whole, status=status, reason=reason, words=words or "")


def _answer(books: Books, retry: int) -> None:
    books.answered_retry = max(retry, books.answered_retry or 0)
    for refund in books.refunds:
        if refund.retry is not None and refund.retry <= retry:
            books.change(refund, reported=True)


def _shrink_made_up_rows(books: Books, counted_twice: Decimal) -> None:
    """After a restore, a total can come before the adjustment whose refund it includes."""
    for refund in books.refunds:
        if counted_twice > 0 and refund.status == SUCCEEDED and refund.key.startswith(_FROM_A_TOTAL):
            less = min(counted_twice, refund.amount)
            books.change(refund, amount=refund.amount - less)
            counted_twice -= less


def _match_the_total(books: Books, refunded: Decimal) -> None:
    """What no row explains was refunded at the provider, or has come back from there."""
    for refund in reversed(books.refunds):
        if refund.status == SUCCEEDED and not refund.number and total(books.refunds, SUCCEEDED) > refunded:
            books.change(refund, status=FAILED, reason="unknown")
    # A service may count a numbered refund from when it has it.
    counted = total(books.refunds, SUCCEEDED) + total((r for r in books.refunds if r.number and r.reported), PENDING)
    if refunded > counted:
        key = f"{_FROM_A_TOTAL}{books.order.report_revision}"
        books.add(key, RefundSource.PROVIDER, refunded - counted, status=SUCCEEDED, reported=True)
