"""Deciding reverse requests: refund the charge if there is one, or else refuse any that comes later.

An expire request never refunds: a charge that it finds stands, and is its answer.
"""

from collections.abc import Sequence

from common.databases import PAYMENTS, transactional
from common.protocol.records import ResultRecord, ResultStatus, ReverseRecord
from payments import ledger
from payments.ledger import Entry
from payments.models import REVERSAL_ATTEMPT, TranType

STATUSES: dict[int, int] = {
    TranType.CHARGE: ResultStatus.CHARGED,
    TranType.REFUND: ResultStatus.REFUNDED,
    TranType.VOID: ResultStatus.VOIDED,
}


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
        if outcome is None and request.get("expire"):
            outcome = next((entry for entry in history if entry.is_successful_charge), None)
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
    user_id = history[0].user_id if history else request["userId"]  # The buyer may have been erased since.
    return Entry(request["orderSn"], REVERSAL_ATTEMPT, user_id, request["amount"], TranType.VOID)


def _result(outcome: Entry) -> ResultRecord:
    return {"orderSn": outcome.xid, "status": STATUSES[outcome.trantype], "paymentRef": str(outcome.id)}
