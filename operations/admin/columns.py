"""Columns that several lists share. Django escapes whatever is not built with `format_html`."""

from collections.abc import Callable
from typing import Any

from django.contrib import admin
from django.contrib.admin.utils import quote
from django.db.models import Model
from django.urls import reverse
from django.utils.html import format_html, format_html_join
from django.utils.http import urlencode

from operations import display

Column = Callable[[Any], str]


def column(field: str, heading: str, show: Callable[[Any], str]) -> Column:
    @admin.display(description=heading)
    def cell(row: Any) -> str:
        value = getattr(row, field)
        return "-" if value is None else show(value)

    cell.__name__ = f"{field}_shown"
    return cell


def time(field: str, heading: str) -> Column:
    template = "<time><span>{}</span> <span>{}</span></time>"  # May break between the date and the time.
    return column(field, heading, lambda moment: format_html(template, *display.labelled(moment).split(" ", 1)))


def money(field: str, heading: str) -> Column:
    return column(field, heading, display.money)


def text(field: str, heading: str) -> Column:
    """For text that may be long and have no spaces."""
    return column(field, heading, long_text)


def long_text(content: object) -> str:
    return format_html('<span class="long">{}</span>', content)


def link(text: object, url: str) -> str:
    return format_html('<a href="{}">{}</a>', url, text)


def links(**urls: str) -> str:
    return format_html_join(" ", '<a class="see" href="{1}">{0}</a>', urls.items())


def list_url(model: str, **parameters: Any) -> str:
    return f"{reverse(f'admin:{model}_changelist')}?{urlencode(parameters)}"


def row_url(model: str, pk: Any) -> str:
    return reverse(f"admin:{model}_change", args=[quote(pk)])


def page_url(row: Model) -> str:
    return row_url(f"{row._meta.app_label}_{row._meta.model_name}", row.pk)


def order(field: str) -> Column:
    return column(field, "order", lambda sn: link(sn, row_url("orders_order", sn)))


def item_link(goods_id: int, name: str | None) -> str:
    return long_text(link(f"{goods_id}: {name}" if name else goods_id, row_url("orders_goods", goods_id)))


def item(row: Any) -> str:
    return item_link(row.goods_id, row.goods.name if hasattr(row, "goods") else None)


def buyer_url(user_id: str) -> str:
    """All that the buyer has. One who pays by card has no account, and so no page under Buyers."""
    return f"{reverse('admin_search')}?{urlencode({'user_id': user_id})}"


user = column("user_id", "user", lambda id: long_text(link(id, buyer_url(id))))
