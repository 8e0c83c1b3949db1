"""One task as a scikit-learn classifier, with no store and no Prefect. It needs `pip install qtuning[sklearn]`."""

from collections.abc import Mapping
from functools import lru_cache
from os import PathLike
from typing import Any, Self

import numpy as np
import pyarrow as pa
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.multiclass import type_of_target
from sklearn.utils.validation import check_is_fitted, column_or_1d

from qtuning.errors import InputError
from qtuning.inference.engine import Engine, answering_engine, torch_engine
from qtuning.inference.responder import checked_texts
from qtuning.models.pins import DEFAULT_MODEL, pin_model
from qtuning.models.presets import new_settings
from qtuning.records import ModelPin
from qtuning.settings import Machine, Settings
from qtuning.settings.keys import changed, split_local
from qtuning.store.encoding import sha256

__all__ = ["QTuningClassifier"]


class QTuningClassifier(ClassifierMixin, BaseEstimator):
    """`X` is texts, or a table with one column of them, or with two for pairs. `settings` are by dotted key.

    Labels that are words teach more than numbers do. Each `fit` starts afresh: only a `Stream` builds on earlier tasks.
    """

    def __init__(self, model: str | PathLike[str] = DEFAULT_MODEL, settings: Mapping[str, Any] | None = None) -> None:
        self.model = model
        self.settings = settings

    def fit(self, X: Any, y: Any) -> Self:
        from qtuning.training.task import Task
        from qtuning.training.train import train

        columns, truth = _columns(X), _labels(y)
        classes, numbers = np.unique(truth, return_inverse=True)
        if len(truth) != len(columns[0]) or len(classes) < 2:
            raise InputError(
                f"There are {len(columns[0])} texts, and {len(truth)} labels of {len(classes)} kinds. "
                "Give one for each text, of two kinds or more."
            )
        shared, local = split_local(self.settings or {})
        pin, machine = pin_model(str(self.model)), changed(Machine(), local)
        settings, names = new_settings(pin, shared), [str(label) for label in classes]
        table = pa.table([*columns, [names[n] for n in numbers]], [*["text", "text_pair"][: len(columns)], "label"])
        backbone = _in_torch(pin, _fixed(settings), machine).backbone
        self.snapshot_ = train(backbone, None, Task("task", "classification", table), settings).snapshot
        self.classes_, self._engine = classes, (pin, _fixed(settings), machine)
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        """[texts, labels], in the order of `classes_`."""
        check_is_fitted(self)
        responder = _answering(*self._engine).load(sha256(self.snapshot_), lambda: self.snapshot_)
        shares = (answer["probabilities"] for answer in responder.answer(*_columns(X)))
        return np.array([[own[str(label)] for label in self.classes_] for own in shares]).reshape(
            -1, len(self.classes_)
        )

    def predict(self, X: Any) -> np.ndarray:
        best = self.predict_proba(X).argmax(axis=1)
        return self.classes_[best]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.string = tags.input_tags.one_d_array = True
        return tags


def _columns(given: Any) -> list[list[str]]:
    rows = given if isinstance(given, str) or hasattr(given, "shape") else list(given)
    if (table := np.asarray(rows, dtype=object)).ndim < 2:
        return [checked_texts(rows, "text")]
    if table.shape[1] not in (1, 2):
        raise InputError(f"X has {table.shape[1]} columns. Give one of texts, or two for pairs.")
    return [checked_texts(column, what) for column, what in zip(table.T, ("text", "second text"), strict=False)]


def _labels(given: Any) -> np.ndarray:
    for place, label in enumerate(column_or_1d(np.asarray(given, dtype=object))):
        if not isinstance(label, str | int | float | np.number | np.bool_) or label != label:
            raise InputError(f"The label at position {place} is {label!r:.60}. Give each text one label.")
    labels = np.array(np.ravel(given).tolist())
    if type_of_target(labels) == "continuous":
        raise InputError("The labels are fractions, and this is a classifier. Give classes.")
    return labels


def _fixed(settings: Settings) -> Settings:
    """Those that decide how the model is loaded, so that classifiers with other rates share it."""
    return Settings(**settings.model_dump(include={"attention", "precision", "encoder"}))


_in_torch = lru_cache(1)(torch_engine)


@lru_cache(1)
def _answering(pin: ModelPin, settings: Settings, machine: Machine) -> Engine[Any]:
    return answering_engine(pin, settings, machine, in_torch=lambda: _in_torch(pin, settings, machine))
