"""Stripe counts money in minor units, which are not always ISO 4217's."""

from decimal import Decimal

from common import currency
from payments.providers import base

IN_HUNDREDTHS = {"ISK", "UGX"}  # They have no decimals, but Stripe's API still counts two.


def minor_units(amount: Decimal, code: str) -> int:
    if (units := amount * _scale(code)) % 1:
        raise base.Refused(f"{amount} is no whole number of {code}")
    return int(units)


def major_units(units: int, code: str) -> Decimal:
    return Decimal(units) / _scale(code.upper())


def _scale(code: str) -> int:
    if code in IN_HUNDREDTHS:
        return 100
    return 1 if code in currency.STRIPE_WHOLE_UNITS else int(10 ** currency.decimals(code))
