"""Builds .dvc files and dvc.lock. They are written as JSON, which is valid YAML in which no value is ambiguous."""

import json
from collections.abc import Mapping
from typing import Any

from qtuning.store.objects import Ref


def document(value: Any) -> bytes:
    return json.dumps(value, indent=1).encode() + b"\n"


def tracked(files: Mapping[str, Ref]) -> list[dict[str, Any]]:
    """Paths with their hashes, as in a .dvc file and in dvc.lock."""
    return [{"path": path, "hash": "md5", "md5": ref.md5, "size": ref.size} for path, ref in files.items()]


def pointer(files: Mapping[str, Ref]) -> bytes:
    """A .dvc file whose outputs `dvc push` leaves out."""
    return document({"outs": [out | {"push": False} for out in tracked(files)]})
