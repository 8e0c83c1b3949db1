"""Requests to one prefix of an S3 bucket, with boto3's errors turned into ours.

Credentials, profile, region and endpoint come from boto3's usual places.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import boto3
from botocore import exceptions
from botocore.config import Config

from qtuning.errors import DataError, InputError, QTuningError, StoreUnavailableError

_CONFIG = Config(connect_timeout=5, read_timeout=30, retries={"mode": "standard"})
_PASSING = (exceptions.ConnectionError, exceptions.HTTPClientError, exceptions.IncompleteReadError)
_POLICY = "Check the AWS credentials and policy."
_CHECKSUMS = (
    "If this server does not know boto3's newer checksums, set AWS_REQUEST_CHECKSUM_CALCULATION=when_required and "
    "AWS_RESPONSE_CHECKSUM_VALIDATION=when_required."
)
_ADVICE = (
    ("kms", "The bucket's KMS key must allow kms:GenerateDataKey and kms:Decrypt."),
    ("checksum|crc32|sha256|aws-chunked|trailer|BadDigest|MissingContentLength|NotImplemented", _CHECKSUMS),
)


class S3Prefix:
    def __init__(self, url: str, role: str, refusal: type[QTuningError]) -> None:
        """`role` is what messages call it, such as "the store". `refusal` is raised where a retry would not help."""
        self.bucket, _, prefix = url.removeprefix("s3://").partition("/")
        if not self.bucket or "@" in self.bucket or ":" in self.bucket:
            raise DataError(f"On S3, {role} is s3://bucket/prefix. Credentials go in the usual AWS variables.")
        self.prefix = "".join(f"{part}/" for part in prefix.split("/") if part)
        self.url = f"s3://{self.bucket}/{self.prefix}".rstrip("/")
        self.role, self.refusal = role, refusal
        with self.explained("open"):
            try:
                self.client = boto3.Session().client("s3", config=_CONFIG)
            except ValueError as error:
                raise InputError(f"Cannot open {role} {self.url}: {error}. Check AWS_ENDPOINT_URL.") from error

    def listing(self, below: str = "") -> Iterator[tuple[str, Any]]:
        """Yields each object's key without the prefix, and its entry in S3's listing."""
        with self.explained("list"):
            pages = self.client.get_paginator("list_objects_v2")
            for page in pages.paginate(Bucket=self.bucket, Prefix=self.prefix + below):
                yield from ((item["Key"].removeprefix(self.prefix), item) for item in page.get("Contents", ()))

    def request(self, operation: str, key: str | None, *unless: int | str, **options: Any) -> Any:
        """The reply, or None if S3 answers with a status or an error code in `unless`.

        Call it inside `explained`. `key` is None for a request about the bucket.
        """
        if key is not None:
            options["Key"] = key
        try:
            return getattr(self.client, operation)(Bucket=self.bucket, **options)
        except exceptions.ClientError as error:
            if set(unless).isdisjoint(_answer(error)):
                raise
        return None

    @contextmanager
    def explained(self, verb: str) -> Iterator[None]:
        """Turns boto3's errors in the block into ours, with a message that begins "Cannot `verb`"."""
        failed, refusal = f"Cannot {verb} {self.role} {self.url}", self.refusal
        try:
            yield
        except exceptions.ClientError as error:
            status, code = _answer(error)
            if code == "NoSuchBucket":
                raise refusal(f"{failed}: the bucket {self.bucket} does not exist. Create it first.") from error
            said = ": ".join(filter(None, (code, error.response["Error"].get("Message")))).rstrip(".")
            if status in (408, 429, 500, 502, 503, 504) or code == "RequestTimeout":
                raise StoreUnavailableError(f"{failed}: it answered {status} ({said}). Try again later.") from error
            denied = status in (401, 403)
            advice = next((advice for sign, advice in _ADVICE if re.search(sign, said, re.I)), _POLICY * denied)
            raise refusal(
                f"{failed}: {'access denied' if denied else f'it answered {status}'} ({said}). {advice}".strip()
            ) from error
        except _PASSING as error:
            raise StoreUnavailableError(
                f"{failed}: it is unreachable ({type(error).__name__}). Check the network and AWS_ENDPOINT_URL."
            ) from error
        except exceptions.FlexibleChecksumError as error:
            raise refusal(f"{failed}: {error}. {_CHECKSUMS}") from error
        except exceptions.BotoCoreError as error:
            raise refusal(f"{failed}: {str(error).splitlines()[0]} Check the AWS variables or profile.") from error


def _answer(error: exceptions.ClientError) -> tuple[int, str]:
    return int(error.response["ResponseMetadata"]["HTTPStatusCode"]), error.response["Error"].get("Code")
