"""The charts of the README and of docs/performance.md."""

import math
from collections.abc import Mapping
from html import escape

WIDTH, LABEL_WIDTH, BAR_WIDTH, ROW_HEIGHT = 760, 250, 430, 26


def bar_chart(panels: Mapping[str, Mapping[str, float]]) -> str:
    """One group of bars for each title, each on its own linear scale. Readable on light and dark pages."""
    parts = []
    y = 0
    for title, bars in panels.items():
        y += ROW_HEIGHT
        parts.append(f'<text x="0" y="{y}" font-weight="600">{escape(title)}</text>')
        for label, value in bars.items():
            y += ROW_HEIGHT
            width = max(2, round(BAR_WIDTH * value / max(bars.values())))
            parts += [
                f'<text x="0" y="{y}">{escape(label)}</text>',
                f'<rect x="{LABEL_WIDTH}" y="{y - 14}" width="{width}" height="18" rx="2" fill="{_colour(label)}"/>',
                f'<text x="{LABEL_WIDTH + width + 8}" y="{y}">{value:,.0f}</text>',
            ]
        y += ROW_HEIGHT // 2
    return _picture(parts, y)


def latency_chart(curves: Mapping[str, Mapping[int, float]]) -> str:
    """Milliseconds against orders a second, with both axes logarithmic."""

    def x(rate: float) -> float:
        return round(70 + 195 * math.log10(rate / 10), 1)

    def y(ms: float) -> float:
        return round(330 - 80 * math.log10(ms / 3), 1)

    grid = 'stroke="#768390" stroke-opacity="0.25"'
    parts = ['<text y="20" font-weight="600">Median time from POST to paid, by orders offered a second</text>']
    for rate in (10, 100, 1000, 10_000):
        parts.append(f'<path d="M{x(rate)} 40V330" {grid}/><text x="{x(rate)}" y="350" text-anchor="middle">')
        parts.append(f"{rate:,}</text>")
    for ms in (10, 100, 1000, 10_000):
        parts.append(f'<path d="M70 {y(ms)}H740" {grid}/><text x="64" y="{y(ms) + 5}" text-anchor="end">')
        parts.append(f"{ms // 1000} s</text>" if ms >= 1000 else f"{ms} ms</text>")
    for label, curve in curves.items():
        points, colour = [(x(rate), y(ms)) for rate, ms in curve.items()], _colour(label)
        line = " ".join(f"{across},{down}" for across, down in points)
        parts.append(f'<polyline points="{line}" fill="none" stroke="{colour}" stroke-width="2"/>')
        parts += [f'<circle cx="{across}" cy="{down}" r="3" fill="{colour}"/>' for across, down in points]
        parts.append(f'<text x="{points[-1][0] + 8}" y="{points[-1][1] + 5}" fill="{colour}">{escape(label)}</text>')
    return _picture(parts, 360)


def _colour(label: str) -> str:
    return "#d9480f" if label.startswith("Seckill") else "#8b949e"


def _picture(parts: list[str], height: int) -> str:
    style = 'font-family="sans-serif" font-size="14" fill="#768390"'
    return "\n".join(
        [f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" {style}>', *parts, "</svg>\n"]
    )
