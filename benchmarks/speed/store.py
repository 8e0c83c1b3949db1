"""How `status` and `rollback` grow with history.

python -m benchmarks.speed.store
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

from qtuning import Stream
from qtuning.operations.commits import signature
from qtuning.operations.inbox import pending
from qtuning.operations.ingest import outcomes as outcomes_module
from qtuning.operations.ingest.ingestion import Ingestion
from qtuning.operations.ingest.job import Job
from qtuning.settings import Machine
from qtuning.store.folder import Folder
from qtuning.store.schema import Arrival
from qtuning.workspace.workspace import Workspace

SAMPLE = Path(__file__).parents[2] / "data/support6/card_issues"


def history(folder: Path, sizes: list[int]) -> None:
    """The worst case: every revision learns a task of a new name. One real step stands in for all the training."""
    stream = Stream.init(folder / "writer", settings={"train.steps": 0})
    stream.add("task1", SAMPLE)
    workspace = Workspace.open(folder / "writer")
    Ingestion(workspace).drain()
    store = workspace.store
    first, ((_, step),) = store.inbox.get(1), workspace.head().steps()
    print("| revisions and tasks | `status` requests | `rollback` requests | `status` command, seconds |")
    print("|---|---|---|---|")
    head, last = workspace.head(), first
    for size in sizes:
        with mock.patch.object(outcomes_module, "_outcome"), mock.patch("os.fsync"):
            while head.number < size:
                place = {"number": last.number + 1, "parent": last.hash, "task": f"task{last.number + 1}"}
                store.inbox.append(Arrival(**dict(first) | place | signature()))
                (item,) = pending(store, head)
                assert item.arrival
                job, last = Job.on(head, item.arrival, (step.data, None)), item.arrival
                own = {"task": job.task, "arrival": last.number, "arrival_hash": last.hash, "parent": job.parent}
                outcomes_module.publish(workspace, job, step.model_copy(update={**own, "position": job.position}))
                head = workspace.head()
        status = requests(cold(folder, store.url).status)
        command = [sys.executable, "-m", "qtuning", "-C", str(folder / "writer"), "status"]
        seconds = statistics.median(timed(subprocess.run, command, check=True, capture_output=True) for _ in range(5))
        rollback = requests(cold(folder, store.url).rollback, size // 2)
        stream.rollback(head.number)
        head = workspace.head()
        print(f"| {size:,} | {status} | {rollback} | {seconds:.2f} |", flush=True)


def cold(folder: Path, url: str) -> Stream:
    """A workspace that has cached nothing and has never seen the head."""
    workspace = Workspace(Path(tempfile.mkdtemp(dir=folder)), url, Machine())
    workspace.save(workspace.machine)
    return Stream(workspace.root)


def requests(work: Callable[..., Any], *arguments: Any) -> int:
    spies = {
        name: mock.create_autospec(getattr(Folder, name), side_effect=getattr(Folder, name))
        for name in ("read", "exists", "create", "keys")
    }
    with mock.patch.multiple(Folder, **spies):
        work(*arguments)
    return sum(spy.call_count for spy in spies.values())


def timed(work: Callable[..., Any], *arguments: Any, **options: Any) -> float:
    start = time.perf_counter()
    work(*arguments, **options)
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--sizes", type=int, nargs="+", default=[10, 100, 1000, 10_000])
    with tempfile.TemporaryDirectory() as folder:
        history(Path(folder), parser.parse_args().sizes)


if __name__ == "__main__":
    main()
