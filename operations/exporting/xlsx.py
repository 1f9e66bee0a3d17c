"""A workbook, written as its rows arrive.

openpyxl gives no byte before it has the last row, and a proxy would end a long download for its silence.
"""

import io
import re
import zipfile
from collections.abc import Generator, Iterable, Iterator, Sequence
from datetime import datetime, timedelta
from decimal import Decimal
from itertools import chain, islice
from xml.sax.saxutils import escape, quoteattr

from django.conf import settings
from django.utils import timezone
from openpyxl.utils import get_column_letter
from openpyxl.utils.datetime import WINDOWS_EPOCH
from openpyxl.xml import constants as ooxml

SHEET_ROWS = 2**20 - 1  # All that a spreadsheet holds below the headings. The rest go on further sheets.
PIECE_BYTES = 32 * 1024
SPREADSHEET_DIGITS = 15
_TEXT, _MONEY, _TIME = 1, 2, 3  # Positions among the styles.
# What XML cannot hold, and an underscore that a spreadsheet would take for the start of such an escape.
_NEEDS_ESCAPE = re.compile(r"[\x00-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")


class _Pipe(io.RawIOBase):
    def __init__(self) -> None:
        self.waiting = bytearray()

    def write(self, data: bytes) -> int:  # type: ignore[override]
        self.waiting += data
        return len(data)

    def take(self) -> bytes:
        taken, self.waiting = bytes(self.waiting), bytearray()
        return taken


def workbook(title: str, headings: Sequence[str], rows: Iterator[Sequence[object]]) -> Generator[bytes]:
    """The file in pieces. If `rows` fails, they lack the archive's directory, and no program opens them."""
    pipe, titles = _Pipe(), list[str]()
    letters = [get_column_letter(number) for number, _ in enumerate(headings, 1)]
    with zipfile.ZipFile(pipe, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        while (first := list(islice(rows, 1))) or not titles:
            titles.append(f"{title} {len(titles) + 1}" if titles else title)
            with archive.open(f"xl/worksheets/sheet{len(titles)}.xml", "w") as sheet:
                sheet.write(_sheet_start(headings).encode())
                for number, row in enumerate(chain([headings], first, islice(rows, SHEET_ROWS - 1)), 1):
                    sheet.write(_row(number, zip(letters, row, strict=True)).encode())
                    if len(pipe.waiting) >= PIECE_BYTES:
                        yield pipe.take()
                sheet.write(b"</sheetData></worksheet>")
        for name, xml in _other_parts(titles).items():
            archive.writestr(name, xml)
    yield pipe.take()


def _row(number: int, cells: Iterable[tuple[str, object]]) -> str:
    filled = (f'<c r="{letter}{number}" {_cell(value)}</c>' for letter, value in cells if value not in (None, ""))
    return f'<row r="{number}">{"".join(filled)}</row>'


def _cell(value: object) -> str:
    if isinstance(value, datetime):
        return f's="{_TIME}"><v>{(timezone.make_naive(value) - WINDOWS_EPOCH) / timedelta(days=1)}</v>'
    if isinstance(value, Decimal) and len(value.as_tuple().digits) <= SPREADSHEET_DIGITS:
        return f's="{_MONEY}"><v>{value}</v>'
    if isinstance(value, int):
        return f"><v>{value}</v>"
    text = _NEEDS_ESCAPE.sub(lambda found: f"_x{ord(found[0]):04X}_", escape(str(value)))
    return f's="{_TEXT}" t="inlineStr"><is><t xml:space="preserve">{text}</t></is>'


def _sheet_start(headings: Sequence[str]) -> str:
    # A date cell that is too narrow shows as ####.
    widths = "".join(
        f'<col min="{at}" max="{at}" width="{38 if name.endswith(("At", "Sn")) else 18}" customWidth="1"/>'
        for at, name in enumerate(headings, 1)
    )
    return (
        f'<worksheet xmlns="{ooxml.SHEET_MAIN_NS}"><sheetViews><sheetView workbookViewId="0">'
        '<pane ySplit="1" topLeftCell="A2" activePane="bottomLeft" state="frozen"/></sheetView></sheetViews>'
        f"<cols>{widths}</cols><sheetData>"
    )


def _other_parts(titles: Sequence[str]) -> dict[str, str]:
    sheets = [f"worksheets/sheet{number}.xml" for number, _ in enumerate(titles, 1)]
    types = {"workbook.xml": ooxml.XLSX, "styles.xml": ooxml.STYLES_TYPE} | dict.fromkeys(sheets, ooxml.WORKSHEET_TYPE)
    overrides = "".join(f'<Override PartName="/xl/{name}" ContentType="{kind}"/>' for name, kind in types.items())
    listed = "".join(f'<sheet name="{title}" sheetId="{at}" r:id="rId{at}"/>' for at, title in enumerate(titles, 1))
    time_format = quoteattr(f'yyyy-mm-dd hh:mm:ss "{settings.TIME_ZONE}"')
    plain = 'fontId="0" fillId="0" borderId="0"'
    styles = "".join(f'<xf numFmtId="{id}" {plain} xfId="0" applyNumberFormat="1"/>' for id in (0, 49, 2, 164))
    return {
        "[Content_Types].xml": f'<Types xmlns="{ooxml.CONTYPES_NS}">'
        '<Default Extension="rels" ContentType="application/vnd.openxmlformats-package.relationships+xml"/>'
        f'<Default Extension="xml" ContentType="application/xml"/>{overrides}</Types>',
        "_rels/.rels": _relationships({"xl/workbook.xml": "officeDocument"}),
        "xl/_rels/workbook.xml.rels": _relationships(dict.fromkeys(sheets, "worksheet") | {"styles.xml": "styles"}),
        "xl/workbook.xml": f'<workbook xmlns="{ooxml.SHEET_MAIN_NS}" xmlns:r="{ooxml.REL_NS}">'
        f"<bookViews><workbookView/></bookViews><sheets>{listed}</sheets></workbook>",
        "xl/styles.xml": f'<styleSheet xmlns="{ooxml.SHEET_MAIN_NS}">'
        f'<numFmts count="1"><numFmt numFmtId="164" formatCode={time_format}/></numFmts>'
        '<fonts count="1"><font><sz val="11"/><name val="Calibri"/></font></fonts>'
        '<fills count="2"><fill><patternFill patternType="none"/></fill>'
        '<fill><patternFill patternType="gray125"/></fill></fills><borders count="1"><border/></borders>'
        f'<cellStyleXfs count="1"><xf numFmtId="0" {plain}/></cellStyleXfs><cellXfs count="4">{styles}</cellXfs>'
        '<cellStyles count="1"><cellStyle name="Normal" xfId="0" builtinId="0"/></cellStyles></styleSheet>',
    }


def _relationships(kinds: dict[str, str]) -> str:
    each = (
        f'<Relationship Id="rId{at}" Type="{ooxml.REL_NS}/{kind}" Target="{target}"/>'
        for at, (target, kind) in enumerate(kinds.items(), 1)
    )
    return f'<Relationships xmlns="{ooxml.PKG_REL_NS}">{"".join(each)}</Relationships>'
