"""A file or a folder on S3, reached with the usual AWS variables and profiles."""

from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError, HTTPClientError
from botocore.exceptions import ConnectionError as NoConnectionError

from qtuning.errors import DataError, StoreUnavailableError
from qtuning.tasks import limits
from qtuning.tasks.options import ReadOptions
from qtuning.tasks.sources.folders import SAVED_DATASET_MARKS, open_path, split_files
from qtuning.tasks.sources.source import Source


def open_s3(url: str, options: ReadOptions, cleanup: ExitStack) -> Source:
    bucket, _, key = url.removeprefix("s3://").partition("/")
    if "@" in bucket:
        raise DataError("An s3:// URL cannot hold credentials. Put them in the AWS variables or a profile.")
    path = Path(cleanup.enter_context(TemporaryDirectory(prefix="qtuning-"))) / "data"
    version, notes = None, tuple[str, ...]()
    try:
        client = boto3.Session().client("s3", config=Config(connect_timeout=5, retries={"mode": "standard"}))
        if head := _head(client, bucket, key):
            limits.check_size(url, head["ContentLength"])
            version = head.get("VersionId")
            client.download_file(bucket, key, str(path), {"VersionId": version} if version else None)
        else:
            notes = _download_folder(client, url, bucket, key.rstrip("/") + "/" if key else "", path)
    except (NoConnectionError, HTTPClientError) as error:
        raise StoreUnavailableError(f"{url}: S3 did not answer ({error}). Check the network and retry.") from error
    except (BotoCoreError, ClientError) as error:
        if isinstance(error, ClientError) and error.response["ResponseMetadata"]["HTTPStatusCode"] >= 500:
            raise StoreUnavailableError(f"{url}: S3 failed ({error}). Try again later.") from error
        raise DataError(f"{url} cannot be read ({error}). Check the URL and the AWS credentials.") from error
    source = open_path(url, path, options, cleanup)
    return replace(source, origin=url, revision=version, notes=source.notes + notes)


def _head(client: Any, bucket: str, key: str) -> dict[str, Any] | None:
    if not key or key.endswith("/"):
        return None
    try:
        return dict(client.head_object(Bucket=bucket, Key=key))
    except ClientError as error:
        if error.response["ResponseMetadata"]["HTTPStatusCode"] == 404:
            return None
        raise


def _download_folder(client: Any, url: str, bucket: str, prefix: str, folder: Path) -> tuple[str, ...]:
    """Fetches only what would be read, and returns the notes on the rest."""
    pages = client.get_paginator("list_objects_v2").paginate(Bucket=bucket, Prefix=prefix)
    listed = {item["Key"].removeprefix(prefix): item["Size"] for page in pages for item in page.get("Contents", [])}
    sizes = {file: size for file, size in listed.items() if not {"", ".", ".."} & set(file.split("/"))}
    if not sizes:
        raise DataError(f"{url}: there is no such file or folder. Check the URL.")
    wanted, notes = list(sizes), tuple[str, ...]()
    if not any(mark in sizes for mark in SAVED_DATASET_MARKS):
        splits, notes = split_files(url, sizes)
        wanted = [file for shards in splits.values() for file in shards]
    for file in wanted:
        limits.check_size(f"{url.rstrip('/')}/{file}", sizes[file])
        (folder / file).parent.mkdir(parents=True, exist_ok=True)
        client.download_file(bucket, prefix + file, str(folder / file))
    return notes
