"""A store on S3."""

import uuid
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from typing import Any

from qtuning.errors import StoreError, StoreUnavailableError
from qtuning.s3 import S3Prefix
from qtuning.store.layout import with_dvc_copy

_ERASE_NEEDS = "s3:ListBucketVersions, s3:GetBucketObjectLockConfiguration and s3:DeleteObjectVersion"
_LOCKS_NEED = "s3:GetObjectRetention and s3:GetObjectLegalHold"
_NO_END = datetime.max.replace(tzinfo=UTC)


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

    def duplicate(self, key: str, target: str) -> bool:
        source = {"Bucket": self.bucket, "Key": self.prefix + key}
        with self.explained("write to"):
            return self.request("copy_object", self.prefix + target, "NoSuchKey", CopySource=source) is not None

    def keys(self, prefix: str) -> Iterator[str]:
        return (key for key, _ in self.listing(prefix) if not key.endswith("/"))

    def copies(self, key: str) -> int:
        return sum("Size" in version for each in with_dvc_copy(key) for version in self._versions(each))

    def delete(self, key: str, *, keep_latest: bool = False) -> None:
        """Deletes by version, since a plain delete only hides a key in a bucket that keeps versions."""
        for version in (version for each in with_dvc_copy(key) for version in self._versions(each)):
            if not (keep_latest and version["IsLatest"]):
                with self.explained("delete from"):
                    self.request("delete_object", version["Key"], 404, VersionId=version["VersionId"])

    def require_delete(self) -> None:
        """Tries to delete a key that does not exist: S3 checks the right before it looks for the key."""
        key, needs = f"files/md5/{uuid.uuid4().hex}", _ERASE_NEEDS
        try:
            self._versions(key)
            with self.explained("delete from"):
                self.request("delete_object", self.prefix + key, 404, VersionId="null")
            if not self._has_object_lock():
                return
            needs = _LOCKS_NEED
            versions = [one for one in self._versions_below("") if "Size" in one]
            with ThreadPoolExecutor(8) as pool:
                locks = [lock for lock in pool.map(self._lock, versions) if lock]
        except StoreUnavailableError:
            raise
        except StoreError as error:
            raise StoreError(f"{error} To erase needs {needs}, so nothing changed.") from error
        if locks:
            end, key = max(locks)
            until = "under a legal hold" if end == _NO_END else f"until {end:%Y-%m-%d %H:%M} UTC"
            raise StoreError(
                f"S3 Object Lock keeps {len(locks):,} files of the store {self.url}, such as {key} {until}, so nothing "
                "changed. Erase when the locks have ended or been lifted."
            )

    def _has_object_lock(self) -> bool:
        """A server that does not know Object Lock has none."""
        with self.explained("read the Object Lock settings of"):
            reply = self.request("get_object_lock_configuration", None, 404, 405, 501)
        return bool(reply) and reply.get("ObjectLockConfiguration", {}).get("ObjectLockEnabled") == "Enabled"

    def _lock(self, version: dict[str, Any]) -> tuple[datetime, str] | None:
        """When the lock on this version ends, and its key. None if it has no lock, or is an entry of the log."""
        key, which = version["Key"].removeprefix(self.prefix), {"VersionId": version["VersionId"]}
        if key.startswith("log/"):  # Never deleted.
            return None
        with self.explained("read the locks in"):
            hold = self.request("get_object_legal_hold", version["Key"], 404, "NoSuchObjectLockConfiguration", **which)
            head = self.request("head_object", version["Key"], 404, **which)
        if hold and hold.get("LegalHold", {}).get("Status") == "ON":
            return _NO_END, key
        end = head and head.get("ObjectLockRetainUntilDate")
        return (end, key) if end and end > datetime.now(UTC) else None

    def _versions(self, key: str) -> list[dict[str, Any]]:
        return [version for version in self._versions_below(key) if version["Key"] == self.prefix + key]

    def _versions_below(self, start: str) -> list[dict[str, Any]]:
        """The versions and delete markers of every key that begins with `start`."""
        with self.explained("list the versions in"):
            pages = self.client.get_paginator("list_object_versions").paginate(
                Bucket=self.bucket, Prefix=self.prefix + start
            )
            return [one for page in pages for kind in ("Versions", "DeleteMarkers") for one in page.get(kind, ())]
