"""The fields that an item's form and a drop's form have in common."""

from decimal import Decimal
from typing import Any

from django import forms
from django.conf import settings
from django.forms.utils import pretty_name
from django.utils import timezone

from common import limits
from operations.admin import fields


class SaleTermsForm(forms.ModelForm[Any]):
    price = fields.amount()
    shipping = fields.amount(Decimal(0), required=False, help_text="0 if it ships free. Empty if nothing ships.")
    pay_within_seconds = forms.IntegerField(
        label="Time to pay (seconds)", required=False, min_value=1, max_value=limits.MAX_PAY_WITHIN_SECONDS
    )
    max_unpaid_orders = fields.limit("Orders that one buyer may leave unpaid, closed ones included.")
    starts_at = fields.MomentField(help_text="A raffle is drawn at its start.")
    ends_at = fields.MomentField()

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        default_seconds = settings.PAY_WITHIN_MS / 1000
        self.fields["pay_within_seconds"].help_text = f"A day is 86400. Empty takes the shop's {default_seconds:g}."
        zone, currency = timezone.get_current_timezone_name(), settings.CURRENCY
        for name, unit in (("price", currency), ("shipping", currency), ("starts_at", zone), ("ends_at", zone)):
            if unit:
                self.fields[name].label = f"{pretty_name(name)} ({unit})"
