"""Reading and appending to the ledger, a batch at a time. Lock the users first, then read, then append."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from operator import attrgetter

from common.databases import PAYMENTS, Columns, as_array, query
from payments.models import PayStatus, TranType


@dataclass(slots=True)
class LedgerRow:
    xid: str
    attempt: int | None
    user_id: str
    amount: Decimal
    trantype: int
    reason: str | None = None  # Set if and only if it was declined.
    id: int | None = None
    provider_ref: str | None = None  # Set for card money.
    moved_at: datetime | None = None
    refund_number: int | None = None

    @property
    def is_successful_charge(self) -> bool:
        return self.trantype == TranType.CHARGE and self.reason is None


# When a row's money moved, as SQL.
BOOKED_AT = "coalesce(moved_at, created_at)"

# What a row adds to its user's balance, as SQL.
EFFECT_ON_BALANCE = f"""
    CASE WHEN status <> {PayStatus.SUCCEEDED} OR provider_ref IS NOT NULL
            OR trantype IN ({TranType.VOID}, {TranType.OUTSIDE_REFUND}) THEN 0
        WHEN trantype = {TranType.CHARGE} THEN -amount ELSE amount END
"""

# What a row adds to the money that the shop has taken for its order, by balance or by card.
TAKINGS: dict[int, int] = {
    TranType.CHARGE: 1,
    TranType.LATE_PAYMENT: 1,
    TranType.REFUND: -1,
    TranType.OUTSIDE_REFUND: -1,
    TranType.FAILED_REFUND: 1,
    TranType.DISPUTE: -1,
    TranType.DISPUTE_WON: 1,
}

LOCK_USERS = "SELECT id, balance FROM users WHERE id = ANY (%(ids)s::text[]) ORDER BY id FOR NO KEY UPDATE"

READ_ROWS = """
    SELECT xid::text, attempt, user_id, amount, trantype, reason, id, provider_ref
    FROM unnest(%(xids)s::uuid[]) AS wanted (order_sn),
    LATERAL (SELECT * FROM pay WHERE xid = wanted.order_sn OFFSET 0) AS row
"""

_COLUMNS = Columns(
    xid="uuid",
    attempt="int",
    user_id="text",
    amount="numeric",
    trantype="int",
    reason="text",
    provider_ref="text",
    moved_at="timestamptz",
    refund_number="int",
)
_values_of = attrgetter(*_COLUMNS.types)

# Balances move by what was inserted, so the two cannot disagree. If another transaction has decided the
# same order meanwhile, a unique index fails this one, which then runs again and finds that decision.
APPEND_AND_MOVE_BALANCES = f"""
    WITH appended AS (
        INSERT INTO pay ({_COLUMNS.names}, status)
        SELECT *, CASE WHEN reason IS NULL THEN {PayStatus.SUCCEEDED} ELSE {PayStatus.DECLINED} END
        FROM {_COLUMNS.unnest} AS new ({_COLUMNS.names})
        RETURNING id, xid, attempt, user_id, {EFFECT_ON_BALANCE} AS effect
    ), moved AS (
        UPDATE users SET balance = balance + total.effect
        FROM (SELECT user_id, sum(effect) AS effect FROM appended WHERE effect <> 0 GROUP BY user_id) AS total
        WHERE users.id = total.user_id
    )
    SELECT id FROM appended ORDER BY xid, attempt NULLS FIRST, id
"""


def lock_balances(user_ids: Iterable[str]) -> dict[str, Decimal]:
    return dict(query(PAYMENTS, LOCK_USERS, ids=as_array(set(user_ids))))


def rows_by_order(xids: Iterable[str]) -> dict[str, list[LedgerRow]]:
    rows: dict[str, list[LedgerRow]] = defaultdict(list)
    for row in query(PAYMENTS, READ_ROWS, xids=as_array(set(xids))):
        rows[row[0]].append(LedgerRow(*row))
    return rows


def append(rows: Sequence[LedgerRow]) -> None:
    """Store the rows, give them their ids and move the balances."""
    if rows:
        rows = sorted(rows, key=lambda row: (row.xid, -1 if row.attempt is None else row.attempt))
        ids = query(PAYMENTS, APPEND_AND_MOVE_BALANCES, **_COLUMNS.of(map(_values_of, rows)))
        for row, (id,) in zip(rows, ids, strict=True):
            row.id = id
