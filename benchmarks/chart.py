"""The README's chart."""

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
            colour = "#d9480f" if label.startswith("Seckill") else "#8b949e"
            parts += [
                f'<text x="0" y="{y}">{escape(label)}</text>',
                f'<rect x="{LABEL_WIDTH}" y="{y - 14}" width="{width}" height="18" rx="2" fill="{colour}"/>',
                f'<text x="{LABEL_WIDTH + width + 8}" y="{y}">{value:,.0f}</text>',
            ]
        y += ROW_HEIGHT // 2
    style = 'font-family="sans-serif" font-size="14" fill="#768390"'
    return "\n".join(
        [f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{y}" {style}>', *parts, "</svg>\n"]
    )
