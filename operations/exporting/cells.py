"""Values as CSV cells that a spreadsheet takes for what they are."""

import re
from datetime import UTC, datetime

# A spreadsheet set to another separator also starts a cell after a semicolon, tab or line break.
# Text that begins with an apostrophe gets one too, so that the original can always be told.
_CELL_START, _FORMULA = r"(?:^|(?<=[;\t\r\n]))", r"""(?=[\s"]*[-=+@'＝＋－＠])"""
_BEFORE_A_FORMULA = re.compile(_CELL_START + _FORMULA)
_OUR_APOSTROPHE = re.compile(f"{_CELL_START}'{_FORMULA}")


def text(value: str) -> str:
    return _BEFORE_A_FORMULA.sub("'", value)


def original_text(cell: str) -> str:
    """Undoes `text`."""
    return _OUR_APOSTROPHE.sub("", cell)


def time(value: datetime) -> str:
    return value.astimezone(UTC).isoformat(timespec="microseconds")
