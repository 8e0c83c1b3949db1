"""The stream that `benchmarks.serving.load` serves. Speed depends on a prompt's shape and not on how well it was
trained, so each task gets no update, and a few rows.
"""

from pathlib import Path

from benchmarks.common.data import Dataset, read_stream
from qtuning import Stream
from qtuning.operations.ingest.ingestion import Ingestion
from qtuning.workspace.workspace import Workspace

QUICK = {"train.steps": 0, "prompt.warm_start": False, "queue.use": "start", "evaluation.budget": 0}


def read_tasks(data: Path) -> list[Dataset]:
    return read_stream(data, "lifelong70", rows_per_class=2, order=0)


def add(folder: Path, task: Dataset, name: str | None = None) -> None:
    sample = task.held_out.take(list(range(0, len(task.held_out), 40)))
    Stream(folder).add(name or task.name, {"train": task.train, "test": sample})


def learn(folder: Path) -> None:
    """What `ingest` does, without Prefect."""
    Ingestion(Workspace.open(folder)).drain()


def build(folder: Path, tasks: list[Dataset]) -> None:
    """Goes on from what the folder already holds."""
    if not folder.exists():
        Stream.init(folder, settings=QUICK | {"device": "cpu"})
    status = Stream(folder).status()
    for task in tasks:
        if task.name not in status.tasks + status.pending:
            add(folder, task)
    learn(folder)
