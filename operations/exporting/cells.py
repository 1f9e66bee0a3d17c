"""Values as CSV cells that a spreadsheet takes for what they are."""

import re
from datetime import UTC, datetime

# A spreadsheet set to another separator also starts a cell after a semicolon, tab or line break.
# Text that begins with an apostrophe gets one too, so that the original can always be told.
_BEFORE_A_FORMULA = re.compile(r"""(?:^|(?<=[;\t\r\n]))(?=[\s"]*[-=+@'＝＋－＠])""")


def text(value: str) -> str:
    return _BEFORE_A_FORMULA.sub("'", value)


def time(value: datetime) -> str:
    return value.astimezone(UTC).isoformat(timespec="microseconds")
