"""Finds training rows whose labels may be wrong, by cross-validating a head on a trained prompt's features."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from qtuning.models.backbone import Backbone
from qtuning.models.device import device_faults
from qtuning.prompts.snapshot import Snapshot
from qtuning.readouts.protocols import Sample, Suspect
from qtuning.readouts.registry import new_learner
from qtuning.settings.method import MethodSettings
from qtuning.tasks.labels import labels_of
from qtuning.training.task import distinct

JUDGED_TOGETHER = 2048
"""A row is judged by a head that was fitted to at most this many others, so the cost is linear in the rows."""


def suspect_rows(
    backbone: Backbone, snapshot: Snapshot, train: pa.Table, settings: MethodSettings
) -> Iterator[tuple[dict[str, Any], Suspect]]:
    """Each suspect row of `train`. `settings` are those that the snapshot was trained with."""
    rows = distinct(train)
    shuffled = rows.groups.argsort(kind="stable")  # The keys are hashes, so their order is as good as a shuffle.
    with device_faults(backbone.device, blames_task=False):
        prompt = snapshot.prompt.to(backbone.device)
        for part in np.array_split(shuffled, math.ceil(len(shuffled) / JUDGED_TOGETHER)):
            table, groups, weights = rows.table.take(part), rows.groups[part], rows.weights[part]
            if labels_of(table):
                learner = new_learner(backbone, snapshot.kind, table, settings)
                for suspect in learner.suspects(
                    prompt, Sample(learner.encode(table), groups.tolist(), weights.tolist())
                ):
                    yield table.slice(suspect.place, 1).to_pylist()[0], suspect
