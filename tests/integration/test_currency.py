from decimal import Decimal

import pytest
from django.core.exceptions import ImproperlyConfigured

from common import currency
from common.databases import ORDERS, PAYMENTS
from common.refusals import Refusal


@pytest.mark.parametrize("code", ["KWD", "CLF", "XAU", "ZZZ", "dollar", ""])
def test_a_currency_that_cannot_be_kept_is_refused(code):
    with pytest.raises(ValueError, match=r"decimals|minor unit|not a valid"):
        currency.parse(code)


@pytest.mark.parametrize(
    ("provider", "code", "lowest", "refused", "why"),
    [
        ("balance", "jpy", "1.00", "100.50", "whole number of JPY"),
        ("stripe", "JPY", "50.00", "49.00", "no less than 50 JPY"),
        ("stripe", "USD", "0.50", "0.49", "no less than 0.50 USD"),
        ("stripe", "ISK", "100.00", "100.10", "whole number of ISK"),
        ("stripe", "MGA", "5000.00", "5000.20", "whole number of MGA"),
    ],
)
def test_a_price_that_cannot_be_charged_is_refused(settings, provider, code, lowest, refused, why):
    settings.PAYMENT_PROVIDER, settings.CURRENCY = provider, currency.parse(code)
    currency.require_chargeable(Decimal(lowest))
    with pytest.raises(Refusal, match=why):
        currency.require_chargeable(Decimal(refused))


@pytest.mark.parametrize("alias", [ORDERS, PAYMENTS])
def test_a_recorded_currency_cannot_change(databases, settings, alias):
    settings.CURRENCY = "EUR"
    currency.require_unchanged(alias)
    currency.record(alias)
    currency.record(alias)
    settings.CURRENCY = "USD"
    for step in (currency.record, currency.require_unchanged):
        with pytest.raises(ImproperlyConfigured, match=r"is USD, but .* are in EUR"):
            step(alias)
