"""The web names of earlier releases, which nothing here uses any more. `common/moved.py` forwards to them."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import orjson
from django.http import HttpRequest
from ninja.security import HttpBearer

from common import limits
from common.refusals import Code, Refusal
from common.web import asgi, exchange, idempotency, openapi, problems, rate_limit, tokens
from common.web.cors import Cors
from common.web.exchange import Request
from common.web.front import Application
from common.web.routing import Access, Route


class Answer(NamedTuple):
    status: int
    headers: list[tuple[bytes, bytes]]
    body: Any


def _encoded(headers: exchange.Headers) -> list[tuple[bytes, bytes]]:
    return [(name.encode(), value.encode("latin-1")) for name, value in headers]


def answer_to(refusal: Refusal) -> Answer:
    status, headers, body = problems.as_answer(refusal)
    return Answer(status, _encoded(headers), body)


def key_in(header: bytes | None) -> str | None:
    return idempotency.checked(None if header is None else header.decode("latin-1"))


def allowing(origin: bytes | None, allowed: set[bytes], send: asgi.Send) -> asgi.Send:
    extra = _encoded(Cors(map(bytes.decode, allowed)).headers_for(origin.decode("latin-1") if origin else None))
    return lambda sent: send(sent | {"headers": [*sent["headers"], *extra]} if "headers" in sent else sent)


class HotRequest(NamedTuple):
    headers: dict[bytes, bytes]
    body: bytes
    argument: str
    query: bytes


class HeldRequest(asgi.AsgiRequest):
    """A request that is here whole."""

    def __init__(self, method: str, path: str, hot: HotRequest) -> None:
        messages: asyncio.Queue[Any] = asyncio.Queue()
        messages.put_nowait({"type": "http.request", "body": hot.body})
        scope = {"method": method, "path": path, "query_string": hot.query, "headers": hot.headers.items()}
        super().__init__(scope, messages.get)


@dataclass(frozen=True)
class HotRoute:
    method: str
    path: str
    handle: Callable[[HotRequest], Awaitable[object]]
    answer: type
    status: int = 200
    body: type | None = None
    parameters: Sequence[dict[str, Any]] = ()
    codes: Sequence[Code] = ()
    public: bool = False

    async def answer_to(self, request: HotRequest) -> Answer:
        try:
            outcome = await self.handle(request)
        except Refusal as refusal:
            outcome = refusal
        if isinstance(outcome, Refusal):
            return answer_to(outcome)
        return Answer(self.status, _encoded(exchange.JSON), orjson.dumps(outcome))

    def serves(self, path: str) -> bool:
        return path.rpartition("/")[0] == self.path.rpartition("/")[0] if "{" in self.path else path == self.path

    def add_to(self, document: dict[str, Any]) -> None:
        route = self.as_route()
        route.access = Access.PUBLIC if self.public else Access.TOKEN
        route.types |= {"return": self.answer, "body": self.body or bytes}
        operation = openapi.operation(route, document["components"]["schemas"]) | {"parameters": list(self.parameters)}
        document["paths"].setdefault(self.path, {})[self.method.lower()] = operation

    def as_route(self) -> Route:
        async def handle(request: Request, body: bytes, **in_path: str) -> object:
            headers = dict(_encoded(list(request.headers())))
            return await self.handle(HotRequest(headers, body, "".join(in_path.values()), request.query.encode()))

        handle.__name__, handle.__doc__ = self.handle.__name__, inspect.getdoc(self.handle)
        handle.__annotations__[self.path.rpartition("{")[2].rstrip("}")] = str
        return Route(self.method, self.path, Access.PUBLIC, handle, status=self.status, codes=self.codes)


class Front(Application):
    """Hot routes in front of an ASGI application, whose answers are now sent whole."""

    def __init__(self, routes: Sequence[HotRoute], django: Any, cors_origins: Sequence[str]) -> None:
        super().__init__([route.as_route() for route in routes], self._elsewhere, cors_origins)
        self._django = django

    async def _elsewhere(self, request: Request) -> exchange.Answer:
        received: asyncio.Queue[Any] = asyncio.Queue()
        received.put_nowait({"type": "http.request", "body": await request.body(2 * limits.MAX_IMPORT_BYTES)})
        scope = {"type": "http", "http_version": "1.1", "method": request.method, "path": request.path}
        sent: list[Any] = []

        async def send(message: Any) -> None:
            sent.append(message)

        more = {"query_string": request.query.encode(), "headers": _encoded(list(request.headers()))}
        await self._django(scope | more, received.get, send)
        headers = [(name.decode(), value.decode("latin-1")) for name, value in sent[0]["headers"]]
        return exchange.Answer(sent[0]["status"], headers, b"".join(message.get("body", b"") for message in sent))


class Rsgi:
    def __init__(self, front: Application) -> None:
        self.__rsgi__ = front.__rsgi__


class ServiceKeyOrBuyerToken(HttpBearer):
    def __call__(self, request: HttpRequest) -> tokens.Caller:
        return self.authenticate(request, request.headers.get("Authorization", ""))

    def authenticate(self, request: HttpRequest, token: str) -> tokens.Caller:
        caller = tokens.identify(token.encode("latin-1"))
        if caller.buyer is not None:
            rate_limit.count_request(caller.buyer)
        return caller


class ServiceKey(ServiceKeyOrBuyerToken):
    def authenticate(self, request: HttpRequest, token: str) -> tokens.Caller:
        if not super().authenticate(request, token).is_shop:
            raise Refusal(Code.FORBIDDEN, "This route needs the service key.")
        return tokens.SHOP


def caller_of(request: Any) -> Any:
    return request.auth


def idempotency_key_of(request: HttpRequest) -> str | None:
    return idempotency.checked(request.headers.get("Idempotency-Key"))


def guarded(*codes: Code, idempotent: bool = False) -> dict[str, Any]:
    extra = problems.documented(*problems.TOKEN_CODES, *codes, *([Code.IDEMPOTENCY_KEY_REUSED] * idempotent))
    return extra | ({"parameters": [idempotency.PARAMETER]} if idempotent else {})


def result_of(outcome: Any) -> Any:
    if isinstance(outcome, Refusal):
        raise outcome
    return outcome
