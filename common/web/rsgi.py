"""The application on Granian's own interface, which costs a quarter less for each request than its ASGI.

A plain request to a hot route is served directly. Every other request is put into ASGI's terms.
"""

import contextlib
from collections.abc import Iterable
from typing import Any

from granian.rsgi import ProtocolClosed  # type: ignore[attr-defined]

from common import limits
from common.web.front import Front
from common.web.hot_route import HotRequest

# RSGI withholds the value of a header that is not ASCII. Given this instead, it is refused and not overlooked.
UNREADABLE = b"\xff"


class Rsgi:
    def __init__(self, front: Front) -> None:
        self._front = front

    async def __rsgi__(self, scope: Any, protocol: Any) -> None:
        headers = scope.headers
        route, argument = self._front.direct_route(scope.method, scope.path)
        length = int(headers.get("content-length") or 0)
        if route is None or length > limits.MAX_BODY_BYTES or "transfer-encoding" in headers:
            await self._as_asgi(scope, protocol)
            return
        try:
            body = await protocol() if length else b""
        except ProtocolClosed:
            protocol.response_empty(400, [])
            return
        needed = {b"authorization": _value(headers, "authorization")}
        if "idempotency-key" in headers:
            needed[b"idempotency-key"] = _value(headers, "idempotency-key")
        answer = await route.answer_to(HotRequest(needed, body, argument, scope.query_string.encode()))
        protocol.response_bytes(answer.status, _as_text(answer.headers), answer.body)

    async def _as_asgi(self, scope: Any, protocol: Any) -> None:
        readable = scope.headers.items()
        headers = [(name.encode(), value.encode()) for name, value in readable]
        headers += [(name.encode(), UNREADABLE) for name in set(scope.headers.keys()) - dict(readable).keys()]
        exchange = _Exchange(protocol, int(scope.headers.get("content-length") or 0))
        asgi_scope = {
            "type": "http",
            "http_version": scope.http_version,
            "scheme": scope.scheme,
            "method": scope.method,
            "path": scope.path,
            "query_string": scope.query_string.encode(),
            "headers": headers,
            "server": _address(scope.server),
            "client": _address(scope.client),
        }
        try:
            await self._front(asgi_scope, exchange.receive, exchange.send)
        finally:
            exchange.end()


class _Exchange:
    """ASGI's `receive` and `send` for one request."""

    def __init__(self, protocol: Any, content_length: int) -> None:
        self._protocol = protocol
        self._missing = content_length
        self._chunks: Any = None
        self._start: tuple[int, list[tuple[str, str]]] = (500, [])
        self._stream: Any = None

    async def receive(self) -> dict[str, Any]:
        self._chunks = self._chunks or aiter(self._protocol)
        if chunk := await anext(self._chunks, b""):
            self._missing -= len(chunk)
        elif self._missing > 0:
            return {"type": "http.disconnect"}
        return {"type": "http.request", "body": chunk, "more_body": bool(chunk) and self._missing != 0}

    async def send(self, message: Any) -> None:
        if message["type"] == "http.response.start":
            self._start = message["status"], _as_text(message["headers"])
        elif self._stream is None and not message.get("more_body"):
            self._protocol.response_bytes(*self._start, message.get("body", b""))
        else:
            self._stream = self._stream or self._protocol.response_stream(*self._start)
            # Django's thread waits until each chunk is taken, so chunks are taken even if the client has left.
            with contextlib.suppress(ProtocolClosed):
                await self._stream.send_bytes(message.get("body", b""))

    def end(self) -> None:
        """Granian ends a streamed answer when the stream is freed, which must not wait for a garbage collection."""
        self._stream = self._protocol = self._chunks = None


def _value(headers: Any, name: str) -> bytes:
    value: str | None = headers.get(name)
    return UNREADABLE if value is None else value.encode()


def _as_text(headers: Iterable[tuple[bytes, bytes]]) -> list[tuple[str, str]]:
    return [(name.decode(), value.decode("latin-1")) for name, value in headers]


def _address(text: str) -> tuple[str, int]:
    host, _, port = text.rpartition(":")
    return host.strip("[]"), int(port)
