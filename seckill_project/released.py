"""What earlier releases served through Django. `common/moved.py` forwards to it."""

import asyncio
import re
import threading
from typing import Any

import orjson
from django.http import HttpRequest, HttpResponse
from django.urls import path
from django.views.decorators.csrf import csrf_exempt
from ninja import NinjaAPI
from ninja.parser import Parser
from ninja.renderers import BaseRenderer

from common.values import load_json
from common.web.front import Application
from common.web.released import HeldRequest, HotRequest
from seckill_project.api import SERVED

_application = Application(SERVED, pages=None)  # type: ignore[arg-type]
_one_loop = threading.Lock()


@csrf_exempt
def through_django(request: HttpRequest, **in_path: str) -> HttpResponse:
    """For Django's test client and for a WSGI server, one request at a time. The product's server never gets here."""
    headers = {name.lower().encode(): value.encode("latin-1") for name, value in request.headers.items()}
    held = HotRequest(headers, request.body, "", request.META.get("QUERY_STRING", "").encode("latin-1"))
    with _one_loop:
        answer = asyncio.run(_application.answer(HeldRequest(request.method or "", request.path_info, held)))
    return HttpResponse(answer.body, status=answer.status, headers=dict(answer.headers))


def readyz(request: HttpRequest) -> HttpResponse:
    request.path_info = "/readyz"
    return through_django(request)


_RELEASED_PATH = re.compile(r"/readyz|/api/(docs|openapi\.json|(orders|users).*|goods(/\{id\}(/restock)?)?)")

API_URLS = [
    path(re.sub(r"\{(\w+)\}", r"<path:\1>", template[1:]), through_django)
    for template in sorted({route.path for route in SERVED})
    if _RELEASED_PATH.fullmatch(template)
]


class ExactParser(Parser):
    def parse_body(self, request: HttpRequest) -> Any:
        return load_json(request.body)


class Renderer(BaseRenderer):
    media_type = "application/json"

    def render(self, request: HttpRequest, data: Any, *, response_status: int) -> bytes:
        return orjson.dumps(data)


class Api(NinjaAPI):
    def get_openapi_operation_id(self, operation: Any) -> str:
        return str(operation.view_func.__name__)
