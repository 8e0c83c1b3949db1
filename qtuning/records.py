"""Values that every layer shares. The records are part of the store's format."""

from typing import Literal, TypedDict

from pydantic import BaseModel, ConfigDict

TaskKind = Literal["classification", "generation", "text"]
"""Rows with a `label`, rows with a `target`, or plain text with neither."""

FamilyName = Literal["encoder", "encoder-decoder", "decoder"]


class Answer(TypedDict, total=False):
    """A plain dict: `label` and `probabilities`, or `output`."""

    label: str
    probabilities: dict[str, float]
    output: str


class Record(BaseModel):
    """An immutable value. A field that we do not know is an error, and so is a NaN."""

    # A command uses few of our models, and building them all would slow its start.
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)


class ModelPin(Record):
    """One exact backbone: a Hub id with its commit, or a folder with a hash of its files."""

    id: str
    commit: str
    family: FamilyName
    local: bool = False


class Scores(Record):
    """How one snapshot did on one set of rows."""

    score: float
    """The task's own measure, from 0 to 1, higher is better."""
    metric: str
    """What `score` measures."""
    rows: int
    metrics: dict[str, float]
    labels: tuple[str, ...] = ()
    confusion: tuple[tuple[int, ...], ...] = ()
    """Counts by true label, then by answer, both in the order of `labels`."""


class Eviction(Record):
    """What De-Q did to a full queue."""

    method: str
    rows_before: int
    rows_after: int
    variance_kept: float
    dropped: tuple[str, ...] = ()
    """The sources of the prompts that left whole. PCA mixes all prompts, so it names none."""


class Influence(Record):
    """How much a task leans on one prompt of the queue."""

    source: str
    """The task that trained this prompt, or a name for rows that De-Q made."""
    weight: float
    """The mean aggregation weight of its rows. It starts at 1."""
    gate: float | None = None


class TrainingReport(Record):
    """What happened in the training of one step."""

    steps: int
    """The optimiser's updates."""
    loss: float
    seconds: float
    peak_memory_bytes: int
    trained_parameters: int
    device: str
    threads: int
    influences: tuple[Influence, ...] = ()
    started_from: str | None = None
    """The last task that moved the warm start which this one took, or a name for one that De-Q made."""
    warnings: tuple[str, ...] = ()
