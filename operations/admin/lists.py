"""What all of the sale's admin pages share."""

from typing import Any

from django.contrib import admin
from django.contrib.admin.helpers import ACTION_CHECKBOX_NAME
from django.core.exceptions import BadRequest, ValidationError
from django.db import router
from django.db.models import Q, QuerySet, prefetch_related_objects
from django.http import HttpRequest, HttpResponse
from django.template.response import TemplateResponse
from django.urls import URLPattern

from operations.admin import addresses, columns
from operations.admin.editing import EditingAdmin
from operations.admin.outages import explaining_outages
from operations.admin.paging import IndexUse, KeysetList
from operations.admin.search_text import SearchText


class ListAdmin(EditingAdmin):
    """Rows that can be read and acted on. No form deletes one, and only those in `has_forms_to` write one."""

    change_list_template = "admin/seckill/list.html"
    ordering = ["-pk"]
    sortable_by = ()
    show_facets = admin.ShowFacets.NEVER
    search_fields = ["pk"]  # Only shows the box; `matching` does the search.
    searches_names = False  # No index finds a part of a name.
    has_forms_to: tuple[str, ...] = ()  # "add", "change" or both.
    details: list[Any] = []  # What a row's own page shows beyond the list's columns.
    body_field = ""  # What holds a whole message, and so perhaps a buyer's address.
    import_url_name = ""

    @property
    def database(self) -> str:
        return router.db_for_write(self.model)

    def matching(self, search: SearchText) -> Q:
        raise NotImplementedError

    def search_index_use(self, search: SearchText) -> IndexUse:
        return IndexUse.NONE if self.searches_names else IndexUse.FEW_ROWS

    def keys_listed_first(self, search: SearchText) -> list[Any]:
        """For a search that scans: the rows that the term names exactly, which the scan might never reach."""
        return []

    def prepare_page(self, request: HttpRequest, rows: list[Any]) -> None:
        """Give a page's rows whatever their columns need beyond the row itself."""
        if columns.item in self.list_display and hasattr(self.model, "goods"):
            prefetch_related_objects(rows, "goods")

    def describe(self, row: Any) -> str:
        """What an operator should know of a row before confirming an action on it."""
        return str(row)

    def get_search_results(
        self, request: HttpRequest, queryset: QuerySet[Any], search_term: str
    ) -> tuple[QuerySet[Any], bool]:
        search = SearchText(search_term, addresses.may_see(request))
        return queryset.filter(self.matching(search)) if search_term.strip() else queryset, False

    def lookup_allowed(self, lookup: str, value: str, request: HttpRequest | None = None) -> bool:
        """Only the list's own filters. Django takes any column, so that a seed or an address could be guessed."""
        named = [getattr(each, "parameter_name", None) for each in self.list_filter]
        return lookup in named or lookup.removesuffix("__exact").removesuffix("__isnull") in self.list_filter

    def get_readonly_fields(self, request: HttpRequest, obj: Any = None) -> list[Any]:
        body = addresses.fields_for(request, [self.body_field]) if self.body_field else []
        return [*self.list_display, *self.details, *body] if obj else []

    def get_fields(self, request: HttpRequest, obj: Any = None) -> list[Any]:
        return self.get_readonly_fields(request, obj)

    def get_changelist(self, request: HttpRequest, **kwargs: Any) -> type[KeysetList]:
        return KeysetList

    def page(self, request: HttpRequest, template: str, title: str, **context: Any) -> HttpResponse:
        """A page of this list that Django does not have."""
        context |= self.admin_site.each_context(request) | {"title": title, "opts": self.opts}
        return TemplateResponse(request, f"admin/seckill/{template}.html", context)

    def own_urls(self) -> list[URLPattern]:
        return []

    def get_urls(self) -> list[URLPattern]:
        urls = [*self.own_urls(), *super().get_urls()]
        for url in urls:
            url.callback = self.admin_site.admin_view(explaining_outages(self.database, url.callback))
        return urls

    def response_action(self, request: HttpRequest, queryset: QuerySet[Any], *args: Any, **kwargs: Any) -> Any:
        """Exactly the ticked rows: never a whole table, and also those that have left the filter since."""
        try:
            ticked = self.get_queryset(request).filter(pk__in=request.POST.getlist(ACTION_CHECKBOX_NAME))
        except (ValidationError, ValueError):
            raise BadRequest("not a row of this list") from None
        return super().response_action(request, ticked, *args, **kwargs)

    def render_change_form(self, request: HttpRequest, context: dict[str, Any], *args: Any, **kw: Any) -> HttpResponse:
        if row := context["original"]:
            actions: list[Any] = [action for action, _, _ in filter(None, self.get_actions(request).values())]
            context["row_actions"] = [(each.__name__, each.label, each.effect) for each in actions if each.suits(row)]
        return super().render_change_form(request, context, *args, **kw)

    def has_add_permission(self, request: HttpRequest) -> bool:
        return "add" in self.has_forms_to and self.may(request, "add")

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return "change" in self.has_forms_to and self.may(request, "change")

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    def may(self, request: HttpRequest, verb: str) -> bool:
        return request.user.has_perm(f"{self.opts.app_label}.{verb}_{self.opts.model_name}")

    def get_actions(self, request: HttpRequest) -> dict[str, Any]:
        offered: dict[str, Any] = super().get_actions(request)
        return {name: entry for name, entry in offered.items() if self.may(request, entry[0].permission)}
