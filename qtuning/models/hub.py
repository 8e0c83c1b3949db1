"""Fetches a model's files from the Hugging Face Hub or its cache, and explains why one could not be had."""

import json
from contextlib import suppress
from pathlib import Path

from qtuning.errors import ModelError

_WEIGHTS, _INDEX = "model.safetensors", "model.safetensors.index.json"
_SAVE_IT = "Save it with sentence-transformers' or transformers' save_pretrained, and give that folder."


class MissingFileError(ModelError):
    """The model certainly has no such file. A Hub that did not answer gives a plain `ModelError`."""


def hub_file(model_id: str, revision: str | None, name: str) -> Path:
    """The file's path in the cache. For a commit, the Hub is asked once, whether the file exists or not."""
    if cached := _cached(model_id, revision, name):
        return cached
    if revision and _is_known_absent(model_id, revision, name):
        raise _missing(model_id, name)
    from huggingface_hub import hf_hub_download
    from huggingface_hub.utils import disable_progress_bars

    disable_progress_bars()
    try:
        return Path(hf_hub_download(model_id, name, revision=revision))
    except (OSError, ValueError) as error:
        explained = _explained(error, model_id, revision, name)
        if revision and isinstance(explained, MissingFileError):
            _note_absent(model_id, revision, name)
        raise explained from error


def require_weights(model_id: str, commit: str) -> None:
    """Checks that the model has safetensors weights, without downloading them."""
    if any(_cached(model_id, commit, name) for name in (_WEIGHTS, _INDEX)):
        return
    from huggingface_hub import get_hf_file_metadata, hf_hub_url

    for name in (_WEIGHTS, _INDEX):
        try:
            get_hf_file_metadata(hf_hub_url(model_id, name, revision=commit))
            return
        except Exception as error:  # Each release of huggingface_hub brings its own HTTP client's errors.
            if not _is_404(error):
                raise _explained(error, model_id, commit, name) from error
    raise ModelError(f"{model_id} has no safetensors weights, and a pickle is never read. {_SAVE_IT}")


def download_weights(model_id: str, commit: str) -> Path:
    """Fetches whichever weight files the cache lacks, and returns the commit's folder in the cache."""
    if _cached(model_id, commit, _WEIGHTS) or not _cached(model_id, commit, _INDEX):
        with suppress(MissingFileError):
            return hub_file(model_id, commit, _WEIGHTS).parent
    index = hub_file(model_id, commit, _INDEX)
    for shard in sorted(set(json.loads(index.read_bytes())["weight_map"].values())):
        hub_file(model_id, commit, shard)
    return index.parent


def _explained(error: BaseException, model_id: str, revision: str | None, name: str) -> ModelError:
    """Our error for the client's, which may wrap the Hub's own answer."""
    from huggingface_hub import constants, errors

    causes = [error]
    while causes[-1].__cause__:
        causes.append(causes[-1].__cause__)
    answer = next((cause for cause in causes if isinstance(cause, errors.HfHubHTTPError)), None)
    if isinstance(answer, errors.GatedRepoError):
        return ModelError(f"{model_id} is gated. Accept its terms on its page of the Hub, and set HF_TOKEN.")
    if isinstance(answer, errors.RevisionNotFoundError):
        return ModelError(f"{model_id} has no revision {revision!r}. Check what follows the @.")
    # A mirror's 404 does not say what is missing. The config is asked for first, so there it means the whole model.
    unnamed = _is_404(answer) and name != "config.json" and not isinstance(answer, errors.RepositoryNotFoundError)
    if isinstance(answer, errors.EntryNotFoundError) or unnamed:
        return _missing(model_id, name)
    if answer and (status := answer.response.status_code) == 429:
        return ModelError(
            f"The Hub is limiting requests (429), and gave no {name} of {model_id}. Wait, or set HF_TOKEN."
        )
    if answer and status >= 500:
        return ModelError(f"The Hub failed with {status}, and gave no {name} of {model_id}. Try again later.")
    if answer or any(isinstance(cause, errors.HFValidationError) for cause in causes):
        return ModelError(
            f"Model {model_id!r} is not a folder, and the Hugging Face Hub has no such model. "
            "Check the name and, for a private model, HF_TOKEN."
        )
    if constants.HF_HUB_OFFLINE:
        return ModelError(
            f"{name} of {model_id} is not in the cache, and HF_HUB_OFFLINE is set. "
            "Unset it for one run, or give a folder with the whole model."
        )
    cause = str(causes[-1]).partition("\n")[0]
    return ModelError(f"The Hugging Face Hub gave no {name} of {model_id} ({cause}). Check the network.")


def _missing(model_id: str, name: str) -> MissingFileError:
    cure = "Load its tokenizer with transformers, save both with save_pretrained, and give that folder."
    return MissingFileError(f"{model_id} has no {name}. {cure if 'tokenizer' in name else 'Choose another model.'}")


def _is_404(error: BaseException | None) -> bool:
    return getattr(getattr(error, "response", None), "status_code", None) == 404


def _cache_folder(model_id: str) -> Path:
    from huggingface_hub.constants import HF_HUB_CACHE

    return Path(HF_HUB_CACHE, f"models--{model_id.replace('/', '--')}")


def _cached(model_id: str, commit: str | None, name: str) -> Path | None:
    """Looks in the cache directly, because importing the Hub's client takes longer than a prediction."""
    path = _cache_folder(model_id) / "snapshots" / (commit or "main") / name
    return path if path.is_file() else None


def _is_known_absent(model_id: str, commit: str, name: str) -> bool:
    """Whether the cache records that the commit lacks the file, from a 404 or from `hf download`'s list."""
    if not _cached(model_id, commit, "config.json"):  # A branch or a tag, whose files may have changed.
        return False
    if (_cache_folder(model_id) / ".no_exist" / commit / name).is_file():
        return True
    import huggingface_hub
    from huggingface_hub import errors

    if hasattr(huggingface_hub, "get_cached_repo_tree"):
        with suppress(errors.CachedRepoTreeNotFoundError):
            return all(file.path != name for file in huggingface_hub.get_cached_repo_tree(model_id, revision=commit))
    return False


def _note_absent(model_id: str, commit: str, name: str) -> None:
    """Records a 404 where the client would. It only does so if the reply names the commit, and a mirror's may not."""
    if _cached(model_id, commit, "config.json"):
        mark = _cache_folder(model_id) / ".no_exist" / commit / name
        with suppress(OSError):
            mark.parent.mkdir(parents=True, exist_ok=True)
            mark.touch()
