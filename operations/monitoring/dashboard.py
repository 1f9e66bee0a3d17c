"""The dashboard's panels as HTML, rendered once for all who are watching."""

import threading
import time
from collections.abc import Sequence
from typing import Any

from django.db import Error
from django.template.loader import render_to_string
from django.urls import reverse
from django.utils.safestring import SafeString

from common.postgres.deadline import answer_deadline
from operations.admin.columns import list_url
from operations.monitoring import history, runbook, summary, wording
from operations.monitoring.charts import Chart, chart
from operations.monitoring.database_facts import RECENT
from operations.monitoring.diagnosis import SERVERS
from operations.monitoring.facts import ANSWER_SECONDS, OrdersFacts
from operations.monitoring.status import gather

FRESH_SECONDS = 1.5  # Just under the page's own pause, so that a lone viewer always gets news.
# While one thread waits for a silent server, the others serve what there is and stay free for the API.
USABLE_SECONDS = 20

# The rows that a problem is about: each link's text, list and filter.
_STUCK = ("stuck orders", "orders_order", "trouble=stuck")
_TASKS = ("tasks", "django_celery_beat_periodictask", "")
ROWS_OF: dict[str, Sequence[tuple[str, str, str]]] = {
    "backlog": [_STUCK],
    "overdue_replies": [_STUCK],
    "needs_attention": [_STUCK],
    "provider": [("checkouts", "payments_checkout", "")],
    "refund_failed": [
        ("orders", "orders_order", "trouble=refund_failed"),
        ("checkouts", "payments_checkout", "refund=held_up"),
    ],
    "orders_dead_letters": [("letters", "orders_deadletter", "status__exact=open")],
    "payments_dead_letters": [("letters", "payments_deadletter", "status__exact=open")],
    "events_undelivered": [("webhooks", "orders_webhook", "status__exact=0")],
    **dict.fromkeys(["switched_off", "slowed_down", "task_overdue"], (_TASKS,)),
}

_rendering = threading.Lock()
_latest = (-float("inf"), SafeString())


def shared_panels() -> SafeString:
    global _latest
    if _rendering.acquire(blocking=_age() > USABLE_SECONDS):
        try:
            if _age() > FRESH_SECONDS:
                html = _render()
                _latest = (time.monotonic(), html)
        finally:
            _rendering.release()
    return _latest[1]


def _age() -> float:
    return time.monotonic() - _latest[0]


def _render() -> SafeString:
    status = gather()
    context: dict[str, Any] = {
        "status": status,
        "orders": status.orders,
        "problems": [(problem.text, _links(problem.name)) for problem in status.problems],
        "not_configured": [SERVERS[server] for server in status.not_configured],
        "figures": summary.figures(status),
        "roles": summary.roles(status),
        "recent": RECENT,
    }
    if orders := status.orders:
        context["charts"] = _charts(orders)
        context["messages_by_status"] = summary.messages(orders)
        context["items"] = [(item, summary.demand(item)) for item in orders.items]
        context["declines"] = list(orders.decline_reasons.items())
    return render_to_string("monitoring/panels.html", context)


def _links(problem: str) -> dict[str, str]:
    rows = {text: list_url(model) + query for text, model, query in ROWS_OF.get(problem, ())}
    return rows | {"what to do": f"{reverse('runbook')}#{runbook.section_for(problem)}"}


def _charts(orders: OrdersFacts) -> list[Chart]:
    try:
        with answer_deadline(ANSWER_SECONDS):
            history.record(orders)
            points = [point for point in history.points(orders.at) if point.at <= orders.at]
    except Error:
        return []
    return [
        chart(title, fields, points, orders.at, say)
        for title, fields, say in (
            ("Orders per second", {"accepted": "accepted", "settled": "settled"}, wording.number),
            ("Time to settle", {"95th percentile": "p95_seconds", "median": "median_seconds"}, wording.duration),
            ("Waiting messages", {"unsent": "unsent", "unanswered": "unanswered"}, wording.number),
        )
    ]
