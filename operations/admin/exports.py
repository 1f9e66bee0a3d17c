"""A list's export page."""

import codecs
from datetime import datetime
from itertools import chain
from typing import Any

from django import forms
from django.conf import settings
from django.core.exceptions import PermissionDenied, ValidationError
from django.http import HttpRequest, HttpResponseBase, QueryDict, StreamingHttpResponse
from django.urls import URLPattern, path
from django.utils import timezone
from django.utils.http import content_disposition_header

from common import limits
from common.databases import query
from operations.admin import addresses
from operations.admin.lists import ListAdmin
from operations.admin.search_text import SearchText
from operations.exporting import EXPORTS, FORMATS, Export, Period, parse_moment

_DOWNLOADS = {"xlsx": "xlsx", "download": "csv", "jsonl": "jsonl"}  # From a button's name to its format.


class MomentField(forms.CharField):
    def clean(self, value: Any) -> datetime | None:
        text = super().clean(value)
        try:
            return parse_moment(text) if text else None
        except ValueError as error:
            raise ValidationError(str(error)) from None


class ExportForm(forms.Form):
    """The buyer and the item have the names of the lists' filters, so that a list's link fills them in."""

    rows = forms.ChoiceField()  # Its choices depend on the list.
    start = MomentField(label="From", required=False)
    end = MomentField(label="Until", required=False, help_text="Not included. Leave either empty for no limit.")
    user_id = forms.CharField(label="User id", required=False, strip=False, empty_value=None)
    goods__id__exact = forms.IntegerField(label="Item id", required=False, min_value=1, max_value=limits.MAX_ID)

    def __init__(self, data: QueryDict, exports: dict[str, Export], with_addresses: bool) -> None:
        super().__init__(data)
        self._exports, self._with_addresses = exports, with_addresses
        self.fields["start"].help_text = f"Such as today, 2030-01-01 or 2030-01-01 09:00, in {settings.TIME_ZONE}."
        self.fields["rows"] = forms.ChoiceField(
            choices=[(name, name.replace("-", " ")) for name in exports], required=False
        )
        if len(exports) == 1:
            del self.fields["rows"]
        self.withholds_addresses = not with_addresses and any(
            column.is_address for export in exports.values() for column in export.columns
        )
        if not any(export.has_item for export in exports.values()):
            del self.fields["goods__id__exact"]

    def clean(self) -> None:
        data = self.cleaned_data
        export = self._exports[data.get("rows") or next(iter(self._exports))]
        self.export = export.narrowed(data.get("user_id"), data.get("goods__id__exact"), self._with_addresses)
        try:
            self.period = Period(data.get("start"), data.get("end"))
        except ValueError as error:
            raise ValidationError(str(error)) from None


class ExportingAdmin(ListAdmin):
    export: Export  # The page also offers any other export of the same table.

    def own_urls(self) -> list[URLPattern]:
        return [path("export/", self.export_view, name=f"{self.opts.app_label}_{self.opts.model_name}_export")]

    def export_view(self, request: HttpRequest) -> HttpResponseBase:
        if not (self.has_view_permission(request) and self.may(request, "export")):
            raise PermissionDenied
        exports = {name: export for name, export in EXPORTS.items() if export.table.sql == self.export.table.sql}
        parameters = _with_period(self._with_buyer(request.GET))
        form = ExportForm(parameters, exports, addresses.may_see(request))
        totals = None
        if form.is_valid():
            for button, extension in _DOWNLOADS.items():
                if button in parameters:
                    return self._download(form, extension)
            if parameters.keys() & {"totals", "start", "end"}:
                totals = form.export.totals(form.period).lines()
        return self.page(request, "export", f"Export {self.export.name}", form=form, totals=totals)

    def _with_buyer(self, parameters: QueryDict) -> QueryDict:
        """A list also shows one buyer's rows when their id was typed in its search box."""
        parameters = parameters.copy()
        if typed := parameters.get("q", "").replace("\0", ""):
            theirs = self.model._default_manager.filter(user_id__in=SearchText(typed).texts).order_by()
            for user_id in theirs.values_list("user_id", flat=True)[:1]:
                parameters.setdefault("user_id", user_id)
        return parameters

    def _download(self, form: ExportForm, extension: str) -> StreamingHttpResponse:
        """The web role takes the whole body before it sends any, so a failure midway gives no short file."""
        query(self.database, "SELECT 1")  # If the database is down, this fails with a page that says why.
        disposition = content_disposition_header(True, form.export.file_name(form.period, extension))
        body = form.export.file(extension, form.period)
        if extension == "csv":  # Without the byte order mark, Excel misreads every non-ASCII name.
            body = chain([codecs.BOM_UTF8], body)
        headers = {"Content-Type": FORMATS[extension].content_type, "Content-Disposition": disposition}
        return StreamingHttpResponse(body, headers=headers)


def _with_period(parameters: QueryDict) -> QueryDict:
    """A button such as Today sends the whole form, so that it changes the period and keeps every other choice."""
    month = f"{timezone.localdate():%Y-%m}-01"
    periods = {"today": ("today", "tomorrow"), "yesterday": ("yesterday", "today"), "month": (month, "")}
    if chosen := periods.get(parameters.get("period", "")):
        parameters["start"], parameters["end"] = chosen
    return parameters
