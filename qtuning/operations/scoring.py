"""Scores a snapshot on labelled rows, and the bare model as a reference."""

import pyarrow as pa
import torch

from qtuning.backbones.pinning import resolve_settings
from qtuning.errors import DataError
from qtuning.learning.prompt import Prompt
from qtuning.learning.protocols import Backbone
from qtuning.learning.sampling import Sampler
from qtuning.operations.answering import Answerer
from qtuning.operations.training import seeded
from qtuning.records import Scores, TaskKind
from qtuning.settings.method import MethodSettings

_TRUTH = {"classification": "label", "generation": "target", "text": "text"}


def score(answerer: Answerer, table: pa.Table) -> Scores:
    """A label that training never saw counts as a wrong answer."""
    column = _TRUTH[answerer.kind]
    if column not in table.column_names or not len(table):
        raise DataError(f"There are no rows with a {column} to score this {answerer.kind} task on. Give some.")
    answerer.check_pairing("text_pair" in table.column_names)
    return answerer.readout.score(answerer.prepared, table)


def untuned_score(
    backbone: Backbone, kind: TaskKind, train: pa.Table, test: pa.Table, settings: MethodSettings
) -> float | None:
    """The reference for forward transfer: no prompt at all, and on an encoder a head fitted to `train`."""
    if not len(test):
        return None
    nothing = Prompt(torch.empty(0, backbone.width, device=backbone.device))
    with seeded(settings.seed, backbone.device):
        readout = backbone.new_readout(kind, train, resolve_settings(backbone.pin, settings))
        readout.calibrate(nothing, Sampler(train, readout.encode).pool)
    return readout.score(backbone.prepare(nothing), test).score
