"""The admin's import pages. The browser keeps the file and sends it with each step, so no server has to store it."""

import io
from dataclasses import dataclass, replace
from typing import Any, cast

import openpyxl
from django.conf import settings
from django.contrib import admin, messages
from django.contrib.admin.models import ADDITION, LogEntry
from django.contrib.auth.models import User as StaffUser
from django.contrib.contenttypes.models import ContentType
from django.core.exceptions import PermissionDenied
from django.db import router
from django.db.models import Model
from django.http import FileResponse, HttpRequest, HttpResponseBase
from django.shortcuts import redirect, render
from openpyxl.utils import get_column_letter

from common.databases import UNAVAILABLE, URL_SETTINGS, is_configured
from operations.importing import widgets
from operations.importing.faults import BadFile
from operations.importing.forms import Matching, Upload
from operations.importing.resources import StrictResource
from operations.importing.sheets import Source, WrongEncoding
from operations.importing.summary import Approval, Importer, Summary, digest

_CELL_FORMATS = {widgets.Identifier: "@", widgets.Text: "@", widgets.Money: "0.00", widgets.Time: "yyyy-mm-dd hh:mm"}


@dataclass(frozen=True)
class ImportPage:
    title: str
    model: type[Model]
    permissions: tuple[str, ...]
    resource: type[StrictResource]
    importer: Importer

    def view(self, request: HttpRequest) -> HttpResponseBase:
        if not cast(StaffUser, request.user).has_perms(self.permissions):
            raise PermissionDenied
        if kind := request.GET.get("template"):
            return self._template(as_workbook=kind == "xlsx")
        form = Upload(request.POST, request.FILES) if request.method == "POST" else Upload()
        context = admin.site.each_context(request)
        context |= {"title": self.title, "form": form, "columns": self.resource.columns(), "zone": settings.TIME_ZONE}
        try:
            if form.is_valid() and self._take_step(request, form.source(), context):
                return redirect(request.path)
        except WrongEncoding as wrong:
            context["faults"] = [f"{wrong.faults[0]} Choose its language under Encoding."]
        except BadFile as bad:
            context["faults"] = ["Nothing was imported.", *bad.faults]
        except UNAVAILABLE:
            context["faults"] = ["The database is unavailable or busy. Importing the file again is safe."]
        return render(request, "importing/upload.html", context)

    def _take_step(self, request: HttpRequest, source: Source, context: dict[str, Any]) -> bool:
        """Goes as far as the answers so far allow, adding each step to the page. True once the file is imported."""
        if not is_configured(database := router.db_for_write(self.model)):
            raise BadFile(f"This server has no {URL_SETTINGS[database]}.")
        context["matching"] = matching = Matching(source, self.resource.columns(), request.POST)
        if not matching.is_valid():
            return False
        approval = Approval(cast(StaffUser, request.user), request.POST.get("changes", ""))
        confirmed = "import" in request.POST
        summary = self.importer(replace(source, chosen=matching.chosen), not confirmed, lambda *_: None, approval)
        if summary.dry_run:
            context |= {"summary": summary, "changes": digest(summary.changes), "outdated": confirmed}
            return False
        self._log(approval.staff, source.name, summary)
        for line in summary.lines:
            messages.success(request, line)
        return True

    def _log(self, staff: StaffUser, file_name: str, summary: Summary) -> None:
        LogEntry.objects.create(
            user=staff,
            content_type=ContentType.objects.get_for_model(self.model),
            object_repr=f"Import of {file_name}"[:200],
            action_flag=ADDITION,
            change_message="\n".join(summary.lines),
        )

    def _template(self, as_workbook: bool) -> FileResponse:
        """Headings alone: a forgotten example row would go on sale."""
        file = io.BytesIO()
        if as_workbook:
            book = openpyxl.Workbook()
            sheet = book.worksheets[0]
            sheet.append(list(self.resource.fields))
            for number, widget in enumerate(self.resource.fields.values(), 1):
                column = sheet.column_dimensions[get_column_letter(number)]
                column.width, column.number_format = 20, _CELL_FORMATS.get(type(widget), "General")
            book.save(file)
        else:
            file.write(f"{','.join(self.resource.fields)}\r\n".encode("utf-8-sig"))
        file.seek(0)
        name = f"{self.title.split()[-1]}.{'xlsx' if as_workbook else 'csv'}"
        return FileResponse(file, as_attachment=True, filename=name)
