"""Middleware that turns a link into plain text for a viewer who would be refused its page.

It works on the finished HTML because the dashboard is rendered once for all viewers, and because Django writes
some links itself. Users' text cannot match, since its quotation marks are escaped.
"""

import re
from collections.abc import Callable

from django.contrib import admin
from django.http import HttpRequest, HttpResponse
from django.urls import reverse

View = Callable[[HttpRequest], HttpResponse]


def without_dead_links(get_response: View) -> View:
    def middleware(request: HttpRequest) -> HttpResponse:
        response = get_response(request)
        is_page = not response.streaming and response.get("Content-Type", "").startswith("text/html")
        is_admin = request.path.startswith(reverse("admin:index"))
        if is_page and is_admin and response.status_code in (200, 403) and (closed := _closed_lists(request)):
            response.content = re.sub(f' href="({"|".join(map(re.escape, closed))})[^"]*"', "", response.text)
        return response

    return middleware


def _closed_lists(request: HttpRequest) -> list[str]:
    return [
        reverse(f"admin:{model._meta.app_label}_{model._meta.model_name}_changelist")
        for model, model_admin in admin.site._registry.items()
        if not model_admin.has_view_or_change_permission(request) and not model_admin.has_add_permission(request)
    ]
