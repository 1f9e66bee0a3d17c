"""Forms that write only what the operator edited, and log the old and new values.

A form may have been open for a while. Someone else's change since then must survive its saving, so "edited" means
different from what the form showed, not from what is stored now.
"""

from collections.abc import Iterator
from datetime import datetime
from typing import Any

from django import forms
from django.contrib import admin
from django.forms.utils import pretty_name
from django.http import HttpRequest, HttpResponse
from django.utils.text import capfirst

from common.refusals import Refusal
from operations import display


class RemembersWhatItShowed(forms.BaseForm):
    """Each field comes back with a hidden copy of its first value, which `changed_data` compares it with."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        data: Any = self.data.copy()  # type: ignore[attr-defined]
        for name, field in self.fields.items():
            field.show_hidden_initial = not field.disabled  # A disabled field may hold a password's hash.
            # After Back, a browser would put its old values into the fresh page, where they would count as edits.
            field.widget.attrs["autocomplete"] = "off"
            if self.is_bound:
                # A form that is shown again with an error keeps a hidden copy only if it finds this key. A date
                # with a time, or an empty list, sends none, and the edit would be lost at the second try.
                data.setlistdefault(self.add_initial_prefix(name))
        self.data = data


class ShowsARefusal(forms.BaseForm):
    refusal: Refusal

    def clean(self) -> None:
        super().clean()
        field, _, cause = self.refusal.detail.partition(": ")
        self.add_error(*((field, capfirst(cause)) if field in self.fields else (None, self.refusal.detail)))


class EditingAdmin(admin.ModelAdmin[Any]):
    def changeform_view(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        """If saving is refused, nothing is written, and the form comes back with the cause and all that was typed."""
        try:
            return super().changeform_view(request, *args, **kwargs)
        except Refusal as refusal:
            vars(request)["refusal"] = refusal
        return super().changeform_view(request, *args, **kwargs)

    def get_form(self, request: HttpRequest, obj: Any = None, change: bool = False, **kwargs: Any) -> Any:
        form: Any = super().get_form(request, obj, change=change, **kwargs)
        if refusal := vars(request).get("refusal"):
            form = type(form)(form.__name__, (ShowsARefusal, form), {"refusal": refusal})
        return type(form)(form.__name__, (RemembersWhatItShowed, form), {}) if obj else form

    def save_model(self, request: HttpRequest, obj: Any, form: Any, change: bool) -> None:
        edited = [field.name for field in self.opts.concrete_fields if field.name in form.changed_data]
        obj.save(update_fields=edited if change else None)

    def save_related(self, request: HttpRequest, form: Any, formsets: Any, change: bool) -> None:
        for name in (field.name for field in self.opts.many_to_many if field.name in form.changed_data):
            added, removed = _chosen_and_dropped(form, name)
            getattr(form.instance, name).add(*added)
            getattr(form.instance, name).remove(*removed)

    def construct_change_message(self, request: HttpRequest, form: Any, formsets: Any, add: bool = False) -> Any:
        return "Added." if add else " ".join(_edits(form)) or "No fields changed."


def old_and_new(name: str, old: object, new: object) -> str:
    return f"{pretty_name(name.removesuffix('_id'))}: {_in_words(old)} → {_in_words(new)}."


def _edits(form: Any) -> Iterator[str]:
    for name in form.changed_data:
        field, old, new = form.fields[name], form.initial.get(name), form.cleaned_data[name]
        if isinstance(field, forms.ModelMultipleChoiceField):
            for verb, rows in zip(("added", "removed"), _chosen_and_dropped(form, name), strict=True):
                if rows:
                    yield f"{pretty_name(name)} {verb}: {', '.join(map(field.label_from_instance, rows))}."
        elif isinstance(field, forms.ModelChoiceField):
            yield old_and_new(name, field.to_python(old), new)
        elif name in getattr(form, "differing", ()):
            yield f"{pretty_name(name)}: various → {_in_words(new)}."
        else:
            yield old_and_new(name, old, new)


def _chosen_and_dropped(form: Any, name: str) -> tuple[list[Any], list[Any]]:
    """What the operator added to a list of choices, and what they took out of it."""
    shown, chosen = set(form.data.getlist(form.add_initial_prefix(name))), form.cleaned_data[name]
    dropped = [row for row in form.fields[name].queryset if str(row.pk) in shown and row not in chosen]
    return [row for row in chosen if str(row.pk) not in shown], dropped


def _in_words(value: object) -> str:
    match value:
        case None | "":
            return "none"
        case bool():
            return "yes" if value else "no"
        case datetime():
            return display.labelled(value)
        case str():
            return f"“{value}”"
    return str(value)
