"""Numbers and times as people write them, read exactly or not at all."""

import re
from datetime import datetime
from decimal import Decimal

from operations.moments import read_moment

_THREE_DIGITS_AFTER_ONE_MARK = re.compile(r"(-?[1-9][0-9]{0,2})[.,]([0-9]{3})")
_PLAIN = re.compile(r"-?[0-9]{1,30}([.,][0-9]{1,30})?")
_GROUPED = re.compile(
    r"-?[1-9][0-9]{0,2}(?P<gap>[.,'’ \xa0\u202f])[0-9]{3}((?P=gap)[0-9]{3})*((?!(?P=gap))[.,][0-9]+)?"
)
_EXPONENT = re.compile(r"-?[0-9]([.,][0-9]{1,30})?[eE][-+]?[0-9]{1,2}")
# Not NFKC, which would also read 5² as 52.
_HALF_WIDTH = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)} | str.maketrans("\u3000￥￡￦", " ¥£₩")

# How a currency is written where it is at home. Its ISO code is always read too.
_SIGNS = {
    **dict.fromkeys(("ARS", "CLP", "COP"), "$"),
    **dict.fromkeys(("DKK", "ISK", "NOK", "SEK"), "kr. kr"),
    "USD": "US$ $",
    "CAD": "CA$ C$ $",
    "AUD": "AU$ A$ $",
    "NZD": "NZ$ $",
    "MXN": "MX$ $",
    "BRL": "R$",
    "HKD": "HK$ $",
    "SGD": "S$ $",
    "TWD": "NT$ $ 元",
    "CNY": "CN¥ RMB ¥ 元",
    "JPY": "JP¥ ¥ 円",
    "KRW": "₩ 원",
    "EUR": "€",
    "GBP": "£",
    "CHF": "Fr.",
    "PLN": "zł",
    "CZK": "Kč",
    "HUF": "Ft",
    "RON": "lei",
    "TRY": "₺ TL",
    "RUB": "₽",
    "UAH": "₴",
    "ILS": "₪",
    "INR": "₹",
    "THB": "฿",
    "VND": "₫",
    "PHP": "₱",
    "IDR": "Rp",
    "MYR": "RM",
    "NGN": "₦",
    "ZAR": "R",
}

_MONTHS = "january february march april may june july august september october november december".split()  # noqa: SIM905
_DAY, _MONTH, _YEAR = r"(?P<day>\d\d?)(?:st|nd|rd|th|\.)?", r"(?P<month>[a-z]{3,9})\.?", r"(?P<year>\d{4})\b,?(?: at)?"
_WITH_MONTH_NAME = [re.compile(f"{_DAY}[- ]{_MONTH},?[- ]{_YEAR}"), re.compile(f"{_MONTH} {_DAY},? {_YEAR}")]
_TWELVE_HOUR_CLOCK = re.compile(r"(?<=[ t])(?P<hour>0?[1-9]|1[0-2])(?P<rest>(:\d\d){0,2}) ?(?P<half>[ap])\.?m\b\.?")
_CLOCK = re.compile(r"[ t日]\d")


def half_width(text: str) -> str:
    """Digits and marks as ASCII, where a Chinese or Japanese keyboard typed their full-width forms."""
    return text if text.isascii() else text.translate(_HALF_WIDTH)


def without_sign(text: str, currency: str) -> str:
    for sign in (currency, *_SIGNS.get(currency, "").split()):
        if text.startswith(sign):
            return text.removeprefix(sign).strip()
        if text.endswith(sign):
            return text.removesuffix(sign).strip()
    return text


def read_number(text: str, places: int) -> Decimal:
    """`places` is how many decimal places the column keeps. Raises ValueError."""
    if marked := _THREE_DIGITS_AFTER_ONE_MARK.fullmatch(text):
        decimal, thousands = Decimal(f"{marked[1]}.{marked[2]}"), Decimal(marked[1] + marked[2])
        if places == 0 and decimal % 1:
            return thousands  # 1,800 units, since 1.8 is no count.
        raise ValueError(f"is ambiguous: write {decimal.normalize():f} or {thousands}")
    if _PLAIN.fullmatch(text):
        return Decimal(text.replace(",", "."))
    if grouped := _GROUPED.fullmatch(text):
        return Decimal(text.replace(grouped["gap"], "").replace(",", "."))
    if not _EXPONENT.fullmatch(text):
        raise NotANumber("is not a number: use digits alone, with no unit")
    number = Decimal(text.replace(",", "."))
    if int(number.as_tuple().exponent) > -places:
        raise ValueError("has an exponent, so a spreadsheet may have rounded it: write every digit")
    return number


class NotANumber(ValueError):
    pass


def read_time(cell: object) -> datetime:
    return read_moment(_year_first(cell))


def has_clock(cell: object) -> bool:
    return bool(_CLOCK.search(_year_first(cell)))


def _year_first(cell: object) -> str:
    """A time as a spreadsheet shows it, in the form that `read_moment` takes."""
    text = " ".join(half_width(str(cell)).lower().split())
    for form in _WITH_MONTH_NAME:
        if date := form.match(text):
            for number, name in enumerate(_MONTHS, 1):
                if name.startswith(date["month"]):
                    text = f"{date['year']}-{number}-{date['day']}{text[date.end() :]}"
    return _TWELVE_HOUR_CLOCK.sub(_twenty_four_hour_clock, text)


def _twenty_four_hour_clock(clock: re.Match[str]) -> str:
    return f"{int(clock['hour']) % 12 + (12 if clock['half'] == 'p' else 0)}{clock['rest'] or ':00'}"
