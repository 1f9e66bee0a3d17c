"""Opening accounts and putting money in them."""

from collections.abc import Sequence
from decimal import Decimal
from typing import NamedTuple

from common import limits
from common.databases import PAYMENTS, as_json, query, transactional
from common.messaging.records import in_chunks
from common.refusals import Code, Refusal, key_reused
from payments.models import Pay, TranType, User


class NewAccount(NamedTuple):
    id: str
    name: str
    balance: Decimal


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


def user_not_found() -> Refusal:
    return Refusal(Code.USER_NOT_FOUND, "There is no such user.")


@transactional(PAYMENTS)
def open_accounts(accounts: Sequence[NewAccount]) -> set[str]:
    """Open those that are new, with their balances, and return their ids. Existing ones stay as they are."""
    return {
        user_id
        for chunk in in_chunks(accounts, 5000)
        for (user_id,) in query(PAYMENTS, OPEN_IF_NEW, accounts=as_json([account._asdict() for account in chunk]))
    }


@transactional(PAYMENTS)
def top_up(user_id: str, amount: Decimal, idempotency_key: str | None = None) -> User:
    """Add money, or take it back if `amount` is negative. Opens the account if it is new."""
    user, _ = User.objects.select_for_update(no_key=True).get_or_create(id=user_id)
    if idempotency_key and (earlier := Pay.objects.filter(user_id=user_id, idempotency_key=idempotency_key).first()):
        if earlier.amount != amount:
            raise key_reused()
        return user
    if user.balance + amount < 0:
        raise Refusal(Code.INVALID_STATE, f"The balance is {user.balance:.2f} and cannot go below zero.")
    if amount > 0 and user.balance + amount > limits.MAX_BALANCE:
        raise Refusal(Code.INVALID_STATE, f"A balance cannot exceed {limits.MAX_BALANCE}.")
    user.balance += amount
    user.save(update_fields=["balance"])
    Pay.objects.create(user_id=user_id, amount=amount, trantype=TranType.TOP_UP, idempotency_key=idempotency_key)
    return user
