"""Checks within the payments database. Each comparison is made in one statement, and so in one snapshot."""

from collections.abc import Iterator
from decimal import Decimal
from typing import Any

from common.databases import PAYMENTS, query
from common.protocol.records import RefundStatus
from operations.audit.orders_side import all_rows
from operations.audit.report import Finding
from payments.ledger import EFFECT_ON_BALANCE, TAKINGS
from payments.models import PayStatus, TranType

BALANCES_THAT_DISAGREE = f"""
    SELECT id, balance, coalesce(ledger.total, 0)
    FROM users FULL JOIN (SELECT user_id AS id, sum({EFFECT_ON_BALANCE}) AS total FROM pay GROUP BY user_id) AS ledger
        USING (id)
    WHERE id > %(after)s AND coalesce(balance, 0) <> coalesce(ledger.total, 0)
    ORDER BY id LIMIT %(page)s
"""

REFUNDS_THAT_DISAGREE = f"""
    SELECT order_sn::text, sum(stored), sum(booked) FROM (
        SELECT order_sn, amount AS stored, 0 AS booked FROM refund WHERE status = '{RefundStatus.SUCCEEDED}'
        UNION ALL SELECT xid, 0, CASE trantype WHEN {TranType.FAILED_REFUND} THEN -amount ELSE amount END FROM pay
        WHERE trantype IN ({TranType.REFUND}, {TranType.OUTSIDE_REFUND}, {TranType.FAILED_REFUND})
    ) AS each WHERE order_sn > %(after)s
    GROUP BY each.order_sn HAVING sum(stored) <> sum(booked) ORDER BY each.order_sn LIMIT %(page)s
"""

MONEY = f"""
    SELECT trantype, provider_ref IS NOT NULL, sum(amount) FROM pay WHERE status = {PayStatus.SUCCEEDED} GROUP BY 1, 2
    UNION ALL SELECT NULL, false, coalesce(sum(balance), 0) FROM users
"""
BY_BALANCE = {"toppedUp": TranType.TOP_UP, "charged": TranType.CHARGE, "refunded": TranType.REFUND, "balances": None}
BY_CARD = {
    "charged": (TranType.CHARGE, TranType.LATE_PAYMENT),
    "refunded": (TranType.REFUND, TranType.FAILED_REFUND),
    "disputed": (TranType.DISPUTE, TranType.DISPUTE_WON),
}


def balance_findings() -> Iterator[Finding]:
    for user_id, balance, total in all_rows(BALANCES_THAT_DISAGREE, after="", database=PAYMENTS):
        has = "no account" if balance is None else balance
        yield Finding("balance", user_id, f"user {user_id!r} has {has}, but their ledger adds up to {total}")
    for order_sn, stored, booked in all_rows(REFUNDS_THAT_DISAGREE, database=PAYMENTS):
        yield Finding("wrong_refund", order_sn, f"order {order_sn} has refunds of {stored}, but {booked} in the ledger")


def totals() -> dict[str, dict[str, Any]]:
    sums = {(trantype, by_card): amount for trantype, by_card, amount in query(PAYMENTS, MONEY)}
    totals = {"money": {name: f"{sums.get((kind, False), 0):.2f}" for name, kind in BY_BALANCE.items()}}
    if any(by_card for _, by_card in sums):
        totals["cards"] = {
            name: f"{abs(sum(TAKINGS[kind] * sums.get((kind, True), Decimal(0)) for kind in kinds)):.2f}"
            for name, kinds in BY_CARD.items()
        }
    if outside := sums.get((TranType.OUTSIDE_REFUND, False)):
        totals["money"]["refundedOutside"] = f"{outside:.2f}"
    return totals
