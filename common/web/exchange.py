"""A request and its answer, whichever server interface carries them."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Iterable
from pathlib import Path
from typing import NamedTuple
from urllib.parse import parse_qsl

from common import limits
from common.refusals import Code, Refusal

Headers = list[tuple[str, str]]

JSON = [("content-type", "application/json")]


class Answer(NamedTuple):
    status: int
    headers: Headers
    body: bytes | Path  # A file is sent at the client's pace, so it is never in memory whole.


class Malformed(Refusal):
    """A request that could not even be parsed: 400 where a wrong value is 422."""

    def __init__(self, detail: str) -> None:
        super().__init__(Code.INVALID_REQUEST, detail)


class Request(ABC):
    __slots__ = ("method", "path", "query")
    method: str
    path: str  # Percent-decoded, with U+FFFD for what was not UTF-8.
    query: str

    @abstractmethod
    def header(self, name: str) -> str | None:
        """By its name in lower case. A value that is not ASCII comes back as some text that is not ASCII."""

    @abstractmethod
    def headers(self) -> Iterable[tuple[str, str]]: ...

    @abstractmethod
    def header_bytes(self) -> int:
        """The size of all headers' names and values."""

    @abstractmethod
    def origin(self) -> tuple[str, str]:
        """The scheme, and the client's address."""

    @abstractmethod
    def chunks(self) -> AsyncIterator[bytes]:
        """The body. Raises `cut_off()` if the client leaves before it is whole."""

    @abstractmethod
    async def gone(self) -> None:
        """Returns when the client has left. Only for after the body was read."""

    async def body(self, limit: int) -> bytes:
        if int(self.header("content-length") or 0) > limit:
            raise too_large(limit)
        body = bytearray()
        try:
            async with asyncio.timeout(limits.BODY_SECONDS):
                async for chunk in self.chunks():
                    body += chunk
                    if len(body) > limit:
                        raise too_large(limit)
        except TimeoutError:
            raise too_slow() from None
        return bytes(body)

    def parameters(self) -> dict[str, str]:
        try:
            return dict(parse_qsl(self.query, keep_blank_values=True, max_num_fields=limits.MAX_PARAMETERS))
        except ValueError:
            raise Malformed(f"A URL may have {limits.MAX_PARAMETERS} parameters.") from None

    def require_utf8(self, parameters: dict[str, str]) -> None:
        """Undecodable bytes all become U+FFFD, so two user ids in another encoding would share one account."""
        if not self.query.isascii() or "\ufffd" in "".join((self.path, *parameters, *parameters.values())):
            raise Malformed("The URL must be percent-encoded UTF-8.")


def cut_off() -> Refusal:
    return Malformed("The connection closed before the body was whole.")


def too_large(limit: int) -> Refusal:
    return Refusal(Code.TOO_LARGE, f"A body may have {limit} bytes.")


def too_slow() -> Refusal:
    return Malformed("The body did not arrive in time.")
