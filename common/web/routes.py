"""What the routes served by Django share."""

from typing import Any

from django.http import HttpRequest, HttpResponse
from ninja.security import HttpBearer
from pydantic import BaseModel, ConfigDict, field_validator
from pydantic.alias_generators import to_camel

from common.refusals import Code, Refusal
from common.web import idempotency, problems, rate_limit, tokens


class Body(BaseModel):
    """A request body. An unknown field is refused, since a misspelt limit would otherwise be no limit."""

    model_config = ConfigDict(alias_generator=to_camel, extra="forbid")


class Filter(BaseModel):
    """A list's query string. An empty value, as a form or a first page's cursor sends, filters nothing."""

    @field_validator("*", mode="before")
    @classmethod
    def none_if_empty(cls, value: object) -> object:
        return None if value == "" else value


class ServiceKeyOrBuyerToken(HttpBearer):
    """Leaves the Caller in `request.auth`."""

    def __call__(self, request: HttpRequest) -> tokens.Caller:
        return self.authenticate(request, request.headers.get("Authorization", ""))

    def authenticate(self, request: HttpRequest, token: str) -> tokens.Caller:
        caller = tokens.identify(token.encode("latin-1"))
        if caller.buyer is not None:
            rate_limit.count_request(caller.buyer)
        return caller


class ServiceKey(ServiceKeyOrBuyerToken):
    def authenticate(self, request: HttpRequest, token: str) -> tokens.Caller:
        caller = super().authenticate(request, token)
        if caller != tokens.SHOP:
            raise Refusal(Code.FORBIDDEN, "This route needs the service key.")
        return caller


def caller_of(request: HttpRequest) -> tokens.Caller:
    caller: tokens.Caller = request.auth  # type: ignore[attr-defined]
    return caller


def idempotency_key_of(request: HttpRequest) -> str | None:
    header = request.headers.get("Idempotency-Key")
    return idempotency.key_in(None if header is None else header.encode("latin-1"))


def guarded(*codes: Code, idempotent: bool = False) -> dict[str, Any]:
    """The `openapi_extra` of a route that needs a token."""
    extra = problems.documented(*problems.TOKEN_CODES, *codes, *([Code.IDEMPOTENCY_KEY_REUSED] * idempotent))
    return extra | ({"parameters": [idempotency.PARAMETER]} if idempotent else {})


def problem_response(refusal: Refusal) -> HttpResponse:
    status, headers, body = problems.answer_to(refusal)
    return HttpResponse(body, status=status, headers={name.decode(): value.decode() for name, value in headers})
