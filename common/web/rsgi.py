"""Requests and answers on Granian's own interface, which costs a quarter less for each request than its ASGI."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterable
from typing import Any

from granian.rsgi import ProtocolClosed  # type: ignore[attr-defined]

from common import limits
from common.web.exchange import Answer, Request, cut_off, too_slow

# RSGI withholds the value of a header that is not ASCII. Given this instead, it is refused and not overlooked.
UNREADABLE = "\xff"


class _Deadlines:
    """Cancels each read of a body that takes too long. A timer for each would add a tenth to an order's cost."""

    def __init__(self) -> None:
        self.started: dict[Any, float] = {}
        self._timer: asyncio.TimerHandle | None = None

    def watch(self, reading: Any) -> None:
        self.started[reading] = time.monotonic()
        if self._timer is None:
            self._cancel_late_ones()

    def _cancel_late_ones(self) -> None:
        too_old = time.monotonic() - limits.BODY_SECONDS
        for reading in [reading for reading, started in self.started.items() if started < too_old]:
            del self.started[reading]
            reading.cancel()
        self._timer = asyncio.get_running_loop().call_later(1, self._cancel_late_ones) if self.started else None


_deadlines = _Deadlines()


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

    def header_bytes(self) -> int:
        return len("".join(self._headers.keys())) + len("".join(self._headers.values()))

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
        reading = self._protocol()
        _deadlines.watch(reading)
        try:
            body: bytes = await reading
        except ProtocolClosed:
            raise cut_off() from None
        except asyncio.CancelledError:
            if reading in _deadlines.started:
                raise
            raise too_slow() from None
        finally:
            _deadlines.started.pop(reading, None)
        return body


def send(protocol: Any, answer: Answer) -> None:
    status, headers, body = answer
    if isinstance(body, bytes):
        protocol.response_bytes(status, headers, body)
    else:
        protocol.response_file(status, headers, str(body))
