"""The real front, with short deadlines, around a few routes and pages that report what happens to them.

Run as a program, it is served as `seckill serve` would serve it.
"""

import sys
import time
from collections import Counter

import django
from django.http import StreamingHttpResponse

django.setup()

from common import limits  # noqa: E402
from common.web.django_pages import DjangoPages  # noqa: E402
from common.web.exchange import Request  # noqa: E402
from common.web.front import Application  # noqa: E402
from common.web.routing import Access, Routes  # noqa: E402
from common.web.watcher import Watcher  # noqa: E402
from seckill_project.serving import end_with_parent, serve  # noqa: E402

limits.BODY_SECONDS = 3
IDLE_SECONDS = 3

seen = Counter()
routes = Routes()
never = Watcher(lambda keys: {})


@routes.get("/api/seen", Access.PUBLIC)
async def report():
    return dict(seen)


@routes.post("/api/echo", Access.PUBLIC)
async def echo(body: bytes):
    return {"body": body.decode()}


@routes.get("/api/wait", Access.PUBLIC)
async def wait(request: Request):
    seen["waits"] += 1
    await never.wait("key", 3600, request)
    seen["waits"] -= 1
    return {}


def pages(environ, start_response):
    start_response("200 OK", [("Content-Type", "text/plain")])
    return StreamingHttpResponse(endless()) if environ["PATH_INFO"] == "/stream" else page(environ)


def page(environ):
    match environ["PATH_INFO"]:
        case "/form":
            seen["forms"] += 1
            yield environ["wsgi.input"].read()
        case "/cookies":
            yield environ["HTTP_COOKIE"].encode()
        case "/long":
            yield from (b"%07d\n" % line * 8192 for line in range(1000))
        case "/endless":
            yield from endless()


def endless():
    seen["downloads"] += 1
    try:
        for _ in range(6000):
            time.sleep(0.05)
            yield b"row\n"
    finally:
        seen["downloads"] -= 1


application = Application(routes, DjangoPages(pages))
end_with_parent()

if __name__ == "__main__":
    serve(f"{__spec__.name}:application", "127.0.0.1", int(sys.argv[1]), 1, idle_seconds=IDLE_SECONDS)
