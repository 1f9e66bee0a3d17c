"""The kinds of file that an export can be. Each turns pages of rows into the file's pieces."""

import csv
import io
import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import UTC, datetime
from itertools import chain
from typing import Any, NamedTuple

from operations.exporting.columns import Column, Kind
from operations.exporting.xlsx import workbook

Pages = Iterable[list[list[Any]]]

# A spreadsheet set to another separator also starts a cell after a semicolon, tab or line break.
# Text that begins with an apostrophe gets one too, so that the original can always be told.
_CELL_START, _FORMULA = r"(?:^|(?<=[;\t\r\n]))", r"""(?=[\s"]*[-=+@'＝＋－＠])"""
_BEFORE_A_FORMULA = re.compile(_CELL_START + _FORMULA)
_OUR_APOSTROPHE = re.compile(f"{_CELL_START}'{_FORMULA}")


def defused_text(value: str) -> str:
    """As a CSV cell that no spreadsheet takes for a formula."""
    return _BEFORE_A_FORMULA.sub("'", value)


def original_text(cell: str) -> str:
    """Undoes `defused_text`."""
    return _OUR_APOSTROPHE.sub("", cell)


def _in_utc(value: datetime) -> str:
    return value.astimezone(UTC).isoformat(timespec="microseconds")


_json = json.JSONEncoder(ensure_ascii=False).encode
_CSV_CELLS: dict[Kind, Callable[[Any], str]] = {Kind.TEXT: defused_text, Kind.JSON: defused_text, Kind.TIME: _in_utc}
_JSON_VALUES: dict[Kind, Callable[[Any], str]] = {
    Kind.JSON: str,
    Kind.COUNT: str,
    Kind.MONEY: lambda amount: _json(str(amount)),
    Kind.TIME: lambda moment: _json(_in_utc(moment)),
}


def _csv(title: str, columns: Sequence[Column], pages: Pages) -> Iterator[bytes]:
    to_cells = [(at, _CSV_CELLS[column.kind]) for at, column in enumerate(columns) if column.kind in _CSV_CELLS]
    yield _csv_lines([[column.heading for column in columns]])
    for rows in pages:
        for row in rows:
            for at, to_cell in to_cells:
                row[at] = row[at] and to_cell(row[at])
        yield _csv_lines(rows)


def _csv_lines(rows: Iterable[Iterable[object]]) -> bytes:
    text = io.StringIO()
    csv.writer(text).writerows(rows)
    return text.getvalue().encode()


def _json_lines(title: str, columns: Sequence[Column], pages: Pages) -> Iterator[bytes]:
    """For programs: no text is changed, and an empty value is null."""
    fields = [(_json(column.heading), _JSON_VALUES.get(column.kind, _json)) for column in columns]

    def line(row: list[Any]) -> str:
        pairs = zip(fields, row, strict=True)
        return ", ".join(f"{key}: {'null' if value is None else to_json(value)}" for (key, to_json), value in pairs)

    for rows in pages:
        yield "".join(f"{{{line(row)}}}\n" for row in rows).encode()


def _xlsx(title: str, columns: Sequence[Column], pages: Pages) -> Iterator[bytes]:
    return workbook(title, columns, chain.from_iterable(pages))


class Format(NamedTuple):
    content_type: str
    pieces: Callable[[str, Sequence[Column], Pages], Iterator[bytes]]


# By the ending of the file's name.
FORMATS = {
    "csv": Format("text/csv; charset=utf-8", _csv),
    "xlsx": Format("application/vnd.openxmlformats-officedocument.spreadsheetml.sheet", _xlsx),
    "jsonl": Format("application/jsonl", _json_lines),
}
