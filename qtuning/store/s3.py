"""A store on S3."""

from collections.abc import Iterator

from qtuning.errors import StoreError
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
