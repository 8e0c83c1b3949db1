"""What a new process costs, against another checkout, such as one of the last release. They take turns.

    python -m benchmarks.speed.startup CHECKOUT

Each has a stream of its own on MiniLM. `ingest` learns 12 rows with no updates, so nearly all of its time is spent
around training. Times are CPU seconds, those of Prefect's scratch server included. The first turn does not count.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path
from statistics import median

from benchmarks.common.tables import RESULTS

QUICK_MODEL = "sentence-transformers/all-MiniLM-L6-v2"

HERE = Path(__file__).parents[2]


def seconds(checkout: Path, *arguments: object) -> float:
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    command, environment = (
        [sys.executable, "-m", "qtuning", *map(str, arguments)],
        os.environ | {"OMP_NUM_THREADS": "1"},
    )
    subprocess.run(command, cwd=checkout, env=environment, check=True, capture_output=True)
    return round(sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before, 2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("checkout", type=Path)
    parser.add_argument("--turns", type=int, default=2)
    parser.add_argument("--results", type=Path, default=RESULTS / "startup.json")
    args = parser.parse_args()
    sides, times = {"other": args.checkout, "this": HERE}, defaultdict(lambda: defaultdict(list))
    with tempfile.TemporaryDirectory() as scratch:
        rows = Path(scratch, "rows.jsonl")
        rows.write_text("".join((HERE / "data/support6/card_issues/train.jsonl").read_text().splitlines(True)[:12]))
        for side, checkout in sides.items():
            seconds(checkout, "init", Path(scratch, side), "--model", QUICK_MODEL, "--set", "train.steps=0")
        for turn in range(args.turns + 1):
            for side, checkout in sides.items():
                within = checkout, "-C", Path(scratch, side)
                seconds(*within, "add", f"task{turn}", rows)
                times["ingest"][side].append(seconds(*within, "ingest"))
                times["predict"][side].append(seconds(*within, "predict", "task0", "I lost my card"))
    found = {work: {side: round(median(own[1:]), 2) for side, own in both.items()} for work, both in times.items()}
    args.results.write_text(json.dumps(found) + "\n")
    print(json.dumps(found))


if __name__ == "__main__":
    main()
