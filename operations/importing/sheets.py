"""A CSV or xlsx file as a stream of numbered rows, from its header on.

django-import-export's own formats load a whole file, and drop what tells a formula or a padded number from a value.
"""

import csv
import io
import itertools
import warnings
import zipfile
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import PurePath
from typing import IO, Any, NamedTuple

import openpyxl

from common import limits
from operations.importing.columns import HEADER_WITHIN_ROWS, Columns
from operations.importing.faults import BadFile, quoted

DEFAULT_ENCODING = "utf-8-sig"
MAX_LINE_LENGTH = 64 * 1024
MAX_COMPRESSION = 100  # Real workbooks reach about 20 to 1.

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


@dataclass(frozen=True)
class Source:
    file: IO[bytes]
    name: str
    size: int
    encoding: str = DEFAULT_ENCODING

    @property
    def is_workbook(self) -> bool:
        return PurePath(self.name).suffix.lower() in (".xlsx", ".xlsm")

    def rows(self, columns: Columns) -> Generator[Row]:
        if self.size > limits.MAX_IMPORT_BYTES:
            raise BadFile(f"The file is larger than {limits.MAX_IMPORT_BYTES // 2**20} MiB. Split it.")
        if PurePath(self.name).suffix.lower() in (".xls", ".ods", ".numbers"):
            raise BadFile("Only CSV and xlsx are read. Save the file as one of them.")
        return _workbook_rows(self.file, columns) if self.is_workbook else _csv_rows(self.file, self.encoding, columns)


def _csv_rows(file: IO[bytes], encoding: str, columns: Columns) -> Generator[Row]:
    try:
        text = io.TextIOWrapper(file, encoding, newline="")
    except LookupError:
        raise BadFile(f"There is no encoding {quoted(encoding)}.") from None
    lines = _lines(text)
    number = 0
    try:
        for line in itertools.islice(lines, HEADER_WITHIN_ROWS):
            for separator in ",;\t|":
                if columns.are_named_in(next(csv.reader([line], delimiter=separator))):
                    table = itertools.chain([line], lines)
                    for cells in csv.reader(table, delimiter=separator, skipinitialspace=True, strict=True):
                        number += 1
                        yield number, cells
                    return
            number += 1
        raise columns.not_found()
    except UnicodeError:
        name = "UTF-8" if encoding == DEFAULT_ENCODING else encoding
        hint = "name its encoding (--encoding), such as cp1252, gb18030 or utf-16"
        raise BadFile(f"The file is not {name} text. Save it as CSV UTF-8, or {hint}.") from None
    except csv.Error as error:
        raise BadFile(f"Row {number + 1}: a quotation mark is out of place ({error})") from None
    finally:
        text.detach()


def _lines(text: IO[str]) -> Iterator[str]:
    while line := text.readline(MAX_LINE_LENGTH):
        if len(line) == MAX_LINE_LENGTH:
            raise BadFile(f"A line is longer than {MAX_LINE_LENGTH} characters.")
        yield line


def _workbook_rows(file: IO[bytes], columns: Columns) -> Generator[Row]:
    try:
        _refuse_zip_bomb(file)
        with warnings.catch_warnings(action="ignore"):  # About styles and extensions, which are not read.
            workbook = openpyxl.load_workbook(file, read_only=True, keep_links=False)
        with closing(workbook):
            tables = [
                (sheet, header)
                for sheet in workbook.worksheets
                if sheet.sheet_state == "visible" and (header := _header_row(sheet, columns))
            ]
            if not tables:
                raise columns.not_found()
            if len(tables) > 1:
                titles = " and ".join(quoted(sheet.title) for sheet, _ in tables[:2])
                raise BadFile(f"The sheets {titles} both hold a table. Keep one sheet to a file.")
            [(sheet, header)] = tables
            for number, cells in enumerate(sheet.iter_rows(min_row=header), header):
                yield number, [_value(cell) for cell in cells]
    except BadFile:
        raise
    except Exception as error:  # openpyxl passes on whatever a damaged part makes its parsers raise.
        raise BadFile(f"The file is damaged, locked with a password, or not xlsx: {quoted(error)}") from None


def _refuse_zip_bomb(file: IO[bytes]) -> None:
    """zipfile reads no more of a part than its declared size."""
    with zipfile.ZipFile(file) as archive:
        parts = archive.infolist()
    if sum(part.file_size for part in parts) > limits.MAX_UNPACKED_BYTES:
        raise BadFile(f"The workbook unpacks to more than {limits.MAX_UNPACKED_BYTES // 2**20} MiB. Save it as CSV.")
    if any(part.file_size > max(2**20, MAX_COMPRESSION * part.compress_size) for part in parts):
        raise BadFile(f"The workbook unpacks to more than {MAX_COMPRESSION} times its size. Save it as CSV.")


def _header_row(sheet: Any, columns: Columns) -> int | None:
    sheet.reset_dimensions()  # Some programs declare too small a range, and openpyxl would stop at its end.
    rows = sheet.iter_rows(max_row=HEADER_WITHIN_ROWS, values_only=True)
    return next((number for number, cells in enumerate(rows, 1) if columns.are_named_in(cells)), None)


def _value(cell: Any) -> object:
    if cell.data_type == "f":
        return Unreadable("is a formula, whose saved result may be stale or missing: paste it as a value")
    if cell.data_type == "e":
        return Unreadable(f"is the spreadsheet error {quoted(cell.value)}")
    if cell.data_type == "n" and cell.value is not None:
        return Number(cell.value, cell.number_format)
    return cell.value
