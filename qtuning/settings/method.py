"""The settings that decide what training computes."""

from typing import Annotated, Literal

from pydantic import Field

from qtuning.records import Record
from qtuning.settings.scope import Scope


class Prompt(Record):
    length: Annotated[int, Scope.INIT, Field(ge=1, le=200, description="Rows in each task's prompt.")] = 10


class Queue(Record):
    size: Annotated[int, Scope.STREAM, Field(ge=1, description="Prompts that the queue holds.")] = 10
    eviction: Annotated[
        Literal["pca", "fifo", "random", "none"], Scope.STREAM, Field(description="How De-Q makes room.")
    ] = "pca"


class Train(Record):
    steps: Annotated[
        Annotated[int, Field(ge=0)] | Literal["auto"], Scope.TASK, Field(description="Optimiser steps for a task.")
    ] = "auto"


class MethodSettings(Record):
    seed: Annotated[int, Scope.TASK, Field(ge=0, lt=2**32, description="Seeds splitting and training.")] = 0
    method: Annotated[
        Literal["default", "paper"], Scope.INIT, Field(description="`paper` turns our additions off.")
    ] = "default"
    attention: Annotated[
        Literal["auto", "joint", "isolated", "causal"], Scope.INIT, Field(description="Who sees whom.")
    ] = "auto"
    prompt: Prompt = Prompt()
    queue: Queue = Queue()
    train: Train = Train()
