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


PEERS = ("frozen", "lora", "peft-prompt", "setfit")
BASELINES = ("paper", "per-task", "shared-prefix", "progressive", "progressive-20", "one-prompt", "multi-task")
ABLATIONS = (
    *("no-steps", "no-leave-one-out", "no-warm-start", "no-gates", "no-depth", "last-layer", "no-label-words"),
    *("joint", "no-mlp", "no-aggregation", "no-prefix", "length-5", "length-20"),
)
EVICTIONS = ("no-retention", "no-rescale", "fifo", "random", "queue-5")
"""The ablations that need a stream longer than the queue."""

MAIN = (("unlike", 20), ("emotion", 20), ("lifelong70", 20), ("cl15", 20), ("short", 20), ("short", 200))
MEASURED = ("emotion", "lifelong70")
"""The streams whose backward transfer, sizes and seconds are published."""
RELATED = tuple((stream, rows) for stream in ("emotion", "sentiment", "banking") for rows in (5, 20))
ABLATED, EVICTED = [("emotion", 20)], [("banking", 5)]

SUITES = {
    "peers": grid(MAIN, ("default", *PEERS)),
    "related": grid(RELATED, ("default", "per-task")),
    "baselines": grid(MAIN, ("default", *BASELINES)),
    "ablations": grid(ABLATED, ("default", *ABLATIONS)) + grid(EVICTED, ("default", *EVICTIONS)),
    "peer-rates": [
        *grid([("tuning", 20), ("emotion", 20)], ("lora@0.001", "lora@0.003", "lora@0.01"), [0], "validation"),
        *grid([("tuning", 20)], ("peft-prompt@0.01", "peft-prompt@0.1"), [0], "validation"),
        *grid([("tuning", 20)], ("setfit@2e-05", "setfit@0.0002"), [0], "validation"),
    ],
}
