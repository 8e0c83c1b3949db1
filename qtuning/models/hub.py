"""A model's files on the Hugging Face Hub, and its refusals in words."""

from pathlib import Path

from qtuning.errors import ModelError

_WEIGHTS = ("model.safetensors", "model.safetensors.index.json")


class MissingFileError(ModelError):
    """The model has no such file, as far as can be known here."""


def hub_file(model_id: str, revision: str | None, name: str) -> Path:
    if cached := _cached(model_id, revision, name):
        return cached
    from huggingface_hub import hf_hub_download
    from huggingface_hub.utils import disable_progress_bars

    disable_progress_bars()
    try:
        return Path(hf_hub_download(model_id, name, revision=revision))
    except (OSError, ValueError) as error:
        raise explained(error, model_id, revision, name) from error


def require_weights(model_id: str, commit: str) -> None:
    """It downloads nothing."""
    if any(_cached(model_id, commit, name) for name in _WEIGHTS):
        return
    from huggingface_hub import get_hf_file_metadata, hf_hub_url

    for name in _WEIGHTS:
        try:
            get_hf_file_metadata(hf_hub_url(model_id, name, revision=commit))
            return
        except Exception as error:  # Each release of huggingface_hub brings its own HTTP client's errors.
            if not _is_404(error):
                raise explained(error, model_id, commit, name) from error
    raise ModelError(
        f"{model_id} has no safetensors weights, and a pickle is never read. If you trust it, load it with "
        "transformers, save it with save_pretrained, and give that folder."
    )


def explained(error: BaseException, model_id: str, revision: str | None, name: str) -> ModelError:
    """The client and transformers wrap the Hub's own answer in errors of theirs."""
    from huggingface_hub import constants, errors

    causes = [error]
    while causes[-1].__cause__:
        causes.append(causes[-1].__cause__)
    answer = next((cause for cause in causes if isinstance(cause, errors.HfHubHTTPError)), None)
    if isinstance(answer, errors.GatedRepoError):
        return ModelError(f"{model_id} is gated. Accept its terms on its page of the Hub, and set HF_TOKEN.")
    if isinstance(answer, errors.RevisionNotFoundError):
        return ModelError(f"{model_id} has no revision {revision!r}. Check what follows the @.")
    # A mirror's 404 does not say what is missing. A model's config is the first file to be asked for.
    if isinstance(answer, errors.EntryNotFoundError) or (_is_404(answer) and name != "config.json"):
        cure = "Load its tokenizer with transformers, save both with save_pretrained, and give that folder."
        return MissingFileError(f"{model_id} has no {name}. {cure if 'tokenizer' in name else 'Choose another model.'}")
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
        return MissingFileError(
            f"{name} of {model_id} is not in the cache, and HF_HUB_OFFLINE is set. Unset it for one run."
        )
    cause = str(causes[-1]).partition("\n")[0]
    return MissingFileError(f"The Hugging Face Hub gave no {name} of {model_id} ({cause}). Check the network.")


def _is_404(error: BaseException | None) -> bool:
    return getattr(getattr(error, "response", None), "status_code", None) == 404


def _cached(model_id: str, revision: str | None, name: str) -> Path | None:
    """For a commit. The Hub's client takes longer to import than an answer takes."""
    from huggingface_hub.constants import HF_HUB_CACHE

    path = Path(HF_HUB_CACHE, f"models--{model_id.replace('/', '--')}", "snapshots", revision or "main", name)
    return path if path.is_file() else None
