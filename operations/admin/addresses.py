"""The address and the metadata of an order or an entry. A shop may keep names in both, so both take a permission."""

from collections.abc import Iterable
from typing import Any

from django.contrib import admin
from django.http import HttpRequest
from django.utils.html import format_html_join

from common.values import ShipTo

PERMISSION = "orders.view_address"


def fields_for(request: HttpRequest) -> list[Any]:
    return [address, metadata] if request.user.has_perm(PERMISSION) else [hidden_address]


def address(row: Any) -> str:
    given = row.ship_to or {}
    return _lines((name, given[name]) for name in ShipTo.__annotations__ if given.get(name))


def metadata(row: Any) -> str:
    return _lines(sorted((row.metadata or {}).items()))


@admin.display(description="address")
def hidden_address(row: Any) -> str:
    return "You do not have the permission to see it." if row.ship_to else "-"


def _lines(values: Iterable[tuple[str, str]]) -> str:
    return format_html_join("", '<div><span class="quiet">{}:</span> <bdi>{}</bdi></div>', values) or "-"
