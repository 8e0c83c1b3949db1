"""Does reading scale? Times 100,000 rows against 1,000,000 in each format, and records peak memory.

    python -m benchmarks.speed.reading [--data data/support6] [--formats csv jsonl]

A run does what `add` does with a file: read, split, check, hash and encode as Parquet. Each run has its own process,
so the peak includes Python and the imports. The time does not.
"""

import argparse
import csv
import gzip
import json
import random
import resource
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from itertools import islice
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

import pyarrow as pa
import pyarrow.parquet as pq

from qtuning.tasks.data import digest, to_parquet
from qtuning.tasks.reader import read_task
from qtuning.tasks.report import check_task

FORMATS = ("csv", "csv.gz", "jsonl", "json", "parquet")
SIZES = (100_000, 1_000_000)


def make_rows(folder: Path) -> Iterator[dict[str, str]]:
    """Endless distinct rows: two real texts and a number, under the first text's label."""
    real = [
        json.loads(line) for file in sorted(folder.glob("*/train.jsonl")) for line in file.read_bytes().splitlines()
    ]
    chance = random.Random(0)
    for number in range(sys.maxsize):
        first, second = chance.sample(real, 2)
        yield {"text": f"{first['text']} {second['text']} #{number}", "label": first["label"]}


def write_file(path: Path, folder: Path, count: int) -> None:
    rows = islice(make_rows(folder), count)
    if path.suffix == ".parquet":
        pq.write_table(pa.Table.from_pylist(list(rows)), path)
        return
    with (gzip.open if path.suffix == ".gz" else open)(path, "wt", encoding="utf-8", newline="") as file:
        if path.suffix == ".json":
            json.dump(list(rows), file, ensure_ascii=False)
        elif path.suffix == ".jsonl":
            file.writelines(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)
        else:
            writer = csv.DictWriter(file, ["text", "label"])
            writer.writeheader()
            writer.writerows(rows)


def measure(path: Path, count: int) -> tuple[float, float]:
    """CPU seconds, and the process's peak resident megabytes."""
    check_task(read_task([{"text": str(n), "label": n % 2} for n in range(10)]))  # pyarrow imports more on first use
    start = time.process_time()
    data = read_task(path)
    check_task(data)
    digest(data)
    for table in data.splits.values():
        to_parquet(table)
    seconds = time.process_time() - start
    assert len(data.train) + len(data.test) == count
    return seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, default=Path("data/support6"), help="a folder of task folders")
    parser.add_argument("--formats", nargs="+", choices=FORMATS, default=FORMATS)
    arguments = parser.parse_args()
    print("| format | large file | 100,000 rows | 1,000,000 rows | ratio | peak memory |\n|---|---|---|---|---|---|")
    with TemporaryDirectory() as scratch, ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as fresh:
        for extension in arguments.formats:
            path, runs = Path(scratch) / f"rows.{extension}", []
            for count in SIZES:
                fresh.submit(write_file, path, arguments.data, count).result()
                runs.append(fresh.submit(measure, path, count).result())
            (small, _), (large, peak) = runs
            print(
                f"| {extension} | {path.stat().st_size / 1e6:.0f} MB | {small:.1f} s | {large:.1f} s "
                f"| {large / small:.1f} | {peak:.0f} MB |",
                flush=True,
            )
            path.unlink()


if __name__ == "__main__":
    main()
