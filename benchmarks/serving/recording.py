"""What `serve --record` costs an answer, and how long feedback takes.

    python -m benchmarks.serving.recording STREAM

STREAM is a workspace whose first task has single texts and one label. Two servers get the same requests in turns.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median
from typing import Any

import httpx
import psutil

from benchmarks.common.tables import RESULTS
from qtuning import Stream

REQUESTS = 400


@contextmanager
def server(stream: Path, *options: str) -> Iterator[tuple[httpx.Client, psutil.Process]]:
    command = [sys.executable, "-m", "qtuning", "-C", str(stream), "serve", "--port", "0", *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            with httpx.Client(base_url=process.stdout.readline().split()[-1], timeout=60, trust_env=False) as http:
                yield http, psutil.Process(process.pid)
        finally:
            process.terminate()


def milliseconds(http: httpx.Client, route: str, item: dict[str, Any]) -> float:
    started = time.perf_counter()
    http.post(route, json={"items": [item]}).raise_for_status()
    return 1000 * (time.perf_counter() - started)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("stream", type=Path)
    parser.add_argument("--results", type=Path, default=RESULTS / "recording.json")
    args = parser.parse_args()
    task = Stream(args.stream).status().tasks[0]
    rows = (Stream(args.stream).rows(task) * REQUESTS)[:REQUESTS]
    items, at = [{"task": task, "text": row["text"]} for row in rows], ("--at", "1")
    with (
        tempfile.TemporaryDirectory() as folder,
        server(args.stream, *at) as plain,
        server(args.stream, *at, "--record", folder) as recording,
    ):
        sides = (plain, recording)
        before = [sum(process.cpu_times()[:2]) for _, process in sides]
        times = [[milliseconds(http, "/v1/predict", item) for http, _ in sides] for item in items]
        cpu = [sum(process.cpu_times()[:2]) - start for (_, process), start in zip(sides, before, strict=True)]
        feedback = [
            milliseconds(recording[0], "/v1/feedback", items[0] | {"label": rows[0]["label"]}) for _ in range(50)
        ]
    found = {
        "latency_ratio": median(recorded / alone for alone, recorded in times),
        "cpu_ratio": cpu[1] / cpu[0],
        "feedback_ms": median(feedback),
    }
    args.results.write_text((line := json.dumps({name: round(value, 3) for name, value in found.items()})) + "\n")
    print(line)


if __name__ == "__main__":
    main()
