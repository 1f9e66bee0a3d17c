"""The admin's import pages. The browser keeps the file and sends it with each step, so no server has to store it."""

import io
import itertools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, cast

import xlsxwriter
from django import forms
from django.conf import settings
from django.contrib import admin, messages
from django.contrib.admin.models import ADDITION, LogEntry
from django.contrib.auth.models import User as StaffUser
from django.contrib.contenttypes.models import ContentType
from django.core.exceptions import PermissionDenied
from django.db import router
from django.http import FileResponse, HttpRequest, HttpResponseBase
from django.shortcuts import redirect, render

from common.databases import UNAVAILABLE, URL_SETTINGS, is_configured
from operations.importing.faults import BadFile, WrongEncoding
from operations.importing.file_import import FileImport
from operations.importing.files.headers import IGNORE, Columns, place_of, plain
from operations.importing.files.parsing import open_table
from operations.importing.files.table import DEFAULT_ENCODING, ENCODINGS, MAX_HEADER_ROW, Source, Table
from operations.importing.summary import Approval, Summary, digest

SAMPLE_ROWS = 3
SAMPLED_WITHIN_ROWS = 100


class Upload(forms.Form):
    """The file, its encoding, and where its table is."""

    file = forms.FileField(help_text="CSV or xlsx.")
    encoding = forms.ChoiceField(
        choices=list(ENCODINGS.items()),
        required=False,
        help_text="For CSV only. If the file is refused or its names look wrong below, choose its language.",
    )
    sheet = forms.CharField(required=False, help_text="Its name. Needed only if a workbook has several tables.")
    header_row = forms.IntegerField(
        min_value=1, max_value=MAX_HEADER_ROW, required=False, help_text="Needed only if the wrong row is taken for it."
    )

    def source(self) -> Source:
        data = self.cleaned_data
        return Source(
            data["file"].name, data["encoding"] or DEFAULT_ENCODING, data["sheet"] or None, data["header_row"]
        )


class Matching(forms.Form):
    """A choice for each column of the file. It is made already for our own names, and for all of a known shop's."""

    def __init__(self, table: Table, columns: Columns, posted: Mapping[str, Any]) -> None:
        super().__init__({})
        self._columns = columns
        self.layout = table.layout
        samples = [cells for _, cells in itertools.islice(table.rows(), SAMPLED_WITHIN_ROWS)]
        undecided = IGNORE if "ignore_others" in posted or columns.ignore_others else ""
        choices = [("", "Choose..."), *((name, name) for name in columns.all), (IGNORE, "Ignore this column")]
        self._places, self.data = {}, {}
        # The page sends each choice with its heading, so it holds for a corrected file whose columns have moved.
        earlier = {posted.get(f"heading-of-{name}"): choice for name, choice in posted.items()}
        self.sent_with: dict[str, str] = {}
        for position, heading in enumerate(table.layout.headings):
            values = [
                str(cell)[:40] for cells in samples for cell in cells[position : position + 1] if cell is not None
            ]
            if heading or values:
                name = f"column-{position}"
                self._places[name] = place_of(position)
                self.fields[name] = forms.ChoiceField(
                    choices=choices,
                    label=heading or f"({place_of(position)})",
                    help_text=" · ".join(values[:SAMPLE_ROWS]),
                )
                own = self.sent_with[f"heading-of-{name}"] = plain(heading)
                choice = posted.get(name) if posted.get(f"heading-of-{name}", own) == own else None
                self.data[name] = choice or earlier.get(own) or columns.named(heading) or undecided

    def clean(self) -> None:
        names = [name for name in self.cleaned_data.values() if name != IGNORE]
        if self.errors:
            self.add_error(None, "Say what each marked column is, or ignore it.")
        if missing := self._columns.missing_from(names):
            self.add_error(None, f"Still needed: {', '.join(missing)}.")
        if twice := sorted({name for name in names if names.count(name) > 1}):
            self.add_error(None, f"Chosen for two columns: {', '.join(twice)}.")

    @property
    def chosen(self) -> dict[str, str]:
        return {self._places[name]: choice for name, choice in self.cleaned_data.items()}


@dataclass(frozen=True)
class ImportPage:
    title: str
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
        if not is_configured(database := router.db_for_write(self.kind.model)):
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
            content_type=ContentType.objects.get_for_model(self.kind.model),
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
