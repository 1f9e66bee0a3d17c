"""Times as spreadsheets show them, rewritten to the year-first form that `read_moment` takes."""

import re
from datetime import datetime

from operations.importing.numbers import half_width
from operations.moments import read_moment

_MONTHS = "january february march april may june july august september october november december".split()  # noqa: SIM905
_DAY, _MONTH, _YEAR = r"(?P<day>\d\d?)(?:st|nd|rd|th|\.)?", r"(?P<month>[a-z]{3,9})\.?", r"(?P<year>\d{4})\b,?(?: at)?"
_WITH_MONTH_NAME = [re.compile(f"{_DAY}[- ]{_MONTH},?[- ]{_YEAR}"), re.compile(f"{_MONTH} {_DAY},? {_YEAR}")]
_TWELVE_HOUR_CLOCK = re.compile(r"(?<=[ t])(?P<hour>0?[1-9]|1[0-2])(?P<rest>(:\d\d){0,2}) ?(?P<half>[ap])\.?m\b\.?")
_CLOCK = re.compile(r"[ t日]\d")


def read_time(cell: object) -> datetime:
    return read_moment(_year_first(cell))


def has_clock(cell: object) -> bool:
    return bool(_CLOCK.search(_year_first(cell)))


def _year_first(cell: object) -> str:
    text = " ".join(half_width(str(cell)).lower().split())
    for form in _WITH_MONTH_NAME:
        if date := form.match(text):
            for number, name in enumerate(_MONTHS, 1):
                if name.startswith(date["month"]):
                    text = f"{date['year']}-{number}-{date['day']}{text[date.end() :]}"
    return _TWELVE_HOUR_CLOCK.sub(_twenty_four_hour_clock, text)


def _twenty_four_hour_clock(clock: re.Match[str]) -> str:
    return f"{int(clock['hour']) % 12 + (12 if clock['half'] == 'p' else 0)}{clock['rest'] or ':00'}"
