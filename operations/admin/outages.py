"""Pages that say why they cannot be shown."""

import functools
import logging
from collections.abc import Callable
from typing import Any

from django.contrib import admin
from django.core.exceptions import BadRequest
from django.db import DataError
from django.http import HttpRequest, HttpResponseBase
from django.template.response import SimpleTemplateResponse, TemplateResponse
from psycopg import errors

from common.databases import ORDERS, PAYMENTS, UNAVAILABLE, URL_SETTINGS, is_configured, is_lock_timeout

logger = logging.getLogger(__name__)

NAMES = {ORDERS: "orders", PAYMENTS: "payments"}
View = Callable[..., HttpResponseBase]


def explain(alias: str, error: Exception) -> str:
    logger.warning("The admin could not use the %s database: %s", NAMES[alias], error)
    if is_lock_timeout(error):
        return "Someone else holds a lock on this row."
    if isinstance(error.__cause__, errors.QueryCanceled):
        return f"The {NAMES[alias]} database took too long to answer."
    return f"The {NAMES[alias]} database is unavailable."


def not_configured(alias: str) -> str:
    return f"This server cannot see the {NAMES[alias]} database: {URL_SETTINGS[alias]} is not set."


def explaining_outages(alias: str, view: View) -> View:
    @functools.wraps(view)
    def explaining(request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponseBase:
        if not is_configured(alias):
            return _outage_page(request, not_configured(alias))
        try:
            response = view(request, *args, **kwargs)
            return response.render() if isinstance(response, SimpleTemplateResponse) else response
        except UNAVAILABLE as error:
            return _outage_page(request, f"{explain(alias, error)} Try again shortly.")
        except DataError:
            raise BadRequest("a value in the address cannot be looked up") from None

    return explaining


def _outage_page(request: HttpRequest, cause: str) -> TemplateResponse:
    context = admin.site.each_context(request) | {"title": "Not available", "cause": cause}
    return TemplateResponse(request, "admin/seckill/outage.html", context, status=503)
