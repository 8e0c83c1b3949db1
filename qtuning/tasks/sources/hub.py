"""A dataset on the Hugging Face Hub, at one commit.

`datasets` reads the dataset's card and says which files make each split. The files then go through our own
reader, because its CSV and JSON loaders would turn `007` into 7 and `NA` into nothing.
"""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

import datasets
from huggingface_hub import HfApi, HfFileSystem
from huggingface_hub.errors import HfHubHTTPError

from qtuning.errors import DataError, QTuningError, StoreUnavailableError
from qtuning.tasks import limits
from qtuning.tasks.formats.columnar import class_names
from qtuning.tasks.options import ReadOptions
from qtuning.tasks.sheet import Sheet, Source
from qtuning.tasks.sources.folders import open_split_file
from qtuning.tasks.splits import choose_splits


def open_hub(repo: str, config: str | None, revision: str | None, options: ReadOptions, cleanup: ExitStack) -> Source:
    name = f"{repo}:{config}" if config else repo
    if "HF_UPDATE_DOWNLOAD_COUNTS" not in os.environ:  # or `datasets` reports each id to a counter on S3
        datasets.config.HF_UPDATE_DOWNLOAD_COUNTS = False
    api, files = HfApi(), HfFileSystem()
    with _asking(name):
        commit = api.dataset_info(repo, revision=revision, timeout=30).sha
        builder = datasets.load_dataset_builder(repo, config, revision=commit)
    urls = {str(split): shards for split, shards in builder.config.data_files.items()}
    keys, notes = choose_splits(name, list(urls))
    names = class_names(builder.info.features or {})

    def fetch(url: str) -> Sheet:
        with _asking(name):
            file = files.resolve_path(url).path
            limits.check_size(f"{name}/{file}", files.size(url))
            path = Path(api.hf_hub_download(repo, file, repo_type="dataset", revision=commit))
        sheet = open_split_file(f"{name}/{file}", path, options, cleanup)
        return replace(sheet, class_names={**sheet.class_names, **names})

    splits = {split: [fetch(url) for url in urls[key]] for split, key in keys.items()}
    return Source(name, f"hf://datasets/{name}", splits, commit, notes)


@contextmanager
def _asking(name: str) -> Iterator[None]:
    try:
        yield
    except QTuningError:
        raise
    except HfHubHTTPError as error:
        status = error.response.status_code
        if status == 429 or status >= 500:
            raise StoreUnavailableError(f"{name}: the Hub failed with {status}. Try again later.") from error
        raise DataError(
            f"{name}: the Hub has no such dataset or revision, or refused access ({status}). "
            "Check the id, and set HF_TOKEN for a private one."
        ) from error
    except (ValueError, FileNotFoundError, RuntimeError) as error:
        cause = " ".join(str(error).split("Example of usage")[0].split()).rstrip(".")
        raise DataError(f"{name}: {cause}. A Hub dataset is given as OWNER/NAME[:CONFIG]@REVISION.") from error
    except Exception as error:  # each release of huggingface_hub brings its own HTTP client's errors
        raise StoreUnavailableError(f"{name}: the Hub did not answer ({error}). Check the network.") from error
