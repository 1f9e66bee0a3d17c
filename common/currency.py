"""The deployment's one currency: which codes are allowed, which prices can be charged, and its record."""

from decimal import Decimal

from django.conf import settings
from django.core.exceptions import ImproperlyConfigured

from common.databases import URL_SETTINGS, query
from common.refusals import Code, Refusal

EXPECTED = "an ISO 4217 code of a currency with at most two decimals, such as USD or JPY"

# From docs.stripe.com/currencies. They are here because orders checks prices and cannot import payments.
STRIPE_WHOLE_UNITS = {"MGA"}  # Besides the currencies that have no decimals in ISO 4217.
STRIPE_MINIMUMS = {
    code: Decimal(minimum)
    for minimum, codes in {
        "0.30": "GBP",
        "0.50": "ARS AUD BRL CAD CHF COP EUR IDR ILS INR NZD PHP RUB SGD USD ZAR",
        "2.00": "AED MYR PLN RON",
        "2.50": "DKK",
        "3.00": "NOK SEK",
        "4.00": "HKD",
        "10.00": "MXN THB",
        "15.00": "CZK",
        "50": "JPY KRW",
        "175.00": "HUF",
    }.items()
    for code in codes.split()
}

RECORD_ONCE = """
    CREATE TABLE IF NOT EXISTS currency (code text NOT NULL, only_row bool PRIMARY KEY DEFAULT true CHECK (only_row));
    INSERT INTO currency (code) VALUES (%(code)s) ON CONFLICT DO NOTHING
"""


def parse(text: str) -> str:
    """Raises ValueError. Amounts are stored with two decimals, so a currency with three cannot be kept."""
    code = text.upper()
    if decimals(code) > 2:
        raise ValueError(f"{code} has more than two decimals")
    return code


def decimals(code: str) -> int:
    """Raises ValueError for an unknown code, and for one that is not money, such as gold's."""
    import iso4217  # Parses its table on import, which a deployment without a currency is spared.

    exponent = iso4217.Currency(code).exponent
    if exponent is None:
        raise ValueError(f"{code} has no minor unit")
    return exponent


def require_whole_units(amount: Decimal, field: str) -> None:
    """Refuse a fraction in a currency that has none. `field` names the amount in the refusal."""
    code, by_stripe = settings.CURRENCY, settings.PAYMENT_PROVIDER == "stripe"
    if code and amount % 1 and (decimals(code) == 0 or (by_stripe and code in STRIPE_WHOLE_UNITS)):
        raise Refusal(Code.INVALID_REQUEST, f"{field}: must be a whole number of {code}")


def require_chargeable(price: Decimal) -> None:
    require_whole_units(price, "price")
    if (code := settings.CURRENCY) and settings.PAYMENT_PROVIDER == "stripe" and price < STRIPE_MINIMUMS.get(code, 0):
        raise Refusal(Code.INVALID_REQUEST, f"price: Stripe charges no less than {STRIPE_MINIMUMS[code]} {code}")


def record(alias: str) -> None:
    """Keep the currency beside the amounts, which carry none of their own."""
    if settings.CURRENCY:
        query(alias, RECORD_ONCE, code=settings.CURRENCY)
        require_unchanged(alias)


def require_unchanged(alias: str) -> None:
    if not settings.CURRENCY or query(alias, "SELECT to_regclass('currency')") == [(None,)]:
        return
    for (recorded,) in query(alias, "SELECT code FROM currency WHERE code <> %(code)s", code=settings.CURRENCY):
        raise ImproperlyConfigured(
            f"SECKILL_CURRENCY is {settings.CURRENCY}, but the amounts in the database of {URL_SETTINGS[alias]} "
            f"are in {recorded}. A deployment's currency cannot change."
        )
