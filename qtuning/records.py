"""Values that every layer shares. The records are part of the store's format."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, JsonValue
from typing_extensions import TypedDict

TaskKind = Literal["classification", "multilabel", "entities", "generation", "text"]
"""Rows with a `label`, with a list of `labels`, with `entities`, with a `target`, or plain text with none of these."""


class Entity(TypedDict):
    """A labelled span of a text. The offsets count Python's characters, and the end is left out."""

    start: int
    end: int
    label: str


class FoundEntity(Entity):
    text: str
    probability: float
    """That exactly this span is an entity with this label."""


Truth = str | list[str] | list[Entity]
"""A label, a sorted list of labels, a list of entities in order, or a target."""

FamilyName = Literal["encoder", "encoder-decoder", "decoder"]


class Answer(TypedDict, total=False):
    """A plain dict: `label`, `probabilities` and `unsure`; the same with `labels`; `entities`; or `output`.

    Each also has `cut`.
    """

    label: str
    labels: list[str]
    probabilities: dict[str, float]
    unsure: bool | None
    """Whether the text is unlike the task's rows, or the answer misses `unsure.precision`. None if it cannot tell."""
    entities: list[FoundEntity]
    output: str
    cut: bool
    """Whether the text is over the task's length limit, beyond which nothing is read."""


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


class Coverage(Record):
    """The share of the texts that can be answered at a precision, the most confident first."""

    precision: float
    share: float
    low: float
    high: float
    """The shares at which the precision's lower and upper 95% bounds reach it."""


class Scores(Record):
    """How one snapshot did on one set of rows."""

    score: float | None
    """The task's own measure, from 0 to 1, higher is better. None where there is no labelled row to score it on."""
    metric: str
    """What `score` measures."""
    rows: int
    estimated: bool = False
    """Whether the task has no test rows, and these are from cross-validation on its training rows."""
    left_out: int = 0
    """Test rows that do not count, because a training row is their twin."""
    metrics: dict[str, float]
    labels: tuple[str, ...] = ()
    confusion: tuple[tuple[int, ...], ...] = ()
    """Counts by true label, then by answer, both in the order of `labels`. Only format 1 stores it."""
    confusion_cells: tuple[tuple[int, int, int], ...] = ()
    """The same without its zeros: the true label's place, the answer's, and the count."""
    label_counts: tuple[tuple[int, int, int], ...] = ()
    """With several labels a row, by label: the rows that rightly got it, all that got it, and all that have it."""
    unsure_share: float | None = None
    sure_score: float | None = None
    """The score on the rows that were not flagged as unsure."""
    calibration_error: float | None = None
    """How far the best label's probability is from how often it is right, on average over ten bins."""
    coverage: tuple[Coverage, ...] = ()

    @property
    def measured(self) -> float:
        """The score, where it is known to come from rows."""
        assert self.score is not None
        return self.score


class Relabel(Record):
    old: str
    new: str | None
    """None drops the label's rows."""


class RowChanges(Record):
    """What an arrival does to a task's rows."""

    added: int = 0
    corrected: int = 0
    """Rows that get another label or target."""
    dropped: int = 0
    new_labels: tuple[str, ...] = ()
    unlabelled: int = 0
    """Texts that join or leave the pool."""
    names: int = 0
    """Labels whose name or description is given, changed or taken back."""

    @property
    def takes_back(self) -> bool:
        """Whether the old version learned something that no longer holds."""
        return bool(self.corrected or self.dropped)

    def describe(self) -> str:
        """It quotes no label, so it can go into the log."""
        counts = {"rows added": self.added, "corrected": self.corrected, "dropped": self.dropped}
        counts |= {"new labels": len(self.new_labels), "unlabelled texts": self.unlabelled, "label names": self.names}
        return ", ".join(f"{what}: {count:,}" for what, count in counts.items() if count) or "no row changes"


class Edit(Record):
    """How a version was made from an earlier one: by a whole file, an append, a relabel or an erasure."""

    base: int | None
    """The arrival of the version that it was merged onto. None where there was none."""
    relabel: Relabel | None
    changes: RowChanges
    settings: dict[str, JsonValue]
    """The version's own, the inherited ones included."""
    erasure: bool = False
    whole: bool = False
    """Whether the arrival was a whole file."""
    replace: bool = False
    """Whether that file became the task as it was, without the earlier appends and relabels."""

    def describe(self) -> str:
        action = "erased rows from" if self.erasure else "appended to"
        if self.whole:
            action = "replaced" if self.replace else "merged a whole file into"
        if self.relabel:
            old, new = self.relabel.old, self.relabel.new
            action = f"dropped {old!r} from" if new is None else f"relabelled {old!r} as {new!r} in"
        return f"{action} {f'arrival {self.base}' if self.base else 'no version'} ({self.changes.describe()})"


class Forced(Record):
    """Someone's decision, by `retry --force`, to publish a version over the quality gate."""

    by: str
    reason: str | None = None
    objection: str | None = None
    """What the gate held against the version, without any label or row. None until the version has been trained."""


class Eviction(Record):
    """What De-Q did to a full queue."""

    method: str
    rows_before: int
    rows_after: int
    variance_kept: float
    dropped: tuple[str, ...] = ()
    """The sources of the prompts that left. PCA on rows mixes all prompts, so it names none."""


class Influence(Record):
    """How much a task leans on one prompt of the queue."""

    source: str
    """The task that trained this prompt, or a name for rows that De-Q made."""
    weight: float
    """The mean aggregation weight of its rows. It starts at 1."""
    gate: float | None = None


class TriedStart(Record):
    """A prompt that a task might have started from."""

    source: str | None
    """The task that trained it. None for the untrained one."""
    loss: float
    """The mean over some of the task's training rows, before any update."""
    chosen: bool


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
    lineage: tuple[str, ...] = ()
    """That task, then the one that it started from, and so on, as far as the queue knows."""
    tried: tuple[TriedStart, ...] = ()
    drew_on: tuple[str, ...] = ()
    """The earlier tasks whose heads this one's head built on, the most closely followed first."""
    collapsed: bool = False
    """Whether rows with different labels all get the same probabilities."""
    warnings: tuple[str, ...] = ()
