"""The store's records. A released field never changes its meaning, and a later one defaults to what its lack meant."""

from datetime import datetime
from typing import Literal

from pydantic import Field, JsonValue

from qtuning.records import Edit, Eviction, Forced, ModelPin, Record, Relabel, Scores, TaskKind, TrainingReport
from qtuning.settings.keys import StoredSettings
from qtuning.store.encoding import FORMAT
from qtuning.store.ledger import Chunks
from qtuning.store.objects import Ref

EntryKind = Literal[
    "init", "learn", "hold", "skip", "config", "tag", "rollback", "forget", "retry", "discard", "retire", "erase"
]


REBUILT = "rebuilt:"
"""The start of the fingerprint of an arrival that `rebuild` brought from another stream."""


class Sealed(Record):
    """A file that vouches for itself: `hash` is the SHA-256 of the file with that field empty."""

    format: int = FORMAT
    hash: str = ""


class Numbered(Sealed):
    number: int
    parent: str | None
    """The hash of the record before."""
    operation: str
    """Random, so that a writer can tell its own record from a rival's."""
    time: datetime
    actor: str
    stands_for: str | None = None
    """The hash of an erased record whose place in the chain this one takes. The log vouches for it."""


class Entry(Numbered):
    """One revision."""

    kind: EntryKind
    state: Ref
    task: str | None = None
    summary: str = Field(max_length=500)
    reason: str | None = None
    restores: int | None = None
    """The revision that a rollback went back to."""
    new_steps: int = 0
    """How many steps this entry published: the state's tip, and that many less one of its ancestors."""
    flow_run: str | None = None


class Origin(Record):
    location: str
    revision: str | None = None
    """A git or Hub commit, or the version of an S3 object."""
    fingerprint: str | None = None
    """What a watched source compares, to know that this file has not changed."""


class Data(Record):
    """A task's rows, as one Parquet object for each split."""

    kind: TaskKind
    train: Ref
    validation: Ref
    test: Ref
    rows: dict[str, int]
    columns: dict[str, str]
    skipped: int
    turned_off: tuple[str, ...] = ()
    """The roles that the user said no column has."""
    label_separator: str | None = None
    encoding: str | None = None
    """Of its files, if the user named one."""
    unlabelled: Ref | None = None
    names: Ref | None = None
    """The labels that were given by name, with their descriptions."""
    own_test: bool = True
    """Whether the user gave the test split."""
    filling: bool = False
    """Whether the task began too small for a test split, so that some of its new rows go there."""

    @property
    def splits(self) -> dict[str, Ref]:
        """Every table, the pool and the names included if there are any."""
        names = ("train", "validation", "test", "unlabelled", "names")
        return {name: ref for name in names if (ref := getattr(self, name))}


class Carried(Record):
    """What a rebuilt task brings of its history, so that its next whole file keeps the old stream's edits."""

    file: int | None
    """The arrival, in this stream, that holds the task's last whole file."""
    relabel: tuple[Relabel, ...]


class Arrival(Numbered):
    task: str
    digest: str
    """Of the rows and the settings."""
    origin: Origin
    settings: dict[str, JsonValue] = Field(default_factory=dict)
    data: Data | None = None
    error: str | None = None
    """Why a watched file gave no data. Such an arrival is held when its turn comes."""
    append: bool = False
    """If so, `data` holds only its own rows. They are merged onto the version that is live when it is learned."""
    relabel: Relabel | None = None
    reason: str | None = None
    replace: bool = False
    """Whether the task becomes exactly these rows, even if that loses rows, labels or earlier edits."""
    erased: int = 0
    """How many of the source's rows were left out because they had been erased."""
    keeps_rows: bool = False
    """Whether it gives only names or a pool, in place of the task's, and leaves the labelled rows as they are."""
    carried: Carried | None = None
    reference: bool = False
    """Whether it is only there to be the `file` of a later arrival's `carried`. It is never learned."""

    @property
    def is_edit(self) -> bool:
        return self.append or self.keeps_rows or self.relabel is not None

    @property
    def is_rebuilt(self) -> bool:
        return (self.origin.fingerprint or "").startswith(REBUILT)

    @property
    def is_watched(self) -> bool:
        return self.origin.fingerprint is not None and not self.is_rebuilt


class Training(Record):
    """What a step's training made, and all that it depended on besides its data."""

    settings: StoredSettings
    model: ModelPin
    versions: dict[str, str]
    before: Ref | None
    """The queue and prefix that it started from, before De-Q."""
    eviction: Eviction | None
    report: TrainingReport
    snapshot: Ref
    memory: Ref
    queue_rows: int


class Step(Record):
    """One arrival's training and evaluation."""

    parent: Ref | None
    position: int
    """1 for a step with no parent."""
    task: str
    arrival: int
    arrival_hash: str
    added_by: str
    started_by: str
    flow_run: str | None
    origin: Origin
    data: Data
    training: Training
    scores: Scores
    metrics: Ref
    """The scores as DVC's metrics file."""
    untuned_score: float | None
    rechecked: dict[str, float]
    """The earlier tasks that were run again."""
    edit: Edit | None = None
    """With one, `data` is the merged rows."""
    relearns: Ref | None = None
    """In a step that an erasure trained, the step whose place it takes."""
    forced: Forced | None = None


class Learned(Record):
    """An arrival that the stream has learned."""

    task: str
    arrival: int
    revision: int
    step: Ref
    snapshot: Ref
    test: Ref
    test_rows: int
    score: float | None
    estimated: bool = False
    untuned_score: float | None
    commonest_score: float | None = None
    """The accuracy of always naming the commonest label of the test rows."""


class Check(Record):
    """A task's latest score, and the revision at which its snapshot was run to get it."""

    score: float | None
    revision: int


class Waiting(Record):
    """An arrival that is out of line: held, waiting for another try, or discarded."""

    task: str
    arrival: int
    reason: str
    forced: Forced | None = None


class Latest(Record):
    """The last arrival of a name that was learned, held or discarded."""

    arrival: int


class Retired(Record):
    revision: int
    unasked: bool = False
    """Whether an erasure of some rows left too few to learn from, and nobody has retired the task since."""


class Tag(Record):
    revision: int
    tasks: dict[str, int] = Field(default_factory=dict)
    """The tasks that were released alone, each with the revision that it has in place of `revision`."""

    def revision_of(self, task: str) -> int:
        return self.tasks.get(task, self.revision)


class Exclusion(Record):
    """The rows that one erasure took, which no later arrival may bring back."""

    task: str | None
    """None where the erasure covered every task."""
    whole_task: bool
    """Whether it erased all of the task's rows. `add --replace` lifts such an exclusion, and nothing lifts another."""
    salt: str
    fingerprints: tuple[str, ...]
    """A salted 64-bit hash for each row."""


class Knowledge(Record):
    """The part of the state that a rollback restores."""

    settings: StoredSettings
    chosen: dict[str, JsonValue] | None = None
    """The settings that someone asked for, even at their default. None in a stream from before this was kept."""
    tip: Ref | None = None
    """The step that made the queue and the prefix."""
    position: int = 0
    memory: Ref | None = None
    queue_rows: int = 0
    learned: Chunks = ()
    """By arrival number, replaced versions included."""
    tasks: Chunks = ()
    """By name, the version that answers."""
    checks: Chunks = ()
    retired: Chunks = ()
    """By name, the tasks that were switched off and have not been learned since."""


class State(Knowledge):
    model: ModelPin
    cursor: int = 0
    """The last arrival that was learned or held."""
    latest: Chunks = ()
    held: Chunks = ()
    retrying: Chunks = ()
    discarded: Chunks = ()
    """Arrivals that were discarded, or held by `forget`, before the cursor reached them."""
    tags: Chunks = ()
    erased: Chunks = ()
    """By key. No rollback restores it."""
    relearned: Chunks = ()
    """By the SHA-256 of a tagged step whose rows were erased, the version that tags answer from in its place."""
    excluded: Chunks = ()
    """An `Exclusion` for each erasure. No rollback restores it."""
    rebuilt_from: str | None = None
    """The hash of the first entry of the stream that this one was rebuilt from."""
