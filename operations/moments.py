"""Times as people type them: in a form, in an imported file, or as the ends of a period."""

import re
from datetime import UTC, date, datetime, time

from django.utils import timezone

# `datetime.fromisoformat` alone takes any character between date and time, so it reads 2030-01-31+08:00 as 08:00.
_MOMENT = re.compile(
    r"""(?: (?P<year>\d{4}) [-/.年] (?P<month>\d\d?) [-/.月] (?P<day>\d\d?) 日? | (?P<iso>\d{8} | \d{4}-?W\d\d-?\d) )
    (?: (?:T|\ +|(?<=日)) (?P<clock> \d\d?:\d\d (?::\d\d (?:[.,]\d+)?)? | (?:\d\d){1,3} ) )?
    \ * (?: (?P<utc>Z|UTC) | (?P<offset>[-+]\d\d (?::?[0-5]\d)?) )?""",
    re.VERBOSE | re.ASCII,
)
_NOT_A_MOMENT = "is not a date or time with the year first, such as 2030-01-31 09:00 or 2030-01-31T09:00+01:00"


def read_moment(text: str) -> datetime:
    """With no offset it is in the shop's time zone, and a date is its midnight. Raises ValueError with the cause."""
    if not (parts := _MOMENT.fullmatch(text.strip().upper())):
        raise ValueError(_NOT_A_MOMENT)
    clock = re.sub(r"^(?=\d:)", "0", parts["clock"] or "00")
    try:
        day = date.fromisoformat(parts["iso"]) if parts["iso"] else date(*map(int, parts.group("year", "month", "day")))
        moment = datetime.combine(day, time.fromisoformat(clock + ("Z" if parts["utc"] else parts["offset"] or "")))
    except ValueError:
        raise ValueError(_NOT_A_MOMENT) from None
    if not 1970 <= moment.year < 9000:
        raise ValueError("is not between the years 1970 and 8999")
    if moment.tzinfo is None:
        moment = moment.replace(tzinfo=timezone.get_default_timezone())
        if parts["clock"] and _needs_offset(moment):
            offsets = " or ".join(moment.replace(fold=fold).isoformat()[-6:] for fold in (0, 1))
            cause = f"is skipped or repeated when the clocks change in {moment.tzinfo}"
            raise ValueError(f"{cause}: add its offset, {offsets}")
    return moment.astimezone(UTC)


def as_typed(moment: datetime) -> str:
    """In the shop's time zone, to the second, and with its offset only if `read_moment` needs that."""
    local = moment.astimezone(timezone.get_default_timezone())
    return (local if _needs_offset(local) else local.replace(tzinfo=None)).isoformat(" ", "seconds")


def _needs_offset(local: datetime) -> bool:
    return local.replace(fold=0).utcoffset() != local.replace(fold=1).utcoffset()
