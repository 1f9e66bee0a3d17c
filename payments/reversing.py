"""Giving money back to balances: a numbered part of a charge, or all that is left of it.

A reverse request that finds no charge voids the order, which refuses any charge that comes later. An expire request
never refunds: a charge that it finds stands, and is its answer.
"""

import itertools
from collections.abc import Sequence
from decimal import Decimal

from common.databases import PAYMENTS, transactional
from common.protocol.records import (
    NumberedRefund,
    RefundRecord,
    RefundStatus,
    ResultRecord,
    ResultStatus,
    ReverseRecord,
)
from payments import ledger, partial_refunds
from payments.ledger import LedgerRow
from payments.models import REVERSAL_ATTEMPT, TranType

STATUSES: dict[int, int] = {
    TranType.CHARGE: ResultStatus.CHARGED,
    TranType.REFUND: ResultStatus.REFUNDED,
    TranType.VOID: ResultStatus.VOIDED,
}


@transactional(PAYMENTS)
def reverse(requests: Sequence[ReverseRecord]) -> list[ResultRecord]:
    """One result for each request. Returns after the commit."""
    batch = _Batch(requests)
    outcomes = [batch.reverse(request) for request in requests]
    batch.save()
    return [batch.result(outcome) for outcome in outcomes]


@transactional(PAYMENTS)
def refund(requests: Sequence[RefundRecord]) -> list[ResultRecord]:
    """One report for each order that the ledger knows. Returns after the commit.

    After a restore, a request can overtake the replay of its order's lost charge. Unanswered, it comes again.
    """
    batch = _Batch(requests)
    requests = [request for request in requests if batch.knows(request["orderSn"])]
    for request in requests:
        batch.refund_part(request["orderSn"], request)
    batch.save()
    return [batch.report(order_sn) for order_sn in dict.fromkeys(request["orderSn"] for request in requests)]


class _Batch:
    """One transaction's decisions. What goes back, and to whom, comes from the charge and never from the request."""

    def __init__(self, requests: Sequence[ReverseRecord | RefundRecord]) -> None:
        order_sns, user_ids = {each["orderSn"] for each in requests}, {each["userId"] for each in requests}
        # The buyer's lock keeps two refunds of one order apart. An erasure may have given the buyer another id.
        while True:
            ledger.lock_balances(user_ids)
            self._histories = ledger.rows_by_order(order_sns)
            if (charged := {row.user_id for history in self._histories.values() for row in history}) <= user_ids:
                break
            user_ids |= charged
        self._refunds = partial_refunds.by_order(order_sns)
        self._new_rows: list[LedgerRow] = []

    def knows(self, order_sn: str) -> bool:
        return bool(self._histories[order_sn])

    def refund_part(self, order_sn: str, request: NumberedRefund) -> None:
        if not (refund := partial_refunds.if_new(order_sn, request, self._refunds[order_sn])):
            return
        if not (charge := self._charge(order_sn)):
            partial_refunds.fail(refund, partial_refunds.NOT_CHARGED)
        elif refund.amount > self._left(order_sn):
            partial_refunds.fail(refund, partial_refunds.MORE_THAN_IS_LEFT)
        else:
            refund.status = RefundStatus.SUCCEEDED
            kind = TranType.OUTSIDE_REFUND if refund.paid_outside else TranType.REFUND
            self._append(LedgerRow(order_sn, None, charge.user_id, refund.amount, kind, refund_number=refund.number))
        self._refunds[order_sn].append(refund)

    def reverse(self, request: ReverseRecord) -> LedgerRow:
        order_sn = request["orderSn"]
        for earlier in request.get("refunds") or ():
            self.refund_part(order_sn, earlier)
        history = self._histories[order_sn]
        if reversal := next((row for row in history if row.attempt == REVERSAL_ATTEMPT), None):
            return reversal
        if not (charge := self._charge(order_sn)):
            user_id = history[0].user_id if history else request["userId"]
            return self._append(LedgerRow(order_sn, REVERSAL_ATTEMPT, user_id, request["amount"], TranType.VOID))
        if request.get("expire") or not (left := self._left(order_sn)):
            return charge
        return self._append(LedgerRow(order_sn, REVERSAL_ATTEMPT, charge.user_id, left, TranType.REFUND))

    def save(self) -> None:
        every = itertools.chain.from_iterable(self._refunds.values())
        partial_refunds.save(refund for refund in every if refund.pk is None or refund.number_reused)
        ledger.append(self._new_rows)

    def result(self, outcome: LedgerRow) -> ResultRecord:
        # Orders keeps the newest report, so after one report only another can say that nothing is left.
        if self._refunds[outcome.xid] and self._charge(outcome.xid):
            return self.report(outcome.xid)
        return {"orderSn": outcome.xid, "status": STATUSES[outcome.trantype], "paymentRef": str(outcome.id)}

    def report(self, order_sn: str) -> ResultRecord:
        """Orders asks until it has this, so it is not repeated unasked."""
        charge, left, refunds = self._charge(order_sn), self._left(order_sn), self._refunds[order_sn]
        return {
            "orderSn": order_sn,
            "status": ResultStatus.REPORT,
            # Neither count ever shrinks, and a replay after a restore brings both back.
            "revision": sum(row.reason is None for row in self._histories[order_sn]) + len(refunds),
            "refundedAmount": charge.amount - left if charge else Decimal("0.00"),
            "netAmount": left,
            "refunds": partial_refunds.listed(refunds),
            "refundStatus": RefundStatus.SUCCEEDED if charge and not left else None,
            "paymentRef": str(charge.id) if charge else None,
        }

    def _charge(self, order_sn: str) -> LedgerRow | None:
        return next((row for row in self._histories[order_sn] if row.is_successful_charge), None)

    def _left(self, order_sn: str) -> Decimal:
        # Card money on such an order was a late payment to a declined attempt, and goes back by itself.
        rows = [row for row in self._histories[order_sn] if row.reason is None and row.provider_ref is None]
        return sum((ledger.TAKINGS.get(row.trantype, 0) * row.amount for row in rows), Decimal("0.00"))

    def _append(self, row: LedgerRow) -> LedgerRow:
        self._histories[row.xid].append(row)
        self._new_rows.append(row)
        return row
