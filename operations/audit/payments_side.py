"""Checks within the payments database. Each comparison is made in one statement, and so in one snapshot."""

from collections.abc import Iterator
from typing import Any

from common.databases import PAYMENTS, query
from operations.audit.report import Finding
from payments.ledger import EFFECT_ON_BALANCE
from payments.models import PayStatus, TranType

PAGE = 10_000

BALANCES_THAT_DISAGREE = f"""
    SELECT id, balance, coalesce(ledger.total, 0)
    FROM users FULL JOIN (SELECT user_id AS id, sum({EFFECT_ON_BALANCE}) AS total FROM pay GROUP BY user_id) AS ledger
        USING (id)
    WHERE id > %(after)s AND coalesce(balance, 0) <> coalesce(ledger.total, 0)
    ORDER BY id LIMIT %(page)s
"""

MONEY = f"""
    SELECT sum(amount) FILTER (WHERE trantype = {TranType.TOP_UP}),
        sum(amount) FILTER (WHERE trantype = {TranType.CHARGE}),
        sum(amount) FILTER (WHERE trantype = {TranType.REFUND}),
        (SELECT sum(balance) FROM users)
    FROM pay WHERE status = {PayStatus.SUCCEEDED}
"""


def balance_findings() -> Iterator[Finding]:
    after = ""
    while rows := query(PAYMENTS, BALANCES_THAT_DISAGREE, after=after, page=PAGE):
        for user_id, balance, total in rows:
            has = "no account" if balance is None else balance
            yield Finding("balance", user_id, f"user {user_id!r} has {has}, but their ledger adds up to {total}")
        after = rows[-1][0]


def totals() -> dict[str, dict[str, Any]]:
    [sums] = query(PAYMENTS, MONEY)
    names = ("toppedUp", "charged", "refunded", "balances")
    return {"money": {name: f"{amount or 0:.2f}" for name, amount in zip(names, sums, strict=True)}}
