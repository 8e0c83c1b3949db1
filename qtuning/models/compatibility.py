"""Which settings, kinds of task and texts suit a model. Nothing here imports torch."""

from __future__ import annotations

from typing import TYPE_CHECKING, TypeVar

from qtuning.errors import ModelError, SettingError
from qtuning.models.families import FAMILIES
from qtuning.models.pins import read_config
from qtuning.models.tokens.limits import SMALLEST_ROOM, full_prompt_rows, shared_positions, token_limit
from qtuning.records import ModelPin, TaskKind
from qtuning.settings.method import Encoder, MethodSettings, Readout
from qtuning.tasks.kinds import KINDS

if TYPE_CHECKING:
    import pyarrow as pa

AnySettings = TypeVar("AnySettings", bound=MethodSettings)


def resolve_settings(pin: ModelPin, settings: AnySettings) -> AnySettings:
    """Decides the attention mode and each addition left at `auto`, and refuses what cannot go together."""
    family, paper = FAMILIES[pin.family], settings.method == "paper"
    modes = ("joint",) if paper else family.attention
    attention = modes[0] if settings.attention == "auto" else settings.attention
    if attention not in modes:
        cause = "method=paper" if paper else f"{pin.id} ({pin.family})"
        raise SettingError(f"attention={attention} does not go with {cause}. Use {' or '.join(modes)}.")

    if settings.precision not in family.precisions:
        raise SettingError(f"precision={settings.precision} does not go with {pin.id} ({pin.family}). Use float32.")
    if family.writes and settings.encoder != Encoder():
        raise SettingError(f"encoder.pooling and encoder.text_prefix do not go with {pin.id} ({pin.family}).")
    positions, rows = family.one_sequence and shared_positions(read_config(pin)), full_prompt_rows(settings)
    if positions and positions - rows < SMALLEST_ROOM:
        raise SettingError(
            f"The prefix and a full queue take {rows} of the {positions} positions of {pin.id}, and a task needs "
            f"{SMALLEST_ROOM}. Lower queue.size or prompt.length."
        )

    starting = settings.queue.use == "start"
    if starting and paper:
        raise SettingError("queue.use=start does not go with method=paper. Use attend.")

    def addition(key: str, value: bool | str, obstacle: str | None = None, usual: bool = True) -> bool:
        """Whether one of our additions to the paper is on. `obstacle` names what rules it out, if anything does."""
        obstacle = "method=paper" if paper else obstacle
        if value is True and obstacle:
            raise SettingError(f"{key}=true does not go with {obstacle}. Leave it at auto.")
        return (usual if value == "auto" else bool(value)) and not obstacle

    headless = f"{pin.id}, which has no head" if family.writes else None
    shallow = "attention=joint" if attention == "joint" and not family.one_sequence else None
    # Stored streams that attend on an encoder have warm_start=true, where it has no effect.
    cold = f"queue.use=attend on {pin.id}" if family.writes and not starting else None
    prompt = {
        "gates": addition("prompt.gates", settings.prompt.gates),
        "depth": addition("prompt.depth", settings.prompt.depth, shallow),
        "warm_start": addition("prompt.warm_start", settings.prompt.warm_start, cold, usual=starting),
    }
    readout = {name: addition(f"readout.{name}", value, headless) for name, value in settings.readout}
    groups = {"prompt": settings.prompt.model_copy(update=prompt), "readout": Readout(**readout)}
    return settings.model_copy(update={"attention": attention, **groups})


def check_kind(pin: ModelPin, kind: TaskKind) -> str:
    """Returns the name of the learner for this kind of task on this model."""
    if readout := KINDS[kind].writer if FAMILIES[pin.family].writes else KINDS[kind].head:
        return readout
    if FAMILIES[pin.family].writes:
        raise ModelError(f"{pin.id} answers by writing, and this {kind} task {KINDS[kind].needs_encoder}")
    raise ModelError(
        f"{pin.id} is an encoder: it picks labels and cannot write text, and this task has no label column. "
        "Name one with --label, or start a stream with --model google/flan-t5-small."
    )


def count_cut(pin: ModelPin, settings: MethodSettings, table: pa.Table) -> int:
    """How many rows lose text to the length limit."""
    from qtuning.models.tokens.frames import load_framing
    from qtuning.models.tokens.tokenizer import load_tokenizer

    if FAMILIES[pin.family].writes:
        return load_framing(pin).count_cut(table, settings)
    return load_tokenizer(pin, token_limit(pin, settings), settings.encoder.text_prefix).count_cut(table)
