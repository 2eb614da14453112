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


def beside(ours: Timing, peer: Timing) -> str:
    return f"{figure(ours.rate)} ({ratio(ours.rate / peer.rate)})"


def ratio(value: float) -> str:
    return f"{value:.{0 if value >= 20 else 1 if value >= 2 else 2}f}×"


def mebibytes(size: float) -> str:
    return f"{size / 2**20:,.1f} MiB"


def milliseconds(value: float) -> str:
    return f"{value:.0f} ms" if value >= 1 else "under 1 ms"
