"""Reads NAME.toml, which lies beside a task's file in a watched source and holds the options of `add`."""

import tomllib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from pydantic import ConfigDict, Field, JsonValue, ValidationError

from qtuning.errors import DataError
from qtuning.records import Record
from qtuning.tasks.options import ReadOptions


class Instructions(Record):
    model_config = ConfigDict(strict=True)

    append: bool = False
    text: str | None = None
    text_pair: str | None = None
    label: str | None = None
    target: str | None = None
    entities: str | None = None
    skip_bad_rows: bool = False
    no_header: bool = False
    label_separator: str | None = None
    encoding: str | None = None
    pool_batch: int | None = Field(None, ge=1)
    """Recorded texts join the task's pool whenever there are this many new ones. None keeps them out."""
    settings: dict[str, JsonValue] = Field(default_factory=dict)

    @property
    def options(self) -> ReadOptions:
        return ReadOptions(**self.model_dump(exclude={"append", "pool_batch", "settings"}))

    @property
    def changes(self) -> dict[str, Any]:
        return dict(_dotted(self.settings))


def read_instructions(path: Path) -> Instructions:
    try:
        return Instructions.model_validate(tomllib.loads(path.read_text("utf-8-sig")))
    except ValidationError as error:
        problem, keys = error.errors()[0], ", ".join(Instructions.model_fields)
        cause = "there is no such key" if problem["type"] == "extra_forbidden" else problem["msg"].lower()
        raise DataError(f"{path}, {problem['loc'][0]}: {cause}. Its keys are {keys}.") from error
    except ValueError as error:
        raise DataError(f"{path} is not TOML in UTF-8 ({error}). Mend it.") from error


def _dotted(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Flattens nested tables into dotted keys, since TOML reads `gate.max_drop = 0` as a table within a table."""
    for key, value in table.items():
        yield from _dotted(value, f"{prefix}{key}.") if isinstance(value, dict) else [(prefix + key, value)]
