"""A store on S3. Credentials, profile, region and endpoint come from boto3's usual places."""

from collections.abc import Iterator
from contextlib import contextmanager

import boto3
from botocore import exceptions
from botocore.config import Config

from qtuning.errors import InputError, StoreError, StoreUnavailableError

_CONFIG = Config(connect_timeout=5, read_timeout=30, retries={"mode": "standard"})
_PASSING = (exceptions.ConnectionError, exceptions.HTTPClientError, exceptions.IncompleteReadError)


class S3:
    def __init__(self, url: str) -> None:
        self.bucket, _, prefix = url.removeprefix("s3://").partition("/")
        if not self.bucket or "@" in self.bucket or ":" in self.bucket:
            raise InputError("An S3 store is s3://bucket/prefix. Credentials go in the usual AWS variables.")
        self.prefix = "".join(f"{part}/" for part in prefix.split("/") if part)
        self.url = f"s3://{self.bucket}/{self.prefix}".rstrip("/")
        with self._explained("open"):
            try:
                self.client = boto3.Session().client("s3", config=_CONFIG)
            except ValueError as error:
                raise InputError(f"Cannot open the store {self.url}: {error}. Check AWS_ENDPOINT_URL.") from error

    def read(self, key: str) -> bytes | None:
        with self._explained("read"):
            try:
                return bytes(self.client.get_object(Bucket=self.bucket, Key=self.prefix + key)["Body"].read())
            except self.client.exceptions.NoSuchKey:
                return None

    def exists(self, key: str) -> bool:
        # Not HEAD: its reply has no body, so a missing bucket would look like a missing key.
        return self.read(key) is not None

    def create(self, key: str, data: bytes) -> bool:
        with self._explained("write to"):
            try:
                self.client.put_object(Bucket=self.bucket, Key=self.prefix + key, Body=data, IfNoneMatch="*")
            except exceptions.ClientError as error:
                if _status(error) in (409, 412):
                    return False
                raise
        return True

    def replace(self, key: str, data: bytes) -> None:
        with self._explained("write to"):
            self.client.put_object(Bucket=self.bucket, Key=self.prefix + key, Body=data)

    def keys(self, prefix: str) -> Iterator[str]:
        with self._explained("list"):
            pages = self.client.get_paginator("list_objects_v2")
            for page in pages.paginate(Bucket=self.bucket, Prefix=self.prefix + prefix):
                for item in page.get("Contents", ()):
                    if not item["Key"].endswith("/"):
                        yield item["Key"].removeprefix(self.prefix)

    @contextmanager
    def _explained(self, verb: str) -> Iterator[None]:
        failed = f"Cannot {verb} the store {self.url}"
        try:
            yield
        except exceptions.ClientError as error:
            status, code = _status(error), error.response["Error"].get("Code")
            if code == "NoSuchBucket":
                raise StoreError(f"{failed}: the bucket {self.bucket} does not exist. Create it first.") from error
            if status in (401, 403):
                raise StoreError(f"{failed}: access denied ({code}). Check the AWS credentials and policy.") from error
            if status in (408, 429, 500, 502, 503, 504) or code == "RequestTimeout":
                raise StoreUnavailableError(f"{failed}: it answered {status} ({code}). Try again later.") from error
            raise StoreError(f"{failed}: {error}") from error
        except _PASSING as error:
            raise StoreUnavailableError(
                f"{failed}: it is unreachable ({type(error).__name__}). Check the network and AWS_ENDPOINT_URL."
            ) from error
        except exceptions.BotoCoreError as error:
            raise StoreError(f"{failed}: {str(error).splitlines()[0]} Check the AWS variables or profile.") from error


def _status(error: exceptions.ClientError) -> int:
    return int(error.response["ResponseMetadata"]["HTTPStatusCode"])
