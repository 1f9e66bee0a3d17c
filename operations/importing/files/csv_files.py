"""The table in a CSV file. This runs in the child process of `parsing`."""

import codecs
import csv
import itertools
import re
from collections.abc import Iterator
from typing import IO

import webencodings  # type: ignore[import-untyped]

from common import limits
from operations.importing.faults import BadFile, WrongEncoding, quoted
from operations.importing.files.headers import HEADER_WITHIN_ROWS, Columns, check_width, headings_of
from operations.importing.files.table import Layout, Row, Source

SEPARATORS = ",;\t|"
_LINE = re.compile(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+")


def find_table(file: IO[bytes], source: Source, columns: Columns) -> tuple[Layout, Iterator[Row]]:
    csv.field_size_limit(limits.MAX_IMPORT_BYTES)  # A shop's export may have a whole web page in one cell.
    lines = (line[0] for line in _LINE.finditer(_decoded(file.read(), source.encoding)))
    top = list(itertools.islice(lines, source.header_row or HEADER_WITHIN_ROWS))
    number, separator = columns.find_headers(
        [
            ((number, separator), next(csv.reader([line], delimiter=separator)))
            for number, line in enumerate(top, 1)
            if source.header_row in (None, number)
            for separator in sorted(SEPARATORS, key=line.count, reverse=True)
        ],
        source.header_row,
    )[0]
    rows = _rows(itertools.chain(top[number - 1 :], lines), number, separator)
    return Layout(number, headings_of(next(rows)[1])), rows


def _rows(lines: Iterator[str], number: int, separator: str) -> Iterator[Row]:
    try:
        for cells in csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True):
            check_width(cells)
            yield number, cells
            number += 1
    except csv.Error as error:
        raise BadFile(f"Row {number}: a quotation mark is out of place ({error})") from None


def _decoded(content: bytes, encoding: str) -> str:
    try:
        "a".encode(encoding)  # Unlike `codecs.lookup`, this refuses a codec such as zlib.
    except (LookupError, ValueError):
        raise WrongEncoding(f"There is no encoding {quoted(encoding)}.") from None
    try:
        text: str = webencodings.decode(content, webencodings.Encoding(encoding, codecs.lookup(encoding)), "strict")[0]
    except UnicodeError:
        raise WrongEncoding(f"The file is not {encoding.upper()} text.") from None
    return text
