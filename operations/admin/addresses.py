"""Who sees buyers' addresses.

The permission also covers metadata, where a shop may keep names, and the bodies of messages, which may hold both.
"""

from collections.abc import Iterable, Sequence
from typing import Any

from django.contrib import admin
from django.db.models import Q, TextField, Value
from django.db.models.fields.json import KT
from django.db.models.functions import Replace
from django.db.models.lookups import IContains, IExact
from django.http import HttpRequest
from django.utils.html import format_html_join

from common.values import ShipTo


def may_see(request: HttpRequest) -> bool:
    return request.user.has_perm("orders.view_address")


def fields_for(request: HttpRequest, fields: Sequence[Any] = ()) -> list[Any]:
    """Fields that may show an address, or a notice in their place. By default, those of an order or an entry."""
    return list(fields or (address, metadata)) if may_see(request) else [hidden]


def delivered_to(text: str) -> Q:
    """By a part of the name, the e-mail address, or the postal code with or without its spaces. No index serves it."""
    postal_code = Replace(KT("ship_to__postalCode"), Value(" "), output_field=TextField())
    return Q(ship_to__isnull=False) & (
        Q(IContains(KT("ship_to__name"), text))
        | Q(IExact(KT("ship_to__email"), text))
        | Q(IExact(postal_code, text.replace(" ", "")))
    )


def address(row: Any) -> str:
    given = row.ship_to or {}
    return _lines((name, given[name]) for name in ShipTo.__annotations__ if given.get(name))


def metadata(row: Any) -> str:
    return _lines(sorted((row.metadata or {}).items()))


@admin.display(description="address and other content")
def hidden(row: Any) -> str:
    return "You do not have the permission to see it."


def _lines(values: Iterable[tuple[str, str]]) -> str:
    line = '<div><span class="quiet">{}:</span> <bdi style="white-space: pre-line">{}</bdi></div>'
    return format_html_join("", line, values) or "-"
