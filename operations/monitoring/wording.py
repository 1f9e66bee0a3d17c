"""Numbers as an operator reads them."""

from operations.monitoring.facts import Waiting

NOTHING = "–"


def duration(seconds: float | None) -> str:
    if seconds is None:
        return NOTHING
    if seconds < 1:
        return f"{seconds * 1000:.0f} ms"
    if seconds < 10:
        return f"{round(seconds, 1):g} s"
    for unit, size, below in (("s", 1, 120), ("min", 60, 120), ("h", 3600, 48)):
        if seconds / size < below:
            return f"{seconds / size:.0f} {unit}"
    return f"{seconds / 86400:.0f} days"


def ago(seconds: float | None) -> str:
    if seconds is None:
        return "never"
    return "just now" if seconds < 3 else f"{duration(round(seconds))} ago"


def number(value: float | None) -> str:
    if value is None:
        return NOTHING
    return f"{value:,.0f}" if value >= 10 else f"{round(value, 1):g}"


def how_many(waiting: Waiting) -> str:
    return f"{waiting.count:,}{'+' * waiting.capped}"


def counted(count: int | str, one: str, several: str) -> str:
    shown = f"{count:,}" if isinstance(count, int) else count
    return f"{shown} {one if shown == '1' else several}"
