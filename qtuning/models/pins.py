"""Pins a model to one exact set of files, and reads those files. Nothing here imports torch."""

import hashlib
import json
from pathlib import Path
from typing import Any

from qtuning.errors import ModelError, NewerFormatError
from qtuning.models.families import ARCHITECTURES, FAMILIES
from qtuning.models.hub import MissingFileError, hub_file, require_weights
from qtuning.records import FamilyName, ModelPin

DEFAULT_MODEL = "intfloat/e5-small-v2"


def pin_model(name: str) -> ModelPin:
    """Pins a folder to the hash of its files, or a Hub `id` or `id@revision` to a commit."""
    folder = Path(name).expanduser()
    if name and folder.is_dir():
        folder = folder.resolve()
        commit = _hash_folder(folder)
        pin = ModelPin(id=str(folder), commit=commit, family=_family(name, folder / "config.json"), local=True)
        _refuse_decoder_that_embeds(pin)
        return pin
    model_id, _, revision = name.partition("@")
    config = hub_file(model_id, revision or None, "config.json")
    # The Hub's cache keeps each file under snapshots/<commit>/.
    pin = ModelPin(id=model_id, commit=config.parent.name, family=_family(name, config))
    model_file(pin, "tokenizer.json")
    _refuse_decoder_that_embeds(pin)
    require_weights(pin.id, pin.commit)
    return pin


def check_unchanged(pin: ModelPin) -> None:
    """Raises if a model's folder has changed since it was pinned. A Hub commit cannot change."""
    if pin.local and _hash_folder(Path(pin.id)) != pin.commit:
        raise ModelError(f"{pin.id}: the model's files changed after the stream pinned them. Put the originals back.")


def model_file(pin: ModelPin, name: str) -> Path:
    if not pin.local:
        return hub_file(pin.id, pin.commit, name)
    path = Path(pin.id) / name
    if not path.is_file():
        raise MissingFileError(f"{pin.id}: the pinned model folder has no {name}. Put the original files back.")
    return path


def optional_json(pin: ModelPin, name: str) -> Any:
    """A JSON file of the model, or None if it certainly has none. It raises if the Hub cannot say."""
    try:
        path = model_file(pin, name)
    except MissingFileError:
        return None
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise ModelError(f"{pin.id}: its files are damaged ({name} is not JSON). Save it again.") from error


def pooling_folder(pin: ModelPin) -> str | None:
    """The folder of a sentence-transformers model's pooling module. None for any other model."""
    modules = optional_json(pin, "modules.json") or []
    try:
        return next((module["path"] for module in modules if module["type"].endswith(".Pooling")), None)
    except (KeyError, TypeError, AttributeError) as error:
        raise ModelError(f"{pin.id}: its files are damaged (modules.json lists no modules). Save it again.") from error


def read_config(pin: ModelPin) -> dict[str, Any]:
    config = json.loads(model_file(pin, "config.json").read_bytes())
    if (architecture := config["model_type"]) not in ARCHITECTURES:
        raise NewerFormatError(f"{pin.id} is a {architecture} model, which this release cannot run. Upgrade qtuning.")
    return config


def _family(name: str, config_file: Path) -> FamilyName:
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
    if FAMILIES[family].writes and config.get("architectures") == ["T5EncoderModel"]:
        raise ModelError(f"{name}: this is only the encoder of a T5. Choose a whole one, such as google/flan-t5-small.")
    if FAMILIES[family].writes and config.get("eos_token_id") is None:
        raise ModelError(f"{name}: config.json has no eos_token_id, so no output could end. Add it.")
    return family


def _refuse_decoder_that_embeds(pin: ModelPin) -> None:
    """Such a model has a language model's config.json, but was trained to give a pooled vector and not to write."""
    if FAMILIES[pin.family].one_sequence and pooling_folder(pin) is not None:
        raise ModelError(
            f"{pin.id} is an embedding model built on a decoder. qtuning runs a decoder as a model that writes, which "
            f"this one no longer is. Choose an embedding model built on an encoder, such as {DEFAULT_MODEL}."
        )


def _hash_folder(folder: Path) -> str:
    """A hash of the files that decide what the model computes, so that a new README changes nothing."""
    digest = hashlib.sha256()
    for pattern in ("config.json", "tokenizer.json", "*.safetensors"):
        paths = sorted(folder.glob(pattern))
        if not paths:
            raise ModelError(f"{folder}: no {pattern} here. Save the model and its tokenizer with save_pretrained.")
        for path in paths:
            with path.open("rb") as file:
                digest.update(path.name.encode() + hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()
