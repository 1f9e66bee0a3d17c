"""The web application: the routes on the event loop, CORS for the API, and Django for every other page."""

import logging
import re
from collections.abc import Awaitable, Callable, Iterable
from typing import Any

from common import limits
from common.refusals import Code, Refusal
from common.web import asgi, problems, rsgi
from common.web.cors import Cors
from common.web.exchange import Answer, Request
from common.web.routing import Route

logger = logging.getLogger(__name__)

ByMethod = dict[str, Route]
Pages = Callable[[Request], Awaitable[Answer]]


class Application:
    """Callable as ASGI, and as Granian's RSGI."""

    def __init__(self, routes: Iterable[Route], pages: Pages, cors_origins: Iterable[str] = ()) -> None:
        by_pattern: dict[re.Pattern[str], ByMethod] = {}
        self._by_path: dict[str, ByMethod] = {}
        for route in routes:
            table: dict[Any, ByMethod] = by_pattern if route.pattern.groups else self._by_path
            table.setdefault(route.pattern if route.pattern.groups else route.path, {})[route.method] = route
        self._by_pattern = list(by_pattern.items())
        self._pages = pages
        self._cors = Cors(cors_origins) if cors_origins else None

    async def __call__(self, scope: Any, receive: asgi.Receive, send: asgi.Send) -> None:
        if scope["type"] == "http":
            await asgi.send(send, await self.answer(asgi.AsgiRequest(scope, receive)))
        elif scope["type"] == "lifespan":
            await asgi.acknowledge_lifespan(receive, send)
        else:
            await send({"type": "websocket.close"})

    async def __rsgi__(self, scope: Any, protocol: Any) -> None:
        rsgi.send(protocol, await self.answer(rsgi.RsgiRequest(scope, protocol)))

    async def answer(self, request: Request) -> Answer:
        cors = self._cors if self._cors and request.path.startswith("/api/") else None
        try:
            if len(request.path) + len(request.query) + request.header_bytes() > limits.MAX_HEADER_BYTES:
                raise Refusal(Code.HEADERS_TOO_LARGE, f"The URL and headers may have {limits.MAX_HEADER_BYTES} bytes.")
            if cors and request.method == "OPTIONS" and request.header("access-control-request-method"):
                return cors.preflight(request)
            by_method, arguments = self._find(request.path)
            if not by_method:
                answer = await self._elsewhere(request)
            elif route := by_method.get("GET" if request.method == "HEAD" else request.method):
                answer = await route.answer_to(request, arguments)
            else:
                answer = _wrong_method(by_method)
        except Refusal as refusal:
            answer = problems.as_answer(refusal)
        except Exception:
            logger.exception("%s %r failed", request.method, request.path)
            answer = problems.as_answer(problems.internal_error())
        return cors.allow(request, answer) if cors else answer

    def _find(self, path: str) -> tuple[ByMethod | None, dict[str, str]]:
        if by_method := self._by_path.get(path):
            return by_method, {}
        for pattern, by_method in self._by_pattern:
            if match := pattern.fullmatch(path):
                return by_method, match.groupdict()
        return None, {}

    async def _elsewhere(self, request: Request) -> Answer:
        if request.path.startswith("/api/"):
            raise Refusal(Code.NOT_FOUND, "There is no such route.")
        return await self._pages(request)


def _wrong_method(by_method: ByMethod) -> Answer:
    answer = problems.as_answer(Refusal(Code.METHOD_NOT_ALLOWED, "The route does not take this method."))
    return answer._replace(headers=[*answer.headers, ("allow", ", ".join(sorted(by_method)))])
