"""What a sentence-transformers model states of itself, as settings."""

import json
import re
from typing import Any

from qtuning.errors import ModelError
from qtuning.models.hub import MissingFileError
from qtuning.models.pins import model_file
from qtuning.records import ModelPin
from qtuning.settings.method import Train

_OLDER_NAMES = {"cls_token": "cls", "mean_tokens": "mean", "max_tokens": "max", "mean_sqrt_len_tokens": "mean"}


def stated_settings(pin: ModelPin) -> dict[str, Any]:
    """Nothing for any other model. A stated length only ever lowers the default."""
    try:
        modules = _read(pin, "modules.json") or []
        folders = [module["path"] for module in modules if module["type"].endswith(".Pooling")]
        if not folders:
            return {}
        pooling = json.loads(model_file(pin, f"{folders[0]}/config.json").read_bytes())
        length = (_read(pin, "sentence_bert_config.json") or {}).get("max_seq_length") or Train().max_tokens
        return {
            "encoder.pooling": _pooling(pooling),
            "encoder.text_prefix": _prompt(_read(pin, "config_sentence_transformers.json") or {}) or _known_prefix(pin),
            "train.max_tokens": min(length, Train().max_tokens),
        }
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise ModelError(
            f"{pin.id}: its sentence-transformers files are damaged ({error!r}). Save it again."
        ) from error


def _pooling(config: dict[str, Any]) -> str:
    """Several at once are joined by a plus, which no setting allows."""
    flagged = [key.removeprefix("pooling_mode_") for key, on in config.items() if on is True and "_mode_" in key]
    modes = config.get("pooling_mode") or flagged or "mean"
    return "+".join(_OLDER_NAMES.get(mode, mode) for mode in ([modes] if isinstance(modes, str) else modes))


def _prompt(config: dict[str, Any]) -> str:
    prompts = config.get("prompts") or {}
    names = (*(name for name in prompts if name.lower() == "classification"), config.get("default_prompt_name"))
    return prompts.get(names[0]) or ""


def _known_prefix(pin: ModelPin) -> str:
    """The E5 models ask for it in their cards, and in no file that a program could read."""
    return "query: " if re.fullmatch(r"intfloat/(multilingual-)?e5-(small|base|large)(-v2)?", pin.id) else ""


def _read(pin: ModelPin, name: str) -> Any:
    try:
        path = model_file(pin, name)
    except MissingFileError:
        return None
    return json.loads(path.read_bytes())
