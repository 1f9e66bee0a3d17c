"""The user views of earlier releases, which nothing here calls any more. The routes are in `user_routes`."""

from typing import Any

from django.http import HttpRequest
from pydantic import create_model

from common.web.released import caller_of, idempotency_key_of, result_of
from payments import accounts, user_routes
from payments.user_routes import TopUp

UserDocument = create_model("UserDocument", **user_routes.UserDocument.__annotations__)


def top_up(request: HttpRequest, id: str, body: TopUp) -> Any:
    user = accounts.top_up(id, body.amount, idempotency_key_of(request))
    return UserDocument(**user_routes.user_document(user.id, user.balance))


def read_user(request: HttpRequest, id: str) -> Any:
    caller_of(request).acting_for(id)
    return UserDocument(**result_of(user_routes.load_users([id])[0]))
