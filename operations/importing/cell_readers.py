"""Reading one cell of each kind. A value that can mean two things is refused."""

import re
import unicodedata
from datetime import datetime, timedelta
from decimal import Decimal
from typing import Any

from django.conf import settings
from django.utils import timezone
from pydantic import TypeAdapter, ValidationError

from common.values import explain
from operations.exporting.formats import original_text
from operations.exporting.xlsx import SPREADSHEET_DIGITS
from operations.importing.faults import quoted
from operations.importing.files.table import Number, Unreadable
from operations.importing.notation import NotANumber, half_width, has_clock, read_number, read_time, without_sign
from orders.models import Line

_REWRITTEN_ID = re.compile(r"=.*|[0-9]+[.,]0+|[0-9]([.,][0-9]+)?[eE]\+[0-9]+|#[A-Z/0]+[!?]|#N/A|#{3,}")
_TOTALS = {"total", "totals", "grand total", "subtotal", "sum", "summe", "gesamt", "合计", "总计", "合計", "итого"}
_YES = ("true", "yes", "y", "1", "是", "はい", "ja", "wahr", "oui", "vrai", "sí", "verdadero", "да")
_NO = ("false", "no", "n", "0", "否", "いいえ", "nein", "falsch", "non", "faux", "falso", "нет")
# Shopify's statuses, WooCommerce's visibilities, and its numbers for a draft and for a product that awaits review.
_PUBLISHED = ("active", "visible", "catalog", "search")
_UNPUBLISHED = ("draft", "archived", "unlisted", "hidden", "-1", "'-1", "2")
_REQUIRED: Any = object()


class CellReader:
    """Reads a cell, then holds it to `shape`: the type that the API has for the same field."""

    cell_format = "General"  # Of its column in the xlsx template.

    def __init__(self, shape: Any, if_empty: Any = _REQUIRED) -> None:
        self._validate = TypeAdapter(shape).validator.validate_python
        self._required = if_empty is _REQUIRED
        self._if_empty = if_empty

    def clean(self, value: object) -> Any:
        if isinstance(value, Unreadable):
            raise ValueError(value.cause)
        if value is None:
            if self._required:
                raise ValueError("is empty")
            return self._if_empty
        try:
            return self._validate(self.read(value))
        except ValidationError as error:
            raise ValueError(
                f"{quoted(value)} {explain(error).removeprefix('Input ').removeprefix('String ')}"
            ) from None
        except ValueError as error:
            raise ValueError(f"{quoted(value)} {error}") from None

    def read(self, cell: object) -> object:
        raise NotImplementedError


class Money(CellReader):
    cell_format = "0.00"

    def read(self, cell: object) -> Decimal:
        currency = settings.CURRENCY
        if isinstance(cell, str) and currency:
            cell = without_sign(half_width(cell), currency)
        try:
            return _number(cell, places=2)
        except NotANumber:
            hint = f"no sign but that of {currency}" if currency else "no sign, as SECKILL_CURRENCY is not set"
            raise ValueError(f"is not a number: use digits, with {hint}") from None


class Count(CellReader):
    def read(self, cell: object) -> int:
        number = _number(cell, places=0)
        if number != int(number):
            raise ValueError("is not a whole number")
        return int(number)


class Text(CellReader):
    cell_format = "@"

    def read(self, cell: object) -> str:
        return unicodedata.normalize("NFC", _text(cell)).replace("\xa0", " ")


class Label(CellReader):
    """Any cell as text, such as the size 42."""

    def read(self, cell: object) -> str:
        return str(cell)


class Identifier(CellReader):
    """An id must match the shop's own exactly, or money goes to an account that nobody uses."""

    cell_format = "@"

    def read(self, cell: object) -> str:
        text = _text(cell)
        if isinstance(cell, Number) and not (text.isdigit() and len(text) <= SPREADSHEET_DIGITS):
            raise ValueError("is stored as a number, which may have changed its digits: format the column as text")
        if _REWRITTEN_ID.fullmatch(text):
            raise ValueError("looks rewritten by a spreadsheet: format the column as text and enter the ids again")
        if text.rstrip(":").casefold() in _TOTALS:
            raise ValueError("looks like a row of totals: remove it")
        if not text.isprintable():
            raise ValueError("contains an invisible character")
        if re.search("[０-９]", text):
            raise ValueError("has full-width digits, and an id is taken exactly as it is: type them as 0 to 9")
        user_id = original_text(text)
        if text.startswith("'") and user_id.startswith("'") and not text.startswith("''"):
            raise ValueError("begins with an apostrophe: remove it, or double it if it is part of the id")
        return user_id


class Sku(Identifier):
    def read(self, cell: object) -> str:
        if re.fullmatch("'[0-9]+", str(cell)):  # A shop's export protects the leading zeros in this way.
            return str(cell)[1:]
        return super().read(cell)


class Time(CellReader):
    cell_format = "yyyy-mm-dd hh:mm"

    def read(self, cell: object) -> datetime:
        return read_time(cell)


class EndTime(Time):
    cell_format = "General"  # With a clock in its format, a date typed alone would pass for its midnight.

    def read(self, cell: object) -> datetime:
        moment = super().read(cell)
        if has_clock(cell):
            return moment
        begins, ends = (f"{timezone.localtime(moment) + timedelta(days):%Y-%m-%d %H:%M}" for days in (0, 1))
        raise ValueError(f"is ambiguous: write {begins} to end as that day begins, or {ends} to include it")


class YesOrNo(CellReader):
    def read(self, cell: object) -> bool:
        if (word := _word(cell)) not in _YES + _NO:
            raise ValueError("must be true or false")
        return word in _YES


class Published(YesOrNo):
    def read(self, cell: object) -> bool:
        return _word(cell) not in _UNPUBLISHED and (is_published(cell) or super().read(cell))


def is_published(cell: object) -> bool:
    return _word(cell) in _YES + _PUBLISHED


def _word(cell: object) -> str:
    return half_width(str(cell)).casefold().removesuffix(".0")  # Some programs write 1 as 1.0.


class Currency(CellReader):
    """The column is only checked, since a deployment has one currency."""

    def read(self, cell: object) -> str:
        if not (currency := settings.CURRENCY):
            raise ValueError("cannot be checked, as SECKILL_CURRENCY is not set: set it, or ignore the column")
        if without_sign(half_width(str(cell)), currency) and str(cell).upper() != currency:
            raise ValueError(f"is not {currency}, the currency of this shop")
        return str(currency)


class KindOfLine(CellReader):
    def read(self, cell: object) -> str:
        for value, label in Line.choices:
            if str(cell).casefold() in (value, label):
                return str(value)
        raise ValueError(f"must be {', '.join(Line.values)} or empty")


def _number(cell: object, places: int) -> Decimal:
    if isinstance(cell, str):
        return read_number(half_width(cell), places)
    if not isinstance(cell, Number) or "%" in cell.format or not (number := Decimal(str(cell))).is_finite():
        raise ValueError("is not stored as a plain number")
    return number


def _text(cell: object) -> str:
    if isinstance(cell, Number) and cell.format not in ("General", "0", "@"):
        # A format such as 00000 shows 42 as 00042, and either may be meant.
        raise ValueError(f"is a number shown in the format {quoted(cell.format)}: enter it as text")
    if not isinstance(cell, str | Number):
        raise ValueError("is not stored as text")
    return str(cell)
