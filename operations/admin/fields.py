"""Form fields and checks that several forms share."""

from datetime import datetime
from decimal import Decimal
from typing import Any

from django import forms
from django.contrib.admin.widgets import AdminSplitDateTime
from django.core.exceptions import ValidationError
from django.core.validators import RegexValidator
from django.utils.text import normalize_newlines

from common import currency, limits
from common.refusals import Refusal
from common.values import CENT
from operations.moments import as_typed, read_moment

one_line = RegexValidator(r"[\x00-\x1f\x7f]", "Control characters are not allowed.", inverse_match=True)


def not_zero(value: Any) -> None:
    if not value:
        raise ValidationError("Zero would change nothing.")


def text(max_length: int = limits.MAX_TEXT_LENGTH, **options: Any) -> forms.CharField:
    return forms.CharField(max_length=max_length, validators=[one_line], **options)


class Lines(forms.CharField):
    """Optional free text. A browser sends each line break as two characters, and this keeps one."""

    widget = forms.Textarea({"rows": 2})
    default_validators = [RegexValidator(r"[\x00-\x08\x0b-\x1f\x7f]", one_line.message, inverse_match=True)]

    def __init__(self, **options: Any) -> None:
        super().__init__(required=False, **options)

    def to_python(self, value: Any) -> str | None:
        return super().to_python(value and normalize_newlines(value))

    def has_changed(self, initial: Any, data: Any) -> bool:
        return self.to_python(initial) != self.to_python(data)


def limit(help_text: str) -> forms.IntegerField:
    return forms.IntegerField(required=False, min_value=1, max_value=limits.MAX_STOCK, help_text=help_text)


def row_id(**options: Any) -> forms.IntegerField:
    return forms.IntegerField(min_value=1, max_value=limits.MAX_ID, **options)


def amount(minimum: Decimal = CENT, maximum: Decimal = limits.MAX_AMOUNT, **options: Any) -> forms.DecimalField:
    return forms.DecimalField(
        min_value=minimum, max_value=maximum, decimal_places=2, validators=[_fits_the_currency], **options
    )


def _fits_the_currency(value: Decimal) -> None:
    try:
        currency.require_whole_units(value, "The amount")
    except Refusal as refusal:
        raise ValidationError(refusal.detail) from None


class MomentField(forms.MultiValueField):
    """A date and a time in the shop's zone. Unlike Django's field, it takes an offset, as in 02:30+01:00.

    Without one, a time in the hour that repeats when summer time ends could be neither shown nor typed.
    """

    widget = AdminSplitDateTime
    hidden_widget = forms.SplitHiddenDateTimeWidget

    def __init__(self, **options: Any) -> None:
        parts = [forms.CharField(required=False), forms.CharField(required=False)]
        super().__init__(parts, required=False, require_all_fields=False, **options)

    def prepare_value(self, value: Any) -> Any:
        return as_typed(value).split(" ") if isinstance(value, datetime) else value

    def compress(self, data_list: list[str]) -> datetime | None:
        if not any(data_list):
            return None
        if not all(data_list):
            raise ValidationError("Give both a date and a time, or neither.")
        typed = " ".join(data_list)
        try:
            return read_moment(typed)
        except ValueError as error:
            raise ValidationError(f"{typed} {error}.") from None
