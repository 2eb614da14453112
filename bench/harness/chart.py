"""A bar chart in SVG, with no background, for light and dark pages alike."""
from dataclasses import dataclass
from html import escape

from .report import figure

# Mid-tones, each with a contrast of at least 3.5 on white and on near-black.
INK, OURS, PEER = "#737d88", "#2f81f7", "#80868f"
WIDTH, LABELS, LONGEST_BAR, LINE = 730, 215, 450, 21


@dataclass(frozen=True)
class Bar:
    name: str
    value: float
    ours: bool


@dataclass(frozen=True)
class Panel:
    title: str
    bars: list[Bar]


def text(x: float, y: int, words: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y}" {style}>{escape(words)}</text>'


def draw_bar(bar: Bar, y: int, largest: float) -> list[str]:
    length = max(1, LONGEST_BAR * bar.value / largest)
    style = f'fill="{OURS}" font-weight="600"' if bar.ours else ""
    return [text(LABELS - 8, y, bar.name, f'text-anchor="end" {style}'),
            f'<rect x="{LABELS}" y="{y - 12}" width="{length:.1f}" '
            f'height="15" rx="2" fill="{OURS if bar.ours else PEER}"/>',
            text(LABELS + length + 6, y, figure(bar.value), style)]


def draw(title: str, panels: list[Panel]) -> str:
    """All panels share one linear scale, which starts at zero."""
    largest = max(bar.value for panel in panels for bar in panel.bars)
    y = LINE
    parts = [text(4, y, title, 'font-size="15" font-weight="600"')]
    for panel in panels:
        y += LINE * 3 // 2
        parts.append(text(LABELS, y, panel.title, 'font-weight="600"'))
        for bar in sorted(panel.bars, key=lambda bar: -bar.value):
            y += LINE
            parts += draw_bar(bar, y, largest)
    height = y + LINE // 2
    return "\n".join([
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" '
        f'height="{height}" viewBox="0 0 {WIDTH} {height}" role="img" '
        'font-family="Helvetica, Arial, sans-serif" font-size="13" '
        f'fill="{INK}">',
        f"<title>{escape(title)}</title>", *parts, "</svg>\n"])
