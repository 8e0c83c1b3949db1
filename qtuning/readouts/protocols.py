"""The two sides of a kind of task on a model family: a `Readout` answers, and a `Learner` fits readouts."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, Self

import pyarrow as pa
from torch import Tensor

from qtuning.models.backbone import Prepared
from qtuning.prompts.directions import Directions, Lesson
from qtuning.prompts.prompt import Prompt
from qtuning.records import Scores, Truth

Example = Any
"""One tokenised row of a task. Only the readout or learner that made it looks inside."""

MIN_VALIDATION = 50
"""With fewer validation examples, calibration and the threshold for `unsure` use held-out training examples."""
IMBALANCE = 1.5
"""Once one label has over this many times the examples of another, the updates draw all labels equally often."""


def is_uneven(sizes: Collection[int]) -> bool:
    return max(sizes) > IMBALANCE * min(sizes)


@dataclass(frozen=True, eq=False)
class Sample:
    """Some training examples, in which none is repeated."""

    examples: Sequence[Example]
    groups: Sequence[int]
    """A key for each example. It is equal for twins, which remain where their labels differ."""
    weights: Sequence[float]

    def __len__(self) -> int:
        return len(self.examples)

    def group_numbers(self) -> list[int]:
        """The groups, numbered from 0 in the order in which they first occur."""
        numbers: dict[int, int] = {}
        return [numbers.setdefault(key, len(numbers)) for key in self.groups]

    def take(self, indices: Sequence[int]) -> Self:
        return type(self)(*([column[index] for index in indices] for column in vars(self).values()))


class Loss(Protocol):
    def loss(self, prompt: Prompt, examples: Sequence[Example]) -> Tensor:
        """The negative log-likelihood, summed over the `terms` of these examples."""

    def terms(self, examples: Sequence[Example]) -> int:
        """What the loss is averaged over: examples, or target tokens."""
        return len(examples)


class Objective(Loss, Protocol):
    """What the optimiser minimises."""

    def augment(self, batch: Sample) -> Sequence[Example]:
        """The examples as one update sees them, for instance cropped. It is called once before each update."""


class Readout(Loss, Protocol):
    """Turns a task's rows into tokens, and the model's states into answers. It never changes once it is made."""

    labels: tuple[str, ...]
    """Sorted, and the order of every probability. Empty unless the task has labels."""

    def encode(self, table: pa.Table) -> list[Example]:
        """One example for each row. Rows that are only to be answered have no label or target."""

    def tokens(self, example: Example) -> int:
        """How many input tokens the model reads for it."""

    def log_probabilities(self, prompt: Prompt, examples: Sequence[Example]) -> list[Tensor]:
        """For each example [positions, choices], with a gradient. Memory retention compares these."""

    def embed(self, prepared: Prepared, examples: Sequence[Example]) -> Tensor | None:
        """[examples, width]: the features that its head reads, or None if it has no head."""
        return None

    def score(self, prepared: Prepared, table: pa.Table) -> Scores: ...

    def state(self) -> tuple[dict[str, Any], dict[str, Tensor]]:
        """The JSON values and the tensors that a snapshot stores."""


class Suspect(NamedTuple):
    """A training example whose label may be wrong."""

    place: int
    predicted: Truth
    margin: float
    """From 0 to 1: how much more probable the prediction is than the label."""


class Learner(Protocol):
    """Is made from a backbone, a task's training rows and the settings. Given a prompt, it fits a readout."""

    labels: tuple[str, ...]
    warnings: tuple[str, ...] = ()
    """What the user should know about how the training rows were read."""

    prompt_is_optional: bool = False
    """Whether a prompt helps so seldom that it is trained and kept only where validation rows show that it does."""

    @staticmethod
    def load(backbone: Any, values: dict[str, Any], tensors: dict[str, Tensor], /) -> Readout:
        """The readout with this stored `state`."""

    def encode(self, table: pa.Table) -> list[Example]: ...

    def fit(self, prompt: Prompt, sample: Sample) -> Readout:
        """An uncalibrated readout. On an encoder this fits the classification head."""

    def calibrate(self, prompt: Prompt, sample: Sample, validation: Sequence[Example]) -> Readout:
        """The readout to store: that of `fit`, with calibrated probabilities and the threshold for `unsure`."""
        return self.fit(prompt, sample)

    def objective(self, prompt: Prompt, sample: Sample) -> Objective:
        """The training loss for the updates that go on from `prompt`."""

    def use_extras(self, names: pa.Table | None, rowless: Collection[str], pool: pa.Table | None) -> None:
        """Gives it the labels' descriptions and unlabelled texts. A `rowless` label's one training row is its name."""
        if pool is not None:
            self.warnings += ("It did not use its unlabelled texts, which help only with labels on an encoder.",)

    def build_on(self, earlier: Directions) -> None:
        """Gives the heads that it fits from now on what earlier tasks' heads learned, if they can use that."""
        return

    def lesson(self, prompt: Prompt, sample: Sample) -> Lesson | None:
        """What its head has learned that a later head may build on."""
        return None

    def key(self, sample: Sample) -> Tensor | None:
        """An embedding of the task, of length 1, by which it finds a similar one's prompt. Only encoders have it."""
        return None

    def decisions(self, prompt: Prompt, examples: Sequence[Example]) -> tuple[Tensor, Tensor, list[int]]:
        """Where there is no `key`, prompts are compared on these: logits [decisions, options], each decision's right
        option, and the number of decisions in each example.
        """
        raise NotImplementedError

    def suspects(self, prompt: Prompt, sample: Sample) -> Iterator[Suspect]:
        """The examples that a head fitted without them labels otherwise. There are none without a head."""
        return iter(())
