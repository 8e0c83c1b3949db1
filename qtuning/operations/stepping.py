"""The stages that turn one arrival into a step: pull, De-Q, train, evaluate. None of them publishes."""

from collections.abc import Sequence
from functools import partial

import pyarrow as pa

from qtuning.errors import DamagedStoreError, DataError, StoreUnavailableError
from qtuning.lineage.pulling import pull
from qtuning.operations.committing import actor
from qtuning.operations.evaluating import rescore
from qtuning.operations.jobs import Job, Progress
from qtuning.operations.scoring import untuned_score
from qtuning.operations.training import make_room, train
from qtuning.operations.versions import versions
from qtuning.operations.workspace import Workspace
from qtuning.records import Eviction, Scores
from qtuning.store.encoding import canonical
from qtuning.store.schema import Learned, Step, Training
from qtuning.tasks.parquet import from_parquet


class Stages:
    """A flow overrides a stage to give it retries, or to run it on another machine."""

    def __init__(self, workspace: Workspace, progress: Progress | None = None, flow_run: str | None = None) -> None:
        self.workspace = workspace
        self.objects = workspace.store.objects
        self.progress = progress
        self.flow_run = flow_run

    def learn(self, job: Job) -> Training:
        """All that wants a GPU."""
        return self.train(job, self.pull(job), *self.make_room(job))

    def pull(self, job: Job) -> dict[str, pa.Table]:
        try:
            files = pull(self.workspace.store.url, job.data)
        except StoreUnavailableError as failure:
            # DVC reports a missing object and an unreachable store alike. The store itself can tell them apart.
            try:
                for ref in job.data.splits.values():
                    ref.check(self.workspace.store.backend.read(ref.key))
            except DamagedStoreError as error:
                raise DataError(str(error)) from failure
            raise
        return {split: from_parquet(data) for split, data in files.items()}

    def make_room(self, job: Job) -> tuple[bytes | None, Eviction | None]:
        return make_room(self.objects.get(job.before) if job.before else None, job.settings)

    def train(self, job: Job, tables: dict[str, pa.Table], memory: bytes | None, eviction: Eviction | None) -> Training:
        trained = train(
            self.workspace.backbone(job.revision),
            memory,
            job.task,
            job.data.kind,
            tables["train"],
            tables["validation"],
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
        return {task.task: rescore(self.workspace, job.revision, task.snapshot, task.test).score for task in earlier}

    def evaluate(self, job: Job, training: Training, rechecked: dict[str, float]) -> Step:
        """Scores the snapshot as stored, not the tensors that training held."""
        rows, test = (from_parquet(self.objects.get(ref)) for ref in (job.data.train, job.data.test))
        scores = rescore(self.workspace, job.revision, training.snapshot, test)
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
            untuned_score=untuned_score(self.workspace.backbone(job.revision), job.data.kind, rows, test, job.settings),
            rechecked=rechecked,
        )


def metrics_file(scores: Scores) -> bytes:
    return canonical({"score": scores.score, "rows": scores.rows, **scores.metrics})
