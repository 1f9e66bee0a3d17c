"""A keep-alive HTTP client light enough to share a machine with the server it loads.

aiohttp takes five times the CPU for each request, which is more than the server takes to answer it.
"""

import asyncio
import random
import resource
import ssl
import time
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar, cast
from urllib.parse import urlsplit

import httptools
import orjson

Job = TypeVar("Job")

REQUEST_SECONDS = 15.0
# The server's own "come back later", and a proxy's word that it could not reach the server.
TRY_AGAIN = frozenset({429, 502, 503, 504})
FIRST_PAUSE_SECONDS = 0.05
LONGEST_PAUSE_SECONDS = 2.0
SPARE_FILES = 256


class Target:
    """A server's address, and the token to show it."""

    def __init__(self, url: str, token: str, *, request_seconds: float = REQUEST_SECONDS) -> None:
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https") or not parts.hostname or parts.username:
            raise ValueError("The address must look like https://host or http://host:port")
        self.url = url
        self.token = token
        self.request_seconds = request_seconds
        self.host = parts.hostname
        self.tls = ssl.create_default_context() if parts.scheme == "https" else None
        self.port = parts.port or (443 if self.tls else 80)
        self._prefix = parts.path.rstrip("/")
        self._authority = parts.netloc

    def encode(self, method: str, path: str, body: Any = None, *, key: str = "", token: str = "") -> bytes:
        """One request. `key` is its Idempotency-Key, and `token` stands in for the target's own."""
        token = token or self.token
        if not f"{path}{key}{token}".isprintable():
            raise ValueError("A path, key or token holds a control character")
        content = b"" if body is None else orjson.dumps(body)
        key_line = f"Idempotency-Key: {key}\r\n" if key else ""
        return (
            f"{method} {self._prefix}{path} HTTP/1.1\r\nHost: {self._authority}\r\n"
            f"Authorization: Bearer {token}\r\n{key_line}"
            f"Content-Type: application/json\r\nContent-Length: {len(content)}\r\n\r\n"
        ).encode() + content


class Reply(NamedTuple):
    status: int
    body: bytes
    retry_after: float

    def json(self) -> dict[str, Any]:
        """The body's object, or an empty one if it has none, as a proxy's error page does not."""
        try:
            document = orjson.loads(self.body)
        except orjson.JSONDecodeError:
            return {}
        return document if isinstance(document, dict) else {}


@dataclass(slots=True)
class Exchange:
    """How a request ended. With no `reply`, time ran out and `trouble` names the last obstacle."""

    reply: Reply | None = None
    attempts: int = 0
    trouble: str = ""


class Connection:
    """Carries one request at a time, and connects again when it has to."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self._wire: _Wire | None = None

    async def send(self, request: bytes, timeout: float) -> Reply:
        """Raises `OSError` if the connection fails or the reply is late."""
        try:
            async with asyncio.timeout(timeout):
                if self._wire is None or self._wire.transport.is_closing():
                    _, self._wire = await asyncio.get_running_loop().create_connection(
                        _Wire, self.target.host, self.target.port, ssl=self.target.tls
                    )
                return await self._wire.send(request)
        except BaseException:
            self.close()  # A late reply must not be taken for the next request's.
            raise

    async def send_until_answered(self, request: bytes, deadline: float) -> Exchange:
        """Repeat a request until it has a definite answer, or `time.monotonic()` reaches `deadline`."""
        exchange = Exchange()
        pause = FIRST_PAUSE_SECONDS
        while (left := deadline - time.monotonic()) > 0:
            exchange.attempts += 1
            asked = 0.0
            try:
                reply = await self.send(request, min(left, self.target.request_seconds))
            except ssl.SSLCertVerificationError:
                raise
            except OSError as error:
                exchange.trouble = str(error) or "no reply in time"
            else:
                if reply.status not in TRY_AGAIN:
                    exchange.reply = reply
                    break
                exchange.trouble, asked = f"HTTP {reply.status}", reply.retry_after
            # The jitter keeps a refused crowd from coming back in one instant.
            await asyncio.sleep(min(asked + pause * random.random(), deadline - time.monotonic()))
            pause = min(pause * 2, LONGEST_PAUSE_SECONDS)
        return exchange

    def close(self) -> None:
        if self._wire is not None:
            self._wire.transport.abort()
            self._wire = None


async def share_out(
    jobs: Iterable[Job],
    work: Callable[[Connection, Job], Awaitable[None]],
    targets: Sequence[Target],
    connections: int,
) -> None:
    """Do the jobs in order over this many connections, spread evenly over the targets."""
    _allow_open_files(connections + SPARE_FILES)
    remaining = iter(jobs)

    async def lane(connection: Connection) -> None:
        try:
            for job in remaining:
                await work(connection, job)
        finally:
            connection.close()

    try:
        async with asyncio.TaskGroup() as lanes:
            for number in range(connections):
                lanes.create_task(lane(Connection(targets[number % len(targets)])))
    except ExceptionGroup as failures:
        raise failures.exceptions[0] from None


def _allow_open_files(count: int) -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < count:
        resource.setrlimit(resource.RLIMIT_NOFILE, (count if hard < 0 else min(count, hard), hard))


class _Wire(asyncio.Protocol):
    """One socket. The `on_` methods are called by the parser."""

    transport: asyncio.Transport
    _reply: "asyncio.Future[Reply] | None" = None

    def __init__(self) -> None:
        self._parser = httptools.HttpResponseParser(self)
        self._body: list[bytes] = []
        self._retry_after = 0.0

    def send(self, request: bytes) -> "asyncio.Future[Reply]":
        self._body.clear()
        self._retry_after = 0.0
        self._reply = asyncio.get_running_loop().create_future()
        self.transport.write(request)
        return self._reply

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        try:
            self._parser.feed_data(data)
        except httptools.HttpParserError:
            self._fail("the reply is not HTTP")
            self.transport.abort()

    def connection_lost(self, error: Exception | None) -> None:
        self._fail("the connection was lost")

    def on_header(self, name: bytes, value: bytes) -> None:
        if value.isdigit() and name.lower() == b"retry-after":
            self._retry_after = float(value)

    def on_body(self, body: bytes) -> None:
        self._body.append(body)

    def on_message_complete(self) -> None:
        status = self._parser.get_status_code()
        if status < 200:
            return
        if self._reply is not None and not self._reply.done():
            self._reply.set_result(Reply(status, b"".join(self._body), self._retry_after))
        if not self._parser.should_keep_alive():
            self.transport.close()

    def _fail(self, cause: str) -> None:
        if self._reply is not None and not self._reply.done():
            self._reply.set_exception(ConnectionError(cause))
