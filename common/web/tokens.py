"""Who is calling: the shop's back end with a service key, or one buyer with a JWT."""

import hmac
from typing import NamedTuple

import jwt
from django.conf import settings
from pydantic import TypeAdapter

from common.refusals import Code, Refusal
from common.values import UserId

_USER_ID: TypeAdapter[str] = TypeAdapter(UserId)


class Caller(NamedTuple):
    buyer: str | None  # None is the shop, which acts for anyone.

    @property
    def is_shop(self) -> bool:
        return self.buyer is None

    def may_act_for(self, user_id: str) -> bool:
        return self.buyer is None or self.buyer == user_id

    def acting_for(self, user_id: str | None) -> str | None:
        """The user that a request is about. A buyer need not name themselves and cannot name another."""
        if user_id is not None and not self.may_act_for(user_id):
            raise Refusal(Code.FORBIDDEN, "A buyer's token acts for that buyer only.")
        return user_id if self.buyer is None else self.buyer


SHOP = Caller(None)
ANYONE = Caller("")  # On a public route. No user has this id.


def is_service_key(authorization: str) -> bool:
    token = authorization[7:].encode("latin-1")
    return authorization[:7].lower() == "bearer " and any(hmac.compare_digest(token, k) for k in settings.SERVICE_KEYS)


def recall(authorization: str) -> Caller | None:
    return SHOP if is_service_key(authorization) else None


async def verify(authorization: str) -> Caller:
    return identify(authorization.encode("latin-1"))


def identify(authorization: bytes) -> Caller:
    scheme, _, token = authorization.partition(b" ")
    if scheme.lower() != b"bearer" or not token:
        raise Refusal(Code.UNAUTHORIZED, "Send the header Authorization: Bearer <service key or buyer token>.")
    for key in settings.SERVICE_KEYS:
        if hmac.compare_digest(token, key):
            return SHOP
    return Caller(_buyer_in(token))


def _buyer_in(token: bytes) -> str:
    if settings.JWT_KEY is None:
        raise Refusal(Code.UNAUTHORIZED, "This is not the service key, and buyer tokens are not set up.")
    try:
        claims = jwt.decode(
            token,
            settings.JWT_KEY,
            algorithms=settings.JWT_ALGORITHMS,
            audience=settings.JWT_AUDIENCE,
            # A numeric subject is a user id too, and a token fresh from a fast clock is valid.
            options={"require": ["exp", "sub"], "verify_sub": False, "verify_iat": False},
        )
        return _USER_ID.validate_python(claims["sub"])
    except jwt.ExpiredSignatureError:
        raise Refusal(Code.UNAUTHORIZED, "The buyer's token has expired.") from None
    except (jwt.PyJWTError, ValueError, TypeError, OverflowError):
        raise Refusal(Code.UNAUTHORIZED, "This is neither the service key nor a valid buyer's token.") from None
