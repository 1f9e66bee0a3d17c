"""Strict widgets. The library's own read 1.9 as 1, and a time with no offset in the server's zone."""

import re
import unicodedata
from decimal import Decimal
from typing import Any

from import_export.widgets import Widget
from pydantic import TypeAdapter, ValidationError

from common.values import explain
from operations.importing.faults import quoted
from operations.importing.numbers import read_number
from operations.importing.sheets import Number, Unreadable

SPREADSHEET_DIGITS = 15
_REWRITTEN_ID = re.compile(r"=.*|[0-9]+[.,]0+|[0-9]([.,][0-9]+)?[eE]\+[0-9]+|#[A-Z/0]+[!?]|#N/A|#{3,}")
_TOTALS = {"total", "totals", "grand total", "subtotal", "sum", "summe", "gesamt", "合计", "总计", "合計", "итого"}
_YES, _NO = ("true", "yes", "1"), ("false", "no", "0")
_REQUIRED: Any = object()


class Strict(Widget):
    """Reads a cell, then holds it to `shape`: the type that the API has for the same field."""

    def __init__(self, shape: Any, if_empty: Any = _REQUIRED) -> None:
        super().__init__()
        self._validate = TypeAdapter(shape).validator.validate_python
        self._required = if_empty is _REQUIRED
        self._if_empty = if_empty

    def clean(self, value: object, row: object = None, **kwargs: Any) -> Any:
        if isinstance(value, Unreadable):
            raise ValueError(value.cause)
        if isinstance(value, str):
            value = value.strip()
        if value is None or value == "":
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


class Money(Strict):
    def read(self, cell: object) -> Decimal:
        return _number(cell, places=2)


class Count(Strict):
    def read(self, cell: object) -> int:
        number = _number(cell, places=0)
        if number != int(number):
            raise ValueError("is not a whole number")
        return int(number)


class Text(Strict):
    def read(self, cell: object) -> str:
        return unicodedata.normalize("NFC", _text(cell)).replace("\xa0", " ")


class Identifier(Strict):
    """A user id must match the shop's own exactly, or the money goes to an account that nobody uses."""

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
        return text


class Time(Strict):
    def read(self, cell: object) -> str:
        return str(cell)  # A workbook's own dates have no offset, so `Moment` refuses them.


class YesOrNo(Strict):
    def read(self, cell: object) -> bool:
        if (word := str(cell).casefold()) not in _YES + _NO:
            raise ValueError("must be true or false")
        return word in _YES


def _number(cell: object, places: int) -> Decimal:
    if isinstance(cell, str):
        return read_number(cell, places)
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
