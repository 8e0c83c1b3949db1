"""One table that holds several splits, with a `split` column that says which each row is in."""

from collections.abc import Iterator
from dataclasses import replace

from qtuning.errors import DataError
from qtuning.tasks.columns import fold
from qtuning.tasks.options import ROLES, ReadOptions
from qtuning.tasks.sheet import Fault, Row, Sheet, Source, spell
from qtuning.tasks.splits import split_called


def by_split_column(opened: Source, options: ReadOptions) -> Source:
    """Sorts a lone table's rows into splits, so that rows marked as test rows are never trained on.

    A row with a blank cell is a training row. A column that names no split but `train` is left alone.
    """
    if list(opened.splits) != ["train"] or "split" in (fold(getattr(options, role) or "") for role in ROLES):
        return opened
    splits: dict[str, list[Sheet]] = {"train": []}
    for sheet in opened.train:
        column = next((name for name in sheet.columns if fold(name) == "split"), None)
        values = {_value(row, column) for _, row in sheet.rows()} if column else set()
        named = {split for value in values if (split := _split(value))}
        if not column or named <= {"train"}:
            splits["train"].append(sheet)
            continue
        if odd := sorted(value for value in values if not _split(value)):
            raise DataError(
                f"{sheet.name}: the column {column!r} has {odd[0][:60]!r}, which is not train, validation or test. "
                "Correct it, or rename the column."
            )
        for split in sorted(named):
            splits.setdefault(split, []).append(_part(sheet, column, split))
    # A test file that says so in each row, and is passed alone, is all that the user has.
    extras = {**opened.extras, **({"unlabelled": splits.pop("unlabelled")} if "unlabelled" in splits else {})}
    if not splits["train"] and extras == opened.extras:
        return opened
    return replace(opened, splits={split: sheets for split, sheets in splits.items() if sheets}, extras=extras)


def _split(value: str) -> str | None:
    return "unlabelled" if fold(value) in ("unlabelled", "unlabeled") else split_called(value)


def _value(row: dict[str, object] | Fault, column: str) -> str:
    if isinstance(row, Fault):
        return "train"
    value = spell(row.get(column)).strip()
    return "train" if fold(value) in ("", "split") else value  # A repeated header is a bad row like any other.


def _part(sheet: Sheet, column: str, split: str) -> Sheet:
    def rows() -> Iterator[Row]:
        for number, row in sheet.rows():
            if _split(_value(row, column)) == split:
                yield number, row if isinstance(row, Fault) else {key: row[key] for key in row if key != column}

    return replace(sheet, rows=rows, columns=[name for name in sheet.columns if name != column], schema=None)
