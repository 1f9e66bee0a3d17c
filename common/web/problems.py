"""Refusals as RFC 9457 problem documents."""

import functools
from http import HTTPStatus
from typing import Any

import orjson
from django.http import HttpResponse
from pydantic import BaseModel, Field

from common.refusals import Code, Refusal
from common.web.exchange import Answer, Malformed

CONTENT_TYPE = "application/problem+json"

STATUS = {
    Code.UNAUTHORIZED: 401,
    Code.FORBIDDEN: 403,
    Code.NOT_FOUND: 404,
    Code.GOODS_NOT_FOUND: 404,
    Code.ORDER_NOT_FOUND: 404,
    Code.USER_NOT_FOUND: 404,
    Code.DROP_NOT_FOUND: 404,
    Code.ENTRY_NOT_FOUND: 404,
    Code.METHOD_NOT_ALLOWED: 405,
    Code.SOLD_OUT: 409,
    Code.LIMIT_REACHED: 409,
    Code.SALE_NOT_STARTED: 409,
    Code.SALE_ENDED: 409,
    Code.SALE_PAUSED: 409,
    Code.ENTRY_REQUIRED: 409,
    Code.ALREADY_ENTERED: 409,
    Code.NO_LINE: 409,
    Code.NOT_DRAWN: 409,
    Code.INVALID_STATE: 409,
    Code.TOO_LARGE: 413,
    Code.INVALID_REQUEST: 422,
    Code.IDEMPOTENCY_KEY_REUSED: 422,
    Code.RATE_LIMITED: 429,
    Code.HEADERS_TOO_LARGE: 431,
    Code.INTERNAL_ERROR: 500,
    Code.UNAVAILABLE: 503,
}
_TITLES = {status.value: status.phrase for status in HTTPStatus}
_HEADERS = {
    401: [("www-authenticate", "Bearer")],
    429: [("retry-after", "1")],
    503: [("retry-after", "1")],
}


class Problem(BaseModel):
    type: str
    title: str
    status: int
    code: Code
    detail: str
    frozenStock: int | None = Field(None, description="With `sold_out`: units that may come back on sale.")
    goodsId: int | None = Field(None, description="The line item that the refusal is about.")


def unavailable(detail: str = "The database is unavailable or busy.") -> Refusal:
    return Refusal(Code.UNAVAILABLE, f"{detail} Try again, with the same Idempotency-Key if there is one.")


def overloaded() -> Refusal:
    return unavailable("Too many requests are waiting.")


def internal_error() -> Refusal:
    return Refusal(Code.INTERNAL_ERROR, "The server failed. Its log has the cause.")


@functools.lru_cache(maxsize=8)  # A whole crowd gets the same sold-out refusal.
def as_answer(refusal: Refusal) -> Answer:
    status = 400 if isinstance(refusal, Malformed) else STATUS[refusal.code]
    document = {
        "type": "about:blank",
        "title": _TITLES[status],
        "status": status,
        "code": refusal.code,
        "detail": refusal.detail,
        **refusal.facts,
    }
    headers = [("content-type", CONTENT_TYPE), *_HEADERS.get(status, ())]
    return Answer(status, headers, orjson.dumps(document))


def problem_response(refusal: Refusal) -> HttpResponse:
    status, headers, body = as_answer(refusal)
    return HttpResponse(body, status=status, headers=dict(headers))


def documented(*codes: Code) -> dict[str, Any]:
    """The OpenAPI responses of a route that can give these codes, besides those that any route can."""
    by_status: dict[int, list[Code]] = {400: [Code.INVALID_REQUEST]}
    for code in (
        *codes,
        Code.INVALID_REQUEST,
        Code.NOT_FOUND,
        Code.TOO_LARGE,
        Code.HEADERS_TOO_LARGE,
        Code.UNAVAILABLE,
    ):
        by_status.setdefault(STATUS[code], []).append(code)
    return {"responses": {status: _response(status, found) for status, found in sorted(by_status.items())}}


def _response(status: int, codes: list[Code]) -> dict[str, Any]:
    example = {
        "type": "about:blank",
        "title": _TITLES[status],
        "status": status,
        "code": codes[0],
        "detail": "…",
    }
    return {
        "description": ", ".join(f"`{code}`" for code in codes),
        "headers": {name.title(): {"schema": {"type": "string"}} for name, _ in _HEADERS.get(status, ())},
        "content": {CONTENT_TYPE: {"schema": {"$ref": "#/components/schemas/Problem"}, "example": example}},
    }


TOKEN_CODES = (Code.UNAUTHORIZED, Code.FORBIDDEN, Code.RATE_LIMITED)
