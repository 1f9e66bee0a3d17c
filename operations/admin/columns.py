"""Columns that several lists share. Django escapes whatever is not built with `format_html`."""

from collections.abc import Callable
from typing import Any

from django.contrib import admin
from django.urls import reverse
from django.utils.html import format_html, format_html_join
from django.utils.http import urlencode

from operations.display import clock

Column = Callable[[Any], str]


def column(field: str, heading: str, show: Callable[[Any], str]) -> Column:
    @admin.display(description=heading)
    def cell(row: Any) -> str:
        value = getattr(row, field)
        return "-" if value is None else show(value)

    cell.__name__ = f"{field}_shown"
    return cell


def time(field: str, heading: str) -> Column:
    return column(
        field, f"{heading} (UTC)", lambda moment: format_html('<time class="nowrap">{}</time>', clock(moment))
    )


def link(text: object, url: str) -> str:
    return format_html('<a href="{}">{}</a>', url, text)


def links(**urls: str) -> str:
    return format_html_join(", ", '<a href="{1}">{0}</a>', urls.items())


def list_url(model: str, **parameters: Any) -> str:
    return f"{reverse(f'admin:{model}_changelist')}?{urlencode(parameters)}"


def order_url(order_sn: object) -> str:
    return reverse("admin:orders_order_change", args=[order_sn])


def order(field: str) -> Column:
    return column(field, "order", lambda sn: link(sn, order_url(sn)))


item = column("goods_id", "item", lambda id: link(id, reverse("admin:orders_goods_change", args=[id])))
# A search, because the account may not exist.
user = column("user_id", "user", lambda id: link(id, list_url("payments_user", q=id)))
