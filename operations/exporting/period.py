from dataclasses import dataclass
from datetime import datetime, time, timedelta

from django.conf import settings
from django.core.management import CommandError
from django.utils import timezone

from operations.moments import read_moment

_DAYS_FROM_TODAY = {"yesterday": -1, "today": 0, "tomorrow": 1}


def parse_moment(text: str) -> datetime:
    """As `read_moment`, or the midnight that begins today, yesterday or tomorrow. Raises ValueError."""
    days = _DAYS_FROM_TODAY.get(text.strip().lower())
    try:
        return read_moment(text if days is None else str(timezone.localdate() + timedelta(days)))
    except ValueError as error:
        raise ValueError(f"{text[:40]!r} {error}.") from None


@dataclass(frozen=True)
class Period:
    """Includes its start but not its end, so that adjoining periods count every row once."""

    start: datetime | None = None
    end: datetime | None = None

    def __post_init__(self) -> None:
        if self.start and self.end and self.end <= self.start:
            raise ValueError("The period must end after it starts; its end is not included.")

    def __str__(self) -> str:
        start = _labelled(self.start) if self.start else "the beginning"
        return f"from {start} until {_labelled(self.end) if self.end else 'now'}"

    def in_file_name(self) -> str:
        """`2030-01-31` for that whole day, or such as `from-2030-01-01-until-2030-01-31T0930`."""
        start, end = self.start and timezone.localtime(self.start), timezone.localtime(self.end)
        if start and start.time() == time() and end == start + timedelta(days=1):
            return _compact(start)
        return f"{f'from-{_compact(start)}-' if start else ''}until-{_compact(end)}"


def period_of_options(start: str | None, end: str | None) -> Period:
    """From a command's `--from` and `--to`."""
    try:
        return Period(*(None if text is None else parse_moment(text) for text in (start, end)))
    except ValueError as error:
        raise CommandError(str(error)) from None


def _labelled(moment: datetime) -> str:
    return f"{timezone.localtime(moment).replace(tzinfo=None)} {settings.TIME_ZONE}"


def _compact(local: datetime) -> str:
    return f"{local:%Y-%m-%dT%H%M}".removesuffix("T0000")
