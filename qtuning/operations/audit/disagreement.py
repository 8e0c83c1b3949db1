"""Runs two versions of a task on a user's rows, and lists those on which they disagree."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pyarrow as pa

from qtuning.inference.responder import Responder
from qtuning.operations.audit.fresh_rows import has_truths, text_batches, texts_of
from qtuning.operations.comparison import VersionPair
from qtuning.operations.curate.arrival import inheriting
from qtuning.results import ChangedAnswer, Disagreement
from qtuning.tasks.additions import read_additions
from qtuning.tasks.data import TaskData
from qtuning.tasks.kinds import KINDS
from qtuning.tasks.options import ReadOptions
from qtuning.tasks.outputs import write_rows
from qtuning.tasks.spelling import labels_in_use, respelled
from qtuning.tasks.twins import fingerprints


def disagreement(pair: VersionPair, sides: Sequence[Responder], source: Any, options: ReadOptions) -> Disagreement:
    """`sides` are the earlier and the later version. A label that was only renamed is no disagreement."""
    own, kind = pair.after.rows, pair.kind
    labelled = _labelled(own, source, options)
    truths = {} if labelled is None else {_texts(row): row[kind.truth] for row in labelled.to_pylist()}
    rows, differing, listed = 0, 0, dict[int, ChangedAnswer]()
    for table in text_batches(own, source, options):
        rows += len(table)
        answers = (map(kind.prediction, side.answer(*texts_of(table))) for side in sides)
        for key, row, old, new in zip(fingerprints(table).tolist(), table.to_pylist(), *answers, strict=True):
            if pair.as_now(old) != new:
                differing += 1
                given = {kind.truth: truths[_texts(row)]} if _texts(row) in truths else {}
                listed.setdefault(key, ChangedAnswer(**row, **given, before=old, after=new, kind=kind.name))
    return Disagreement(
        rows=rows,
        differing=differing,
        share=differing / rows if rows else 0.0,
        listed=[*listed.values()],
        compared=None if labelled is None else pair.compare(pair.unseen(labelled)),
    )


def write_disagreement(path: Path, own: TaskData, found: Disagreement) -> None:
    """With the task's own columns, so that `add --append` reads it once it has been labelled."""
    kind, schema = KINDS[own.kind], pa.schema([*own.train.schema, ("before", pa.string()), ("after", pa.string())])
    rows = [
        row.model_dump() | {"before": kind.worded(row.before, row.text), "after": kind.worded(row.after, row.text)}
        for row in found.listed
    ]
    write_rows(path, [pa.Table.from_pylist(rows, schema)])


def _labelled(own: TaskData, source: Any, options: ReadOptions) -> pa.Table | None:
    """Those of the rows that have a label or a target, if any has."""
    if KINDS[own.kind].is_plain or not has_truths(own, source, options):
        return None
    rows, _ = read_additions(source, replace(inheriting(options, own), appending=True), own)
    rows = respelled(rows, labels_in_use(own))
    return rows.test if len(rows.test) else pa.concat_tables(rows.splits.values())


def _texts(row: dict[str, Any]) -> tuple[str, str | None]:
    return row["text"], row.get("text_pair")
