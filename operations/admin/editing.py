"""Forms that write only what the operator edited, and log the old and new values.

A form may have been open for a while. Someone else's change since then must survive its saving, so "edited" means
different from what the form showed, not from what is stored now. A save that would overwrite such a change, or
that has other grave effects, is undone, and the form comes back to ask first.
"""

import hashlib
from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import Any, NamedTuple

from django import forms
from django.contrib import admin
from django.forms.utils import pretty_name
from django.http import HttpRequest, HttpResponse
from django.utils.text import capfirst
from pydantic.alias_generators import to_snake

from common.refusals import Refusal
from operations import display


class RemembersWhatItShowed(forms.BaseForm):
    """Each field comes back with a hidden copy of its first value, which `changed_data` compares it with."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        data: Any = self.data.copy()  # type: ignore[attr-defined]
        for name, field in self.fields.items():
            field.show_hidden_initial = not field.disabled  # A disabled field may hold a password's hash.
            if self.is_bound:
                # A form that is shown again with an error keeps a hidden copy only if it finds this key. A date
                # with a time, or an empty list, sends none, and the edit would be lost at the second try.
                data.setlistdefault(self.add_initial_prefix(name))
        self.data = data


class Effect(NamedTuple):
    """Something that a save does, and that the operator must agree to."""

    sentence: str
    figures: str = ""  # They may move while the operator reads, which is no reason to ask again.


class MustAsk(Exception):
    def __init__(self, effects: list[Effect]) -> None:
        self.effects = effects
        self.answer = hashlib.sha256(repr([effect.sentence for effect in effects]).encode()).hexdigest()


def ask_first(request: HttpRequest, effects: Iterable[Effect]) -> None:
    """Undoes the save, unless the operator has agreed to exactly these effects."""
    question = MustAsk(list(effects))
    if question.effects and request.POST.get("agreed") != question.answer:
        raise question


def changed_meanwhile(form: Any, stored: object, names: Iterable[str]) -> Iterator[Effect]:
    """Those of the named fields whose value in `stored` is neither what the form showed nor what the operator typed."""
    for name in names:
        field, now = form.fields[name], getattr(stored, name)
        shown = field.hidden_widget().value_from_datadict(form.data, form.files, form.add_initial_prefix(name))
        comparable = form.initial[name] if isinstance(field, forms.ModelChoiceField) else field.prepare_value(now)
        if field.has_changed(comparable, shown) and form.cleaned_data[name] != now:
            fate = f"You replace that with {in_words(form.cleaned_data[name])}." * (name in form.changed_data)
            label = pretty_name(name.removesuffix("_id"))
            yield Effect(f"While this page was open, someone set “{label}” to {in_words(now)}. {fate}".rstrip())


class ShowsWhyNotSaved(forms.BaseForm):
    obstacle: Refusal | MustAsk

    def clean(self) -> None:
        super().clean()
        if isinstance(self.obstacle, MustAsk):
            self.add_error(None, "Nothing is saved yet. To go ahead, tick the box above and save again.")
            return
        field, _, cause = self.obstacle.detail.partition(": ")
        field = to_snake(field)
        self.add_error(*((field, capfirst(cause)) if field in self.fields else (None, self.obstacle.detail)))


class EditingAdmin(admin.ModelAdmin[Any]):
    change_form_template = "admin/seckill/detail.html"

    def changeform_view(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        """If saving is refused, nothing is written, and the form comes back with the cause and all that was typed."""
        try:
            return super().changeform_view(request, *args, **kwargs)
        except (Refusal, MustAsk) as obstacle:
            vars(request)["obstacle"] = obstacle
        return super().changeform_view(request, *args, **kwargs)

    def get_form(self, request: HttpRequest, obj: Any = None, change: bool = False, **kwargs: Any) -> Any:
        form: Any = super().get_form(request, obj, change=change, **kwargs)
        if obstacle := vars(request).get("obstacle"):
            form = type(form)(form.__name__, (ShowsWhyNotSaved, form), {"obstacle": obstacle})
        return type(form)(form.__name__, (RemembersWhatItShowed, form), {}) if obj else form

    def render_change_form(self, request: HttpRequest, context: dict[str, Any], *args: Any, **kw: Any) -> HttpResponse:
        # After Back, a browser would put its old values into the fresh page, where they would be saved once more.
        for field in context["adminform"].form.fields.values():
            field.widget.attrs.setdefault("autocomplete", "off")
        return super().render_change_form(request, context, *args, **kw)

    def save_model(self, request: HttpRequest, obj: Any, form: Any, change: bool) -> None:
        edited = [field.name for field in self.opts.concrete_fields if field.name in form.changed_data]
        if change:
            stored = self.model._default_manager.select_for_update().get(pk=obj.pk)
            ask_first(request, changed_meanwhile(form, stored, edited))
        obj.save(update_fields=edited if change else None)

    def save_related(self, request: HttpRequest, form: Any, formsets: Any, change: bool) -> None:
        for name in (field.name for field in self.opts.many_to_many if field.name in form.changed_data):
            added, removed = _chosen_and_dropped(form, name)
            getattr(form.instance, name).add(*added)
            getattr(form.instance, name).remove(*removed)

    def construct_change_message(self, request: HttpRequest, form: Any, formsets: Any, add: bool = False) -> Any:
        return "Added." if add else " ".join(_edits(form)) or "No fields changed."


def old_and_new(name: str, old: object, new: object) -> str:
    return f"{pretty_name(name.removesuffix('_id'))}: {in_words(old)} → {in_words(new)}."


def _edits(form: Any) -> Iterator[str]:
    for name in form.changed_data:
        field, old, new = form.fields[name], form.initial.get(name), form.cleaned_data[name]
        if isinstance(field, forms.ModelMultipleChoiceField):
            for verb, rows in zip(("added", "removed"), _chosen_and_dropped(form, name), strict=True):
                if rows:
                    yield f"{pretty_name(name)} {verb}: {', '.join(map(field.label_from_instance, rows))}."
        elif isinstance(field, forms.ModelChoiceField):
            yield old_and_new(name, field.to_python(old), new)
        else:
            yield old_and_new(name, old, new)


def _chosen_and_dropped(form: Any, name: str) -> tuple[list[Any], list[Any]]:
    """What the operator added to a list of choices, and what they took out of it."""
    shown, chosen = set(form.data.getlist(form.add_initial_prefix(name))), form.cleaned_data[name]
    dropped = [row for row in form.fields[name].queryset if str(row.pk) in shown and row not in chosen]
    return [row for row in chosen if str(row.pk) not in shown], dropped


def in_words(value: object) -> str:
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
