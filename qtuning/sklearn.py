"""One task as a scikit-learn classifier, with no store and no Prefect. It needs `pip install qtuning[sklearn]`."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache
from os import PathLike
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.multiclass import type_of_target
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data

from qtuning.errors import InputError
from qtuning.inference.engine import Engine, answering_engine, torch_engine
from qtuning.inference.responder import checked_texts
from qtuning.models.pins import DEFAULT_MODEL, pin_model
from qtuning.models.presets import new_settings
from qtuning.records import ModelPin
from qtuning.settings import Machine, Settings
from qtuning.settings.keys import changed, split_local
from qtuning.store.encoding import sha256
from qtuning.tasks.twins import without_twins

__all__ = ["QTuningClassifier"]

_SETTING_KEYS = {
    "steps": "train.steps",
    "learning_rate": "train.rate",
    "batch_size": "train.batch_size",
    "max_tokens": "train.max_tokens",
    "prompt_length": "prompt.length",
    "device": "device",
    "random_state": "seed",
}
"""The setting that each parameter of the classifier stands for."""


class EstimatorInputError(InputError, ValueError):
    """An `InputError` that is also a `ValueError`, which is what scikit-learn's tools expect of bad input."""


class QTuningClassifier(ClassifierMixin, BaseEstimator):
    """Classifies texts with a prompt on a frozen model.

    `X` is a list of texts, or a table with one column of them, or with two for pairs. `settings` has any setting by its
    dotted key. The other parameters are the main settings: each wins over `settings`, unless it is None.

    `unlabelled` is the label that marks an unlabelled text, and None makes every value a class. By default it is -1, as
    in scikit-learn's semi-supervised estimators, unless -1 may be a point on a scale, as in -1, 0, 1.

    Labels that are words teach more than numbers do. Each `fit` starts afresh: only a `Stream` builds on earlier tasks.
    """

    def __init__(
        self,
        model: str | PathLike[str] = DEFAULT_MODEL,
        settings: Mapping[str, Any] | None = None,
        *,
        steps: int | None = None,
        learning_rate: float | None = None,
        batch_size: int | None = None,
        max_tokens: int | None = None,
        prompt_length: int | None = None,
        device: str | None = None,
        random_state: int | np.random.RandomState | None = None,
        unlabelled: int | str | None = "auto",
    ) -> None:
        self.model = model
        self.settings = settings
        self.steps = steps
        self.learning_rate = learning_rate
        self.batch_size = batch_size
        self.max_tokens = max_tokens
        self.prompt_length = prompt_length
        self.device = device
        self.random_state = random_state
        self.unlabelled = unlabelled

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Only the ratios of the weights count, and a row of weight 0 is left out."""
        from qtuning.training.task import Task
        from qtuning.training.train import train

        self.__dict__.pop("snapshot_", None)  # A fit that fails must not leave the old answers under new column names.
        with _as_value_errors():
            columns = self._checked_columns(X, reset=True)
            truth, known = _labels(y, len(columns[0]), self.unlabelled)
            weights = _weights(sample_weight, truth, known)
            shared, local = split_local(self._changes())
            pin, machine = _pinned(str(self.model)), changed(Machine(), local)
            settings, labels = new_settings(pin, shared), [str(label) for label in truth]
            texts = pa.table(columns, ["text", "text_pair"][: len(columns)])
            table, pool = texts.filter(known).append_column("label", [labels]), texts.filter(~known)
            backbone = _in_torch(pin, _fixed(settings), machine).backbone
            task = Task("task", "classification", table, weights=weights, pool=without_twins(pool, table) or None)
            self.snapshot_ = train(backbone, None, task, settings).snapshot
        self.classes_, self._engine = np.unique(truth), (pin, _fixed(settings), machine)
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        """Probabilities [texts, labels], in the order of `classes_`. A label whose rows all had weight 0 gets 0."""
        check_is_fitted(self, "snapshot_")
        with _as_value_errors():
            columns = self._checked_columns(X, reset=False)
            responder = _answering(*self._engine).load(sha256(self.snapshot_), lambda: self.snapshot_)
            answers = [answer["probabilities"] for answer in responder.answer(*columns)]
        rows = [[answer.get(str(label), 0.0) for label in self.classes_] for answer in answers]
        return np.array(rows).reshape(-1, len(self.classes_))

    def predict(self, X: Any) -> np.ndarray:
        best = self.predict_proba(X).argmax(axis=1)
        return self.classes_[best]

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "snapshot_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.string = tags.input_tags.one_d_array = True
        return tags

    def _changes(self) -> dict[str, Any]:
        """The settings to change, by dotted key."""
        if not isinstance(self.settings, Mapping | None):
            raise InputError(f"settings is {self.settings!r:.60}. Give a dict, such as {{'train.steps': 10}}.")
        changes = dict(self.settings or {})
        changes |= {key: value for name, key in _SETTING_KEYS.items() if (value := getattr(self, name)) is not None}
        if isinstance(self.random_state, np.random.RandomState):
            changes["seed"] = self.random_state.randint(2**31)
        return {key: value.item() if isinstance(value, np.generic) else value for key, value in changes.items()}

    def _checked_columns(self, X: Any, *, reset: bool) -> list[list[str]]:
        """The columns of texts. Their names and number are recorded if `reset`, and else held to those of the fit."""
        columns, named = _columns(X), hasattr(X, "columns")
        # A plain list has no name, and cannot be in the wrong order after a fit on one column.
        if reset or named or (len(columns), self.n_features_in_) != (1, 1):
            table = X if named else np.empty((1, len(columns)))
            validate_data(self, table, reset=reset, skip_check_array=True)
        return columns


@contextmanager
def _as_value_errors() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise EstimatorInputError(str(error)) from error


def _columns(given: Any) -> list[list[str]]:
    as_it_is = isinstance(given, str | Mapping) or hasattr(given, "shape") or not np.iterable(given)
    rows = given if as_it_is else list(given)
    if (table := np.asarray(rows, dtype=object)).ndim < 2:
        return [checked_texts(rows, "text")]
    if table.shape[1] not in (1, 2):
        raise InputError(f"X has {table.shape[1]} columns. Give one of texts, or two for pairs.")
    return [checked_texts(column, what) for column, what in zip(table.T, ("text", "second text"), strict=False)]


def _marker(values: set[Any]) -> int | None:
    """-1 is a class if it has only one other beside it, or another negative one."""
    if values == {-1, 0, 1}:
        raise InputError("Of the labels -1, 0 and 1, is -1 a class? If so, set unlabelled=None. If not, unlabelled=-1.")
    others = values - {-1}
    return None if len(others) < 2 or any(not isinstance(value, str) and value < 0 for value in others) else -1


def _labels(given: Any, texts: int, unlabelled: object) -> tuple[np.ndarray, np.ndarray]:
    """The labels of the texts that have one, and for each text whether it has."""
    values = column_or_1d(np.asarray(given, dtype=object))
    for place, label in enumerate(values):
        if not isinstance(label, str | int | float | np.number | np.bool_) or label != label:
            raise InputError(f"The label at position {place} is {label!r:.60}. Give each text one label.")
    known = values != (_marker({*values}) if unlabelled == "auto" else unlabelled)
    labels = np.array(values[known].tolist())
    if type_of_target(labels) == "continuous":
        raise InputError("The labels are continuous fractions, and this is a classifier. Give classes.")
    if len(values) != texts or len(set(labels)) < 2:
        raise InputError(
            f"There are {texts} texts, and {len(values)} labels of {len(set(labels))} kinds. "
            "Give one for each text, of two kinds or more."
        )
    return labels, known


def _weights(given: Any, labels: np.ndarray, known: np.ndarray) -> list[float] | None:
    """The labelled texts' weights. Training checks their values."""
    if given is None:
        return None
    weights = np.full(len(known), float(given)) if np.ndim(given) == 0 else np.asarray(given, dtype=float)
    if weights.shape != known.shape:
        raise InputError(f"sample_weight has the shape {weights.shape}. Give one for each of the {len(known)} texts.")
    if len(set(labels[weights[known] != 0])) < 2:
        raise InputError("sample_weight is zero for all labels, or for all but one. Give two labels some weight.")
    return weights[known].tolist()


def _pinned(model: str) -> ModelPin:
    """A Hub model is resolved once in a process, so that all folds of a search train on the same commit."""
    return pin_model(model) if Path(model).expanduser().is_dir() else _pinned_on_hub(model)


def _fixed(settings: Settings) -> Settings:
    """Only the settings that decide how the model is loaded, so that classifiers which differ in others share it."""
    return Settings(**settings.model_dump(include={"attention", "precision", "encoder"}))


_pinned_on_hub = lru_cache(pin_model)
_in_torch = lru_cache(1)(torch_engine)


@lru_cache(1)
def _answering(pin: ModelPin, settings: Settings, machine: Machine) -> Engine[Any]:
    return answering_engine(pin, settings, machine, in_torch=lambda: _in_torch(pin, settings, machine))
