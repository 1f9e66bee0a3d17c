"""Who sees buyers' addresses.

The permission also covers metadata, where a shop may keep names, and the bodies of messages, which may hold both.
"""

from collections.abc import Iterable, Sequence
from typing import Any

from django.contrib import admin
from django.http import HttpRequest
from django.utils.html import format_html_join

from common.values import ShipTo


def may_see(request: HttpRequest) -> bool:
    return request.user.has_perm("orders.view_address")


def fields_for(request: HttpRequest, fields: Sequence[Any] = ()) -> list[Any]:
    """Fields that may show an address, or a notice in their place. By default, those of an order or an entry."""
    return list(fields or (address, metadata)) if may_see(request) else [hidden]


def address(row: Any) -> str:
    given = row.ship_to or {}
    return _lines((name, given[name]) for name in ShipTo.__annotations__ if given.get(name))


def metadata(row: Any) -> str:
    return _lines(sorted((row.metadata or {}).items()))


@admin.display(description="address and other content")
def hidden(row: Any) -> str:
    return "You do not have the permission to see it."


def _lines(values: Iterable[tuple[str, str]]) -> str:
    return format_html_join("", '<div><span class="quiet">{}:</span> <bdi>{}</bdi></div>', values) or "-"
