"""Markdown tables and their figures."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from statistics import fmean, stdev

RESULTS = Path(__file__).parents[1] / "results"
NOT_RUN = "not run"


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, ["---"] + ["--:"] * (len(header) - 1), *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def points(shares: Sequence[float], sign: str = "") -> str:
    """The mean in percentage points, with the standard deviation over orders if there are several."""
    if not shares:
        return NOT_RUN
    return f"{100 * fmean(shares):{sign}z.1f}" + (f" ± {100 * stdev(shares):.1f}" if len(shares) > 1 else "")
