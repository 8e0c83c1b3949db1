"""JSON Lines, and JSON documents that hold a table."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from functools import partial
from itertools import islice
from typing import Any

from qtuning.errors import DataError
from qtuning.tasks import limits
from qtuning.tasks.formats.text import TextFile
from qtuning.tasks.options import ReadOptions
from qtuning.tasks.sheet import Fault, Row, Sheet, TypedFloat, keyed_sheet
from qtuning.tasks.splits import choose_splits, split_called


class _RepeatedKeyError(ValueError):
    pass


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    values = dict(pairs)
    if len(values) < len(pairs):
        raise _RepeatedKeyError(Counter(key for key, _ in pairs).most_common(1)[0][0])
    return values


_DECODER = json.JSONDecoder(
    object_pairs_hook=_object, parse_float=TypedFloat, parse_constant=lambda _: None, strict=False
)
_OPENING = re.compile(r'\s*(\{\s*["\'}]|\[\s*[\[{"\]])')
_BETWEEN = re.compile(r"[\s,]*")
_TOO_DEEP = Fault(f"it nests deeper than the limit of {limits.NESTING} levels", "Flatten it")
_NOT_AN_OBJECT = Fault(
    "it is not a JSON object", 'Write a row as {"text": ..., "label": ...}, or pass --no-header for lists'
)


def read_json(file: TextFile, options: ReadOptions) -> dict[str, Sheet] | None:
    """Opens a JSON or JSON Lines file, or returns None for another format.

    JSON under a comment or a code fence counts too, so that the error can name that line.
    """
    head = [line.strip() for line in _head(file, 3)]
    if not _OPENING.match("\n".join(line for line in head if not line.startswith(("//", "```")))):
        return None
    opening, record = head[0], partial(_record, by_number=options.no_header)
    opens_array = opening.startswith("[") and not opening.endswith("]")
    continues = any(line.endswith(("[", "{")) for line in head[:2])
    if not opens_array and not continues and any(line.startswith("{") for line in head[1:]):
        return {"train": keyed_sheet(file.name, lambda: _lines(file), "line", file.notes)}
    limits.check_document(file.name, file.path.stat().st_size)
    text = "".join(file.pieces())
    values = [value for _, value in islice(_values(file.name, text), 2)]

    def sheet(name: str, records: list[Any], notes: tuple[str, ...] = ()) -> Sheet:
        return keyed_sheet(name, lambda: enumerate(map(record, records), 1), "record", file.notes + notes)

    if len(values) == 1 and not opening.startswith("["):
        if tables := _tables_by_split(values[0]):
            keys, notes = choose_splits(file.name, list(values[0]))
            filled = ((split, key) for split, key in keys.items() if tables[key] or split == "train")
            return {split: sheet(f"{file.name} [{key}]", tables[key], notes) for split, key in filled}
        if (records := _unwrap(values[0])) is not None:
            return {"train": sheet(file.name, records)}

    def rows() -> Iterator[Row]:
        return ((line, record(value)) for line, value in _values(file.name, text))

    return {"train": keyed_sheet(file.name, rows, "line", file.notes)}


def _tables_by_split(document: Any) -> dict[str, list[Any]]:
    """The tables of a document such as {"train": [...], "test": [...]}, by key. It is empty for other documents."""
    named = {key: value for key, value in document.items() if split_called(key)} if isinstance(document, dict) else {}
    tables = {key: value if isinstance(value, list) else _unwrap(value) for key, value in named.items()}
    found = {key: table for key, table in tables.items() if table is not None}
    return found if len(found) == len(named) > 1 else {}


def _head(file: TextFile, count: int) -> list[str]:
    return list(islice((line.lstrip("\ufeff") for line in file.pieces() if line.strip()), count))


def _lines(file: TextFile) -> Iterator[Row]:
    for number, line in enumerate(file.lines(), 1):
        if line.isspace():
            continue
        try:
            # Files that were joined keep their byte-order marks, and lines cut from an array their commas.
            yield number, _record(_DECODER.decode(line.lstrip("\ufeff").rstrip().removesuffix(",")))
        except RecursionError:
            yield number, _TOO_DEEP
        except ValueError as error:
            yield number, _invalid(error)


def _values(name: str, text: str) -> Iterator[tuple[int, Any]]:
    """Yields each item of a JSON array, or each of several values in a row, with the line that it starts on."""
    position = _skip_gap(text, 0)
    in_array = text.startswith("[", position)
    position += in_array
    line, counted = 1, 0
    while (position := _skip_gap(text, position)) < len(text):
        line += text.count("\n", counted, position)
        counted = position
        if in_array and text[position] == "]" and _skip_gap(text, position + 1) == len(text):
            return
        try:
            value, position = _DECODER.raw_decode(text, position)
        except (RecursionError, ValueError) as error:
            fault = _TOO_DEEP if isinstance(error, RecursionError) else _invalid(error)
            raise DataError(f"{name}, line {getattr(error, 'lineno', line)}: {fault.cause}. {fault.remedy}.") from None
        yield line, value
    if in_array:
        raise DataError(f"{name}: the JSON array is never closed, so the file may be cut short. Export it again.")


def _skip_gap(text: str, position: int) -> int:
    gap = _BETWEEN.match(text, position)
    return gap.end() if gap else position


def _unwrap(document: Any) -> list[Any] | None:
    """The rows inside an object that an API, Rasa or `DataFrame.to_json` wrote. None if the object is itself a row."""
    if not isinstance(document, dict) or not document:
        return None
    if isinstance(rasa := document.get("rasa_nlu_data"), dict):  # Its other lists are synonyms, regexes and lookups.
        lists = (rasa.get(key) for key in ("common_examples", "intent_examples"))
        return [example for examples in lists if isinstance(examples, list) for example in examples]
    values = list(document.values())
    columns, data = document.get("columns"), document.get("data")
    if isinstance(columns, list) and isinstance(data, list) and all(isinstance(row, list) for row in data):
        return [dict(zip(map(str, columns), row, strict=False)) for row in data]
    tables = [value for value in values if isinstance(value, list) and value and isinstance(value[0], dict)]
    if tables:
        return tables[0] if len(tables) == 1 and "text" not in document else None
    if all(isinstance(value, list) and len(value) == len(values[0]) for value in values):
        return [dict(zip(document, row, strict=True)) for row in zip(*values, strict=True)]
    if all(isinstance(value, dict) for value in values):
        if all(key.isdigit() for key in document):
            return values
        keys = {key: None for column in values for key in column}
        return [{name: column.get(key) for name, column in document.items()} for key in keys]
    return None


def _record(value: Any, by_number: bool = False) -> dict[str, Any] | Fault:
    if isinstance(value, list) and by_number:
        value = {str(place): item for place, item in enumerate(value, 1)}
    if not isinstance(value, dict):
        return _NOT_AN_OBJECT
    level: list[Any] = [value]
    for _ in range(limits.NESTING):
        level = [
            item
            for parent in level
            for item in (parent.values() if isinstance(parent, dict) else parent)
            if isinstance(item, dict | list)
        ]
        if not level:
            return value
    return _TOO_DEEP


def _invalid(error: ValueError) -> Fault:
    if isinstance(error, json.JSONDecodeError):
        return Fault(f"it is not valid JSON ({error.msg.removesuffix(' at')} at column {error.colno})", "Mend it")
    if isinstance(error, _RepeatedKeyError):
        return Fault(f"the key {error.args[0]!r} appears twice", "Keep one")
    return Fault("a number in it has too many digits", "Put it in quotes")
