"""How `status` and `rollback` grow with history, and what Prefect, DVC and the store add to an arrival.

python -m benchmarks.speed.store history
python -m benchmarks.speed.store overhead data/support6
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path
from typing import Any
from unittest import mock

from qtuning import Stream
from qtuning.inference.answerer import Answerer
from qtuning.operations.commits import signature
from qtuning.operations.inbox import pending
from qtuning.operations.ingest import outcomes as outcomes_module
from qtuning.operations.ingest.ingestion import Ingestion
from qtuning.operations.ingest.job import Job
from qtuning.settings import Machine
from qtuning.store.folder import Folder
from qtuning.store.schema import Arrival
from qtuning.tasks.reader import read_task
from qtuning.training.queue_use import make_room
from qtuning.training.task import Task
from qtuning.training.train import train, untuned_score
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
                job, last = Job.on(head, item.arrival), item.arrival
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


def overhead(folder: Path, data: Path) -> None:
    """Each arrival's time in one `ingest`, against the same training and scoring in a plain loop."""
    paths = sorted(path for path in data.iterdir() if path.is_dir())
    stream = Stream.init(folder, settings={"queue.size": 3, "evaluation.budget": "all"})
    for path in paths:
        stream.add(path.name, path)
    tasks, ends = [read_task(path) for path in paths], [time.perf_counter()]
    stream.ingest(on_outcome=lambda _: ends.append(time.perf_counter()))
    whole = [end - start for start, end in pairwise(ends)]

    workspace = Workspace.open(folder)
    head = workspace.head()
    backbone, settings, memory, snapshots, bare = workspace.engine(head).backbone, head.state.settings, None, [], []
    for path, task in zip(paths, tasks, strict=True):
        start = time.perf_counter()
        room, _ = make_room(memory, settings)
        trained = train(backbone, room, Task(path.name, task.kind, task.train, task.validation), settings)
        memory = trained.memory
        snapshots.append(trained.snapshot)
        for snapshot, earlier in zip(snapshots, tasks, strict=False):
            Answerer(backbone, snapshot).score(earlier.test)
        untuned_score(backbone, task.kind, task.train, task.test, settings)
        bare.append(time.perf_counter() - start)
    assert head.state.memory and memory == workspace.store.objects.get(head.state.memory), "The two runs differ."
    flow, plain = statistics.fmean(whole[1:]), statistics.fmean(bare[1:])
    print(f"an arrival after the first: {flow:.2f} s in the flow, {plain:.2f} s bare, {flow - plain:+.2f} s added")
    print(f"once a run (imports, the model, Prefect's server): {whole[0] - bare[0]:.1f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("history").add_argument("--sizes", type=int, nargs="+", default=[10, 100, 1000, 10_000])
    commands.add_parser("overhead").add_argument("data", type=Path, help="A folder with one folder for each task.")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if arguments.command == "history":
            history(Path(folder), arguments.sizes)
        else:
            overhead(Path(folder), arguments.data)


if __name__ == "__main__":
    main()
