"""The one spelling of JSON that the store writes, so that equal values have equal hashes."""

import hashlib
import json
from typing import Any, TypeVar

from pydantic import ValidationError

from qtuning.errors import NewerFormatError
from qtuning.records import Record

FORMAT = 2

R = TypeVar("R", bound=Record)


def canonical(value: Any) -> bytes:
    return json.dumps(value, sort_keys=True, separators=(",", ":"), allow_nan=False).encode() + b"\n"


def sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def parse(kind: type[R], fields: Any, where: str) -> R:
    """For bytes whose hash held: they are as written, so what we cannot read is from a later release."""
    try:
        return kind.model_validate(fields)
    except ValidationError as error:
        field = ".".join(map(str, error.errors()[0]["loc"]))
        raise NewerFormatError(f"{where} has a {field} that this release does not know. Upgrade qtuning.") from error
