"""Markdown tables and their figures."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from statistics import fmean, stdev

RESULTS = Path(__file__).parents[1] / "results"


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, ["---"] + ["--:"] * (len(header) - 1), *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def points(shares: Sequence[float], sign: str = "") -> str:
    """The mean in percentage points, with the standard deviation if there are several. With none it is empty."""
    if not shares:
        return ""
    return f"{100 * fmean(shares):{sign}z.1f}" + (f" ± {100 * stdev(shares):.1f}" if len(shares) > 1 else "")
