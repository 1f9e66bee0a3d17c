from dataclasses import dataclass
from datetime import UTC, datetime

from operations.display import clock


def parse_moment(text: str) -> datetime:
    """An ISO 8601 date or time, in UTC unless it has an offset. Raises ValueError."""
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        moment = None
    if moment is None or not 1970 <= moment.year < 9000:
        raise ValueError(f"{text[:40]!r} is not a date or time such as 2030-01-31 or 2030-01-31T09:00+01:00.")
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


@dataclass(frozen=True)
class Period:
    """Includes its start but not its end, so that adjoining periods count every row once."""

    start: datetime | None = None
    end: datetime | None = None

    def __post_init__(self) -> None:
        if self.start and self.end and self.end <= self.start:
            raise ValueError("The period must end after it starts; its end is not included.")

    def __str__(self) -> str:
        start = f"{clock(self.start, 'auto')} UTC" if self.start else "the beginning"
        end = f"{clock(self.end, 'auto')} UTC" if self.end else "now"
        return f"from {start} until {end}"
