"""Who is calling: the shop's back end with a service key, or one buyer with a JWT."""

import asyncio
import functools
import time
from collections.abc import Sequence
from hmac import compare_digest
from typing import NamedTuple

from django.conf import settings

from common.refusals import Code, Refusal
from common.web import buyer_tokens, problems
from common.web.signing_keys import FETCH_SECONDS, FixedKeys, Key, PublishedKeys

REMEMBERED_TOKENS = 20_000  # A buyer who polls is verified once. About 20 MB with an identity provider's tokens.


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


class Tokens:
    """`authorization` is the value of that header."""

    def __init__(self, service_keys: Sequence[bytes], signers: FixedKeys, expected: buyer_tokens.Expected) -> None:
        self._service_keys, self._signers, self._expected = service_keys, signers, expected
        self._verified: dict[bytes, tuple[Caller, int, Sequence[Key]]] = {}

    def is_service_key(self, authorization: str) -> bool:
        return self._is_service_key(_token(authorization))

    def identify(self, authorization: str) -> Caller:
        """By the keys that are known now."""
        if self._is_service_key(token := _token(authorization)):
            return SHOP
        keys = self._signers.keys
        if (known := self._verified.get(token)) and known[2] is keys and known[1] > time.time():
            return known[0]
        if not token:
            raise Refusal(Code.UNAUTHORIZED, "Send the header Authorization: Bearer <service key or buyer token>.")
        if not keys and not isinstance(self._signers, PublishedKeys):
            raise Refusal(Code.UNAUTHORIZED, "This is not the service key, and buyer tokens are not set up.")
        buyer, expires = buyer_tokens.buyer_in(token, keys, self._expected)
        if len(self._verified) >= REMEMBERED_TOKENS:
            self._verified.clear()
        caller = Caller(buyer)
        self._verified[token] = caller, expires, keys
        return caller

    async def fetch_newer_keys(self) -> None:
        """For after `UnknownSigner`: the provider may have changed its key."""
        if fetching := self._signers.refresh():
            await asyncio.wait([asyncio.wrap_future(fetching)], timeout=FETCH_SECONDS)
        if not self._signers.keys:
            raise problems.unavailable("The identity provider's keys could not be fetched from SECKILL_JWT_JWKS_URL.")

    def _is_service_key(self, token: bytes) -> bool:
        for key in self._service_keys:  # noqa: SIM110 (a generator would double the cost)
            if compare_digest(token, key):
                return True
        return False


def _token(authorization: str) -> bytes:
    return authorization[7:].encode("latin-1") if authorization[:7].lower() == "bearer " else b""


@functools.cache
def configured() -> Tokens:
    signers = PublishedKeys(settings.JWT_JWKS_URL) if settings.JWT_JWKS_URL else FixedKeys(settings.JWT_KEYS)
    any_issuer = bool(settings.JWT_SECRET) and settings.JWT_ISSUER is None
    expected = buyer_tokens.Expected(settings.JWT_ISSUER, settings.JWT_AUDIENCES, any_issuer)
    return Tokens(settings.SERVICE_KEYS, signers, expected)


def is_service_key(authorization: str) -> bool:
    return configured().is_service_key(authorization)
