"""All of a stream's settings, and those of the machine that works on it."""

from typing import Annotated, Literal

from pydantic import Field

from qtuning.records import Record
from qtuning.settings.method import MethodSettings
from qtuning.settings.scope import Absent, Scope

Share = Annotated[float, Field(ge=0, le=1)]


class Evaluation(Record):
    budget: Annotated[
        Annotated[int, Field(ge=0)] | Literal["auto", "all"],
        Scope.STREAM,
        Field(description="Test rows of earlier tasks that each arrival runs again. `auto` is 500 to 2,000."),
    ] = "auto"


class Gate(Record):
    min_score: Annotated[Share | None, Scope.TASK, Field(description="Hold an arrival that scores less.")] = None
    min_recall: Annotated[
        Share | None, Scope.TASK, Absent(None), Field(description="Hold an arrival that finds less of any label.")
    ] = None
    max_drop: Annotated[
        Share | None, Scope.TASK, Field(description="Hold a new version that loses more against the old one.")
    ] = None


class Settings(MethodSettings):
    evaluation: Evaluation = Evaluation()
    gate: Gate = Gate()


class Machine(Record):
    device: Annotated[
        str,
        Scope.MACHINE,
        Field(pattern=r"^(auto|cpu|mps|cuda(:\d+)?)$", description="`auto` takes CUDA where there is one."),
    ] = "auto"
    engine: Annotated[
        Literal["auto", "torch", "onnx", "onnx-int8"],
        Scope.MACHINE,
        Field(description="What answers. `auto` takes ONNX Runtime for an encoder on a CPU."),
    ] = "auto"
    threads: Annotated[
        Annotated[int, Field(ge=1)] | Literal["auto"], Scope.MACHINE, Field(description="CPU threads for the model.")
    ] = "auto"
    checkpointing: Annotated[
        bool, Scope.MACHINE, Field(description="Recompute each layer in the backward pass, to save memory.")
    ] = False
