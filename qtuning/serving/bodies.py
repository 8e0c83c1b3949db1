"""The JSON of the HTTP API. Fields are added and never changed."""

from typing import Annotated, Any, Literal

from pydantic import Field, StrictInt, StrictStr

from qtuning.records import Record, TaskKind

BODY_BYTES = 2**20
BODY_ITEMS = 1024
BODY_REVISIONS = 16

Rev = Annotated[StrictInt, Field(ge=0, lt=2**63)] | Annotated[StrictStr, Field(max_length=200)]
Id = StrictInt | Annotated[StrictStr, Field(max_length=200)]


class Item(Record):
    task: str = Field(max_length=200)
    text: str
    text_pair: str | None = None
    id: Id | None = Field(None, description="Your own name for the item. Its result has it too.")
    revision: Rev | None = Field(None, description="For this item, in place of the request's.")


class Question(Record):
    items: list[Item] = Field(min_length=1, max_length=BODY_ITEMS, fail_fast=True)
    revision: Rev | None = Field(
        None, description="A revision number or a tag. Left out, it is the revision that the server follows."
    )

    @classmethod
    def whole_schema(cls) -> dict[str, Any]:
        """With no reference to a definition, so that it can stand anywhere in the OpenAPI document."""
        schema = cls.model_json_schema()
        schema["properties"]["items"]["items"] = schema.pop("$defs")["Item"]
        return schema | {"examples": [{"items": [{"task": "card_issues", "text": "I lost my card"}]}]}


class Result(Record):
    id: int | str | None = Field(None, description="The item's. Left out if it has none.")
    revision: int | None = Field(
        None, description="The revision that answered. Left out if it is the reply's, and the item named none."
    )


class Labelled(Result):
    label: str
    probabilities: dict[str, float]
    unsure: bool | None = Field(description="Whether the text is unlike the task's rows; null if it cannot tell.")


class Tagged(Result):
    labels: list[str]
    probabilities: dict[str, float] = Field(description="Each on its own: they do not add up to 1.")
    unsure: bool | None


class Written(Result):
    output: str


class Answers(Record):
    revision: int
    results: list[Labelled | Tagged | Written]
    cut: list[int] = Field(
        [], description="The items, from 0, that reach the length limit. Left out if there are none."
    )


class ServedTask(Record):
    name: str
    kind: TaskKind
    paired: bool = Field(description="Whether each item needs a text_pair.")
    labels: list[str]
    threshold: float | None = Field(description="With several labels a text, the probability from which one applies.")
    score: float = Field(description="On its test rows, when it was learned.")
    metric: str
    revision: int = Field(description="The revision that published its snapshot.")


class Tasks(Record):
    revision: int
    tasks: list[ServedTask]
    releases: dict[str, int] = Field({}, description="The tasks that the followed tag has at another revision.")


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
