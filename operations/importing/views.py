"""The admin's import pages."""

from dataclasses import dataclass
from typing import Any, cast

from django import forms
from django.contrib import admin, messages
from django.contrib.admin.models import ADDITION, LogEntry
from django.contrib.auth.models import User as StaffUser
from django.contrib.contenttypes.models import ContentType
from django.core.exceptions import PermissionDenied
from django.db import router
from django.db.models import Model
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render

from common.databases import UNAVAILABLE, URL_SETTINGS, is_configured
from operations.importing.faults import BadFile
from operations.importing.resources import StrictResource
from operations.importing.sheets import DEFAULT_ENCODING, Source
from operations.importing.summary import Importer, Summary


class Upload(forms.Form):
    file = forms.FileField(help_text="CSV or xlsx.")
    encoding = forms.CharField(required=False, help_text="Only for a CSV file that is not UTF-8, such as cp1252.")


@dataclass(frozen=True)
class ImportPage:
    title: str
    model: type[Model]
    permissions: tuple[str, ...]
    resource: type[StrictResource]
    importer: Importer

    def view(self, request: HttpRequest) -> HttpResponse:
        staff = cast(StaffUser, request.user)
        if not staff.has_perms(self.permissions):
            raise PermissionDenied
        form = Upload(request.POST, request.FILES) if request.method == "POST" else Upload()
        context: dict[str, Any] = {
            "title": self.title,
            "form": form,
            "required": self.resource.required,
            "optional": [name for name in self.resource.fields if name not in self.resource.required],
        }
        if form.is_valid():
            try:
                summary = self._import(form, dry_run="import" not in request.POST)
            except BadFile as bad:
                context["faults"] = ["Nothing was imported.", *bad.faults]
            except UNAVAILABLE:
                context["faults"] = ["The database is unavailable or busy. Importing the file again is safe."]
            else:
                if not summary.dry_run:
                    self._log(staff, form.cleaned_data["file"].name, summary)
                    for line in summary.lines:
                        messages.success(request, line)
                    return redirect(request.path)
                context["summary"] = summary
        return render(request, "importing/upload.html", admin.site.each_context(request) | context)

    def _import(self, form: Upload, dry_run: bool) -> Summary:
        if not is_configured(database := router.db_for_write(self.model)):
            raise BadFile(f"This server has no {URL_SETTINGS[database]}.")
        upload = form.cleaned_data["file"]
        source = Source(upload.file, upload.name, upload.size, form.cleaned_data["encoding"] or DEFAULT_ENCODING)
        return self.importer(source, dry_run, lambda step, done: None)

    def _log(self, staff: StaffUser, file_name: str, summary: Summary) -> None:
        LogEntry.objects.create(
            user=staff,
            content_type=ContentType.objects.get_for_model(self.model),
            object_repr=f"Import of {file_name}"[:200],
            action_flag=ADDITION,
            change_message="\n".join(summary.lines),
        )
