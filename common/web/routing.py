"""Declaring a route: an async function whose signature says what it takes and what it answers.

Arguments are filled by name:

    request  the `Request`
    caller   the `Caller`
    key      the Idempotency-Key. It is required, unless its type allows None
    query    a `Filter`
    body     a `Body`; a TypedDict, which is cheaper; or `bytes`, unparsed

Any other name is a parameter in the path. The function returns a document, `Created(document)`, an `Answer` or
a `Refusal`, which it may also raise. It runs on the event loop, so it leaves the database to a `Batcher` or
to `Threads`.
"""

import inspect
import re
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from enum import Enum
from functools import partialmethod
from typing import Any, Generic, TypeVar, get_type_hints

import orjson
from pydantic import TypeAdapter, ValidationError

from common import limits, tracing
from common.refusals import Code, Refusal
from common.values import explain, load_json
from common.web import idempotency, problems, rate_limit, tokens
from common.web.buyer_tokens import UnknownSigner
from common.web.exchange import JSON, Answer, Malformed, Request
from common.web.shapes import Body

T = TypeVar("T")
Handler = TypeVar("Handler", bound=Callable[..., Awaitable[object]])

_PARAMETER = re.compile(r"\{(\w+)(:path)?\}")  # With `:path`, the value may hold slashes.
_CACHEABLE = [*JSON, ("cache-control", "public, max-age=1"), ("vary", "Authorization")]
_PRIVATE = [*JSON, ("cache-control", "no-store")]


class Access(Enum):
    PUBLIC = "public"
    TOKEN = "token"  # The service key, or a buyer's token.
    SERVICE = "service"


@dataclass(frozen=True)
class Created(Generic[T]):
    document: T


class Route:
    def __init__(
        self,
        method: str,
        path: str,
        access: Access,
        handle: Callable[..., Awaitable[object]],
        *,
        status: int = 200,
        codes: Sequence[Code] = (),
        max_body: int = limits.MAX_BODY_BYTES,
    ) -> None:
        self.method, self.access, self.handle = method, access, handle
        # Naming an Enum's member is slow in Python 3.11.
        self._is_public, self._needs_service_key = access is Access.PUBLIC, access is Access.SERVICE
        self.status, self.codes, self._max_body = status, codes, max_body
        self.path = _PARAMETER.sub(r"{\1}", path)
        pattern = _PARAMETER.sub(lambda found: f"(?P<{found[1]}>{'.+' if found[2] else '[^/]+'})", path)
        self.pattern = re.compile(pattern, re.DOTALL)
        self.types = get_type_hints(handle, include_extras=True)
        self._in_path = {name: TypeAdapter(self.types[name]) for name in self.pattern.groupindex}
        self.needs_key = self.types.get("key") is str
        self._query = self.types.get("query")
        body = inspect.signature(handle).parameters.get("body")
        self.body_is_optional = body is not None and body.default is not body.empty
        self._parse_body = _body_parser(self.types["body"]) if body else None

    @tracing.served
    async def answer_to(self, request: Request, in_path: dict[str, str]) -> Answer:
        try:
            # Read even if it is not wanted, or the connection could not be used again. Read first, because starting
            # a read wakes the server's thread, which would fall asleep again during each check of a signature.
            body = b"" if self.method == "GET" else await request.body(self._max_body)
            authorization = request.header("authorization") or ""
            try:
                caller = self._admit(authorization)
            except UnknownSigner:
                await tokens.configured().fetch_newer_keys()
                caller = self._admit(authorization)
            result = await self.handle(**self._arguments(request, caller, in_path, body))
        except Refusal as refusal:
            result = refusal
        if type(result) is dict:
            headers = JSON if self.method != "GET" else _PRIVATE if authorization else _CACHEABLE
            return Answer(self.status, headers, orjson.dumps(result))
        if isinstance(result, Refusal):
            return problems.as_answer(result)
        if isinstance(result, Created):
            return Answer(201, JSON, orjson.dumps(result.document))
        assert isinstance(result, Answer), f"{self.handle.__name__} returned a {type(result).__name__}"
        return result

    def _admit(self, authorization: str) -> tokens.Caller:
        if self._is_public:
            return tokens.SHOP if tokens.is_service_key(authorization) else tokens.ANYONE
        caller = tokens.configured().identify(authorization)
        if caller.buyer is not None:
            rate_limit.count_request(caller.buyer)
            if self._needs_service_key:
                raise Refusal(Code.FORBIDDEN, "This route needs the service key.")
        return caller

    def _arguments(
        self, request: Request, caller: tokens.Caller, in_path: dict[str, str], body: bytes
    ) -> dict[str, object]:
        arguments: dict[str, object] = {}
        if "caller" in self.types:
            arguments["caller"] = caller
        if "request" in self.types:
            arguments["request"] = request
        if "key" in self.types:
            arguments["key"] = idempotency.checked(request.header("idempotency-key"), self.needs_key)
        if self._parse_body:
            if body or not self.body_is_optional:
                arguments["body"] = self._parse_body(body)
            elif request.header("transfer-encoding"):  # It cannot be told from a body that was cut off.
                raise Malformed("A chunked body must not be empty. Send {} for the defaults.")
        if in_path or self._query or request.query:
            arguments |= self._from_url(request, in_path)
        return arguments

    def _from_url(self, request: Request, in_path: dict[str, str]) -> dict[str, object]:
        parameters = request.parameters() if request.query else {}
        arguments = {}
        for name, text in in_path.items():
            try:
                arguments[name] = self._in_path[name].validate_python(text)
            except ValidationError as error:
                raise Refusal(Code.INVALID_REQUEST, f"{name}: {explain(error)}") from None
        if self._query:
            arguments["query"] = self._query.of(parameters)
        request.require_utf8(parameters)
        return arguments


class Routes(list[Route]):
    """One module's routes. Paths are tried in the order of their declaration."""

    def _declare(self, method: str, path: str, access: Access, **options: Any) -> Callable[[Handler], Handler]:
        def declare(handle: Handler) -> Handler:
            self.append(Route(method, path, access, handle, **options))
            return handle

        return declare

    get = partialmethod(_declare, "GET")
    post = partialmethod(_declare, "POST")
    put = partialmethod(_declare, "PUT")


def _body_parser(shape: Any) -> Callable[[bytes], object]:
    if shape is bytes:
        return bytes
    validator = TypeAdapter(shape).validator
    exact = issubclass(shape, Body)

    def parse(body: bytes) -> object:
        try:
            if not exact:
                try:
                    return validator.validate_json(body)
                except ValidationError as error:
                    # This quick way reads an amount such as 4.9 as a float, which money refuses.
                    if not any(type(fault["input"]) is float for fault in error.errors()):
                        raise
            return validator.validate_python(load_json(body))
        except ValidationError as error:
            if error.errors()[0]["type"] == "json_invalid":
                raise Malformed(explain(error)) from None
            raise Refusal(Code.INVALID_REQUEST, explain(error)) from None
        except ValueError as error:
            raise Malformed(f"Invalid JSON: {error}") from None

    return parse
