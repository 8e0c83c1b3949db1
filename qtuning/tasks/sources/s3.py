"""A file or a folder on S3."""

import shutil
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path

from qtuning.errors import DataError
from qtuning.s3 import S3Prefix
from qtuning.scratch import scratch_folder
from qtuning.tasks import limits
from qtuning.tasks.options import ReadOptions
from qtuning.tasks.sheet import Source
from qtuning.tasks.sources.folders import SAVED_DATASET_MARKS, open_folder, open_path


def open_s3(url: str, options: ReadOptions, cleanup: ExitStack) -> Source:
    s3, key = S3Prefix(url, "the data", DataError), url.removeprefix("s3://").partition("/")[2]
    path = cleanup.enter_context(scratch_folder()) / "data"
    with s3.explained("read"):
        # The reply names its version. To ask for a version by name would need s3:GetObjectVersion.
        if key and not key.endswith("/") and (reply := s3.request("get_object", key, "NoSuchKey")):
            with closing(reply["Body"]) as body, path.open("wb") as copy:
                limits.check_size(url, reply["ContentLength"])
                shutil.copyfileobj(body, copy)
            return replace(open_path(url, path, options, cleanup), origin=url, revision=reply.get("VersionId"))
        sizes = {file: item["Size"] for file, item in s3.listing() if not {"", ".", ".."} & set(file.split("/"))}
        if not sizes:
            raise DataError(f"{url}: there is no such file or folder. Check the URL.")

        def fetch(files: list[str]) -> dict[str, Path]:
            for file in files:
                limits.check_size(f"{url.rstrip('/')}/{file}", sizes[file])
                (path / file).parent.mkdir(parents=True, exist_ok=True)
                s3.client.download_file(s3.bucket, s3.prefix + file, str(path / file))
            return {file: path / file for file in files}

        if not any(mark in sizes for mark in SAVED_DATASET_MARKS):
            return replace(open_folder(url, url, sizes, fetch, options, cleanup), origin=url)
        fetch(list(sizes))
        return replace(open_path(url, path, options, cleanup), origin=url)
