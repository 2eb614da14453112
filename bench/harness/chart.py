"""Charts in SVG, with no background, for light and dark pages alike."""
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
    """Each panel has a linear scale of its own, which starts at zero."""
    y = LINE
    parts = [text(4, y, title, 'font-size="15" font-weight="600"')]
    for panel in panels:
        y += LINE * 3 // 2
        parts.append(text(LABELS, y, panel.title, 'font-weight="600"'))
        largest = max(bar.value for bar in panel.bars)
        for bar in sorted(panel.bars, key=lambda bar: -bar.value):
            y += LINE
            parts += draw_bar(bar, y, largest)
    return frame(title, y + LINE // 2, parts)


def frame(title: str, height: int, parts: list[str]) -> str:
    return "\n".join([
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" '
        f'height="{height}" viewBox="0 0 {WIDTH} {height}" role="img" '
        'font-family="Helvetica, Arial, sans-serif" font-size="13" '
        f'fill="{INK}">',
        f"<title>{escape(title)}</title>", *parts, "</svg>\n"])


def draw_curves(title: str, curves: dict[str, list[float]], decades: int) -> str:
    """The first is ours. Points are evenly spaced over a logarithmic scale."""
    left, right, top, bottom = 40, WIDTH - 110, 44, 284
    ceiling = (int(max(max(values) for values in curves.values())) // 10 + 1) * 10
    parts = [text(4, LINE, title, 'font-size="15" font-weight="600"')]
    for value in range(0, ceiling + 1, 10):
        y = bottom - (bottom - top) * value // ceiling
        parts += [f'<path d="M{left} {y}H{right}" stroke="{INK}" opacity="0.25"/>',
                  text(left - 6, y + 4, str(value), 'text-anchor="end"')]
    parts += [text(left + (right - left) * decade / decades, bottom + LINE,
                   f"{10**decade:,}×", 'text-anchor="middle"')
              for decade in range(decades + 1)]
    for order, (name, values) in enumerate(curves.items()):
        colour = PEER if order else OURS
        points = " ".join(f"{left + (right - left) * i / (len(values) - 1):.1f},"
                          f"{bottom - (bottom - top) * value / ceiling:.1f}"
                          for i, value in enumerate(values))
        parts += [f'<polyline points="{points}" fill="none" stroke="{colour}" '
                  'stroke-width="2"/>',
                  text(right + 8, top + LINE * (len(curves) - order), name,
                       f'fill="{colour}" font-weight="600"')]
    return frame(title, bottom + 2 * LINE, parts)
