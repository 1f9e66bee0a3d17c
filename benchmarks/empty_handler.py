"""The most that the web server can answer: an ASGI application that does nothing."""

import sys
from typing import Any

from granian.constants import Interfaces

from seckill_project.serving import serve


async def application(scope: Any, receive: Any, send: Any) -> None:
    await send({"type": "http.response.start", "status": 200, "headers": []})
    await send({"type": "http.response.body", "body": b""})


if __name__ == "__main__":
    serve("benchmarks.empty_handler:application", "127.0.0.1", int(sys.argv[1]), workers=1, interface=Interfaces.ASGINL)
