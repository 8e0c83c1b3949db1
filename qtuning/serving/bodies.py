"""The JSON of the HTTP API. Fields are added and never changed."""

from typing import Annotated, Any, ClassVar, Literal, NamedTuple

from pydantic import Field, StrictInt, StrictStr

from qtuning.records import Answer, FoundEntity, Record, TaskKind
from qtuning.store.schema import Learned

BODY_BYTES = 2**20
BODY_ITEMS = 1024
BODY_REVISIONS = 16

Rev = Annotated[StrictInt, Field(ge=0, lt=2**63)] | Annotated[StrictStr, Field(max_length=200)]
Id = StrictInt | Annotated[StrictStr, Field(max_length=200)]


class Item(Record):
    task: str | None = Field(None, max_length=200, description="Left out, the server finds the task.")
    text: str
    text_pair: str | None = None
    id: Id | None = Field(None, description="Your own name for the item. Its result has it too.")
    revision: Rev | None = Field(None, description="For this item, in place of the request's.")


class Answered(NamedTuple):
    """An item with its answer, before it becomes a result."""

    item: Item
    version: Learned | None
    """None where routing found no task. The answer is then empty."""
    revision: int
    answer: Answer


class Body(Record):
    """The body of a request, which has a list of `items`."""

    example: ClassVar[dict[str, str]]

    @classmethod
    def whole_schema(cls) -> dict[str, Any]:
        """Its JSON schema with the item's written in place, so that it can stand anywhere in the OpenAPI document."""
        schema = cls.model_json_schema()
        (schema["properties"]["items"]["items"],) = schema.pop("$defs").values()
        return schema | {"examples": [{"items": [cls.example]}]}


class Question(Body):
    example: ClassVar = {"task": "card_issues", "text": "I lost my card"}

    items: list[Item] = Field(min_length=1, max_length=BODY_ITEMS, fail_fast=True)
    revision: Rev | None = Field(
        None, description="A revision number or a tag. Left out, it is the revision that the server follows."
    )


class Correction(Record):
    task: str = Field(max_length=200)
    text: str
    text_pair: str | None = None
    label: str | None = Field(None, description="The right answer, for a task with one label a text.")
    labels: list[str] | None = Field(None, description="For a task with several. It may be empty.")
    entities: list[dict[str, Any]] | None = Field(
        None, description="All of the text's entities, each with start, end and label. Offsets count code points."
    )
    target: str | None = Field(None, description="For a task that writes.")


class Feedback(Body):
    example: ClassVar = {"task": "card_issues", "text": "I lost my card", "label": "lost_card"}

    items: list[Correction] = Field(min_length=1, max_length=BODY_ITEMS, fail_fast=True)


class Accepted(Record):
    accepted: int


class Result(Record):
    task: str | None = Field(
        None, description="Only for an item with no task: the one that was found. Null, with no answer, if none fits."
    )
    id: int | str | None = Field(None, description="The item's. Left out if it has none.")
    revision: int | None = Field(
        None, description="The revision that answered. Left out if it is the reply's, and the item named none."
    )
    cut: bool = Field(False, description="Whether the text is over the length limit, beyond which nothing is read.")


class Labelled(Result):
    label: str
    probabilities: dict[str, float]
    unsure: bool | None = Field(
        description="Whether the text is off topic or the answer misses unsure.precision. Null if it cannot tell."
    )


class Tagged(Result):
    labels: list[str]
    probabilities: dict[str, float] = Field(description="Each on its own: they do not add up to 1.")
    unsure: bool | None


class Marked(Result):
    entities: list[FoundEntity] = Field(description="In order. Offsets count code points, and the end is left out.")


class Written(Result):
    output: str


class Answers(Record):
    revision: int
    results: list[Labelled | Tagged | Marked | Written | Result]
    cut: list[int] = Field([], description="The items, from 0, that pass the length limit. Left out if there are none.")


class ServedTask(Record):
    name: str
    kind: TaskKind
    paired: bool = Field(description="Whether each item needs a text_pair.")
    labels: list[str]
    threshold: float | None = Field(description="With several labels a text, the probability from which one applies.")
    score: float | None = Field(description="On its test rows, when it was learned. Null if it has no labelled row.")
    estimated: bool = Field(False, description="Whether it has no test rows, and `score` is from cross-validation.")
    metric: str
    revision: int = Field(description="The revision that published its snapshot.")


class Tasks(Record):
    revision: int
    tasks: list[ServedTask]
    releases: dict[str, int] = Field({}, description="The tasks that the followed tag has at another revision.")
    feedback: bool = Field(False, description="Whether the server records, and so takes feedback.")


class Health(Record):
    status: Literal["ok", "degraded"]
    store: Literal["ok", "unavailable", "damaged"]
    revision: int
    seconds_since_check: float = Field(description="Since the store last said which revision to serve.")
    stopped: list[str] | None = Field(
        None, description="The tasks that an erasure has stopped. Null for a client that may not list the tasks."
    )


class Readiness(Record):
    ready: bool


class Problem(Record):
    detail: str
