"""Running an action on the ticked rows: permission, confirmation, one transaction a row, and the log."""

import functools
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any, TypeVar
from uuid import uuid4

from django import forms
from django.contrib import messages
from django.contrib.admin.utils import model_ngettext
from django.db.models import Model, QuerySet
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect

from common.databases import ORDERS, UNAVAILABLE, transactional
from common.messaging.broker import BrokerUnavailable
from common.refusals import Code, Refusal
from operations.admin import columns, outages
from operations.admin.lists import ListAdmin

FROM_DETAIL = "from_detail"
ROWS_NAMED = 3  # In a notice about many.
ALREADY_DONE = "Already done."

# Takes a row and the confirmation's fields. Returns what it did, for the operator and the log, or None if it had
# been done already.
Step = Callable[..., str | None]
Row = TypeVar("Row", bound=Model)


class Confirmation(forms.Form):
    """Its `consequence` is shown above the rows."""

    consequence = ""
    names_the_operator = False  # If so, the step is also given `operator`.

    def effect_on(self, row: Any) -> str:
        """What a yes would do to this row now."""
        return ""


class OnceOnly(Confirmation):
    """For an action that is not harmless to repeat. Each showing of the form has a key of its own."""

    key = forms.CharField(widget=forms.HiddenInput, max_length=64, initial=lambda: f"admin:{uuid4()}")


def action(
    label: str,
    permission: str,
    *,
    confirm: type[Confirmation] | None = None,
    suits: Callable[[Any], bool] = lambda row: True,
    effect: str = "",
) -> Callable[[Step], Any]:
    """Make an admin action of a step. A row's own page offers it, with its `effect`, if it `suits` the row."""

    def decorate(step: Step) -> Any:
        @functools.wraps(step)
        def run(model_admin: ListAdmin, request: HttpRequest, ticked: QuerySet[Any]) -> HttpResponse | None:
            rows = list(ticked)
            form = confirm(request.POST if "confirmed" in request.POST else None) if confirm else None
            back = columns.page_url(rows[0]) if FROM_DETAIL in request.POST and rows else None
            if form is not None and not form.is_valid():
                return model_admin.page(
                    request,
                    "confirm",
                    f"{label} {_count(model_admin, rows)}?",
                    action=step.__name__,
                    label=label,
                    form=form,
                    rows=[(row.pk, model_admin.describe(row), form.effect_on(row)) for row in rows],
                    back=back,
                )
            fields = form.cleaned_data if form else {}
            if form and form.names_the_operator:
                fields["operator"] = request.user.get_username()
            if _apply(model_admin, request, rows, functools.partial(step, **fields), label) and effect:
                messages.info(request, f"{label}: {effect}")
            return HttpResponseRedirect(back) if back else None

        short_description = f"{label} selected %(verbose_name_plural)s"
        vars(run).update(short_description=short_description, label=label, permission=permission, suits=suits)
        vars(run).update(effect=effect or (confirm.consequence if confirm else ""))
        return run

    return decorate


def locked(row: Row) -> Row:
    """The row as it now stands. Of two clicks at once, the second waits here and then sees what the first did."""
    return type(row)._default_manager.select_for_update(no_key=True).get(pk=row.pk)


def raise_refusal(outcomes: Iterable[object]) -> None:
    for outcome in outcomes:
        if isinstance(outcome, Refusal):
            raise outcome


def _apply(model_admin: ListAdmin, request: HttpRequest, rows: list[Any], step: Step, label: str) -> bool:
    """Returns whether any row was changed."""

    # The log lives with orders. Its line is written before either commit, so a failure to log undoes the step.
    @transactional(ORDERS)
    @transactional(model_admin.database)
    def logged_step(row: Any) -> str | None:
        if line := step(row):
            model_admin.log_change(request, row, line)
        return line

    done: dict[Any, str] = {}
    left: dict[str, list[Any]] = defaultdict(list)
    for at, row in enumerate(rows):
        try:
            if line := logged_step(row):
                done[row] = line
            else:
                left[ALREADY_DONE].append(row)
        except Refusal as refusal:
            reused = refusal.code == Code.IDEMPOTENCY_KEY_REUSED
            left["This form was already sent with another value." if reused else refusal.detail].append(row)
        except (BrokerUnavailable, *UNAVAILABLE) as error:
            broker = isinstance(error, BrokerUnavailable)
            cause = f"Not sent: {error}." if broker else outages.explain(model_admin.database, error)
            messages.error(request, f"{label}: stopped with {_named(model_admin, rows[at:])} to go. {cause}")
            break
    if done:
        messages.success(request, f"{label}: done for {_count(model_admin, list(done))}. {_outcomes(done)}")
    for cause, skipped in left.items():
        messages.warning(request, f"{label}: skipped {_named(model_admin, skipped)}. {cause}")
    return bool(done)


def _outcomes(done: dict[Any, str]) -> str:
    if len(lines := set(done.values())) == 1:
        return lines.pop()
    named = " ".join(f"{row}: {line}" for row, line in list(done.items())[:ROWS_NAMED])
    return named + (" The log has the rest." if len(done) > ROWS_NAMED else "")


def _count(model_admin: ListAdmin, rows: list[Any]) -> str:
    return f"{len(rows)} {model_ngettext(model_admin.opts, len(rows))}"


def _named(model_admin: ListAdmin, rows: list[Any]) -> str:
    names = ", ".join(map(str, rows[:ROWS_NAMED])) + (", ..." if len(rows) > ROWS_NAMED else "")
    return f"{_count(model_admin, rows)} ({names})"
