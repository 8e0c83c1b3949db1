"""The one spelling of JSON that the store writes, so that equal values have equal hashes."""

import hashlib
import json
from typing import Any, TypeVar

from pydantic import ValidationError

from qtuning.errors import NewerFormatError
from qtuning.records import Record

FORMAT = 3

R = TypeVar("R", bound=Record)


def canonical(value: Any) -> bytes:
    return json.dumps(value, sort_keys=True, separators=(",", ":"), allow_nan=False).encode() + b"\n"


def padded(data: bytes) -> bytes:
    """Other bytes that read the same: Parquet, JSON or safetensors."""
    if data.startswith(b"PAR1"):
        footer = len(data) - 8 - int.from_bytes(data[-8:-4], "little")
        return data[:footer] + b"\0" + data[footer:]
    if data.startswith(b'{"') and data.endswith(b"\n"):
        return data + b"\n"
    end = 8 + int.from_bytes(data[:8], "little")
    return end.to_bytes(8, "little") + data[8:end] + b" " * 8 + data[end:]


def sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def parse(kind: type[R], fields: Any, where: str) -> R:
    """For bytes whose hash held: they are as written, so what we cannot read is from a later release."""
    try:
        return kind.model_validate(fields)
    except ValidationError as error:
        field = ".".join(map(str, error.errors()[0]["loc"]))
        raise NewerFormatError(f"{where} has a {field} that this release does not know. Upgrade qtuning.") from error
