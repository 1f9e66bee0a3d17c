"""The ASGI application: limits and CORS for the whole API, the hot routes, and Django for the rest."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import Any
from urllib.parse import unquote

from common import limits
from common.refusals import Code, Refusal
from common.web import cors, problems
from common.web.hot_route import JSON_HEADERS, HotRequest, HotRoute

Receive = Callable[[], Awaitable[Any]]
Send = Callable[[Any], Awaitable[None]]
Application = Callable[[Any, Receive, Send], Awaitable[None]]

DJANGO_BACKLOG = 2000  # Requests waiting for one of Django's threads; about two seconds of its work.
SILENCE_SECONDS = 10  # Between two parts of a form or a file.
MAX_UPLOAD_BYTES = limits.MAX_IMPORT_BYTES + 64 * 1024  # A file, and the form around it.


class Front:
    def __init__(self, routes: Sequence[HotRoute], django: Application, cors_origins: Sequence[str]) -> None:
        self._exact = {(route.method, route.path): route for route in routes if "{" not in route.path}
        self._by_parent = {
            (route.method, route.path.rpartition("/")[0]): route for route in routes if "{" in route.path
        }
        self._django = django
        self._in_django = 0
        self._cors_origins = {origin.encode() for origin in cors_origins}

    async def __call__(self, scope: Any, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._django(scope, receive, send)
        path, method, headers = scope["path"], scope["method"], dict(scope["headers"])
        try:
            if not path.startswith("/api/"):
                return await self._serve_outside_api(scope, headers, receive, send)
            if self._cors_origins:
                send = cors.allowing(headers.get(b"origin"), self._cors_origins, send)
                if method == "OPTIONS" and b"access-control-request-method" in headers:
                    return await _answer(send, 204, cors.PREFLIGHT_HEADERS, b"")
            body = await _read_body(receive)
            route, argument = self._find(method, path)
            if route is None:
                return await self._hand_over(*_with_body(scope, headers, body), send)
            answer = await route.answer_to(HotRequest(headers, body, argument, scope["query_string"]))
        except Refusal as refusal:
            answer = problems.answer_to(refusal)
        return await _answer(send, *answer)

    def direct_route(self, method: str, path: str) -> tuple[HotRoute | None, str]:
        """The hot route and its argument, unless its answers need CORS headers."""
        return (None, "") if self._cors_origins else self._find(method, path)

    def _find(self, method: str, path: str) -> tuple[HotRoute | None, str]:
        if route := self._exact.get((method, path)):
            return route, ""
        parent, _, argument = path.rpartition("/")
        return self._by_parent.get((method, parent)), argument

    async def _serve_outside_api(self, scope: Any, headers: dict[bytes, bytes], receive: Receive, send: Send) -> None:
        if scope["path"] == "/healthz":  # Here, so that busy threads do not make a live process look dead.
            return await _answer(send, 200, JSON_HEADERS, b'{"status":"ok"}')
        if int(headers.get(b"content-length", 0)) > MAX_UPLOAD_BYTES:
            raise Refusal(Code.TOO_LARGE, f"A file may have {limits.MAX_IMPORT_BYTES} bytes.")
        if not headers.get(b"cookie", b"").isascii():
            raise problems.Malformed("A cookie for this host is not ASCII, which hides the others. Delete it.")
        return await self._hand_over(scope, receive, send)

    async def _hand_over(self, scope: Any, receive: Receive, send: Send) -> None:
        # Undecodable bytes all become U+FFFD, so two user ids in another encoding would share one account.
        if not scope["query_string"].isascii() or "\ufffd" in scope["path"] + unquote(scope["query_string"]):
            raise problems.Malformed("The URL must be percent-encoded UTF-8.")
        if self._in_django >= DJANGO_BACKLOG:
            raise problems.unavailable("Too many requests are waiting.")

        async def receive_or_fail() -> Any:
            # A silent client would keep a thread for ever, and a2wsgi takes half a form for the whole.
            message = await asyncio.wait_for(receive(), SILENCE_SECONDS)
            if message["type"] != "http.request":
                raise ConnectionResetError("the connection closed before the body was whole")
            return message

        self._in_django += 1
        try:
            await self._django(scope, receive_or_fail, send)
        finally:
            self._in_django -= 1


async def _read_body(receive: Receive) -> bytes:
    body = bytearray()
    while True:
        message = await receive()
        if message["type"] != "http.request":
            raise problems.Malformed("The connection closed before the body was whole.")
        body += message.get("body", b"")
        if len(body) > limits.MAX_BODY_BYTES:
            raise Refusal(Code.TOO_LARGE, f"A body may have {limits.MAX_BODY_BYTES} bytes.")
        if not message.get("more_body"):
            return bytes(body)


def _with_body(scope: Any, headers: dict[bytes, bytes], body: bytes) -> tuple[Any, Receive]:
    """The request again, for Django, which would read a chunked body as empty."""

    async def receive() -> Any:
        return {"type": "http.request", "body": body, "more_body": False}

    return scope | {"headers": list((headers | {b"content-length": b"%d" % len(body)}).items())}, receive


async def _answer(send: Send, status: int, headers: list[tuple[bytes, bytes]], body: bytes) -> None:
    await send({"type": "http.response.start", "status": status, "headers": headers})
    await send({"type": "http.response.body", "body": body})
