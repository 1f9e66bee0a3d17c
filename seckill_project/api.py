"""Every route, and the pages that describe the API."""

import functools

import orjson
from django.template.loader import render_to_string

from common.version import VERSION
from common.web import openapi
from common.web.exchange import JSON, Answer
from common.web.routing import Access, Routes
from operations.monitoring import readiness
from orders.web import (
    draws,
    drops,
    entries,
    entry_lists,
    items,
    new_orders,
    order_adjustments,
    order_changes,
    order_lists,
    order_reads,
    order_refunds,
)
from payments import card_routes, notification_route, user_routes
from seckill_project import api_events, api_examples

ROUTES = [
    *new_orders.routes,
    *order_lists.routes,
    *order_reads.routes,
    *order_changes.routes,
    *order_adjustments.routes,
    *order_refunds.routes,
    *items.routes,
    *draws.routes,
    *drops.routes,
    *entries.routes,
    *entry_lists.routes,
    *card_routes.routes,  # Before those of accounts, whose ids may hold slashes.
    *user_routes.routes,
]

INFO = {
    "title": "Seckill",
    "version": VERSION,
    "description": "Money is a decimal string with two places. Errors are RFC 9457 problem documents with a `code`. "
    "What you try here is real. The examples use an unlisted item and a buyer of their own. "
    "The [OpenAPI document](/api/openapi.json) is for generating a client.",
}

_docs = Routes()


@_docs.get("/api/openapi.json", Access.PUBLIC)
async def openapi_document() -> Answer:
    return Answer(200, JSON, _document())


@_docs.get("/api/docs", Access.PUBLIC)
async def docs_page() -> Answer:
    return Answer(200, [("content-type", "text/html; charset=utf-8"), ("x-frame-options", "DENY")], _page())


@functools.cache
def _document() -> bytes:
    document = openapi.document(ROUTES, api_events.EVENTS, INFO)
    api_examples.add_to(document)
    return orjson.dumps(document, option=orjson.OPT_NON_STR_KEYS)


@functools.cache
def _page() -> bytes:
    return render_to_string("api_docs.html", {"steps": api_examples.first_steps()}).encode()


SERVED = [*ROUTES, *_docs, *readiness.routes, *notification_route.routes]
