"""Deciding reverse requests: refund the charge if there is one, or else refuse any that comes later."""

from collections.abc import Sequence

from common.databases import PAYMENTS, transactional
from common.protocol.records import ResultRecord, ResultStatus, ReverseRecord
from payments import ledger
from payments.ledger import Entry
from payments.models import REVERSAL_ATTEMPT, TranType


@transactional(PAYMENTS)
def reverse(requests: Sequence[ReverseRecord]) -> list[ResultRecord]:
    """One result for each request. Returns after the commit."""
    ledger.lock_balances(request["userId"] for request in requests)
    histories = ledger.entries_by_order(request["orderSn"] for request in requests)
    outcomes: list[Entry] = []
    new: list[Entry] = []
    for request in requests:
        history = histories[request["orderSn"]]
        outcome = next((entry for entry in history if entry.attempt == REVERSAL_ATTEMPT), None)
        if outcome is None:
            outcome = _decide(request, history)
            history.append(outcome)
            new.append(outcome)
        outcomes.append(outcome)
    ledger.append(new)
    return [_result(outcome) for outcome in outcomes]


def _decide(request: ReverseRecord, history: list[Entry]) -> Entry:
    # What goes back, and to whom, comes from the charge and never from the request.
    if charged := next((entry for entry in history if entry.is_successful_charge), None):
        return Entry(charged.xid, REVERSAL_ATTEMPT, charged.user_id, charged.amount, TranType.REFUND)
    return Entry(request["orderSn"], REVERSAL_ATTEMPT, request["userId"], request["amount"], TranType.VOID)


def _result(outcome: Entry) -> ResultRecord:
    status = ResultStatus.REFUNDED if outcome.trantype == TranType.REFUND else ResultStatus.VOIDED
    return {"orderSn": outcome.xid, "status": status, "paymentRef": str(outcome.id)}
