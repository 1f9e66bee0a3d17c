"""One search across the lists. It finds the rows that a text names, and then all that their buyer has."""

import copy
from dataclasses import dataclass, field
from typing import Any

from django.contrib import admin
from django.contrib.admin.templatetags.admin_list import result_headers, results
from django.core.exceptions import BadRequest
from django.http import HttpRequest, HttpResponse, QueryDict
from django.template.response import TemplateResponse
from django.utils.http import urlencode

from common.databases import UNAVAILABLE, is_configured
from operations.admin import columns, outages
from operations.admin.filters import UserFilter
from operations.admin.lists import ListAdmin
from orders.models import Entry, Order
from payments.models import Card, Checkout, Pay, User

SEARCHED = (Order, Entry, Checkout, Card, Pay, User)


@dataclass
class Section:
    """The first page of one list."""

    title: str
    url: str
    found: list[Any] = field(default_factory=list)
    headings: list[str] = field(default_factory=list)
    cells: list[list[str]] = field(default_factory=list)
    has_more: bool = False
    problem: str = ""


def page(request: HttpRequest) -> HttpResponse:
    typed, buyer = request.GET.get("q", ""), request.GET.get(UserFilter.parameter_name)
    if "\0" in typed + (buyer or ""):
        raise BadRequest("the text cannot be looked up")
    matches = _sections(request, {"q": typed}) if typed.strip() else []
    buyers = {row.id if isinstance(row, User) else row.user_id for section in matches for row in section.found}
    if len(buyers) == 1:
        buyer = buyers.pop()
    context = admin.site.each_context(request) | {
        "title": f"Buyer {buyer}" if buyer else "Search",
        "typed": typed,
        "buyer": buyer,
        "sections": _sections(request, {UserFilter.parameter_name: buyer}) if buyer else matches,
        # Beside all of a buyer's rows, these say which ones the text named.
        "matches": matches if buyer and buyer != typed.strip() else [],
    }
    return TemplateResponse(request, "admin/seckill/search.html", context)


def _sections(request: HttpRequest, parameters: dict[str, str]) -> list[Section]:
    as_list = copy.copy(request)
    as_list.GET = QueryDict(urlencode(parameters))
    lists: list[Any] = [admin.site.get_model_admin(model) for model in SEARCHED]
    sections = [_section(each, as_list) for each in lists if each.has_view_permission(request)]
    return [section for section in sections if section.found or section.has_more or section.problem]


def _section(model_admin: ListAdmin, request: HttpRequest) -> Section:
    opts = model_admin.opts
    url = columns.list_url(f"{opts.app_label}_{opts.model_name}", **request.GET.dict())
    section = Section(str(opts.verbose_name_plural), url)
    if not is_configured(model_admin.database):
        section.problem = outages.not_configured(model_admin.database)
        return section
    try:
        rows: Any = model_admin.get_changelist_instance(request)
        rows.formset = None
        rows.list_display = [column for column in rows.list_display if column != "action_checkbox"]
        section.headings = [str(heading["text"]) for heading in result_headers(rows)]
        section.found, section.cells, section.has_more = rows.result_list, list(results(rows)), bool(rows.next_url)
    except UNAVAILABLE as error:
        section.problem = outages.explain(model_admin.database, error)
    return section
