"""Letting the shop's pages call the API. Tokens travel in a header, so cookies are never allowed."""

from collections.abc import Awaitable, Callable
from typing import Any

PREFLIGHT_HEADERS = [
    (b"access-control-allow-methods", b"GET, POST, PUT"),
    (b"access-control-allow-headers", b"Authorization, Content-Type, Idempotency-Key"),
    (b"access-control-max-age", b"7200"),
]


def allowing(
    origin: bytes | None, allowed: set[bytes], send: Callable[[Any], Awaitable[None]]
) -> Callable[[Any], Awaitable[None]]:
    extra = [(b"vary", b"Origin")]
    if origin is not None and (origin in allowed or b"*" in allowed):
        extra += [
            (b"access-control-allow-origin", origin),
            (b"access-control-expose-headers", b"Retry-After"),
        ]

    def send_with_headers(message: Any) -> Awaitable[None]:
        if message["type"] == "http.response.start":
            message = message | {"headers": [*message["headers"], *extra]}
        return send(message)

    return send_with_headers
