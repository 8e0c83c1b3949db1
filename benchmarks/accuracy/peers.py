"""Frozen embeddings, LoRA and SetFit, for one label a row or several, on the same model and with its text prefix."""

import tempfile
from collections.abc import Callable
from functools import partial

import numpy as np
import pyarrow as pa
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import KFold

from benchmarks.accuracy.adapters import Embedder
from qtuning.metrics.scores import Verdict, score_label_lists, score_labels
from qtuning.models.backbone import Backbone
from qtuning.records import Scores
from qtuning.settings import Settings
from qtuning.settings.keys import changed
from qtuning.tasks.labels import labels_of
from qtuning.training.hyperparameters import updates_for

INVERSE_PENALTIES = (3, 30, 300, 3000)

Embed = Callable[[pa.Table], np.ndarray]
Scorer = Callable[[pa.Table], Scores]


def learn_peer(name: str, backbone: Backbone, settings: Settings, train: pa.Table) -> Scorer:
    """`name` is `frozen`, or `lora` or `setfit` with `@RATE` and perhaps `xN`, for N times our updates.

    All get a balanced logistic head, whose penalty is chosen in three folds of the training rows.
    """
    peer, _, effort = name.partition("@")
    rate, _, times = effort.partition("x")
    updates = int(times or 1) * updates_for(backbone, settings, len(train))
    embed = PEERS[peer](backbone, changed(settings, {"train.steps": updates}), train, float(rate or 0))
    features = embed(train)

    def crossed(inverse_penalty: float) -> float:
        folds = KFold(3, shuffle=True, random_state=0).split(features)
        return sum(
            _head(features[a], train.take(a), inverse_penalty)(features[b], train.take(b)).score for a, b in folds
        )

    head = _head(features, train, max(INVERSE_PENALTIES, key=crossed))
    return lambda table: head(embed(table), table)


def _head(features: np.ndarray, train: pa.Table, inverse_penalty: float) -> Callable[[np.ndarray, pa.Table], Scores]:
    labels = labels_of(train)

    def fitted(truth: list) -> LogisticRegression:
        return LogisticRegression(C=inverse_penalty, class_weight="balanced", max_iter=1000).fit(features, truth)

    if "label" in train.column_names:
        one = fitted(train["label"].to_pylist())
        return lambda asked, table: score_labels(
            table["label"].to_pylist(), map(Verdict, one.predict(asked).tolist()), labels
        )
    lists = train["labels"].to_pylist()
    each = {label: fitted([label in own for own in lists]) for label in labels}

    def scores(asked: np.ndarray, table: pa.Table) -> Scores:
        given = np.stack([head.predict(asked) for head in each.values()], axis=1)
        answers = [np.array(labels)[row].tolist() for row in given]
        return score_label_lists(table["labels"].to_pylist(), answers, [None] * len(table), labels)

    return scores


def _texts(table: pa.Table, settings: Settings) -> list[str]:
    return [settings.encoder.text_prefix + text for text in table["text"].to_pylist()]


def _adapted(adapter: str | None, backbone: Backbone, settings: Settings, train: pa.Table, rate: float) -> Embed:
    embedder = Embedder(backbone, settings, adapter, rate)
    if adapter:
        embedder.tune(train)
    return lambda table: embedder.embed(embedder.encode(table))


def _setfit(backbone: Backbone, settings: Settings, train: pa.Table, rate: float) -> Embed:
    """Each update is of 16 pairs, so of twice our texts."""
    import setfit

    labels, several = labels_of(train), "labels" in train.column_names
    strategy = "one-vs-rest" if several else None
    model = setfit.SetFitModel.from_pretrained(
        backbone.pin.id, device=str(backbone.device), multi_target_strategy=strategy
    )
    model.model_body.max_seq_length = settings.train.max_tokens
    truths = train.column(train.num_columns - 1).to_pylist()
    numbers = [[int(label in own) for label in labels] if several else labels.index(own) for own in truths]
    with tempfile.TemporaryDirectory() as folder:
        arguments = setfit.TrainingArguments(
            output_dir=folder,
            batch_size=settings.train.batch_size,
            max_steps=updates_for(backbone, settings, len(train)),
            body_learning_rate=rate,
            save_strategy="no",
            report_to="none",
            show_progress_bar=False,
        )
        setfit.Trainer(model=model, args=arguments).train_embeddings(_texts(train, settings), numbers, args=arguments)
    return lambda table: model.model_body.encode(_texts(table, settings), normalize_embeddings=True)


PEERS = {"frozen": partial(_adapted, None), "lora": partial(_adapted, "lora"), "setfit": _setfit}
