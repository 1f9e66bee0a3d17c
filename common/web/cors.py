"""Letting the shop's pages call the API. Tokens travel in a header, so cookies are never allowed."""

from collections.abc import Iterable

from common.web.exchange import Answer, Headers, Request

_VARY = [("vary", "Origin")]
_PREFLIGHT = [
    ("access-control-allow-methods", "GET, POST, PUT"),
    ("access-control-allow-headers", "Authorization, Content-Type, Idempotency-Key, traceparent, tracestate, baggage"),
    ("access-control-max-age", "86400"),  # Firefox's limit. Chromium keeps it for two hours.
    ("cache-control", "public, max-age=86400"),  # For a CDN, since a browser's own cache is by URL.
]


class Cors:
    def __init__(self, origins: Iterable[str]) -> None:
        self._by_origin: dict[str | None, Headers] = {origin: _allowing(origin) for origin in origins}
        self._any = "*" in self._by_origin

    def headers_for(self, origin: str | None) -> Headers:
        if listed := self._by_origin.get(origin):
            return listed
        return _allowing(origin) if self._any and origin and origin.isascii() else _VARY

    def allow(self, request: Request, answer: Answer) -> Answer:
        return Answer(answer.status, answer.headers + self.headers_for(request.header("origin")), answer.body)

    def preflight(self, request: Request) -> Answer:
        return self.allow(request, Answer(204, _PREFLIGHT, b""))


def _allowing(origin: str) -> Headers:
    return [*_VARY, ("access-control-allow-origin", origin), ("access-control-expose-headers", "Retry-After")]
