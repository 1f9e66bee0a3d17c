"""A list's export page."""

import codecs
from collections.abc import Iterator
from datetime import datetime
from itertools import chain
from typing import Any

from django import forms
from django.conf import settings
from django.core.exceptions import PermissionDenied, ValidationError
from django.http import HttpRequest, HttpResponseBase, StreamingHttpResponse
from django.template.response import TemplateResponse
from django.urls import URLPattern, path
from django.utils.http import content_disposition_header

from operations.admin.lists import ListAdmin
from operations.exporting import Export, Period, parse_moment

XLSX = "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet"


class MomentField(forms.CharField):
    def clean(self, value: Any) -> datetime | None:
        text = super().clean(value)
        try:
            return parse_moment(text) if text else None
        except ValueError as error:
            raise ValidationError(str(error)) from None


class PeriodForm(forms.Form):
    start = MomentField(label="From", required=False)
    end = MomentField(label="Until", required=False, help_text="Not included. Leave either empty for no limit.")

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.fields["start"].help_text = f"Such as today, 2030-01-01 or 2030-01-01 09:00, in {settings.TIME_ZONE}."

    def clean(self) -> None:
        try:
            self.period = Period(self.cleaned_data.get("start"), self.cleaned_data.get("end"))
        except ValueError as error:
            raise ValidationError(str(error)) from None


class ExportingAdmin(ListAdmin):
    export: Export

    def own_urls(self) -> list[URLPattern]:
        return [path("export/", self.export_view, name=f"{self.opts.app_label}_{self.opts.model_name}_export")]

    def export_view(self, request: HttpRequest) -> HttpResponseBase:
        if not self.has_view_permission(request):
            raise PermissionDenied
        form = PeriodForm(request.GET or None)
        context = self.admin_site.each_context(request)
        context |= {"title": f"Export {self.export.name}", "opts": self.opts, "form": form, "export": self.export}
        if form.is_valid():
            if "download" in request.GET:
                return self._download(self._csv(form.period), "text/csv; charset=utf-8", form.period, "csv")
            if "xlsx" in request.GET:
                return self._download(self.export.xlsx(form.period), XLSX, form.period, "xlsx")
            context |= {"period": form.period, "totals": self.export.totals(form.period).lines()}
        return TemplateResponse(request, "admin/seckill/export.html", context)

    def _download(self, body: Iterator[bytes], kind: str, period: Period, extension: str) -> StreamingHttpResponse:
        """The web role takes the whole body before it sends any, so a failure midway gives no short file."""
        disposition = content_disposition_header(True, self.export.file_name(period, extension))
        return StreamingHttpResponse(body, content_type=kind, headers={"Content-Disposition": disposition})

    def _csv(self, period: Period) -> Iterator[bytes]:
        chunks = self.export.csv(period)
        header = next(chunks)  # Fails here, with a page that says why, if the database is down.
        # Without the mark, Excel misreads every non-ASCII name.
        return chain([codecs.BOM_UTF8 + header.encode()], map(str.encode, chunks))
