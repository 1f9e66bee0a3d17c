"""Checking a buyer's JWT.

PyJWT checks the signature. Its `decode` would cost more than that again, with every order of a sale, so the
token is split and its claims are checked here. A test holds the two to the same verdicts.
"""

import functools
import time
from binascii import a2b_base64
from collections.abc import Sequence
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


class Expected(NamedTuple):
    issuer: str | None
    audience: str | None


class NotSigned(Refusal):
    """By any key that is known now."""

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
    if expected.issuer is not None and claims.get("iss") != expected.issuer:
        raise _wrong("iss", "must be exactly SECKILL_JWT_ISSUER")
    audience = claims.get("aud")
    if expected.audience is not None:
        if expected.audience not in (audience if type(audience) is list else (audience,)):
            raise _wrong("aud", "must include SECKILL_JWT_AUDIENCE")
    elif audience and expected.issuer is None:
        raise _wrong("aud", "must be left out unless SECKILL_JWT_AUDIENCE is set")
    try:
        return _USER_ID.validate_python(claims.get("sub")), expires
    except ValidationError:
        raise _wrong("sub", f"must be a user id of 1 to {limits.MAX_USER_ID_LENGTH} characters") from None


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
    raise NotSigned


@functools.lru_cache(maxsize=16)  # All of a key's tokens have the same header.
def _header(segment: bytes) -> tuple[Any, Any]:
    header = _object(segment)
    if "crit" in header or "b64" in header:
        raise ValueError("no extension is understood")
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
