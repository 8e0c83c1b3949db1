"""A file of results, a JSON line each, to which a benchmark adds only the runs that are missing."""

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
