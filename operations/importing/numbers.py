"""Numbers as people write them, read exactly or not at all."""

import re
from decimal import Decimal

_AMBIGUOUS = re.compile(r"-?[1-9][0-9]{0,2}[.,][0-9]{3}")
_PLAIN = re.compile(r"-?[0-9]{1,30}([.,][0-9]{1,30})?")
_GROUPED = re.compile(
    r"-?[1-9][0-9]{0,2}(?P<gap>[.,'’ \xa0\u202f])[0-9]{3}((?P=gap)[0-9]{3})*((?!(?P=gap))[.,][0-9]+)?"
)
_EXPONENT = re.compile(r"-?[0-9]([.,][0-9]{1,30})?[eE][-+]?[0-9]{1,2}")


def read_number(text: str, places: int) -> Decimal:
    """`places` is how many decimal places the column keeps. Raises ValueError."""
    if _AMBIGUOUS.fullmatch(text):
        raise ValueError("is ambiguous, as its mark may set off thousands or decimals: leave out thousands marks")
    if _PLAIN.fullmatch(text):
        return Decimal(text.replace(",", "."))
    if grouped := _GROUPED.fullmatch(text):
        return Decimal(text.replace(grouped["gap"], "").replace(",", "."))
    if not _EXPONENT.fullmatch(text):
        raise ValueError("is not a number: use digits alone, with no unit")
    number = Decimal(text.replace(",", "."))
    if int(number.as_tuple().exponent) > -places:
        raise ValueError("has an exponent, so a spreadsheet may have rounded it: write every digit")
    return number
