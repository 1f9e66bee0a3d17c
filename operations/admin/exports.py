"""A list's export page."""

import codecs
from collections.abc import Iterator
from datetime import datetime
from typing import Any

from django import forms
from django.core.exceptions import PermissionDenied, ValidationError
from django.http import HttpRequest, HttpResponseBase, StreamingHttpResponse
from django.template.response import TemplateResponse
from django.urls import URLPattern, path

from common.databases import UNAVAILABLE
from operations.admin import outages
from operations.admin.lists import ListAdmin
from operations.exporting import Export, Period, parse_moment


class MomentField(forms.CharField):
    def clean(self, value: Any) -> datetime | None:
        text = super().clean(value)
        try:
            return parse_moment(text) if text else None
        except ValueError as error:
            raise ValidationError(str(error)) from None


class PeriodForm(forms.Form):
    start = MomentField(label="From", required=False, help_text="Such as 2030-01-01 or 2030-01-01 09:00, in UTC.")
    end = MomentField(label="Until", required=False, help_text="Not included. Leave either empty for no limit.")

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
        context |= {"title": f"Export {self.export.name}", "opts": self.opts, "form": form}
        if form.is_valid():
            if "download" in request.GET:
                return self._download(form.period)
            context |= {"period": form.period, "totals": self.export.totals(form.period).lines()}
        return TemplateResponse(request, "admin/seckill/export.html", context)

    def _download(self, period: Period) -> StreamingHttpResponse:
        chunks = self.export.csv(period)
        header = next(chunks)  # Fails here, with a page that says why, if the database is down.

        def body() -> Iterator[bytes]:
            yield codecs.BOM_UTF8 + header.encode()  # Without the mark, Excel misreads every non-ASCII name.
            try:
                yield from (chunk.encode() for chunk in chunks)
            except UNAVAILABLE as error:
                # The status has long been sent, and a short file must not pass for a whole one.
                yield f"THIS EXPORT IS INCOMPLETE. {outages.explain(self.database, error)}\r\n".encode()

        headers = {"Content-Disposition": f'attachment; filename="{self.export.name}.csv"'}
        return StreamingHttpResponse(body(), content_type="text/csv; charset=utf-8", headers=headers)
