"""Finds the learner and the readout for a kind of task on a model. `tasks/kinds/` names them."""

import pkgutil
from typing import Any

import pyarrow as pa
from torch import Tensor

from qtuning.models.backbone import Backbone
from qtuning.models.compatibility import check_kind
from qtuning.readouts.protocols import Learner, Readout
from qtuning.records import TaskKind
from qtuning.settings.method import MethodSettings


def new_learner(backbone: Backbone, kind: TaskKind, train: pa.Table, settings: MethodSettings) -> Learner:
    return _learner_class(backbone, kind)(backbone, train, settings)


def load_readout(backbone: Backbone, kind: TaskKind, values: dict[str, Any], tensors: dict[str, Tensor]) -> Readout:
    values = {name: value for name, value in values.items() if name != "kind"}
    return _learner_class(backbone, kind).load(backbone, values, tensors)


def _learner_class(backbone: Backbone, kind: TaskKind) -> Any:
    return pkgutil.resolve_name(f"qtuning.readouts.{check_kind(backbone.pin, kind)}")
