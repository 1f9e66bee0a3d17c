from django.db import Error
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_safe

from common.databases import ORDERS, query, reconnecting
from common.postgres.deadline import answer_deadline
from common.refusals import Refusal
from common.web.routes import ServiceKey, problem_response
from operations.monitoring import dashboard
from operations.monitoring.facts import ANSWER_SECONDS
from operations.monitoring.metrics import exposition
from operations.monitoring.status import gather

# Fails without the tables, and is false on a standby.
CAN_TAKE_ORDERS = "SELECT current_setting('transaction_read_only') = 'off', (SELECT id FROM goods LIMIT 0)"


@require_safe
@never_cache
def readyz(request: HttpRequest) -> HttpResponse:
    """Taking an order needs only the orders database, so no other server may take this process out of service."""
    try:
        with answer_deadline(ANSWER_SECONDS):
            [(ready, _)] = reconnecting(ORDERS)(query)(ORDERS, CAN_TAKE_ORDERS)
    except Error:
        ready = False
    if ready:
        return JsonResponse({"status": "ready"})
    return JsonResponse({"status": "unavailable"}, status=503, headers={"Retry-After": "1"})


@require_safe
@never_cache
def metrics(request: HttpRequest) -> HttpResponse:
    try:
        ServiceKey()(request)
    except Refusal as refusal:
        return problem_response(refusal)
    return HttpResponse(exposition(gather()), content_type="text/plain; version=0.0.4; charset=utf-8")


@require_safe
def panels(request: HttpRequest) -> HttpResponse:
    return HttpResponse(dashboard.shared_panels())
