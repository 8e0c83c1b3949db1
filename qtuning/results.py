"""What the Python API returns. A command's `--json` is the same value, so fields are added and never changed."""

from datetime import datetime
from typing import Any, Literal

from qtuning.records import (
    Answer,
    Edit,
    Entity,
    Eviction,
    Forced,
    ModelPin,
    Record,
    RowChanges,
    Scores,
    TaskKind,
    TrainingReport,
    Truth,
)


class RoutedAnswer(Answer):
    """An answer with the task that routing found. Where none fits, it has nothing but a `task` of None."""

    task: str | None


class QueueStatus(Record):
    rows: int
    capacity: int | None
    """The most prompt tokens that the queue holds. None where nothing is ever evicted."""
    digest: str
    """A hash of the queue and the prefix."""


class Status(Record):
    revision: int
    hash: str
    store: str
    model: ModelPin
    queue: QueueStatus
    tasks: list[str]
    pending: list[str]
    held: list[str]
    held_reasons: dict[str, str]
    tags: dict[str, int]
    retired: list[str] = []
    releases: dict[str, dict[str, int]] = {}
    """By tag, the tasks that were released alone, each with the revision that it has in place of the tag's."""
    needs_attention: dict[str, str] = {}
    """The tasks that do no better than their commonest label or than no prompt, each with its figures."""


class Added(Record):
    task: str
    arrival: int
    queued: bool
    """Whether it was put in the inbox. False where it would change nothing, and in a dry run."""
    rows: dict[str, int]
    """The rows of each split of the whole version, as it will be if all that waits is learned."""
    changes: RowChanges | None = None
    """What changes against the version that it builds on. None for a task's first whole file."""
    erased: int = 0
    """Rows that were left out because they had been erased."""
    unlabelled: int = 0
    """Rows that an append skipped, because they have no label or target."""
    warnings: tuple[str, ...] = ()


class LoggedScore(Record):
    score: float | None
    """None for a task with no labelled row to score it on."""
    carried: bool
    """True where the snapshot was not run again at this revision."""
    estimated: bool = False
    """Whether the task has no test rows, and the score is from cross-validation."""

    def __str__(self) -> str:
        return "no score" if self.score is None else f"{self.score:.3f}{' (estimated)' if self.estimated else ''}"


class Outcome(Record):
    """What became of one arrival."""

    task: str
    arrival: int
    revision: int
    kind: Literal["learn", "hold", "skip"]
    """`skip` is an arrival that changed no row."""
    reason: str | None = None
    scores: dict[str, LoggedScore]
    macro_f1: float | None = None
    """The task's macro-F1, given only where its labels are so uneven that its score could hide a rare one."""
    left_out: int = 0
    """Test rows of this task that do not count in its score, because a training row is their twin."""
    forced: Forced | None = None
    eviction: Eviction | None = None
    warnings: tuple[str, ...] = ()


class LabelScore(Record):
    precision: float | None
    """None where no row was given this label."""
    recall: float | None
    rows: int


class Confusion(Record):
    label: str
    predicted: str
    rows: int


class Breakdown(Record):
    """A task's scores by label. Both fields are empty for a task without labels."""

    by_label: dict[str, LabelScore]
    confusions: list[Confusion]
    """The commonest mistakes, the most frequent first."""


class AnswerProfile(Record):
    """What a task answers on some rows, whatever their truth."""

    rows: int
    label_shares: dict[str, float]
    """The share of the rows that got each label."""
    confidence: float | None
    """The mean probability of the answer. None for a task without labels."""
    unsure_share: float | None


class Drift(AnswerProfile):
    """Unlabelled rows against those that the task had when it was learned."""

    drifted: bool
    """Whether they differ by more than chance. For rows that have not drifted, it is true under 5% of the time."""
    changed: list[str]
    """The tests that found drift, among `texts`, `label_shares`, `confidence` and `unsure_share`."""
    p_values: dict[str, float]
    """The p-value of each test that could be run."""
    expected: AnswerProfile | None
    """The same figures on the task's test rows. None if it has none."""


class TaskEvaluation(Scores, Breakdown):
    drift: Drift | None = None
    """Only on rows without labels."""
    learned_score: float | None
    """The score on its own test rows, when it was learned."""
    alone_score: float | None = None
    """The score on the same rows when it is trained with no earlier task. Only with `transfer`."""
    int8_score: float | None = None
    """The score on the same rows with rounded weights. Only under `engine=onnx-int8`."""


class Evaluation(Record):
    revision: int
    average: float | None
    backward_transfer: float | None
    """None on fresh rows, where a change is drift and not forgetting."""
    forward_transfer: float | None
    stream_gain: float | None = None
    """The mean of a task's score less its `alone_score`."""
    tasks: dict[str, TaskEvaluation]
    warnings: tuple[str, ...] = ()


class LogEntry(Record):
    revision: int
    kind: str
    task: str | None
    time: datetime
    actor: str
    summary: str
    reason: str | None
    restores: int | None
    flow_run: str | None
    hash: str
    tags: list[str]
    releases: dict[str, list[str]] = {}
    """By tag, the tasks that were released alone at this revision."""
    scores: dict[str, LoggedScore] | None = None
    """One row of the score matrix, where asked for."""
    average: float | None = None


class Provenance(Breakdown):
    """All that made one prompt."""

    step: str
    """The step's name in the DVC view."""
    parent: str | None
    task: str
    kind: TaskKind
    arrival: int
    added_by: str
    started_by: str
    flow_run: str | None
    origin: str
    origin_revision: str | None
    data: dict[str, str]
    """The SHA-256 of each split."""
    rows: dict[str, int]
    skipped: int
    edit: Edit | None
    forced: Forced | None = None
    settings: dict[str, Any]
    model: ModelPin
    versions: dict[str, str]
    eviction: Eviction | None
    training: TrainingReport
    lineage_arrivals: list[int] = []
    """The arrival that made each version in `training.lineage`."""
    snapshot: str
    stored_bytes: int
    scores: Scores
    untuned_score: float | None


class Shown(LogEntry):
    settings: dict[str, Any]
    queue: QueueStatus
    steps: list[Provenance]
    """The steps that this revision published, or the one that answers for the task that was asked about."""
    task_revisions: dict[str, int] = {}
    """Under a tag, the tasks that come from other revisions. `steps` are then those of the tasks that differ."""


class Movement(Record):
    rows: tuple[int, int]
    distance: float
    """|after - before| / max(|after|, |before|) in the Frobenius norm. A row that one side lacks is zero there."""


class ChangedAnswer(Record):
    text: str
    text_pair: str | None = None
    label: str | None = None
    labels: list[str] | None = None
    entities: list[Entity] | None = None
    target: str | None = None
    before: Truth
    after: Truth
    kind: TaskKind


class Comparison(Record):
    """Two versions of a task on the same rows, none of which either trained on."""

    rows: int
    metric: str
    before: float | None
    after: float | None
    """The two versions' scores. None where there are no such rows."""
    fixed: list[ChangedAnswer] = []
    broken: list[ChangedAnswer] = []
    conclusive: bool = False
    """Whether chance would give so uneven a count of fixed and broken rows less than one time in twenty."""

    @property
    def is_worse(self) -> bool:
        """Whether the later version is conclusively worse."""
        is_lower = self.before is not None and self.after is not None and self.after < self.before
        return self.conclusive and is_lower and len(self.fixed) <= len(self.broken)


class Disagreement(Record):
    """Two versions of a task on the rows that someone gave."""

    rows: int
    differing: int
    share: float
    listed: list[ChangedAnswer]
    """The rows on which they differ, each text once."""
    compared: Comparison | None = None
    """Both versions' scores on those of the rows that have a label or a target."""


class Difference(Record):
    revisions: tuple[int, int]
    added: list[str]
    removed: list[str]
    changed: list[str]
    """Tasks that answer from another snapshot."""
    scores: dict[str, tuple[float | None, float | None]]
    settings: dict[str, tuple[Any, Any]]
    queue: Movement
    prefix: Movement
    compared: dict[str, Comparison] = {}
    """Each changed task's versions on the same rows. Their logged `scores` are from different rows."""
    disagreements: dict[str, Disagreement] = {}
    """Each changed task's versions on the rows that were given, if any were."""
    warnings: tuple[str, ...] = ()


class ReviewRow(Record):
    text: str
    text_pair: str | None = None
    label: str | None = None
    labels: list[str] | None = None
    entities: list[Entity] | None = None
    target: str | None = None
    """These fields hold the row's truth as the task has it. All are None on a row that is yet to be labelled."""
    predicted: Truth | None
    why: Literal["wrong", "suspect", "next"]
    kind: TaskKind


class Change(Record):
    """What a command that alters the stream did, or would do."""

    kind: str
    revision: int | None = None
    """None until it is published, and where there is nothing to change."""
    summary: str
    removed: list[str] = []
    """Tasks that stop answering."""
    restored: list[str] = []
    """Tasks that answer from a snapshot of the past."""
    relearned: list[str] = []
    scores: dict[str, tuple[float | None, float | None]] = {}
    """The score before and after of each task that was learned again, once the change is published."""
    held: list[str] = []
    relearned_by_tag: dict[str, list[str]] = {}
    """By tag, the tasks whose tagged version an erasure learns again."""
    removed_by_tag: dict[str, list[str]] = {}
    """By tag, the tasks that an erasure leaves too little of."""
    releases: dict[str, dict[str, tuple[int, int]]] = {}
    """By tag and task, the releases that a rollback undoes: the task's revision before, and after."""
    rows: int = 0
    """How many rows an erasure deletes. A row counts once for a task, however many versions hold it."""
    rows_by_task: dict[str, int] = {}
    objects: int = 0
    """The files of the store that it deletes."""
    recorded: int = 0
    """The texts and corrections that it deletes from servers' recordings."""
    settings: dict[str, tuple[Any, Any]] = {}
    warnings: tuple[str, ...] = ()


class Damage(Record):
    key: str
    problem: str
    tasks: list[str] = []
    """The tasks that depend on it."""


class Replay(Record):
    step: str
    task: str
    identical: bool
    logged_score: float | None
    score: float | None
    differences: list[str]
    """Versions and devices that differ from the logged ones."""


class Verification(Record):
    ok: bool
    revision: int
    hash: str | None
    objects: int
    damaged: list[Damage]
    erased: int = 0
    """Files that are gone on purpose, and are no damage."""
    repaired: list[str] = []
    replays: list[Replay] = []
    warnings: tuple[str, ...] = ()


class Reported(Record):
    path: str
    revision: int


class Exported(Record):
    task: str
    revision: int
    folder: str
    files: list[str]
    not_peft: str | None
    """Why PEFT cannot compute the same function. None where the folder is a PEFT adapter too."""


class RebuiltTask(Record):
    """A task's score in the old stream and in the new one, on the same test rows."""

    before: float | None
    after: float | None
    """None while it is held, and in a dry run if it has yet to be learned."""
    changed: bool
    """Whether this run brought it over."""
    held_because: str | None = None


class Rebuilt(Record):
    folder: str
    model: ModelPin
    revision: int
    """The old stream's revision that was brought over."""
    tasks: dict[str, RebuiltTask]
    retired: list[str] = []
    """Tasks that were brought over before, and no longer answer in the old stream."""
    warnings: tuple[str, ...] = ()
