"""Builds answers from probabilities. Nothing here imports torch."""

from collections.abc import Sequence

from qtuning.records import Answer


def label_answer(labels: Sequence[str], probabilities: Sequence[float], unsure: bool | None = None) -> Answer:
    by_label = dict(zip(labels, probabilities, strict=True))
    return {"label": max(by_label, key=by_label.__getitem__), "probabilities": by_label, "unsure": unsure}


def labels_answer(
    labels: Sequence[str], probabilities: Sequence[float], unsure: bool | None, threshold: float
) -> Answer:
    by_label = dict(zip(labels, probabilities, strict=True))
    given = [label for label, share in by_label.items() if share >= threshold]
    return {"labels": given, "probabilities": by_label, "unsure": unsure}
