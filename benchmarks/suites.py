"""The cells behind each table of docs/benchmarks.md."""

from collections.abc import Iterable
from typing import NamedTuple


class Cell(NamedTuple):
    stream: str
    rows: int
    """Training rows for each class."""
    variant: str
    order: int
    split: str = "test"


def grid(
    streams: Iterable[tuple[str, int]], variants: Iterable[str], orders: Iterable[int] = range(3), split: str = "test"
) -> list[Cell]:
    return [
        Cell(stream, rows, variant, order, split)
        for order in orders
        for stream, rows in streams
        for variant in variants
    ]


PEERS = ("frozen", "peft-prompt", "lora", "setfit")
BASELINES = ("paper", "per-task", "shared-prefix", "progressive", "progressive-20", "one-prompt", "multi-task")
ABLATIONS = (
    *(
        "no-steps",
        "no-gates",
        "no-depth",
        "last-layer",
        "no-label-words",
        "joint",
        "no-mlp",
        "no-aggregation",
        "no-prefix",
    ),
    *("no-retention", "no-rescale", "fifo", "random", "queue-5", "length-5", "length-20"),
)
T5_VARIANTS = ("default", "paper", "per-task", "progressive-50", "no-steps")
MAIN = (("unlike", 20), ("lifelong70", 20), ("cl15", 20), ("short", 20), ("short", 200))
RELATED = tuple((stream, rows) for stream in ("sentiment", "emotion", "banking") for rows in (5, 20))
ABLATED = (("unlike", 20), ("cl15", 20), ("banking", 5))
TRIED_RATES = {
    "lora": (0.001, 0.003, 0.01),
    "peft-prompt": (0.003, 0.01, 0.03),
    "setfit": (2e-5, 1e-4, 3e-4),
    "paper": (0.03, 0.1, 0.3),
}

SUITES = {
    "peers": grid(MAIN, ("default", *PEERS)),
    "related": grid(RELATED, ("default", "per-task", "frozen")),
    "baselines": grid(MAIN, BASELINES),
    "ablations": grid(ABLATED, ("default", *ABLATIONS)),
    "t5": grid([("short", 20)], T5_VARIANTS),
    "peer-rates": grid(
        [("unlike", 20), ("emotion", 20)],
        [f"{name}@{rate}" for name, rates in TRIED_RATES.items() for rate in rates],
        [0],
        "validation",
    ),
}
