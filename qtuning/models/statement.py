"""The pooling, text prefix and length that an embedding model was trained with, as default settings."""

import hashlib
import json
import re
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from safetensors import SafetensorError, safe_open

from qtuning.errors import ModelError, SettingError
from qtuning.models.pins import model_file, optional_json, pooling_folder, read_config
from qtuning.records import ModelPin
from qtuning.settings.method import Train

_OLDER_NAMES = {"cls_token": "cls", "mean_tokens": "mean", "max_tokens": "max", "mean_sqrt_len_tokens": "mean"}


class _Prefixed(NamedTuple):
    """Models whose cards ask for a text prefix that none of their configuration files has."""

    names: str
    """A pattern for their names on the Hub, without the owner."""
    prefix: str
    fingerprints: tuple[str, ...]
    """The `_fingerprint` of some of them, which recognises a copy under any name."""


_PREFIXED = (
    _Prefixed(r"(multilingual-)?e5-(small|base|large)(-v2|-unsupervised)?", "query: ", ("bb1eb6e47939955f",)),
    _Prefixed(r"modernbert-embed-(base|large)(-unsupervised)?", "classification: ", ("f0831d395c64b2a8",)),
)


class UnknownPrefixError(SettingError):
    """The model derives from one that needs a text prefix, and does not say whether it kept that prefix."""


def stated_settings(pin: ModelPin, given: Collection[str] = ()) -> dict[str, Any]:
    """The settings that the model states, except those whose keys are `given`. No file is read for those."""
    readers: dict[str, Callable[[ModelPin], Any]] = {
        "encoder.pooling": _pooling,
        "encoder.text_prefix": _text_prefix,
        "train.max_tokens": _max_tokens,
    }
    try:
        return {key: value for key, read in readers.items() if key not in given and (value := read(pin))}
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise ModelError(
            f"{pin.id}: its sentence-transformers files are damaged ({error!r}). Save it again."
        ) from error


def _pooling(pin: ModelPin) -> str | None:
    """The pooling mode. Several modes at once are joined by a plus, which the setting then refuses."""
    if (folder := pooling_folder(pin)) is None:
        return None
    config = json.loads(model_file(pin, f"{folder}/config.json").read_bytes())
    flagged = [key.removeprefix("pooling_mode_") for key, on in config.items() if on is True and "_mode_" in key]
    modes = config.get("pooling_mode") or flagged or "mean"
    return "+".join(_OLDER_NAMES.get(mode, mode) for mode in ([modes] if isinstance(modes, str) else modes))


def _max_tokens(pin: ModelPin) -> int | None:
    """The model's own limit, which only ever lowers our default."""
    length = _embedder_file(pin, "sentence_bert_config.json").get("max_seq_length")
    return length and min(length, Train().max_tokens)


def _text_prefix(pin: ModelPin) -> str:
    """The prefix of a model that we know, or else the model's classification prompt, or else its default prompt."""
    known = next((one.prefix for one in _PREFIXED if _is_one_of(pin, one)), "")
    if known and not pin.local:
        return known
    config = _embedder_file(pin, "config_sentence_transformers.json")
    prompts = config.get("prompts") or {}
    names = (*(name for name in prompts if name.lower() == "classification"), config.get("default_prompt_name"))
    if prefix := prompts.get(names[0]) or known:
        return prefix
    for one in _PREFIXED:
        if found := re.search(rf"(?<![a-z0-9]){one.names}", _ancestry(pin), re.IGNORECASE):
            raise UnknownPrefixError(
                f"{pin.id} seems to derive from {found[0]}, which reads {one.prefix!r} before each text, and its "
                f"files do not say whether it does too. Pass --set encoder.text_prefix={one.prefix.strip()} if it "
                "was trained with that, and --set encoder.text_prefix= if not."
            )
    return ""


def _embedder_file(pin: ModelPin, name: str) -> dict[str, Any]:
    """A configuration file of sentence-transformers. It is empty where the model has none."""
    return {} if pooling_folder(pin) is None else optional_json(pin, name) or {}


def _is_one_of(pin: ModelPin, models: _Prefixed) -> bool:
    """Recognises a model by its Hub name. A folder is recognised by its name, its card's title or its weights."""
    names = [Path(pin.id).name]
    if pin.local:
        names += re.findall(r"models--.+--(.+)/snapshots/[^/]+$", pin.id)
        names += re.findall(r"^# +(.+?)\s*$", _card(pin), re.MULTILINE)[:1]
    if any(re.fullmatch(models.names, name, re.IGNORECASE) for name in names):
        return True
    return pin.local and _fingerprint(Path(pin.id)) in models.fingerprints


def _ancestry(pin: ModelPin) -> str:
    """Every name that may say which model this one was fine-tuned from."""
    bases = re.findall(r"^base_model:\s*(?:- )?(.+)", _card(pin), re.MULTILINE)
    return " ".join([Path(pin.id).name, str(read_config(pin).get("_name_or_path")), *bases])


def _card(pin: ModelPin) -> str:
    path = Path(pin.id) / "README.md"
    return path.read_text("utf-8", errors="replace") if pin.local and path.is_file() else ""


def _fingerprint(folder: Path) -> str | None:
    """A hash of the embeddings' LayerNorm weight in half precision, which saving a model again does not change."""
    for path in sorted(folder.glob("*.safetensors")):
        with suppress(SafetensorError, TypeError), safe_open(path, "numpy") as weights:  # numpy has no bfloat16.
            for name in filter(re.compile(r"embeddings\.(LayerNorm|norm)\.weight$").search, weights.keys()):
                return hashlib.sha256(weights.get_tensor(name).astype("<f2").tobytes()).hexdigest()[:16]
    return None
