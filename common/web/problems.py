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

COMMON_CODES = (Code.INVALID_REQUEST, Code.NOT_FOUND, Code.TOO_LARGE, Code.HEADERS_TOO_LARGE, Code.UNAVAILABLE)
TOKEN_CODES = (Code.UNAUTHORIZED, Code.FORBIDDEN, Code.RATE_LIMITED)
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
    entryId: str | None = Field(None, description="The buyer's entry that waits already, or that is barred.")


def unavailable(detail: str = "The database is unavailable or busy.") -> Refusal:
    return Refusal(Code.UNAVAILABLE, f"{detail} Try again, with the same Idempotency-Key if there is one.")


def overloaded() -> Refusal:
    return unavailable("Too many requests are waiting.")


def internal_error() -> Refusal:
    return Refusal(Code.INTERNAL_ERROR, "The server failed. Its log has the cause.")


def _document(status: int, code: Code, detail: str) -> dict[str, Any]:
    return {"type": "about:blank", "title": _TITLES[status], "status": status, "code": code, "detail": detail}


@functools.lru_cache(maxsize=8)  # A whole crowd gets the same sold-out refusal.
def as_answer(refusal: Refusal) -> Answer:
    status = 400 if isinstance(refusal, Malformed) else refusal.code.status
    headers = [("content-type", CONTENT_TYPE), *_HEADERS.get(status, ())]
    return Answer(status, headers, orjson.dumps(_document(status, refusal.code, refusal.detail) | refusal.facts))


def problem_response(refusal: Refusal) -> HttpResponse:
    status, headers, body = as_answer(refusal)
    return HttpResponse(body, status=status, headers=dict(headers))


def documented(*codes: Code) -> dict[int, Any]:
    """The OpenAPI responses of a route that can give these codes, besides those that any route can."""
    by_status: dict[int, list[Code]] = {400: [Code.INVALID_REQUEST]}
    for code in (*codes, *COMMON_CODES):
        by_status.setdefault(code.status, []).append(code)
    return {status: _response(status, found) for status, found in sorted(by_status.items())}


def _response(status: int, codes: list[Code]) -> dict[str, Any]:
    example = _document(status, codes[0], "…")
    return {
        "description": ", ".join(f"`{code}`" for code in codes),
        "headers": {name.title(): {"schema": {"type": "string"}} for name, _ in _HEADERS.get(status, ())},
        "content": {CONTENT_TYPE: {"schema": {"$ref": "#/components/schemas/Problem"}, "example": example}},
    }
