"""The stages that turn one arrival into a step: pull, De-Q, train, evaluate. None of them publishes."""

import hashlib
import platform
from collections.abc import Sequence
from functools import cache, partial
from importlib.metadata import version
from pathlib import Path

import pyarrow as pa

from qtuning.errors import DamagedStoreError, DataError
from qtuning.lineage.pull import pull
from qtuning.models.shared_layers import caching_shared_layers
from qtuning.operations.commits import actor
from qtuning.operations.ingest.job import Job, Progress
from qtuning.operations.next_version import base_version, next_version
from qtuning.operations.scoring import rescore, score_version
from qtuning.operations.versions import load_rows, rows_from, store_rows
from qtuning.records import Edit, Eviction, Scores
from qtuning.store.encoding import canonical
from qtuning.store.revision import Revision
from qtuning.store.schema import Arrival, Data, Learned, Step, Training
from qtuning.tasks.data import from_parquet
from qtuning.tasks.labels import labels_of
from qtuning.training.queue_use import make_room
from qtuning.training.task import Task
from qtuning.training.train import METHOD, train, untuned_score
from qtuning.workspace.workspace import Workspace


class Stages:
    """A flow overrides a stage to give it retries, or to run it on another machine."""

    def __init__(self, workspace: Workspace, progress: Progress | None = None, flow_run: str | None = None) -> None:
        self.workspace = workspace
        self.objects = workspace.store.objects
        self.progress = progress
        self.flow_run = flow_run

    def job(self, head: Revision, arrival: Arrival) -> Job | None:
        """The job that learns this arrival, or None if it changes nothing."""
        merged = None if arrival.reference else self.merge(head, arrival)
        return merged and Job.on(head, arrival, merged)

    def merge(self, head: Revision, arrival: Arrival) -> tuple[Data, Edit | None] | None:
        """The stored rows of the task's next version, and how they came from the live one."""
        store = self.workspace.store
        try:
            base = base_version(store, head, arrival.task, replacing=arrival.replace)
            version = next_version(store, head, base, arrival)
        except DamagedStoreError as error:
            raise DataError(str(error)) from error
        if version.unchanged:
            return None
        sizes = {name: len(table) for name, table in version.rows.tables.items()}
        if arrival.data and version.edit is None and sizes == arrival.data.rows and not arrival.keeps_rows:
            return arrival.data, None
        return store_rows(self.objects, version.rows), version.edit

    def learn(self, job: Job) -> Training:
        """The stages that may run on a GPU: pull, De-Q and training."""
        return self.train(job, self.pull(job), *self.make_room(job))

    def pull(self, job: Job) -> dict[str, pa.Table]:
        """Checks the rows, then pulls them. DVC would delete a damaged file, and take a lost one for an outage."""
        try:
            for ref in job.data.splits.values():
                self.objects.current(ref).check(self.workspace.store.backend.read(ref.key))
        except DamagedStoreError as error:
            raise DataError(str(error)) from error
        files = pull(self.workspace.store.url, job.data)
        return {split: from_parquet(data) for split, data in files.items()}

    def make_room(self, job: Job) -> tuple[bytes | None, Eviction | None]:
        return make_room(self.objects.get(job.before) if job.before else None, job.settings)

    def train(self, job: Job, tables: dict[str, pa.Table], memory: bytes | None, eviction: Eviction | None) -> Training:
        trained = train(
            self.workspace.engine(job.revision).backbone,
            memory,
            Task.of(job.task, rows_from(job.data, tables), job.edit),
            job.settings,
            progress=partial(self.progress, job.task) if self.progress else None,
        )
        return Training(
            settings=job.settings,
            model=job.revision.state.model,
            versions=versions(),
            before=job.before,
            eviction=eviction,
            report=trained.report,
            snapshot=self.objects.put(trained.snapshot),
            memory=self.objects.put(trained.memory),
            queue_rows=trained.queue_rows,
        )

    def recheck(self, job: Job, earlier: Sequence[Learned]) -> dict[str, float]:
        return rescore(self.workspace, job.revision, earlier)

    def evaluate(self, job: Job, training: Training, rechecked: dict[str, float]) -> Step:
        """Scores the snapshot as stored, not the tensors that training held."""
        rows = load_rows(self.objects, job.data)
        answerer = self.workspace.answerer(job.revision, training.snapshot)
        with caching_shared_layers():
            scores = score_version(answerer, rows, job.settings)
            has_baseline = training.report.influences and len(rows.scored) and labels_of(rows.train) == rows.labels
            baseline = answerer.backbone, job.data.kind, rows.train, rows.scored, job.settings
            untuned = untuned_score(*baseline) if has_baseline else None
        return Step(
            parent=job.parent,
            position=job.position,
            task=job.task,
            arrival=job.arrival.number,
            arrival_hash=job.arrival.hash,
            added_by=job.arrival.actor,
            started_by=actor(),
            flow_run=self.flow_run,
            origin=job.arrival.origin,
            data=job.data,
            training=training,
            scores=scores,
            metrics=self.objects.put(metrics_file(scores)),
            untuned_score=untuned,
            rechecked=rechecked,
            edit=job.edit,
        )


def metrics_file(scores: Scores) -> bytes:
    return canonical({"score": scores.score, "rows": scores.rows, **scores.metrics})


@cache
def versions() -> dict[str, str]:
    """The versions of the code that trains. `source` hashes our modules, to tell two builds of one version apart."""
    package = Path(__file__).parents[2]
    source = hashlib.sha256()
    for path in sorted(package.rglob("*.py")):
        name = path.relative_to(package).as_posix()
        if not name.startswith("flows/"):  # A link in a checkout and a folder in a wheel.
            source.update(name.encode() + hashlib.sha256(path.read_bytes()).digest())
    libraries = {name: version(name) for name in ("qtuning", "torch", "transformers", "tokenizers", "pyarrow")}
    return {**libraries, "method": str(METHOD), "python": platform.python_version(), "source": source.hexdigest()}
