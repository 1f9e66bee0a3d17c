"""What the user says about a file, and the table that was found in it."""

import pickle
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import IO, NamedTuple

MAX_HEADER_ROW = 1000
DEFAULT_ENCODING = "utf-8"
# What a spreadsheet's plain "CSV" is, by the language of the computer that saved it.
ENCODINGS = {
    DEFAULT_ENCODING: "Any language (UTF-8)",
    "cp1256": "Arabic (Windows-1256)",
    "cp1257": "Baltic (Windows-1257)",
    "cp1250": "Central European (Windows-1250)",
    "gb18030": "Chinese, simplified (简体中文, GBK, GB18030)",
    "cp950": "Chinese, traditional (繁體中文, Big5)",
    "cp1251": "Cyrillic (Windows-1251)",
    "cp1253": "Greek (Windows-1253)",
    "cp1255": "Hebrew (Windows-1255)",
    "cp932": "Japanese (日本語, Shift JIS)",
    "cp949": "Korean (한국어, EUC-KR)",
    "cp874": "Thai (Windows-874)",
    "cp1254": "Turkish (Windows-1254)",
    "cp1258": "Vietnamese (Windows-1258)",
    "cp1252": "Western European (Windows-1252)",
    "mac-roman": "Western European, older Mac (Mac Roman)",
}

# Its number in the file, and its cells. Each is text, a time, a truth value, None, a `Number` or `Unreadable`.
Row = tuple[int, Sequence[object]]


@dataclass(frozen=True)
class Source:
    name: str
    encoding: str = DEFAULT_ENCODING  # Unless the file begins with a byte order mark.
    sheet: str | None = None  # By default, the one visible sheet with a header.
    header_row: int | None = None  # By default, it is looked for.

    @property
    def is_workbook(self) -> bool:
        return PurePath(self.name).suffix.lower() in (".xlsx", ".xlsm")


@dataclass
class Layout:
    header_row: int
    headings: list[str]
    sheet: str | None = None
    # These two are known once all the rows have been parsed.
    row_count: int = 0
    merged_with_above: dict[int, list[int]] = field(default_factory=dict)  # The positions of cells, by row.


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


_MERGED = Unreadable("is merged with the cell above: unmerge them, and give each row its value")


@dataclass(frozen=True)
class Table:
    source: Source
    layout: Layout
    _rows: IO[bytes]

    def rows(self) -> Iterator[Row]:
        """Those below the header that are not empty. Their texts are stripped, and an empty cell is None."""
        self._rows.seek(0)
        for _ in range(self.layout.row_count):
            number, cells = pickle.load(self._rows)
            for position in self.layout.merged_with_above.get(number, ()):
                cells += [None] * (position + 1 - len(cells))
                cells[position] = _MERGED
            yield number, cells
