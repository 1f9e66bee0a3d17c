"""Deciding pay requests. Every outcome is stored, and a repeat is answered with the stored one."""

from collections.abc import Sequence
from decimal import Decimal

from common.databases import PAYMENTS, transactional
from common.protocol.records import PayRecord, ResultRecord, ResultStatus
from payments import ledger
from payments.ledger import LedgerRow
from payments.models import REVERSAL_ATTEMPT, DeclineReason, TranType


@transactional(PAYMENTS)
def charge(requests: Sequence[PayRecord]) -> list[ResultRecord]:
    """One result for each request, decided in turn. Returns after the commit."""
    balances = ledger.lock_balances(request["userId"] for request in requests)
    histories = ledger.rows_by_order(request["orderSn"] for request in requests)
    outcomes: list[tuple[int, LedgerRow]] = []
    new: list[LedgerRow] = []
    for request in requests:
        attempt = request.get("attempt") or 1
        history = histories[request["orderSn"]]
        outcome = stored_outcome(history, attempt) if history else None
        if outcome is None:
            outcome = _decide(request, attempt, history, balances)
            history.append(outcome)
            new.append(outcome)
        outcomes.append((attempt, outcome))
    ledger.append(new)
    return [result_of(attempt, outcome) for attempt, outcome in outcomes]


def stored_outcome(history: list[LedgerRow], attempt: int) -> LedgerRow | None:
    """This attempt's own outcome, or else the charge that already pays for the order."""
    by_attempt = {row.attempt: row for row in history}
    if attempt in by_attempt or REVERSAL_ATTEMPT in by_attempt:
        return by_attempt.get(attempt)
    return next((row for row in history if row.is_successful_charge), None)


def _decide(request: PayRecord, attempt: int, history: list[LedgerRow], balances: dict[str, Decimal]) -> LedgerRow:
    user_id, amount = request["userId"], request["amount"]
    reason = None
    if history and any(row.attempt == REVERSAL_ATTEMPT for row in history):
        # Under the ledger's id for this order: the buyer may have been erased since the request left.
        user_id, reason = history[0].user_id, DeclineReason.ORDER_REVERSED.value
    elif user_id not in balances:
        reason = DeclineReason.USER_NOT_FOUND.value
    elif balances[user_id] < amount:
        reason = DeclineReason.INSUFFICIENT_BALANCE.value
    else:
        balances[user_id] -= amount
    return LedgerRow(request["orderSn"], attempt, user_id, amount, TranType.CHARGE, reason)


def result_of(attempt: int, outcome: LedgerRow) -> ResultRecord:
    if outcome.reason is None:
        return {
            "orderSn": outcome.xid,
            "status": ResultStatus.CHARGED,
            "attempt": attempt,
            "paymentRef": outcome.provider_ref or str(outcome.id),
        }
    return {
        "orderSn": outcome.xid,
        "status": ResultStatus.DECLINED,
        "attempt": attempt,
        "errorMessage": outcome.reason,
    }
