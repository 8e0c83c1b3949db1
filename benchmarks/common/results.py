"""A file of results, a JSON line each, to which a benchmark adds only the runs that are missing."""

import argparse
import json
import time
from collections.abc import Callable
from pathlib import Path


class Results:
    def __init__(self, path: Path, seconds: float | None = None) -> None:
        """After `seconds`, the next missing run ends the program with status 3. A new start goes on from there."""
        self.path, self.deadline = path, seconds and time.monotonic() + seconds
        self.rows = [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []

    def where(self, **fields: object) -> list[dict]:
        return [row for row in self.rows if fields.items() <= row.items()]

    def run(self, measure: Callable[[], dict], **key: object) -> dict:
        if found := self.where(**key):
            return found[0]
        if self.deadline and time.monotonic() > self.deadline:
            raise SystemExit(3)
        self.rows.append(key | measure())
        with self.path.open("a") as file:
            print(json.dumps(self.rows[-1]), file=file)
        return self.rows[-1]


def run_parts(description: str, benchmark: Callable[[Path, Results], object], parts: list[str], file: Path) -> Results:
    """The command line of a benchmark whose parts are its methods."""
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("parts", nargs="*", default=parts)
    parser.add_argument("--results", type=Path, default=file)
    parser.add_argument("--seconds", type=float, help="Start no run after this long.")
    options = parser.parse_args()
    results = Results(options.results, options.seconds)
    runs = benchmark(options.data, results)
    for part in options.parts:
        getattr(runs, part)()
    return results
