from django.http import HttpRequest, HttpResponse
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_safe

from common.refusals import Code, Refusal
from common.web import tokens
from common.web.problems import problem_response
from operations.monitoring import dashboard
from operations.monitoring.metrics import exposition
from operations.monitoring.status import gather


@require_safe
@never_cache
def metrics(request: HttpRequest) -> HttpResponse:
    if not tokens.is_service_key(request.headers.get("Authorization", "")):
        return problem_response(Refusal(Code.UNAUTHORIZED, "Send the header Authorization: Bearer <service key>."))
    return HttpResponse(exposition(gather()), content_type="text/plain; version=0.0.4; charset=utf-8")


@require_safe
def panels(request: HttpRequest) -> HttpResponse:
    return HttpResponse(dashboard.shared_panels())
