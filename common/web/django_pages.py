"""The admin, its static files and the metrics: Django, on threads that no client can hold.

A thread starts once the whole body is here, and writes its whole answer before any is sent. So a slow or
silent client costs a connection and a temporary file. Strangers have threads of their own, and so do the bodies
of streaming responses, such as exports, which may take minutes.
"""

import asyncio
import re
import sys
import threading
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import IO, Any

from django.conf import settings
from django.db import close_old_connections
from django.http import StreamingHttpResponse

from common import limits
from common.databases import ORDERS, query, reconnecting
from common.refusals import Code, Refusal
from common.web import tokens
from common.web.batcher import Batcher
from common.web.exchange import Answer, Malformed, Request, cut_off, too_slow
from common.web.threads import Threads

MAX_UPLOAD_BYTES = limits.MAX_IMPORT_BYTES + 64 * 1024  # A file, and the form around it.
SLOWEST_BYTES_PER_SECOND = 50_000  # An upload has this long, on top of any body's time.
IN_MEMORY_BYTES = 256 * 1024
HANDOVER_SECONDS = 60  # A temporary file stays open this long, for the server to open it too.

# Python's parsers of quoted text take quadratic time. So Django gets only its own cookies, which never need
# quoting, and the two headers that it splits into parameters must be short.
_OWN_COOKIE = re.compile(r"(?:^|;) ?(sessionid|csrftoken|messages)=([^;\\]*)")
_HEADERS_WITH_PARAMETERS = ("content-type", "accept")
MAX_PARAMETER_HEADER_BYTES = 1024

# Only logging in makes a session.
LIVE_SESSIONS = "SELECT session_key FROM django_session WHERE session_key = ANY (%(keys)s) AND expire_date > now()"

Wsgi = Callable[[dict[str, Any], Callable[..., Any]], Any]
Unfinished = Callable[[], Answer]


class DjangoPages:
    def __init__(self, wsgi: Wsgi) -> None:
        self._wsgi = wsgi
        self._staff = Threads("staff", count=5, backlog=500)  # Each may hold a connection to each database.
        self._streams = Threads("streams", count=1, backlog=50)  # More would only compete for the interpreter.
        self._strangers = Threads("strangers", count=2, backlog=50)
        self._sessions: Batcher[str, bool] = Batcher(are_live, settings.INTAKE_QUEUE_SIZE)

    async def __call__(self, request: Request) -> Answer:
        length = int(request.header("content-length") or 0)
        if length > MAX_UPLOAD_BYTES:
            raise Refusal(Code.TOO_LARGE, f"A file may have {limits.MAX_IMPORT_BYTES} bytes.")
        request.require_utf8(request.parameters())
        headers = _headers(request)
        cookies = _own_cookies(headers.get("cookie", ""))
        headers["cookie"] = "; ".join(map("=".join, cookies.items()))
        known = await self._is_known(request, cookies.get(settings.SESSION_COOKIE_NAME, ""))
        with SpooledTemporaryFile(IN_MEMORY_BYTES) as body:
            if length:
                # More than a login form from a stranger is dropped, so that Django refuses it for its CSRF token.
                await _receive(request, length, body if known or length <= limits.MAX_BODY_BYTES else None)
            left = threading.Event()
            watching = asyncio.ensure_future(request.gone())
            watching.add_done_callback(lambda _: left.set())
            try:
                threads = self._staff if known else self._strangers
                answer = await threads.run(
                    self._run, _environ(request, headers, body), left, asyncio.get_running_loop()
                )
                return answer if isinstance(answer, Answer) else await self._streams.run(answer)
            finally:
                watching.cancel()

    async def _is_known(self, request: Request, session: str) -> bool:
        """This only chooses the threads. Django decides what the caller may see."""
        if tokens.is_service_key(request.header("authorization") or ""):
            return True
        return session.isalnum() and len(session) <= 40 and await self._sessions.submit(session) is True

    def _run(
        self, environ: dict[str, Any], left: threading.Event, loop: asyncio.AbstractEventLoop
    ) -> Answer | Unfinished:
        if left.is_set():
            raise cut_off()
        started: list[Any] = []
        response = self._wsgi(environ, lambda *start: started.extend(start))

        def finish() -> Answer:
            with closing(response):
                body = Path(response.name) if hasattr(response, "name") else _collect(response, left, loop)
            status, headers = started
            return Answer(int(status[:3]), [(name, value.strip()) for name, value in headers], body)

        if type(response) is not StreamingHttpResponse:  # Its subclass FileResponse has its body ready.
            return finish()
        close_old_connections()  # Closing the response does this only for the thread that finishes it.
        return finish


@reconnecting(ORDERS)
def are_live(sessions: Sequence[str]) -> list[bool]:
    live = {key for (key,) in query(ORDERS, LIVE_SESSIONS, keys=list(set(sessions)))}
    return [session in live for session in sessions]


async def _receive(request: Request, length: int, body: IO[bytes] | None) -> None:
    try:
        async with asyncio.timeout(limits.BODY_SECONDS + length / SLOWEST_BYTES_PER_SECOND):
            async for chunk in request.chunks():
                if body:
                    body.write(chunk)
    except TimeoutError:
        raise too_slow() from None


def _headers(request: Request) -> dict[str, str]:
    headers: dict[str, str] = {}
    for name, value in request.headers():
        # With an underscore, a client could pass for a header that the proxy sets. A range would copy a file.
        if "_" not in name and name != "range":
            headers[name] = f"{headers[name]}{'; ' if name == 'cookie' else ','}{value}" if name in headers else value
    for name in _HEADERS_WITH_PARAMETERS:
        if len(headers.get(name, "")) > MAX_PARAMETER_HEADER_BYTES:
            raise Refusal(Code.HEADERS_TOO_LARGE, f"{name.title()} may have {MAX_PARAMETER_HEADER_BYTES} bytes.")
    return headers


def _own_cookies(header: str) -> dict[str, str]:
    if not header.isascii():
        raise Malformed("A cookie for this host is not ASCII, which hides the others. Delete it.")
    return dict(_OWN_COOKIE.findall(header))


def _environ(request: Request, headers: dict[str, str], body: IO[bytes]) -> dict[str, Any]:
    scheme, client = request.origin()
    environ: dict[str, Any] = {f"HTTP_{name.upper().replace('-', '_')}": value for name, value in headers.items()}
    environ |= {
        "REQUEST_METHOD": request.method,
        "PATH_INFO": request.path.encode().decode("latin-1"),
        "QUERY_STRING": request.query,
        "CONTENT_TYPE": environ.pop("HTTP_CONTENT_TYPE", ""),
        "CONTENT_LENGTH": str(body.tell()),
        "REMOTE_ADDR": client,
        "SERVER_NAME": "localhost",  # For a request with no Host.
        "SERVER_PORT": "80",
        "wsgi.url_scheme": scheme,
        "wsgi.input": body,
        "wsgi.errors": sys.stderr,
    }
    if request.path.startswith(settings.STATIC_URL):
        environ["wsgi.file_wrapper"] = lambda file, _: file  # Sent by its name.
    body.seek(0)
    return environ


def _collect(chunks: Iterable[bytes], left: threading.Event, loop: asyncio.AbstractEventLoop) -> bytes | Path:
    """Granian would keep in memory all of a stream that its client has not read yet, so a long answer is a file."""
    spool = SpooledTemporaryFile(IN_MEMORY_BYTES)  # noqa: SIM115
    try:
        for chunk in chunks:
            if left.is_set():
                raise cut_off()
            spool.write(chunk)
    except BaseException:
        spool.close()
        raise
    size = spool.tell()
    spool.seek(0)
    if size <= IN_MEMORY_BYTES:
        with spool:
            return spool.read()
    # It has no name, so not even a killed process leaves an export behind.
    loop.call_soon_threadsafe(loop.call_later, HANDOVER_SECONDS, spool.close)
    return Path(f"/dev/fd/{spool.fileno()}")
