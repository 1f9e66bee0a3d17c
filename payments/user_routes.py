"""Reading an account, and topping it up."""

from collections.abc import Sequence
from decimal import Decimal
from typing import Annotated

from django.conf import settings
from pydantic import Field
from typing_extensions import TypedDict

from common.databases import PAYMENTS, as_array, is_configured, query, reconnecting
from common.refusals import Code, Refusal
from common.values import MoneyText, SignedAmount, Text, UserIdText
from common.web.batcher import Batcher, Later
from common.web.routing import Access, Routes
from common.web.shapes import Body
from common.web.tokens import Caller
from payments import accounts
from payments.accounts import Deposit
from payments.models import User

routes = Routes()

READ_BALANCES = """
    SELECT wanted.id, account.balance FROM unnest(%(ids)s::text[]) AS wanted (id),
    LATERAL (SELECT balance FROM users WHERE id = wanted.id LIMIT 1) AS account
"""


class TopUp(Body):
    amount: Annotated[SignedAmount, Field(description="Negative corrects, but never below zero.")]
    note: Annotated[Text | None, Field(description="Why. The ledger keeps it.")] = None


class UserDocument(TypedDict):
    id: str
    balance: MoneyText


def user_document(user_id: str, balance: Decimal) -> UserDocument:
    return {"id": user_id, "balance": f"{balance:.2f}"}


@reconnecting(PAYMENTS)
def load_users(ids: Sequence[str]) -> list[UserDocument | Refusal]:
    users = {row[0]: user_document(*row) for row in query(PAYMENTS, READ_BALANCES, ids=as_array(set(ids)))}
    return [users.get(user_id) or Refusal(Code.USER_NOT_FOUND, "There is no such user.") for user_id in ids]


def make_deposits(deposits: Sequence[Deposit]) -> list[UserDocument | Refusal | Later]:
    """A locked account is tried again later, so that it holds up no other."""
    return [
        user_document(outcome.id, outcome.balance) if isinstance(outcome, User) else outcome or Later.LATER
        for outcome in accounts.top_up_each(deposits, skip_locked=True)
    ]


_users: Batcher[str, UserDocument] = Batcher(load_users, settings.INTAKE_QUEUE_SIZE)
_deposits: Batcher[Deposit, UserDocument] = Batcher(make_deposits, settings.INTAKE_QUEUE_SIZE)


@routes.post("/api/users/{id:path}/top-ups", Access.SERVICE, codes=[Code.INVALID_STATE])
async def top_up(id: UserIdText, key: str | None, body: TopUp) -> UserDocument | Refusal:
    """Adds money, and opens the account if it is new. Needs the service key."""
    _require_database()
    return await _deposits.submit(Deposit(id, body.amount, key, "API", body.note))


@routes.get("/api/users/{id:path}", Access.TOKEN, codes=[Code.USER_NOT_FOUND])
async def read_user(caller: Caller, id: UserIdText) -> UserDocument | Refusal:
    """A buyer reads only their own account."""
    caller.acting_for(id)
    _require_database()
    return await _users.submit(id, caller.is_shop)


def _require_database() -> None:
    if not is_configured(PAYMENTS):
        raise Refusal(Code.UNAVAILABLE, "This server cannot see accounts: SECKILL_PAYMENTS_DATABASE_URL is not set.")
