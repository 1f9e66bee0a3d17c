"""What the user says about a file, and where its table was found."""

from dataclasses import dataclass, field
from pathlib import PurePath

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
