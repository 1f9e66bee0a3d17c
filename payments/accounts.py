"""Opening accounts and putting money in them."""

from collections.abc import Sequence
from decimal import Decimal
from typing import NamedTuple

from common import limits
from common.databases import PAYMENTS, as_array, as_json, query, transactional
from common.messaging.records import in_chunks
from common.refusals import Code, Refusal, key_reused
from payments.models import TranType, User


class NewAccount(NamedTuple):
    id: str
    name: str
    balance: Decimal


class Deposit(NamedTuple):
    user_id: str
    amount: Decimal  # Negative takes money back.
    idempotency_key: str | None = None
    made_by: str | None = None
    note: str | None = None


OPEN_IF_NEW = f"""
    WITH opened AS (
        INSERT INTO users (id, name, balance)
        SELECT * FROM jsonb_to_recordset(%(accounts)s) AS new (id text, name text, balance numeric) ORDER BY id
        ON CONFLICT (id) DO NOTHING RETURNING id, balance
    ), funded AS (
        INSERT INTO pay (user_id, amount, trantype) SELECT id, balance, {TranType.TOP_UP} FROM opened WHERE balance > 0
    )
    SELECT id FROM opened
"""


LOCK_ACCOUNTS = "SELECT id, name, balance FROM users WHERE id = ANY (%(ids)s::text[]) ORDER BY id FOR NO KEY UPDATE"

FIND_ACCOUNTS = "SELECT id FROM users WHERE id = ANY (%(ids)s::text[])"

FIND_TOP_UPS_BY_KEY = """
    SELECT wanted.user_id, wanted.idempotency_key, earlier.amount
    FROM jsonb_to_recordset(%(deposits)s) AS wanted (user_id text, idempotency_key text),
    LATERAL (
        SELECT amount FROM pay WHERE user_id = wanted.user_id AND idempotency_key = wanted.idempotency_key LIMIT 1
    ) AS earlier
"""

# Balances move by what was inserted, so the two cannot disagree. An account that another process opens
# meanwhile is a unique violation, after which the transaction runs again.
WRITE_TOP_UPS = f"""
    INSERT INTO users (id) SELECT unnest(%(new)s::text[]) ORDER BY 1;
    WITH entered AS (
        INSERT INTO pay (user_id, amount, idempotency_key, made_by, note, trantype)
        SELECT *, {TranType.TOP_UP}
        FROM jsonb_to_recordset(%(deposits)s)
            AS new (user_id text, amount numeric, idempotency_key text, made_by text, note text)
        RETURNING user_id, amount
    )
    UPDATE users SET balance = balance + total
    FROM (SELECT user_id, sum(amount) AS total FROM entered GROUP BY user_id) AS moved WHERE id = moved.user_id
"""


@transactional(PAYMENTS)
def open_accounts(accounts: Sequence[NewAccount]) -> set[str]:
    """Open those that are new, with their balances, and return their ids. Existing ones stay as they are."""
    return {
        user_id
        for chunk in in_chunks(accounts, 5000)
        for (user_id,) in query(PAYMENTS, OPEN_IF_NEW, accounts=as_json([account._asdict() for account in chunk]))
    }


def top_up(
    user_id: str,
    amount: Decimal,
    idempotency_key: str | None = None,
    *,
    made_by: str | None = None,
    note: str | None = None,
) -> User:
    """Add money, or take it back if `amount` is negative. Opens the account if it is new."""
    [outcome] = top_up_each([Deposit(user_id, amount, idempotency_key, made_by, note)])
    if isinstance(outcome, Refusal):
        raise outcome
    assert outcome is not None, "nothing is skipped unless that is asked for"
    return outcome


@transactional(PAYMENTS)
def top_up_each(deposits: Sequence[Deposit], skip_locked: bool = False) -> list[User | Refusal | None]:
    """Decide each in turn. Gives its account as it then stood, or None if that was locked and skipped."""
    ids = {deposit.user_id for deposit in deposits}
    existing = {user_id for (user_id,) in query(PAYMENTS, FIND_ACCOUNTS, ids=as_array(ids))} if skip_locked else ()
    rows = query(PAYMENTS, LOCK_ACCOUNTS + " SKIP LOCKED" * skip_locked, ids=as_array(ids))
    accounts = {row[0]: NewAccount(*row) for row in rows}
    new = ids - accounts.keys() - set(existing)
    accounts |= {user_id: NewAccount(user_id, "", Decimal("0.00")) for user_id in new}
    keyed = [deposit._asdict() for deposit in deposits if deposit.idempotency_key and deposit.user_id not in new]
    by_key = {(u, key): amount for u, key, amount in query(PAYMENTS, FIND_TOP_UPS_BY_KEY, deposits=as_json(keyed))}
    accepted: list[Deposit] = []

    def decide(deposit: Deposit) -> User | Refusal | None:
        user_id, amount, key = deposit.user_id, deposit.amount, deposit.idempotency_key
        if (account := accounts.get(user_id)) is None:
            return None
        if key and (user_id, key) in by_key:
            return User(**account._asdict()) if by_key[user_id, key] == amount else key_reused()
        if refusal := _out_of_bounds(account.balance, amount):
            return refusal
        accounts[user_id] = account = account._replace(balance=account.balance + amount)
        by_key[user_id, key] = amount
        accepted.append(deposit)
        return User(**account._asdict())

    outcomes = [decide(deposit) for deposit in deposits]
    if accepted:
        opened = as_array(new & {deposit.user_id for deposit in accepted})
        query(PAYMENTS, WRITE_TOP_UPS, new=opened, deposits=as_json([deposit._asdict() for deposit in accepted]))
    return outcomes


def _out_of_bounds(balance: Decimal, amount: Decimal) -> Refusal | None:
    if balance + amount < 0:
        return Refusal(Code.INVALID_STATE, f"The balance is {balance:.2f} and cannot go below zero.")
    if amount > 0 and balance + amount > limits.MAX_BALANCE:
        return Refusal(Code.INVALID_STATE, f"A balance cannot exceed {limits.MAX_BALANCE}.")
    return None
