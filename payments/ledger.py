"""Reading and appending to the ledger, a batch at a time. Lock the users first, then read, then append."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from operator import attrgetter
from typing import NamedTuple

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


class Effect(NamedTuple):
    """The sign with which a row's amount counts."""

    takings: int  # Towards the money that the shop has taken for its order.
    balance: int  # Towards its buyer's balance, unless it is card money, which has a `provider_ref`.


# Every type of row says whose money it moves. One that is missing here moves nobody's.
EFFECTS: dict[int, Effect] = {
    TranType.TOP_UP: Effect(takings=0, balance=1),
    TranType.CHARGE: Effect(takings=1, balance=-1),
    TranType.REFUND: Effect(takings=-1, balance=1),
    TranType.OUTSIDE_REFUND: Effect(takings=-1, balance=0),
    TranType.VOID: Effect(takings=0, balance=0),
    TranType.LATE_PAYMENT: Effect(takings=1, balance=0),
    TranType.FAILED_REFUND: Effect(takings=1, balance=0),
    TranType.DISPUTE: Effect(takings=-1, balance=0),
    TranType.DISPUTE_WON: Effect(takings=1, balance=0),
}
TAKINGS = {kind: effect.takings for kind, effect in EFFECTS.items() if effect.takings}
_BY_TYPE = " ".join(f"WHEN trantype = {kind} THEN {e.balance} * amount" for kind, e in EFFECTS.items() if e.balance)
EFFECT_ON_BALANCE = f"""
    CASE WHEN status <> {PayStatus.SUCCEEDED} OR provider_ref IS NOT NULL THEN 0 {_BY_TYPE} ELSE 0 END
"""

LOCK_USERS = "SELECT id, balance FROM users WHERE id = ANY (%(ids)s::text[]) ORDER BY id FOR NO KEY UPDATE"

READ_ROWS = """
    SELECT xid::text, attempt, user_id, amount, trantype, reason, id, provider_ref
    FROM unnest(%(xids)s::uuid[]) AS wanted (order_sn),
    LATERAL (SELECT * FROM pay WHERE xid = wanted.order_sn {only} OFFSET 0) AS row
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


def outcomes_by_order(xids: Iterable[str]) -> dict[str, list[LedgerRow]]:
    """Only the rows that decide an attempt or a reversal."""
    return rows_by_order(xids, only="AND attempt IS NOT NULL")


def rows_by_order(xids: Iterable[str], only: str = "") -> dict[str, list[LedgerRow]]:
    rows: dict[str, list[LedgerRow]] = defaultdict(list)
    for row in query(PAYMENTS, READ_ROWS.format(only=only), xids=as_array(set(xids))):
        rows[row[0]].append(LedgerRow(*row))
    return rows


def append(rows: Sequence[LedgerRow]) -> None:
    """Store the rows, give them their ids and move the balances."""
    if rows:
        rows = sorted(rows, key=lambda row: (row.xid, -1 if row.attempt is None else row.attempt))
        ids = query(PAYMENTS, APPEND_AND_MOVE_BALANCES, **_COLUMNS.of(map(_values_of, rows)))
        for row, (id,) in zip(rows, ids, strict=True):
            row.id = id
