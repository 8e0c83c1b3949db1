"""A store on S3."""

import uuid
from collections.abc import Iterator
from typing import Any

from qtuning.errors import StoreError, StoreUnavailableError
from qtuning.s3 import S3Prefix


class S3(S3Prefix):
    def __init__(self, url: str) -> None:
        super().__init__(url, "the store", StoreError)

    def read(self, key: str) -> bytes | None:
        with self.explained("read"):
            reply = self.request("get_object", self.prefix + key, "NoSuchKey")
            return reply and bytes(reply["Body"].read())

    def exists(self, key: str) -> bool:
        # Not HEAD: its reply has no body, so a missing bucket would look like a missing key.
        return self.read(key) is not None

    def create(self, key: str, data: bytes) -> bool:
        with self.explained("write to"):
            return self.request("put_object", self.prefix + key, 409, 412, Body=data, IfNoneMatch="*") is not None

    def replace(self, key: str, data: bytes) -> None:
        with self.explained("write to"):
            self.request("put_object", self.prefix + key, Body=data)

    def keys(self, prefix: str) -> Iterator[str]:
        return (key for key, _ in self.listing(prefix) if not key.endswith("/"))

    def copies(self, key: str) -> int:
        return sum("Size" in version for version in self._versions(key))

    def delete(self, key: str, *, keep_latest: bool = False) -> None:
        """By version, since a plain delete only hides a key in a bucket that keeps versions."""
        for version in self._versions(key):
            if not (keep_latest and version["IsLatest"]):
                with self.explained("delete from"):
                    self.request("delete_object", self.prefix + key, 404, VersionId=version["VersionId"])

    def require_delete(self) -> None:
        """S3 checks the right before it looks for the key."""
        key = f"files/md5/{uuid.uuid4().hex}"
        try:
            self._versions(key)
            with self.explained("delete from"):
                self.request("delete_object", self.prefix + key, 404, VersionId="null")
        except StoreUnavailableError:
            raise
        except StoreError as error:
            needs = "s3:ListBucketVersions and s3:DeleteObjectVersion"
            raise StoreError(f"{error} To erase needs {needs}, so nothing changed.") from error

    def _versions(self, key: str) -> list[dict[str, Any]]:
        """Delete markers too."""
        with self.explained("list the versions in"):
            pages = self.client.get_paginator("list_object_versions").paginate(
                Bucket=self.bucket, Prefix=self.prefix + key
            )
            found = [one for page in pages for kind in ("Versions", "DeleteMarkers") for one in page.get(kind, ())]
        return [version for version in found if version["Key"] == self.prefix + key]
