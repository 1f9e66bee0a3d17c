"""Rows as a workbook. They wait in openpyxl's temporary files, so memory does not grow with them."""

import tempfile
from collections.abc import Generator, Iterable, Sequence
from datetime import datetime
from decimal import Decimal
from typing import Any

from django.conf import settings
from django.utils import timezone
from openpyxl import Workbook
from openpyxl.cell import WriteOnlyCell
from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE
from openpyxl.utils import get_column_letter

SHEET_ROWS = 2**20 - 1  # All that a spreadsheet holds below the headings. The rest go on further sheets.
ROWS_BETWEEN_PIECES = 500
SPREADSHEET_DIGITS = 15


def workbook(title: str, headings: Sequence[str], rows: Iterable[Sequence[object]]) -> Generator[bytes]:
    """The file in pieces. They are empty until the last row is read, and let the caller stop meanwhile."""
    book = Workbook(write_only=True)
    try:
        sheet = _add_sheet(book, title, headings)
        for count, row in enumerate(rows):
            if count and count % SHEET_ROWS == 0:
                sheet = _add_sheet(book, f"{title} {count // SHEET_ROWS + 1}", headings)
            sheet.append([_cell(sheet, value) for value in row])
            if count % ROWS_BETWEEN_PIECES == 0:
                yield b""
    except BaseException:
        _discard(book.worksheets)
        raise
    with tempfile.TemporaryFile() as file:
        book.save(file)
        file.seek(0)
        yield from iter(lambda: file.read(2**16), b"")


def _add_sheet(book: Workbook, title: str, headings: Sequence[str]) -> Any:
    sheet = book.create_sheet(title)
    sheet.freeze_panes = "A2"
    for number, heading in enumerate(headings, 1):  # A date cell that is too narrow shows as ####.
        sheet.column_dimensions[get_column_letter(number)].width = 38 if heading.endswith(("At", "Sn")) else 18
    sheet.append(headings)
    return sheet


def _cell(sheet: Any, value: object) -> object:
    if value == "" or isinstance(value, int):
        return None if value == "" else value
    if isinstance(value, datetime):
        cell = WriteOnlyCell(sheet, timezone.make_naive(value))
        cell.number_format = f'yyyy-mm-dd hh:mm:ss "{settings.TIME_ZONE}"'
    elif isinstance(value, Decimal) and len(value.as_tuple().digits) <= SPREADSHEET_DIGITS:
        cell = WriteOnlyCell(sheet, value)  # type: ignore[arg-type]
        cell.number_format = "0.00"
    else:
        text = ILLEGAL_CHARACTERS_RE.sub("\ufffd", str(value)).replace("\ufffe", "\ufffd").replace("\uffff", "\ufffd")
        cell = WriteOnlyCell(sheet, text)
        cell.data_type = "s"  # openpyxl would write text that starts with = as a formula.
    return cell


def _discard(sheets: Iterable[Any]) -> None:
    """openpyxl removes a sheet's file only when the workbook is saved or the process exits."""
    for sheet in sheets:
        try:
            sheet.close()
        finally:
            sheet._writer.cleanup()
