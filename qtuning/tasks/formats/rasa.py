"""Rasa's YAML: under `nlu`, each `intent` with its `examples`. Their entities are read only when asked for."""

import re
from collections.abc import Iterator
from itertools import islice
from typing import Any

import yaml

from qtuning.errors import DataError
from qtuning.tasks import limits
from qtuning.tasks.columns import options_for
from qtuning.tasks.entities.markup import read_rasa_markup
from qtuning.tasks.formats.text import TextFile
from qtuning.tasks.options import ReadOptions
from qtuning.tasks.sheet import Fault, Row, Sheet


def read_rasa(file: TextFile, options: ReadOptions) -> dict[str, Sheet] | None:
    if not any(re.match(r"nlu:\s*(#|$)", line) for line in islice(file.pieces(), 200)):
        return None
    limits.check_document(file.name, file.path.stat().st_size)
    text = "".join(file.pieces())
    try:
        # An alias lets a small file stand for any number of rows.
        if any(isinstance(event, yaml.AliasEvent) for event in yaml.parse(text, yaml.BaseLoader)):
            raise DataError(f"{file.name} uses YAML aliases, which are not read. Write the examples out.")
        document = yaml.compose(text, yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise DataError(f"{file.name} is not valid YAML ({' '.join(str(error).split())[:200]}). Mend it.") from error
    entries = _field(document, "nlu")
    rows = [row for entry in (entries.value if isinstance(entries, yaml.SequenceNode) else ()) for row in _rows(entry)]
    column = "entities" if options_for(["text", "entities"], options).entities else "label"
    kept = [(n, row if isinstance(row, Fault) else {key: row[key] for key in ("text", column)}) for n, row in rows]
    return {"train": Sheet(file.name, ["text", column], lambda: iter(kept), "line", notes=file.notes)}


def _rows(entry: yaml.Node) -> Iterator[Row]:
    """Yields the examples of an intent. Synonyms, regexes and lookup tables have no intent, and yield nothing."""
    intent, examples = _field(entry, "intent"), _field(entry, "examples")
    if not isinstance(intent, yaml.ScalarNode) or examples is None:
        return
    if isinstance(examples, yaml.ScalarNode):
        for number, line in enumerate(examples.value.split("\n"), examples.start_mark.line + 1 + bool(examples.style)):
            if line.strip().startswith("-"):
                yield number, _row(line.strip()[1:], intent.value)
            elif line.strip():
                yield number, Fault("the example does not begin with a hyphen", "Put one in front of it")
    for item in examples.value if isinstance(examples, yaml.SequenceNode) else ():
        text = _field(item, "text") or item
        yield item.start_mark.line + 1, _row(text.value if isinstance(text, yaml.ScalarNode) else "", intent.value)


def _row(text: str, intent: str) -> dict[str, Any]:
    plain, entities = read_rasa_markup(text.strip())
    return {"text": plain, "label": intent, "entities": entities}


def _field(node: yaml.Node | None, name: str) -> yaml.Node | None:
    pairs = node.value if isinstance(node, yaml.MappingNode) else ()
    return next((value for key, value in pairs if key.value == name), None)
