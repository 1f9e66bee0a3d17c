"""Drops: items that share one limit per buyer."""

from typing import Any

from django import forms
from django.contrib import admin
from django.db.models import Q
from django.http import HttpRequest
from django.urls import reverse
from django.utils.html import format_html_join

from common import limits
from common.refusals import Code, Refusal
from operations.admin import columns
from operations.admin.fields import one_line
from operations.admin.lists import ListAdmin
from operations.admin.search_text import SearchText
from orders import catalog
from orders.models import Drop, Goods

ITEMS_SHOWN = 50
_NAME = columns.text("name", "name")


class DropForm(forms.ModelForm[Drop]):
    name = forms.CharField(max_length=limits.MAX_TEXT_LENGTH, validators=[one_line])
    limit_per_user = forms.IntegerField(
        required=False,
        min_value=1,
        max_value=limits.MAX_STOCK,
        help_text="Units that one buyer may hold of all its items together. Lowering it takes no order back.",
    )


class NewDropForm(DropForm):
    id = forms.IntegerField(min_value=1, max_value=limits.MAX_ID, help_text="Give it to each item, as its drop.")


@admin.register(Drop)
class DropAdmin(ListAdmin):
    list_display = ["id", _NAME, "limit_per_user", "related"]
    list_display_links = ["id", _NAME]
    ordering = ["pk"]
    search_help_text = "A drop's id, or part of its name."
    searches_names = True
    has_forms_to = ("add", "change")

    def matching(self, search: SearchText) -> Q:
        return Q(id__in=search.numbers) | Q(name__icontains=search.typed.strip())

    @admin.display(description="see")
    def related(self, drop: Drop) -> str:
        return columns.links(items=columns.list_url("orders_goods", drop_id=drop.id))

    def items(self, drop: Drop) -> str:
        rows = [
            (reverse("admin:orders_goods_change", args=[item.id]), item, item.stock, item.sold, item.waiting)
            for item in Goods.objects.filter(drop_id=drop.id).order_by("id")[:ITEMS_SHOWN]
        ]
        return format_html_join("", '<div><a href="{}">{}</a>: {} in stock, {} sold, {} waiting</div>', rows) or "none"

    def get_readonly_fields(self, request: HttpRequest, obj: Any = None) -> list[Any]:
        if obj is None:
            return []
        return ["id", "items", "related"] if request.user.has_perm("orders.view_goods") else ["id"]

    def get_fields(self, request: HttpRequest, obj: Any = None) -> list[Any]:
        return ["id", *catalog.DROP_TERMS, *self.get_readonly_fields(request, obj)[1:]]

    def get_form(self, request: HttpRequest, obj: Any = None, change: bool = False, **kwargs: Any) -> Any:
        return super().get_form(request, obj, change, **kwargs, form=DropForm if obj else NewDropForm)

    def save_model(self, request: HttpRequest, obj: Drop, form: DropForm, change: bool) -> None:
        terms = {name: form.cleaned_data[name] for name in catalog.DROP_TERMS if name in form.changed_data}
        _, created = catalog.save_drop(obj.id, terms)
        if not (change or created):
            raise Refusal(Code.INVALID_STATE, f"Drop {obj.id} exists already.")
