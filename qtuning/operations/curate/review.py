"""The rows of a task that are most worth a person's time."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa

from qtuning.metrics.scores import row_score
from qtuning.operations.curate.arrival import inheriting
from qtuning.operations.curate.picks import pick_next
from qtuning.operations.versions import load_rows
from qtuning.prompts.snapshot import Snapshot
from qtuning.results import ReviewRow
from qtuning.store.revision import Revision
from qtuning.store.schema import Step
from qtuning.tasks.inputs import read_inputs
from qtuning.tasks.kinds import KINDS, prediction
from qtuning.tasks.options import ReadOptions
from qtuning.tasks.outputs import write_rows
from qtuning.tasks.twins import plain_form
from qtuning.training.suspects import suspect_rows
from qtuning.workspace.workspace import Workspace

NEXT_ROWS = 20
"""How many rows to label next are picked, unless a limit says."""

Ranked = list[tuple[float, ReviewRow]]
Warn = Callable[[str], None]


class Review:
    def __init__(self, workspace: Workspace, revision: Revision, task: str, warn: Warn) -> None:
        step = revision.objects.load(revision.task(task).step, Step)
        self.rows = load_rows(revision.objects, step.data)
        self.kind, self.metric = KINDS[step.data.kind], step.scores.metric
        self.training, self.objects = step.training, revision.objects
        self.answerer = workspace.answerer(revision, step.training.snapshot)
        self.warn = warn

    def listed(
        self, pool: Any, options: ReadOptions, limit: int | None, progress: Callable[[int], None] | None
    ) -> list[ReviewRow]:
        """With a pool, its rows come first. A text is listed once, since a correction reaches all of its twins."""
        found = []
        if pool is None and self.rows.unlabelled is not None:
            pool, options = self.rows.unlabelled, ReadOptions()
        if pool is not None:
            batches = read_inputs(pool, inheriting(options, self.rows, ("text", "text_pair")))
            found = pick_next(self.answerer, self.rows, batches, limit or NEXT_ROWS, progress, self.warn)
        if len(found) != limit:
            ranked = sorted([*self.wrong(), *self.suspects()], key=lambda item: -item[0])
            once: dict[tuple[str, str], ReviewRow] = {}
            for _, row in ranked:
                once.setdefault((plain_form(row.text), plain_form(row.text_pair or "")), row)
            found += once.values()
        return found[:limit]

    def wrong(self) -> Ranked:
        """The wrongly answered test rows, ranked by the answer's lead over the label, or by an output's distance."""
        if self.kind.is_plain:
            self.warn("Plain text has no label or target, so no row can be wrong or suspect.")
            return []
        ranked, test = [], self.rows.test
        for row, answer in zip(test.to_pylist(), self.answerer.answer_table(test), strict=True):
            predicted, truth = prediction(answer), row[self.kind.truth]
            if (score := row_score(truth, predicted, self.metric)) < 1:
                shares = answer.get("probabilities")
                doubt = (
                    shares[predicted] - shares.get(truth, 0.0) if shares and isinstance(predicted, str) else 1 - score
                )
                ranked.append((doubt, ReviewRow(**row, predicted=predicted, why="wrong", kind=self.kind.name)))
        return ranked

    def suspects(self) -> Ranked:
        """Training rows to which a head that has not seen them gives another label."""
        if not len(self.rows.train):
            return []
        if not self.kind.has_labels or self.answerer.embed(self.rows.train.slice(0, 1)) is None:
            if not self.kind.is_plain:
                self.warn("A generative model has no head to judge training rows by, so none is listed as suspect.")
            return []
        snapshot = Snapshot.from_bytes(self.objects.get(self.training.snapshot))
        found = suspect_rows(self.answerer.backbone, snapshot, self.rows.train, self.training.settings)
        return [
            (one.margin, ReviewRow(**row, predicted=one.predicted, why="suspect", kind=snapshot.kind))
            for row, one in found
        ]

    def write(self, path: Path, found: Sequence[ReviewRow]) -> None:
        """Writes the rows under the task's own column names, so that `add --append` reads them with no options."""
        own = self.rows.train.schema
        schema = pa.schema([*own, ("predicted", own.field(self.kind.truth).type), ("why", pa.string())])
        write_rows(path, [pa.Table.from_pylist([row.model_dump() for row in found], schema)])
