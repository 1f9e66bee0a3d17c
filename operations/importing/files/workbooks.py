"""The table in an xlsx file. This runs in the child process of `parsing`."""

import itertools
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime, time
from typing import IO, Any

from openpyxl.cell.read_only import ReadOnlyCell
from openpyxl.reader.excel import ExcelReader
from openpyxl.worksheet._reader import FORMULA_TAG, WorkSheetParser

from operations.importing.faults import BadFile, quoted
from operations.importing.files.headers import HEADER_WITHIN_ROWS, MAX_COLUMNS, Columns, headings_of
from operations.importing.files.table import Layout, Number, Row, Source, Unreadable

COLUMNS_BEYOND_HEADER = 10  # A value in these is refused for having no heading. Any farther off is not read.

_SHOWS_HOURS = re.compile(r"\bhh?\b", re.IGNORECASE)  # In a cell's format.
_NOT_CALCULATED = Unreadable("is a formula with no saved result: recalculate the workbook in a spreadsheet and save it")


def find_table(file: IO[bytes], source: Source, columns: Columns) -> tuple[Layout, Iterator[Row]]:
    warnings.filterwarnings("ignore", module="openpyxl")  # About styles and extensions, which are not read.
    with _refusing_damage():
        reader: Any = ExcelReader(file, read_only=True, data_only=True, keep_links=False)
        reader.read()
        # XlsxWriter saves 0 for every formula, and sets this flag. openpyxl reports the flag even where it is absent.
        stale = bool(re.search(rb'fullCalcOnLoad="(1|true)"', reader.archive.read(reader.parser.workbook_part_name)))
        top_rows = [
            ((sheet, number, cells), cells)
            for sheet in _sheets(reader.wb.worksheets, source.sheet)
            for number, cells in _SheetParser(sheet, stale).top_rows(source.header_row or HEADER_WITHIN_ROWS)
            if source.header_row in (None, number)
        ]
    headers = columns.find_headers(top_rows, source.header_row)
    sheet, number, cells = headers[0]
    if (other := headers[-1][0]) is not sheet:
        raise BadFile(f"The sheets {quoted(sheet.title)} and {quoted(other.title)} both hold a table. Choose a sheet.")
    layout = Layout(number, headings_of(cells), sheet.title)
    return layout, _SheetParser(sheet, stale).rows_below_header(layout)


def _sheets(sheets: list[Any], chosen: str | None) -> list[Any]:
    if chosen is None:
        return [sheet for sheet in sheets if sheet.sheet_state == "visible"]
    if named := [sheet for sheet in sheets if sheet.title.strip().casefold() == chosen.strip().casefold()]:
        return named
    titles = ", ".join(quoted(sheet.title) for sheet in sheets[:20])
    raise BadFile(f"The workbook has no sheet {quoted(chosen)}. It has {titles}.")


class _SheetParser(WorkSheetParser):
    """openpyxl's parser, used directly: its public rows fill every gap, and hide formulas and merged cells."""

    def __init__(self, sheet: Any, zeros_are_stale: bool) -> None:
        book = sheet.parent
        super().__init__(
            sheet._get_source(), sheet._shared_strings, True, book.epoch, book._date_formats, book._timedelta_formats
        )
        self._sheet = sheet
        self._no_result = (None, 0) if zeros_are_stale else (None,)

    def top_rows(self, last: int) -> Iterator[Row]:
        return itertools.takewhile(lambda row: row[0] <= last, self._rows(MAX_COLUMNS + 1))

    def rows_below_header(self, layout: Layout) -> Iterator[Row]:
        width = len(layout.headings)
        with _refusing_damage():
            yield from (row for row in self._rows(width + COLUMNS_BEYOND_HEADER) if row[0] > layout.header_row)
            merged: Any = self.merged_cells
            for area in merged.mergeCell if merged else ():
                if area.max_row > area.min_row and area.min_col <= width:
                    layout.merged_with_above.setdefault(area.min_row + 1, []).append(area.min_col - 1)

    def _rows(self, width: int) -> Iterator[Row]:
        for number, cells in self.parse():
            self.row_dimensions.clear()  # It would keep every row's height and style.
            filled = [cell for cell in cells if cell["value"] is not None and cell["column"] <= width]
            values = {cell["column"]: _value(ReadOnlyCell(self._sheet, **cell)) for cell in filled}
            yield number, [values.get(column) for column in range(1, max(values, default=0) + 1)]

    def parse_cell(self, element: Any) -> Any:
        cell: Any = super().parse_cell(element)
        if cell["data_type"] in "nd" and element.find(FORMULA_TAG) is not None and cell["value"] in self._no_result:
            return cell | {"value": _NOT_CALCULATED, "data_type": "f"}
        return cell


def _value(cell: Any) -> object:
    if cell.data_type == "e":
        return Unreadable(f"is the spreadsheet error {quoted(cell.value)}")
    if cell.data_type == "n":
        return Number(cell.value, cell.number_format[:100])
    if isinstance(cell.value, datetime) and cell.value.time() == time() and not _SHOWS_HOURS.search(cell.number_format):
        return cell.value.date()
    return cell.value


@contextmanager
def _refusing_damage() -> Iterator[None]:
    try:
        yield
    except (BadFile, MemoryError):
        raise
    except Exception as error:  # openpyxl passes on whatever a damaged part makes its parsers raise.
        raise BadFile(f"The file is damaged, locked with a password, or not xlsx: {quoted(error)}") from None
