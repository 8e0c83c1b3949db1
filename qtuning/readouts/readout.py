"""The readout for a kind of task on a model. `for_task` makes one to train, and its stored state one to answer."""

import pkgutil
from collections.abc import Iterator
from typing import Any

import pyarrow as pa
from torch import Tensor

from qtuning.learning.metrics import Verdict, score_labels
from qtuning.learning.protocols import Backbone, Example, Prepared, Readout
from qtuning.models.compatibility import check_kind
from qtuning.records import Answer, Scores, TaskKind
from qtuning.settings.method import MethodSettings
from qtuning.settings.recipes import RECIPES

_CHUNK_ROWS = 2048


def new_readout(backbone: Backbone, kind: TaskKind, train: pa.Table, settings: MethodSettings) -> Readout:
    return _class_for(backbone, kind).for_task(backbone, train, settings, RECIPES[settings.recipe])


def load_readout(backbone: Backbone, kind: TaskKind, values: dict[str, Any], tensors: dict[str, Tensor]) -> Readout:
    values = {name: value for name, value in values.items() if name != "kind"}
    found = _class_for(backbone, kind)
    return getattr(found, "stored", found)(backbone, **values, **tensors)


def encoded_chunks(readout: Readout, table: pa.Table) -> Iterator[list[Example]]:
    return (readout.encode(table.slice(start, _CHUNK_ROWS)) for start in range(0, len(table), _CHUNK_ROWS))


def answer_table(backbone: Backbone, readout: Readout, prepared: Prepared, table: pa.Table) -> Iterator[Answer]:
    for examples in encoded_chunks(readout, table):
        yield from backbone.answer([(readout, prepared, example) for example in examples])


def score_labelled(backbone: Backbone, readout: Readout, prepared: Prepared, table: pa.Table) -> Scores:
    answers = answer_table(backbone, readout, prepared, table)
    verdicts = (Verdict(one["label"], one["probabilities"][one["label"]], one["unsure"]) for one in answers)
    return score_labels(table["label"].to_pylist(), verdicts, readout.labels)


def _class_for(backbone: Backbone, kind: TaskKind) -> Any:
    return pkgutil.resolve_name(f"qtuning.readouts.{check_kind(backbone.pin, kind)}")
