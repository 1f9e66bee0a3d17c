"""The user routes."""

from typing import Annotated

from django.http import HttpRequest
from ninja import Path, Router
from pydantic import BaseModel, Field

from common.databases import PAYMENTS, is_configured
from common.refusals import Code, Refusal
from common.values import MoneyText, SignedAmount, UserIdText
from common.web.routes import Body, ServiceKey, ServiceKeyOrBuyerToken, caller_of, guarded, idempotency_key_of
from payments import accounts
from payments.models import User

router = Router(auth=ServiceKeyOrBuyerToken(), tags=["users"])


class TopUp(Body):
    amount: Annotated[SignedAmount, Field(description="Negative corrects, but never below zero.")]


class UserDocument(BaseModel):
    id: Annotated[str, Field(examples=["u-17"])]
    balance: MoneyText


@router.post(
    "/users/{path:id}/top-ups",
    auth=ServiceKey(),
    response=UserDocument,
    openapi_extra=guarded(Code.INVALID_STATE, idempotent=True),
)
def top_up(request: HttpRequest, id: Path[UserIdText], body: TopUp) -> UserDocument:
    """Adds money, and opens the account if it is new. Needs the service key."""
    _require_database()
    return _document(accounts.top_up(id, body.amount, idempotency_key_of(request)))


@router.get("/users/{path:id}", response=UserDocument, openapi_extra=guarded(Code.USER_NOT_FOUND))
def read_user(request: HttpRequest, id: Path[UserIdText]) -> UserDocument:
    """A buyer reads only their own account."""
    caller_of(request).acting_for(id)
    _require_database()
    user = User.objects.filter(id=id).first()
    if user is None:
        raise accounts.user_not_found()
    return _document(user)


def _document(user: User) -> UserDocument:
    return UserDocument(id=user.id, balance=f"{user.balance:.2f}")


def _require_database() -> None:
    if not is_configured(PAYMENTS):
        raise Refusal(Code.UNAVAILABLE, "This server cannot see accounts: SECKILL_PAYMENTS_DATABASE_URL is not set.")
