"""Names one exact backbone, and says what it can do. Nothing here imports torch."""

from __future__ import annotations

import hashlib
import json
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from qtuning.errors import ModelError, SettingError
from qtuning.records import Family, ModelPin, TaskKind
from qtuning.settings.method import MethodSettings

if TYPE_CHECKING:
    import pyarrow as pa

DEFAULT_MODEL = "sentence-transformers/all-MiniLM-L6-v2"

ARCHITECTURES: dict[str, Family] = {
    "bert": "encoder",
    "distilbert": "encoder",
    "roberta": "encoder",
    "xlm-roberta": "encoder",
    "t5": "encoder-decoder",
    "gpt2": "decoder",
    "llama": "decoder",
    "qwen2": "decoder",
    "qwen3": "decoder",
    "smollm3": "decoder",
}
"""The supported values of `model_type` in a model's config.json."""

ATTENTION_MODES: dict[Family, tuple[str, ...]] = {
    "encoder": ("isolated", "joint"),
    "encoder-decoder": ("isolated", "joint"),
    "decoder": ("causal", "joint", "isolated"),
}
"""The modes of each family, its default first."""

SMALLEST_ROOM = 32
"""The positions that a full queue must leave for an input and a target together."""

AnySettings = TypeVar("AnySettings", bound=MethodSettings)


def pin_model(name: str) -> ModelPin:
    """Pins a folder to the hash of its files, or a Hub `id` or `id@revision` to a commit."""
    folder = Path(name).expanduser()
    if name and folder.is_dir():
        folder = folder.resolve()
        commit = _hash_folder(folder)
        return ModelPin(id=str(folder), commit=commit, family=_family(name, folder / "config.json"), local=True)
    model_id, _, revision = name.partition("@")
    config = _download(model_id, revision or None, "config.json")
    # The Hub's cache keeps each file under snapshots/<commit>/.
    pin = ModelPin(id=model_id, commit=config.parent.name, family=_family(name, config))
    model_file(pin, "tokenizer.json")
    return pin


def check_unchanged(pin: ModelPin) -> None:
    """A Hub commit cannot change, but a folder can."""
    if pin.local and _hash_folder(Path(pin.id)) != pin.commit:
        raise ModelError(f"{pin.id}: the model's files changed after the stream pinned them. Put the originals back.")


def model_file(pin: ModelPin, name: str) -> Path:
    if not pin.local:
        return _download(pin.id, pin.commit, name)
    path = Path(pin.id) / name
    if not path.is_file():
        raise ModelError(f"{pin.id}: the pinned model folder has no {name}. Put the original files back.")
    return path


def resolve_settings(pin: ModelPin, settings: AnySettings) -> AnySettings:
    """Decides the attention mode and each addition left at `auto`, and refuses what cannot go together."""
    paper = settings.method == "paper"
    modes = ("joint",) if paper else ATTENTION_MODES[pin.family]
    attention = modes[0] if settings.attention == "auto" else settings.attention
    if attention not in modes:
        cause = "method=paper" if paper else f"{pin.id} ({pin.family})"
        raise SettingError(f"attention={attention} does not go with {cause}. Use {' or '.join(modes)}.")

    if pin.family == "encoder" and settings.precision != "float32":
        raise SettingError(f"precision={settings.precision} does not go with {pin.id} (encoder). Use float32.")
    if pin.family == "decoder":
        _check_room(pin, settings)

    def addition(key: str, value: bool | str, obstacle: str | None = None) -> bool:
        obstacle = "method=paper" if paper else obstacle
        if value is True and obstacle:
            raise SettingError(f"{key}=true does not go with {obstacle}. Leave it at auto.")
        return bool(value) and not obstacle

    headless = None if pin.family == "encoder" else f"{pin.id}, which has no head"
    prompt = {
        "gates": addition("prompt.gates", settings.prompt.gates),
        "depth": addition("prompt.depth", settings.prompt.depth, "attention=joint" if attention == "joint" else None),
        "warm_start": addition("prompt.warm_start", settings.prompt.warm_start, headless),
    }
    readout = {name: addition(f"readout.{name}", value, headless) for name, value in settings.readout}
    return settings.model_copy(
        update={
            "attention": attention,
            "prompt": settings.prompt.model_copy(update=prompt),
            "readout": settings.readout.model_copy(update=readout),
        }
    )


def check_kind(pin: ModelPin, kind: TaskKind) -> None:
    if pin.family == "encoder" and kind != "classification":
        raise ModelError(
            f"{pin.id} is an encoder: it picks labels and cannot write text, and this task has no label column. "
            "Name one with --label, or start a stream with --model google/flan-t5-small."
        )


def token_limit(pin: ModelPin, settings: MethodSettings) -> int:
    """The most tokens that one input keeps: the setting, or the model's positions if those are fewer."""
    config = read_config(pin)
    positions = config.get("max_position_embeddings", settings.train.max_tokens)
    return min(settings.train.max_tokens, positions - first_position(config))


def first_position(config: dict[str, Any]) -> int:
    """RoBERTa counts positions from just after its padding id."""
    return config.get("pad_token_id", 1) + 1 if config["model_type"].endswith("roberta") else 0


def shared_positions(config: dict[str, Any]) -> int | None:
    """How many positions a decoder-only model has for prompt, input and target. T5's are relative, and have no end."""
    if ARCHITECTURES[config["model_type"]] != "decoder":
        return None
    positions = config.get("n_positions") or config["max_position_embeddings"]
    # Within one window, sliding-window attention is the same as full attention.
    window = config.get("use_sliding_window") and config.get("sliding_window")
    return min(positions, window or positions)


def full_prompt_rows(settings: MethodSettings) -> int:
    return settings.prefix.length + settings.queue.size * settings.prompt.length


def read_config(pin: ModelPin) -> dict[str, Any]:
    return json.loads(model_file(pin, "config.json").read_bytes())


def count_cut(pin: ModelPin, settings: MethodSettings, table: pa.Table) -> int:
    """How many rows lose text to the length limit."""
    from qtuning.backbones.framing import load_framing
    from qtuning.backbones.tokenizing import load_tokenizer

    if pin.family != "encoder":
        return load_framing(pin).count_cut(table, settings)
    return load_tokenizer(pin, token_limit(pin, settings)).count_cut(table)


def _check_room(pin: ModelPin, settings: MethodSettings) -> None:
    positions, rows = shared_positions(read_config(pin)), full_prompt_rows(settings)
    if positions and positions - rows < SMALLEST_ROOM:
        raise SettingError(
            f"The prefix and a full queue take {rows} of the {positions} positions of {pin.id}, and a task needs "
            f"{SMALLEST_ROOM}. Lower queue.size or prompt.length."
        )


def _family(name: str, config_file: Path) -> Family:
    try:
        config = json.loads(config_file.read_bytes())
        architecture = config["model_type"]
    except (ValueError, KeyError, TypeError) as error:
        raise ModelError(f"{name}: config.json names no model_type. Choose a transformers model.") from error
    if architecture not in ARCHITECTURES:
        raise ModelError(
            f"{name}: the architecture {architecture!r} is not supported. Choose one of {', '.join(ARCHITECTURES)}."
        )
    if "quantization_config" in config:
        raise ModelError(f"{name}: quantised weights are not supported. Choose the model that it was made from.")
    family = ARCHITECTURES[architecture]
    if family != "encoder" and config.get("architectures") == ["T5EncoderModel"]:
        raise ModelError(f"{name}: this is only the encoder of a T5. Choose a whole one, such as google/flan-t5-small.")
    if family != "encoder" and config.get("eos_token_id") is None:
        raise ModelError(f"{name}: config.json has no eos_token_id, so no output could end. Add it.")
    return family


def _download(model_id: str, revision: str | None, name: str) -> Path:
    from huggingface_hub import hf_hub_download
    from huggingface_hub.utils import disable_progress_bars

    disable_progress_bars()
    try:
        return Path(hf_hub_download(model_id, name, revision=revision))
    except (OSError, ValueError) as error:
        model = f"{model_id}@{revision}" if revision else model_id
        raise ModelError(
            f"Model {model!r} is not a folder, and the Hugging Face Hub gave no {name} for it. "
            "Check the name, the network and, for a private model, HF_TOKEN."
        ) from error


def _hash_folder(folder: Path) -> str:
    """Covers the files that decide what the model computes, so that a new README changes nothing."""
    digest = hashlib.sha256()
    for pattern in ("config.json", "tokenizer.json", "*.safetensors"):
        paths = sorted(folder.glob(pattern))
        if not paths:
            raise ModelError(f"{folder}: no {pattern} here. Save the model and its tokenizer with save_pretrained.")
        for path in paths:
            with path.open("rb") as file:
                digest.update(path.name.encode() + hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()
