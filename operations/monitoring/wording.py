"""Numbers and states as an operator reads them."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any

from django.utils import timezone

from orders.models import Goods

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


def refusals(by_code: Mapping[Any, int]) -> str:
    return ", ".join(f"{count:,} {code}" for code, count in by_code.items())


def sale_state(item: Goods, now: datetime | None = None) -> str:
    remarks = ["unlisted"] * (not item.listed) + [f"{item.waiting:,} in line"] * bool(item.waiting)
    return ", ".join([_period_and_stock(item, now or timezone.now()), *remarks])


def drop_state(items: Sequence[Goods]) -> str:
    now, waiting = timezone.now(), sum(item.waiting for item in items)
    states = sorted({_period_and_stock(item, now) + ", unlisted" * (not item.listed) for item in items})
    return "; ".join(states + [f"{waiting:,} in line"] * bool(waiting)) or "no items"


def _period_and_stock(item: Goods, now: datetime) -> str:
    if item.ends_at and item.ends_at <= now:
        return "called off" if item.is_called_off else "ended"
    if item.starts_at and item.starts_at > now:
        start = f"starts in {_countdown(item.starts_at, now)}"
        return f"paused, {start}" if item.paused else start
    state = "paused" if item.paused else "on sale" if item.stock else "sold out"
    return f"{state}, ends in {_countdown(item.ends_at, now)}" if item.ends_at else state


def _countdown(moment: datetime, now: datetime) -> str:
    """Exact enough to show a start that was typed an hour wrong."""
    seconds = (moment - now).total_seconds()
    hours, minutes = divmod(round(seconds / 60), 60)
    return f"{hours} h {minutes} min" if 1 <= hours < 48 else duration(max(1, round(seconds)))


def counted(count: int, one: str, several: str, *, or_more: bool = False) -> str:
    return f"{count:,}{'+' * or_more} {one if count == 1 else several}"
