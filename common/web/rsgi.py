"""Requests and answers on Granian's own interface, which costs a quarter less for each request than its ASGI."""

import asyncio
from collections.abc import AsyncIterator, Iterable
from typing import Any

from granian.rsgi import ProtocolClosed  # type: ignore[attr-defined]

from common import limits
from common.web.exchange import Answer, Request, cut_off, too_slow

# RSGI withholds the value of a header that is not ASCII. Given this instead, it is refused and not overlooked.
UNREADABLE = "\xff"


class RsgiRequest(Request):
    __slots__ = ("_headers", "_protocol", "_scope")

    def __init__(self, scope: Any, protocol: Any) -> None:
        self.method, self.path, self.query = scope.method, scope.path, scope.query_string
        self._scope, self._headers, self._protocol = scope, scope.headers, protocol

    def header(self, name: str) -> str | None:
        value: str | None = self._headers.get(name)
        return UNREADABLE if value is None and name in self._headers else value

    def headers(self) -> Iterable[tuple[str, str]]:
        readable = self._headers.items()
        return [*readable, *((name, UNREADABLE) for name in set(self._headers.keys()) - dict(readable).keys())]

    def origin(self) -> tuple[str, str]:
        return self._scope.scheme, self._scope.client.rpartition(":")[0].strip("[]")

    async def chunks(self) -> AsyncIterator[bytes]:
        missing = int(self._headers.get("content-length") or 0)
        async for chunk in self._protocol:
            if not chunk:  # Granian's sign of an end, and of a failure too.
                break
            missing -= len(chunk)
            yield chunk
        if missing > 0:
            raise cut_off()

    async def gone(self) -> None:
        await self._protocol.client_disconnect()

    async def body(self, limit: int) -> bytes:
        """A body of a known and fitting length, as every order has, is read in one step."""
        length = int(self._headers.get("content-length") or 0)
        if length > limit or "transfer-encoding" in self._headers:
            return await super().body(limit)
        if not length:
            return b""
        try:
            async with asyncio.timeout(limits.BODY_SECONDS):
                body: bytes = await self._protocol()
        except ProtocolClosed:
            raise cut_off() from None
        except TimeoutError:
            raise too_slow() from None
        return body


def send(protocol: Any, answer: Answer) -> None:
    status, headers, body = answer
    if isinstance(body, bytes):
        protocol.response_bytes(status, headers, body)
    else:
        protocol.response_file(status, headers, str(body))
