"""The REST API's Django routes, and one OpenAPI document for them and the hot routes."""

import logging
from typing import Any

import orjson
from django.http import HttpRequest, HttpResponse
from ninja import NinjaAPI
from ninja.errors import HttpError, ValidationError
from ninja.parser import Parser
from ninja.renderers import BaseRenderer

from common.databases import UNAVAILABLE
from common.refusals import Code, Refusal
from common.values import explain_faults, load_json
from common.web import problems
from common.web.routes import ServiceKey, problem_response
from orders.web import goods_routes, hot, order_routes
from payments import routes as user_routes
from seckill_project import api_examples

logger = logging.getLogger(__name__)


class ExactParser(Parser):
    def parse_body(self, request: HttpRequest) -> Any:
        return load_json(request.body)


class Renderer(BaseRenderer):
    """The hot routes' encoder, so that a time reads the same from every route."""

    media_type = "application/json"

    def render(self, request: HttpRequest, data: Any, *, response_status: int) -> bytes:
        return orjson.dumps(data)


class Api(NinjaAPI):
    def get_openapi_operation_id(self, operation: Any) -> str:
        return str(operation.view_func.__name__)

    def get_openapi_schema(self, **kwargs: Any) -> Any:
        document = super().get_openapi_schema(**kwargs)
        for route in hot.ROUTES:
            route.add_to(document)
        problem = problems.Problem.model_json_schema(ref_template="#/components/schemas/{model}")
        document["components"]["schemas"] |= problem.pop("$defs") | {"Problem": problem}
        api_examples.add_to(document)
        return document


api = Api(
    title="Seckill",
    version="1",
    description="Money is a decimal string with two places. Errors are RFC 9457 problem documents with a `code`.",
    parser=ExactParser(),
    renderer=Renderer(),
    auth=ServiceKey(),  # So that a new route is closed until it says otherwise.
)
api.add_router("", order_routes.router)
api.add_router("", goods_routes.router)
api.add_router("", user_routes.router)


def _as_refusal(request: HttpRequest, error: BaseException) -> Refusal:
    if isinstance(error, Refusal):
        return error
    if isinstance(error, ValidationError):
        # A location begins with the part of the request, and for a body with the view's name for it.
        faults = [fault | {"loc": fault["loc"][2 if fault["loc"][0] == "body" else -1 :]} for fault in error.errors]
        return Refusal(Code.INVALID_REQUEST, explain_faults(faults))
    if isinstance(error, HttpError):
        return problems.Malformed(f"Invalid JSON: {error.__cause__}")
    if isinstance(error, UNAVAILABLE):
        logger.warning("%s %r gets 503: %s", request.method, request.path, error)
        return problems.unavailable()
    logger.error("%s %r failed", request.method, request.path, exc_info=error)
    return problems.internal_error()


def _answer_with_problem(request: HttpRequest, error: Any) -> HttpResponse:
    return problem_response(_as_refusal(request, error))


for _kind in (Exception, HttpError, ValidationError):
    api.add_exception_handler(_kind, _answer_with_problem)
