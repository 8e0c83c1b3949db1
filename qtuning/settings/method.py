"""The settings that decide what training computes. `models/presets.py` has the defaults that depend on the model."""

from typing import Annotated, Literal

from pydantic import Field

from qtuning.records import Record
from qtuning.settings.scope import Absent, Obsolete, Scope

Addition = bool | Literal["auto"]
"""One of our additions to the paper. `auto` becomes true or false when the stream starts."""


class Prompt(Record):
    length: Annotated[int, Scope.INIT, Field(ge=1, le=200, description="Tokens in each task's prompt.")] = 10
    mlp: Annotated[bool, Scope.TASK, Field(description="Train the prompt through a residual MLP.")] = True
    gates: Annotated[Addition, Scope.INIT, Field(description="Learn a bias on the attention to each prompt.")] = "auto"
    depth: Annotated[Addition, Scope.INIT, Field(description="Learn an offset to the prompt in every layer.")] = "auto"
    warm_start: Annotated[Addition, Scope.TASK, Field(description="Start from a similar task's prompt.")] = "auto"


class Prefix(Record):
    length: Annotated[int, Scope.INIT, Field(ge=0, le=200, description="Tokens in the shared prefix.")] = 0


class Queue(Record):
    use: Annotated[
        Literal["attend", "start"],
        Scope.INIT,
        Absent("attend"),
        Field(description="A task attends to the queue's prompts, or starts from one of them."),
    ] = "start"
    size: Annotated[int, Scope.STREAM, Field(ge=1, description="Prompts that the queue holds.")] = 10
    eviction: Annotated[
        Literal["pca", "fifo", "random", "none"], Scope.STREAM, Field(description="How De-Q makes room.")
    ] = "pca"
    rescale: Annotated[bool, Scope.STREAM, Field(description="Give PCA's tokens the queue's mean and spread.")] = True
    aggregation: Annotated[bool, Scope.TASK, Field(description="Reweigh the queue with a rank-one matrix.")] = False


class Retention(Record):
    weight: Annotated[float, Scope.TASK, Field(ge=0, description="Weight of memory retention; 0 turns it off.")] = 0.0


class Readout(Record):
    all_layers: Annotated[Addition, Scope.INIT, Field(description="An encoder's head reads every layer.")] = "auto"
    label_words: Annotated[
        Addition, Scope.TASK, Field(description="An encoder's head learns from the labels' own words too.")
    ] = "auto"
    leave_one_out: Annotated[
        Addition, Scope.TASK, Field(description="Train on each example with a head fitted without it.")
    ] = "auto"


class Encoder(Record):
    pooling: Annotated[
        Literal["mean", "cls", "max", "lasttoken"],
        Scope.INIT,
        Absent("mean"),
        Field(description="How the last layer's tokens become one vector."),
    ] = "mean"
    text_prefix: Annotated[
        str, Scope.INIT, Absent(""), Field(max_length=200, description="Words that the model reads before each text.")
    ] = ""


class Unsure(Record):
    keep: Annotated[
        float,
        Scope.TASK,
        Absent(0.95),
        Field(gt=0, le=1, description="The share of on-topic texts that should not be flagged as unsure."),
    ] = 0.95
    precision: Annotated[
        Annotated[float, Field(gt=0, lt=1)] | None,
        Scope.TASK,
        Absent(None),
        Field(description="Also flag the answers that are too doubtful to be right this often."),
    ] = None


class Labels(Record):
    prior: Annotated[
        Literal["rows", "equal"],
        Scope.TASK,
        Absent("rows"),
        Field(description="Whether labels are as frequent as in the task's rows, or all equally so."),
    ] = "rows"


class Generation(Record):
    metric: Annotated[
        Literal["rouge_l", "token_f1", "exact_match"],
        Scope.TASK,
        Field(description="Which measure is the score of a task with a target."),
    ] = "rouge_l"


class Train(Record):
    steps: Annotated[
        Annotated[int, Field(ge=0)] | Literal["auto"],
        Scope.TASK,
        Field(description="The optimiser's updates for a task."),
    ] = "auto"
    batch_size: Annotated[int, Scope.TASK, Field(ge=1, le=4096, description="Examples in each update.")] = 16
    rate: Annotated[
        Annotated[float, Field(gt=0)] | Literal["auto"],
        Scope.TASK,
        Field(description="The prompt's learning rate. The other rates keep their ratio to it."),
    ] = "auto"
    max_tokens: Annotated[
        int, Scope.TASK, Field(ge=8, description="The most tokens that the model reads at a time.")
    ] = 256


class MethodSettings(Record):
    recipe: Annotated[int | None, Obsolete(), Field(exclude_if=lambda number: number is None)] = None
    """The training method that an earlier release had chosen for the stream. It decides nothing now."""
    seed: Annotated[int, Scope.TASK, Field(ge=0, lt=2**32, description="Seeds splitting and training.")] = 0
    method: Annotated[
        Literal["default", "paper"], Scope.INIT, Field(description="`paper` turns our additions off.")
    ] = "default"
    attention: Annotated[
        Literal["auto", "joint", "isolated", "causal"],
        Scope.INIT,
        Field(description="Whether the prompt attends to the input."),
    ] = "auto"
    precision: Annotated[
        Literal["float32", "bfloat16"], Scope.INIT, Field(description="Of a generative model's weights in memory.")
    ] = "float32"
    prompt: Prompt = Prompt()
    prefix: Prefix = Prefix()
    queue: Queue = Queue()
    retention: Retention = Retention()
    encoder: Encoder = Encoder()
    readout: Readout = Readout()
    labels: Labels = Labels()
    unsure: Unsure = Unsure()
    generation: Generation = Generation()
    train: Train = Train()
