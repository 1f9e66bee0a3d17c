"""Columns of a file of items that are too risky to ignore unasked.

If one is the start or the limit under another heading, the items would go on sale at once, or without their limit.
"""

import re

from operations.importing.faults import BadFile, quoted
from operations.importing.files.headers import Header
from operations.importing.files.table import Table
from operations.importing.notation import half_width

# Also the forms that are refused as times: 1/3/40, 3月1日, 9:00 and 9am.
_TIME = re.compile(
    r"\b\d{1,4}([-/.])\d\d?\1\d{1,4}(?!\d)|\d月\d|\b\d\d?:\d\d|\b\d\d? ?[ap]m\b|^20\d\d[01]\d[0-3]\d(T|$)"
    r"|\b\d\d?\.?[- ][^\W\d]{3,9}\.?[- ]20\d\d\b|\b[^\W\d]{3,9}\.? \d\d?, 20\d\d\b",
    re.IGNORECASE,
)
_WHOLE_NUMBER = re.compile(r"^[1-9]\d{0,6}([.,]0+)?$")  # A barcode is longer than any limit.
_LONGEST_VALUE = 50  # Beyond it, a text that mentions a time is a description.
_RISKS = {"starts_at": ("a time", _TIME), "limit_per_user": ("a whole number", _WHOLE_NUMBER)}


def refuse_risky_columns(table: Table, header: Header) -> None:
    risks = {name: risk for name, risk in _RISKS.items() if name not in header.positions}
    faults: dict[int, str] = {}
    for number, cells in table.rows() if risks and header.unmatched else ():
        for position, cell in enumerate(cells):
            if cell is None or position in faults or position not in header.unmatched:
                continue
            text, heading = half_width(str(cell)), quoted(header.unmatched[position])
            for name, (what, pattern) in risks.items():
                if len(text) <= _LONGEST_VALUE and pattern.search(text):
                    faults.setdefault(
                        position,
                        f"Row {number}: the column {heading} holds {what}, and the file has no {name}. "
                        'Say what it is with --map "HEADING=COLUMN", or leave it out with --ignore "HEADING".',
                    )
    if faults:
        raise BadFile(*faults.values())
