"""Makes the errors that Django itself gives under /api/ problem documents too."""

from collections.abc import Callable

from django.http import HttpRequest, HttpResponse

from common.refusals import Code, Refusal
from common.web import problems
from common.web.routes import problem_response
from orders.web import hot


class ProblemsMiddleware:
    def __init__(self, get_response: Callable[[HttpRequest], HttpResponse]) -> None:
        self._get_response = get_response

    def __call__(self, request: HttpRequest) -> HttpResponse:
        response = self._get_response(request)
        if response.status_code < 400 or not request.path.startswith("/api/"):
            return response
        if response["Content-Type"] == problems.CONTENT_TYPE:
            return response
        if response.status_code in (404, 405):
            return _no_route(request.path, response.get("Allow", ""))
        if response.status_code < 500:
            return problem_response(problems.Malformed("The request cannot be read."))
        return problem_response(problems.internal_error())


def _no_route(path: str, allowed_by_django: str) -> HttpResponse:
    methods = {route.method for route in hot.ROUTES if route.serves(path)}
    methods.update(allowed_by_django.replace(",", " ").split())
    if not methods:
        return problem_response(Refusal(Code.NOT_FOUND, "There is no such route."))
    response = problem_response(Refusal(Code.METHOD_NOT_ALLOWED, "The route does not take this method."))
    response["Allow"] = ", ".join(sorted(methods))
    return response
