"""Checking a buyer's JWT.

PyJWT checks the signature. Its `decode` would cost about 60 µs more with every order of a sale, so the token is
split and its claims are checked here. A test makes sure that no token passes which `decode` refuses.
"""

import functools
import re
import time
from binascii import a2b_base64
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import orjson
from jwt.algorithms import get_default_algorithms
from pydantic import TypeAdapter, ValidationError

from common import limits
from common.refusals import Code, Refusal
from common.values import UserId
from common.web.signing_keys import Key

CLOCK_SKEW_SECONDS = 60  # For `nbf` alone: a token fresh from a fast clock is valid, and an expired one never.

_ALGORITHMS = get_default_algorithms()
_USER_ID = TypeAdapter[str](UserId).validator
_FROM_URL_SAFE = bytes.maketrans(b"-_+/", b"+/!!")
_NOT_A_TOKEN = "This is neither the service key nor a valid buyer's token."

# Where providers say what a token is for: Keycloak, Cognito, Simple JWT and Flask-JWT-Extended, in that order.
_PURPOSE_CLAIMS = ("typ", "token_use", "token_type", "type")
_OTHER_PURPOSE = re.compile(r"refresh|offline|logout|secevent|\brt\+jwt", re.IGNORECASE)
_ANONYMOUS: dict[str, Callable[[Any], bool]] = {
    "is_anonymous": bool,  # Supabase
    "isAnonymous": bool,  # Better Auth
    "firebase": lambda value: type(value) is dict and value.get("sign_in_provider") == "anonymous",
    "amr": lambda value: type(value) is list and "unauthenticated" in value,  # Cognito's identity pools
}
_TELLING_CLAIMS = frozenset({*_PURPOSE_CLAIMS, "events", "sts", *_ANONYMOUS})


class Expected(NamedTuple):
    issuer: str | None
    audiences: Sequence[str]
    any_issuer: bool = False  # Only for a secret, which no other tenant of a provider shares.


class UnknownSigner(Refusal):
    """No key that is known now has signed the token."""

    def __init__(self) -> None:
        super().__init__(Code.UNAUTHORIZED, _NOT_A_TOKEN)


def buyer_in(token: bytes, keys: Sequence[Key], expected: Expected) -> tuple[str, int]:
    """The user id, and when the token expires."""
    claims = _signed_claims(token, keys)
    now = time.time()
    if (expires := _time(claims, "exp")) <= now:
        raise Refusal(Code.UNAUTHORIZED, "The buyer's token has expired: its exp is in the past.")
    if "nbf" in claims and _time(claims, "nbf") > now + CLOCK_SKEW_SECONDS:
        raise _wrong("nbf", "is in the future")
    if claims.get("iss") != expected.issuer and not expected.any_issuer:
        raise _wrong("iss", "must be exactly SECKILL_JWT_ISSUER")
    if claims.get("aud") not in expected.audiences:
        _check_audience(claims, expected.audiences)
    if not _TELLING_CLAIMS.isdisjoint(claims):
        _check_that_a_buyer_logged_in(claims)
    try:
        return _USER_ID.validate_python(claims.get("sub")), expires
    except ValidationError:
        raise _wrong("sub", f"must be a user id of 1 to {limits.MAX_USER_ID_LENGTH} characters") from None


def _check_audience(claims: dict[str, Any], audiences: Sequence[str]) -> None:
    """Without an `aud`, Cognito names the application in `client_id`, and Keycloak in `azp`."""
    claim = "aud" if claims.get("aud") else next(filter(claims.get, ("client_id", "azp")), "aud")
    named = claims.get(claim)
    if audiences:
        if not (any(each in audiences for each in named) if type(named) is list else named in audiences):
            raise _wrong(claim, "must include SECKILL_JWT_AUDIENCE")
    # Clerk's `azp` is the origin of the shop's page, and names no application.
    elif named and not (claim == "azp" and str(named).startswith(("https://", "http://"))):
        raise _wrong(claim, "names an application. If that is your shop, set SECKILL_JWT_AUDIENCE to it")


def _check_that_a_buyer_logged_in(claims: dict[str, Any]) -> None:
    """Providers sign other tokens with the same keys. Anyone can have any number of anonymous sign-ins."""
    for claim in _PURPOSE_CLAIMS:
        if claim in claims and _OTHER_PURPOSE.search(str(claims[claim])):
            raise _wrong(claim, "is that of a refresh or logout token")
    if "events" in claims:
        raise _wrong("events", "makes it a logout token or another notice")
    if claims.get("sts") == "pending":  # Clerk counts such a buyer as signed out.
        raise _wrong("sts", "is pending: the buyer has yet to finish signing in")
    for claim, is_anonymous in _ANONYMOUS.items():
        if claim in claims and is_anonymous(claims[claim]):
            raise _wrong(claim, "is that of an anonymous sign-in")


def _signed_claims(token: bytes, keys: Sequence[Key]) -> dict[str, Any]:
    try:
        header, claims, signature = token.split(b".")
        algorithm, key_id = _header(header)
        signed, signature = token[: -len(signature) - 1], _decoded(signature)
        for key in keys:
            if (
                algorithm in key.algorithms
                and (key.id == key_id or key.id is None or key_id is None)
                and _ALGORITHMS[algorithm].verify(signed, key.material, signature)
            ):
                return _object(claims)
    except ValueError:
        raise Refusal(Code.UNAUTHORIZED, _NOT_A_TOKEN) from None
    raise UnknownSigner


@functools.lru_cache(maxsize=16)  # All of a key's tokens have the same header.
def _header(segment: bytes) -> tuple[Any, Any]:
    header = _object(segment)
    if "crit" in header or "b64" in header:
        raise ValueError("no extension is understood")
    if _OTHER_PURPOSE.search(str(header.get("typ"))):
        raise Refusal(Code.UNAUTHORIZED, "The token's typ is that of a refresh or logout token.")
    return header.get("alg"), header.get("kid")


def _object(segment: bytes) -> dict[str, Any]:
    found = orjson.loads(_decoded(segment))
    if type(found) is not dict:
        raise ValueError("not a JSON object")
    return found


def _decoded(segment: bytes) -> bytes:
    return a2b_base64(segment.translate(_FROM_URL_SAFE) + b"=" * (-len(segment) % 4), strict_mode=True)


def _time(claims: dict[str, Any], name: str) -> int:
    try:
        return int(claims[name])
    except (KeyError, TypeError, ValueError):
        raise _wrong(name, "must be a time in seconds") from None


def _wrong(claim: str, fault: str) -> Refusal:
    return Refusal(Code.UNAUTHORIZED, f"The buyer's token is correctly signed, but its {claim} {fault}.")
