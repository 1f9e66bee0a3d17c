"""The admin's import pages. The browser keeps the file and sends it with each step, so no server has to store it."""

import io
from dataclasses import dataclass
from typing import Any, cast

import xlsxwriter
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

from common.databases import UNAVAILABLE, URL_SETTINGS, is_configured
from operations.importing.faults import BadFile, WrongEncoding
from operations.importing.file_import import FileImport
from operations.importing.forms import Matching, Upload
from operations.importing.summary import Approval, Summary, digest
from operations.importing.tables import Table, open_table


@dataclass(frozen=True)
class ImportPage:
    title: str
    model: type[Model]
    permissions: tuple[str, ...]
    kind: type[FileImport]

    def view(self, request: HttpRequest) -> HttpResponseBase:
        if not cast(StaffUser, request.user).has_perms(self.permissions):
            raise PermissionDenied
        if extension := request.GET.get("template"):
            return self._template(as_workbook=extension == "xlsx")
        form = Upload(request.POST, request.FILES) if request.method == "POST" else Upload()
        columns = self.kind.columns()
        context = admin.site.each_context(request)
        context |= {"title": self.title, "form": form, "columns": columns, "zone": settings.TIME_ZONE}
        # The choices outlast a file that cannot be read at all.
        context["kept"] = {name: value for name, value in request.POST.items() if "column-" in name or name == "shop"}
        try:
            if form.is_valid():
                with open_table(form.cleaned_data["file"].file, form.source(), columns, self.kind.max_rows) as table:
                    if self._take_step(request, table, context):
                        return redirect(request.path)
        except WrongEncoding as wrong:
            context["faults"] = [f"{wrong.faults[0]} Choose its language under Encoding."]
        except BadFile as bad:
            context["faults"] = ["Nothing was imported.", *bad.faults]
        except UNAVAILABLE:
            context["faults"] = ["The database is unavailable or busy. Importing the file again is safe."]
        return render(request, "importing/upload.html", context)

    def _take_step(self, request: HttpRequest, table: Table, context: dict[str, Any]) -> bool:
        """Goes as far as the answers so far allow, adding each step to the page. True once the file is imported."""
        if not is_configured(database := router.db_for_write(self.model)):
            raise BadFile(f"This server has no {URL_SETTINGS[database]}.")
        kind = self.kind.for_headings(table.layout.headings)
        # Choices that were made for another layout would hide the terms of this one.
        posted = request.POST.dict() if request.POST.get("shop", kind.shop) == kind.shop else {}
        matching = Matching(table, kind.columns(), posted)
        context |= {"matching": matching, "shop": kind.shop, "kept": matching.sent_with | {"shop": kind.shop}}
        if not matching.is_valid():
            return False
        approval = Approval(cast(StaffUser, request.user), request.POST.get("changes", ""))
        confirmed = "import" in request.POST
        summary = kind(table, kind.columns(matching.chosen), opens="open" in request.POST).run(not confirmed, approval)
        if summary.dry_run:
            context |= {"summary": summary, "changes": digest(summary.changes), "outdated": confirmed}
            return False
        self._log(approval.staff, table.source.name, summary)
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
        readers = {name: reader for name, reader in self.kind.readers.items() if name not in self.kind.not_in_template}
        if as_workbook:
            with xlsxwriter.Workbook(file, {"in_memory": True}) as book:
                sheet = book.add_worksheet()
                for position, (name, reader) in enumerate(readers.items()):
                    sheet.set_column(position, position, 20, book.add_format({"num_format": reader.cell_format}))
                    sheet.write_string(0, position, name)
        else:
            file.write(f"{','.join(readers)}\r\n".encode("utf-8-sig"))
        file.seek(0)
        name = f"{self.title.split()[-1]}.{'xlsx' if as_workbook else 'csv'}"
        return FileResponse(file, as_attachment=True, filename=name)
