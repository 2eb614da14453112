"""Markdown output."""
from typing import Iterable, Sequence

from .driver import Timing

Row = Sequence[str]


def figure(value: float) -> str:
    """Three significant digits, with k, M or B for thousands and up."""
    value = float(f"{value:.3g}")
    for unit, suffix in ((1e9, "B"), (1e6, "M"), (1e3, "k")):
        if value >= unit:
            return f"{value / unit:g}{suffix}"
    return f"{value:g}"


def paragraph(text: str) -> None:
    print(f"\n{text}", flush=True)


def table(header: Row, rows: Iterable[Row]) -> None:
    lines = [header, ["---"] * len(header), *rows]
    paragraph("\n".join(f"| {' | '.join(line)} |" for line in lines))


def at_least(value: float, target: float, unit: str = "×") -> Row:
    return [figure(value) + unit, f"≥ {target:g}{unit}",
            "yes" if value >= target else "**no**"]


def at_most(value: float, target: float, unit: str = "×") -> Row:
    return [f"{value:.2f}{unit}", f"≤ {target:g}{unit}",
            "yes" if value <= target else "**no**"]


def speedup(what: str, ours: Timing, peer: Timing, target: float) -> Row:
    return [what, figure(ours.rate), figure(peer.rate),
            *at_least(ours.rate / peer.rate, target)]


def speedups(rows: Iterable[Row]) -> None:
    table(["case", "seen, items/s", "peer, items/s", "ratio", "target",
           "met"], rows)


def limits(rows: Iterable[Row]) -> None:
    table(["case", "measured", "target", "met"], rows)
