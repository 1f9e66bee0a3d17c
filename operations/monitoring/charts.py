"""The geometry of the dashboard's line charts, in a box of 100 by 100 that the page stretches."""

import math
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from typing import NamedTuple

from operations.monitoring import history, wording
from operations.monitoring.history import Point


class Line(NamedTuple):
    label: str
    path: str
    area: str


class Chart(NamedTuple):
    title: str
    lines: list[Line]
    levels: list[str]  # From the top down.
    span: str


def chart(
    title: str, fields: Mapping[str, str], points: Sequence[Point], now: datetime, say: Callable[[float], str]
) -> Chart:
    """`fields` gives each line's label and the field of `Point` that it draws."""
    span = 60 * max(1, math.ceil((now - points[0].at).total_seconds() / 60)) if points else 60
    top = _round_up(max((getattr(point, field) or 0 for point in points for field in fields.values()), default=0))
    lines = []
    for label, field in fields.items():
        runs = [
            [(100 - 100 * (now - at).total_seconds() / span, 100 - 100 * value / top) for at, value in run]
            for run in _unbroken_runs(points, field)
        ]
        path = "".join(f"M{_joined(run)}h0" for run in runs)
        area = "".join(f"M{run[0][0]:.1f},100 {_joined(run)}V100Z" for run in runs)
        lines.append(Line(label, path, area))
    return Chart(title, lines, [say(top), say(top / 2), "0"], wording.duration(span))


def _unbroken_runs(points: Sequence[Point], field: str) -> list[list[tuple[datetime, float]]]:
    """A line is not drawn through a time of which nothing is known."""
    runs: list[list[tuple[datetime, float]]] = [[]]
    for point in points:
        value = getattr(point, field)
        if value is None or (runs[-1] and point.at - runs[-1][-1][0] > history.LONGEST_GAP):
            runs.append([])
        if value is not None:
            runs[-1].append((point.at, value))
    return [run for run in runs if run]


def _round_up(value: float) -> float:
    if value <= 0:
        return 2
    magnitude = 10.0 ** math.floor(math.log10(value))
    return next(step * magnitude for step in (2, 4, 6, 8, 10) if step * magnitude >= value)


def _joined(run: Sequence[tuple[float, float]]) -> str:
    return " ".join(f"{x:.1f},{y:.1f}" for x, y in run)
