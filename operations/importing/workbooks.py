"""An xlsx file as rows. Each of its parts is checked before openpyxl parses it, which bounds the memory it takes."""

import warnings
import zipfile
from collections.abc import Generator, Sequence
from contextlib import closing
from typing import IO, Any, NamedTuple
from xml.parsers import expat

from openpyxl.reader.excel import ExcelReader
from openpyxl.utils import coordinate_to_tuple, range_boundaries

from common import limits
from operations.importing.columns import HEADER_WITHIN_ROWS, Columns
from operations.importing.faults import BadFile, quoted

MAX_COMPRESSION = 100  # Real workbooks reach about 20 to 1.
MAX_HELD_ELEMENTS = 200_000  # openpyxl takes up to 500 bytes for each. A row of a spreadsheet has 16,384 cells.
MAX_TAG_BYTES = 2**20
COLUMNS_BEYOND_HEADER = 10  # A value in these is refused for having no heading. Any farther off is not read.
_FREED_ONE_BY_ONE = {"worksheet": "row", "sst": "si"}

Row = tuple[int, Sequence[object]]


class Number(NamedTuple):
    """A numeric cell of a workbook."""

    value: int | float
    format: str

    def __str__(self) -> str:
        # Spreadsheets keep 15 digits. Any beyond are binary noise, as in 0.30000000000000004.
        return f"{self.value:.15g}" if isinstance(self.value, float) else str(self.value)


class Unreadable(NamedTuple):
    """A cell that holds no plain value. It is a fault only in a column that is read."""

    cause: str

    def __str__(self) -> str:
        return "(no value)"


_NOT_CALCULATED = Unreadable("is a formula with no saved result: recalculate the workbook in a spreadsheet and save it")
_MERGED = Unreadable("is merged with the cell above: unmerge them, and give each row its value")


def workbook_rows(file: IO[bytes], columns: Columns) -> Generator[Row]:
    try:
        with closing(_CheckedArchive(file)) as archive:
            reader = ExcelReader(file, read_only=True, data_only=True, keep_links=False)
            reader.archive = archive
            with warnings.catch_warnings(action="ignore"):  # About styles and extensions, which are not read.
                reader.read()
            sheet, header, width = _table(reader.wb.worksheets, columns)
            unreadable = archive.unreadable_cells(sheet._worksheet_path)
            for number, cells in enumerate(sheet.iter_rows(header, max_col=width + COLUMNS_BEYOND_HEADER), header):
                values = [unreadable.get((number, column)) or _value(cell) for column, cell in enumerate(cells, 1)]
                yield number, _trimmed(values)
    except BadFile:
        raise
    except Exception as error:  # openpyxl passes on whatever a damaged part makes its parsers raise.
        raise BadFile(f"The file is damaged, locked with a password, or not xlsx: {quoted(error)}") from None


def _table(sheets: list[Any], columns: Columns) -> tuple[Any, int, int]:
    """The one visible sheet with a header, and that row's number and width."""
    rows = []
    for sheet in sheets:
        if sheet.sheet_state == "visible":
            sheet.reset_dimensions()  # Some programs declare too small a range, and openpyxl would stop at its end.
            for number, cells in enumerate(sheet.iter_rows(max_row=HEADER_WITHIN_ROWS, values_only=True), 1):
                values = _trimmed(list(cells))
                rows.append(((sheet, number, len(values)), values))
    if not (headers := columns.headers(rows)):
        raise columns.not_found()
    if (first := headers[0][0]) is not (last := headers[-1][0]):
        titles = f"{quoted(first.title)} and {quoted(last.title)}"
        raise BadFile(f"The sheets {titles} both hold a table. Keep one sheet to a file.")
    return headers[0]


def _trimmed(values: list[object]) -> list[object]:
    while values and values[-1] is None:
        values.pop()
    return values


def _value(cell: Any) -> object:
    if cell.data_type == "e":
        return Unreadable(f"is the spreadsheet error {quoted(cell.value)}")
    if cell.data_type == "n" and cell.value is not None:
        return Number(cell.value, cell.number_format)
    return cell.value


class _CheckedArchive(zipfile.ZipFile):
    def __init__(self, file: IO[bytes]) -> None:
        super().__init__(file)
        self._scans: dict[str, _Scan] = {}
        parts = self.infolist()  # zipfile reads no more of a part than its declared size.
        if sum(part.file_size for part in parts) > limits.MAX_UNPACKED_BYTES:
            raise _too_large(f"unpacks to more than {limits.MAX_UNPACKED_BYTES // 2**20} MiB")
        if any(part.file_size > max(2**20, MAX_COMPRESSION * part.compress_size) for part in parts):
            raise _too_large(f"unpacks to more than {MAX_COMPRESSION} times its size")

    def open(self, name: Any, *args: Any, **kwargs: Any) -> IO[bytes]:
        if name not in self._scans:
            with super().open(name) as part:
                self._scans[name] = _Scan(part)
        return super().open(name, *args, **kwargs)

    def unreadable_cells(self, sheet: str) -> dict[tuple[int, int], Unreadable]:
        """By row and column: those that openpyxl would give as empty or zero, although a spreadsheet shows a value."""
        scan = self._scans[sheet]
        formulas = list(scan.last_formula_saved_as[""].values())
        if any(part.asks_to_recalculate for part in self._scans.values()):
            formulas += scan.last_formula_saved_as["0"].values()  # What XlsxWriter saves for every formula.
        return dict.fromkeys(scan.merged_below, _MERGED) | {coordinate_to_tuple(at): _NOT_CALCULATED for at in formulas}


class _Scan:
    """One pass over an XML part, which keeps none of it."""

    def __init__(self, part: IO[bytes]) -> None:
        self.asks_to_recalculate = False
        self.merged_below: list[tuple[int, int]] = []
        self.last_formula_saved_as: dict[str, dict[str, str]] = {"": {}, "0": {}}  # Of each column.
        self._record = ""
        self._held = self._held_before_record = self._records = 0
        self._cell: dict[str, str] = {}
        self._result: list[str] | None = None  # While inside a formula's cell.
        self._parser = parser = expat.ParserCreate(namespace_separator=" ")
        parser.StartElementHandler, parser.EndElementHandler = self._start, self._end
        parser.StartDoctypeDeclHandler = self._refuse_entities
        while chunk := part.read(2**16):
            parser.Parse(chunk)
            if self._held > MAX_HELD_ELEMENTS or part.tell() - parser.CurrentByteIndex > MAX_TAG_BYTES:
                raise _too_large("has far more cells in one row, or more styles or links, than a table needs")
            if self._records > limits.MAX_IMPORT_LINES:
                raise _too_large(f"has more than {limits.MAX_IMPORT_LINES:,} rows or texts")

    def _start(self, tag: str, attributes: dict[str, str]) -> None:
        name = tag.rpartition(" ")[2]
        if not self._held:
            self._record = _FREED_ONE_BY_ONE.get(name, "")
        elif name == self._record:
            self._held_before_record = self._held
        elif name == "c":
            self._cell = attributes
        elif name == "f" and self._cell:
            self._result = []
        elif name == "v" and self._result is not None:
            self._parser.CharacterDataHandler = self._result.append
        elif name == "mergeCell":
            column, top, _, bottom = range_boundaries(attributes["ref"])
            if column and top and bottom != top:
                self.merged_below.append((top + 1, column))
        elif name == "calcPr":
            self.asks_to_recalculate = attributes.get("fullCalcOnLoad") in ("1", "true")
        self._held += 1

    def _end(self, tag: str) -> None:
        name = tag.rpartition(" ")[2]
        if name == self._record:
            self._held = self._held_before_record
            self._records += 1
        elif name == "c":
            if self._result is not None:
                self._parser.CharacterDataHandler = None
                saved = "".join(self._result).strip()
                if saved in self.last_formula_saved_as and self._cell.get("t", "n") == "n":
                    self.last_formula_saved_as[saved][self._cell["r"].rstrip("0123456789")] = self._cell["r"]
            self._cell, self._result = {}, None

    def _refuse_entities(self, *declaration: object) -> None:
        raise BadFile("The workbook declares a document type, which no spreadsheet does. Save it again from one.")


def _too_large(cause: str) -> BadFile:
    return BadFile(f"The workbook {cause}. Save it as CSV.")
