"""A CSV or xlsx file as a stream of numbered rows, from its header on."""

import codecs
import csv
import io
import itertools
from collections.abc import Generator, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import IO

import webencodings  # type: ignore[import-untyped]

from common import limits
from operations.importing.columns import HEADER_WITHIN_ROWS, Columns
from operations.importing.faults import BadFile, quoted
from operations.importing.workbooks import Number, Row, Unreadable, workbook_rows

__all__ = ["DEFAULT_ENCODING", "ENCODINGS", "Number", "Source", "Unreadable", "WrongEncoding"]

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
MAX_LINE_LENGTH = 64 * 1024
SEPARATORS = ",;\t|"


class WrongEncoding(BadFile):
    """Whoever catches it knows how the user can name another."""


@dataclass(frozen=True)
class Source:
    file: IO[bytes]
    name: str
    size: int
    encoding: str = DEFAULT_ENCODING  # Unless the file begins with a byte order mark.
    chosen: Mapping[str, str] = field(default_factory=dict)  # As `Columns.chosen`.

    @property
    def is_workbook(self) -> bool:
        return PurePath(self.name).suffix.lower() in (".xlsx", ".xlsm")

    def rows(self, columns: Columns) -> Generator[Row]:
        if self.size > limits.MAX_IMPORT_BYTES:
            raise BadFile(f"The file is larger than {limits.MAX_IMPORT_BYTES // 2**20} MiB. Split it.")
        if PurePath(self.name).suffix.lower() in (".xls", ".xlsb", ".ods", ".numbers"):
            raise BadFile("Only CSV and xlsx are read. Save the file as one of them.")
        self.file.seek(0)
        return workbook_rows(self.file, columns) if self.is_workbook else _csv_rows(self.file, self.encoding, columns)


def _csv_rows(file: IO[bytes], encoding: str, columns: Columns) -> Generator[Row]:
    number = 0
    try:
        text, _ = webencodings.iter_decode(iter(lambda: file.read(2**16), b""), _named(encoding), errors="strict")
        lines = _lines(text)
        top = list(itertools.islice(lines, HEADER_WITHIN_ROWS))
        headers = columns.headers(
            ((above, separator), next(csv.reader([line], delimiter=separator)))
            for above, line in enumerate(top)
            for separator in sorted(SEPARATORS, key=line.count, reverse=True)
        )
        if not headers:
            raise columns.not_found()
        number, separator = headers[0]
        table = itertools.chain(top[number:], lines)
        for cells in csv.reader(table, delimiter=separator, skipinitialspace=True, strict=True):
            number += 1
            yield number, cells
    except UnicodeError:
        raise WrongEncoding(f"The file is not {encoding.upper()} text.") from None
    except csv.Error as error:
        raise BadFile(f"Row {number + 1}: a quotation mark is out of place ({error})") from None


def _named(encoding: str) -> webencodings.Encoding:
    try:
        "a".encode(encoding)  # Unlike `codecs.lookup`, this refuses a codec such as zlib.
    except (LookupError, ValueError):
        raise WrongEncoding(f"There is no encoding {quoted(encoding)}.") from None
    return webencodings.Encoding(encoding, codecs.lookup(encoding))


def _lines(pieces: Iterable[str]) -> Iterator[str]:
    last = ""
    for piece in pieces:
        *whole, last = lines = io.StringIO(last + piece, newline="").readlines()
        if max(map(len, lines)) >= MAX_LINE_LENGTH:
            raise BadFile(f"A line is longer than {MAX_LINE_LENGTH} characters.")
        yield from whole
    yield last
