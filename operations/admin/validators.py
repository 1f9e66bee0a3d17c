"""Checks that the forms share."""

from typing import Any

from django.core.exceptions import ValidationError
from django.core.validators import RegexValidator

one_line = RegexValidator(r"[\x00-\x1f\x7f]", "Control characters are not allowed.", inverse_match=True)


def not_zero(value: Any) -> None:
    if not value:
        raise ValidationError("Zero would change nothing.")
