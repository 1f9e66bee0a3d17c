"""Requests and answers on ASGI, for any server but `seckill serve`."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from typing import Any

from common.web.exchange import Answer, Request, cut_off

Receive = Callable[[], Awaitable[Any]]
Send = Callable[[Any], Awaitable[None]]

FILE_CHUNK_BYTES = 256 * 1024


class AsgiRequest(Request):
    def __init__(self, scope: Any, receive: Receive) -> None:
        self.method, self.query = scope["method"], scope["query_string"].decode("latin-1")
        self.path = scope["path"]
        self._scope, self._receive = scope, receive
        self._headers = [(name.decode("latin-1"), value.decode("latin-1")) for name, value in scope["headers"]]
        self._by_name = dict(self._headers)

    def header(self, name: str) -> str | None:
        return self._by_name.get(name)

    def headers(self) -> Iterable[tuple[str, str]]:
        return self._headers

    def header_bytes(self) -> int:
        return sum(len(name) + len(value) for name, value in self._headers)

    def origin(self) -> tuple[str, str]:
        return self._scope.get("scheme", "http"), (self._scope.get("client") or [""])[0]

    async def chunks(self) -> AsyncIterator[bytes]:
        while (message := await self._receive())["type"] == "http.request":
            yield message.get("body", b"")
            if not message.get("more_body"):
                return
        raise cut_off()

    async def gone(self) -> None:
        while (await self._receive())["type"] != "http.disconnect":
            pass


async def send(emit: Send, answer: Answer) -> None:
    status, headers, body = answer
    encoded = [(name.lower().encode(), value.encode("latin-1")) for name, value in headers]
    await emit({"type": "http.response.start", "status": status, "headers": encoded})
    if isinstance(body, bytes):
        return await emit({"type": "http.response.body", "body": body})
    with body.open("rb") as file:
        while chunk := file.read(FILE_CHUNK_BYTES):
            await emit({"type": "http.response.body", "body": chunk, "more_body": True})
    return await emit({"type": "http.response.body"})


async def acknowledge_lifespan(receive: Receive, emit: Send) -> None:
    for _ in ("startup", "shutdown"):
        await emit({"type": f"{(await receive())['type']}.complete"})
