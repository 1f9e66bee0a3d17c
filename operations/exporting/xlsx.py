"""Rows as a workbook. They wait in a temporary folder, so memory does not grow with them."""

import tempfile
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import ExitStack
from datetime import datetime
from decimal import Decimal
from typing import Any

from django.conf import settings
from django.utils import timezone
from xlsxwriter import Workbook
from xlsxwriter.exceptions import FileCreateError

from operations.exporting.columns import Column, Kind

SHEET_ROWS = 2**20 - 1  # All that a spreadsheet holds below the headings. The rest go on further sheets.
ROWS_BETWEEN_PIECES = 500
SPREADSHEET_DIGITS = 15
_TOO_MANY_DIGITS = 10 ** (SPREADSHEET_DIGITS - 2)  # With its cents, such an amount would be rounded.

CellWriter = Callable[[int, int, Any], object]


def workbook(title: str, columns: Sequence[Column], rows: Iterable[Sequence[object]]) -> Generator[bytes]:
    """The file in pieces. They are empty until the last row is read, and let the caller stop meanwhile."""
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile() as file, ExitStack() as sheets:
        book = Workbook(file, {"constant_memory": True, "tmpdir": folder, "use_zip64": True})
        writers = _add_sheet(book, title, columns, sheets)
        for count, row in enumerate(rows):
            if count and count % SHEET_ROWS == 0:
                writers = _add_sheet(book, f"{title} {count // SHEET_ROWS + 1}", columns, sheets)
            number = count % SHEET_ROWS + 1
            for position, value in enumerate(row):
                if value is not None:
                    writers[position](number, position, value)
            if count % ROWS_BETWEEN_PIECES == 0:
                yield b""
        try:
            book.close()
        except FileCreateError as error:
            raise error.args[0] from None  # The OSError, such as that of a full disk.
        file.seek(0)
        yield from iter(lambda: file.read(2**16), b"")


def _add_sheet(book: Workbook, title: str, columns: Sequence[Column], sheets: ExitStack) -> list[CellWriter]:
    """Returns what writes each column's cells. `write_string` never makes a formula, a link or a number."""
    sheet = book.add_worksheet(title)
    sheets.callback(sheet.row_data_fh.close)  # XlsxWriter closes it only if the workbook is finished.
    sheet.freeze_panes(1, 0)
    for position, column in enumerate(columns):  # A date cell that is too narrow shows as ####.
        sheet.set_column(position, position, 38 if column.heading.endswith(("At", "Sn", "entryId")) else 18)
        sheet.write_string(0, position, column.heading)
    zone = timezone.get_default_timezone()
    as_money = book.add_format({"num_format": "0.00"})
    as_time = book.add_format({"num_format": f'yyyy-mm-dd hh:mm:ss "{settings.TIME_ZONE}"'})

    def write_money(row: int, position: int, amount: Decimal) -> None:
        if abs(amount) < _TOO_MANY_DIGITS:
            sheet.write_number(row, position, amount, as_money)
        else:
            sheet.write_string(row, position, str(amount))

    def write_time(row: int, position: int, moment: datetime) -> None:
        sheet.write_datetime(row, position, moment.astimezone(zone).replace(tzinfo=None), as_time)

    writers = {Kind.COUNT: sheet.write_number, Kind.MONEY: write_money, Kind.TIME: write_time}
    return [writers.get(column.kind, sheet.write_string) for column in columns]
