"""Finds the column of entities in a table, and turns tokens with tags into texts with spans."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any

from qtuning.errors import DataError
from qtuning.tasks.columns import LABELS, PLURAL_LABELS, TARGETS, TEXTS, column_named, fold, options_for
from qtuning.tasks.entities.cells import listed, spans_in
from qtuning.tasks.entities.tags import OUTSIDE, are_tags, tagged_spans
from qtuning.tasks.fields import class_name
from qtuning.tasks.layouts.label_lists import is_finished
from qtuning.tasks.options import Inherited, ReadOptions
from qtuning.tasks.sheet import Fault, Row, Sheet, is_blank, spell

_NAMES = ("entities", "spans", "nertags", "nertag", "ner", "slots", "slottags", "biotags")
"""Names of a column of entities, folded, the best first. A label's column may hold them too."""
_TOKENS = ("tokens", "words", "token", "word")


def with_entities(sheet: Sheet, options: ReadOptions) -> Sheet:
    """The sheet with its column of entities marked as such, if it has one and no column of labels or targets."""
    if (column := _column(sheet, options)) is None:
        return sheet
    cells = _cells(sheet, column)
    if _is_token_a_row(sheet, column, cells):
        sheet = _by_sentence(sheet, column)
    if not any(map(spans_in, cells)) and (_tokens_column(sheet) or are_tags(_items(cells))):
        sheet = _from_tags(sheet, column)
    appending = isinstance(options, Inherited) and options.appending
    # A tool that writes [] for no entity means something else by a blank. In rows to append, nobody has answered it.
    writes_none = any(cell == [] for cell in cells) and not sheet.from_cells
    has_blanks = any(is_blank(row.get(column)) for _, row in sheet.rows() if row and not isinstance(row, Fault))
    if not has_blanks or writes_none or (appending and sheet.from_cells) or not is_finished(sheet, column):
        return replace(sheet, entities=column)

    def convert(row: dict[str, Any]) -> dict[str, Any]:
        return row | {column: []} if is_blank(row.get(column)) and not all(map(is_blank, row.values())) else row

    note = f"{sheet.name}: rows with nothing under {column!r} were read as having no entity."
    return sheet.converted(convert, entities=column, notes=(*sheet.notes, note))


def _column(sheet: Sheet, options: ReadOptions) -> str | None:
    if options.entities:
        if options.label or options.target:
            raise DataError("A task has entities, a label or a target. Pass only one of --entities, --label, --target.")
        return column_named(sheet.name, sheet.columns, options.entities, "entities")
    if options.entities == "" or options.target is not None or options.label == "" or options.label_separator:
        return None
    if isinstance(options, Inherited) and not options.label and "entities" in options.columns:
        known = [name for name in sheet.columns if fold(name) == fold(options.columns["entities"])]
        if known:
            return known[0]
    chosen = options_for(sheet.columns, options).label
    answers = [name for name in sheet.columns if fold(name) in LABELS | PLURAL_LABELS | TARGETS]
    answers = [name for name in sheet.columns if fold(name) == fold(chosen)] if chosen else answers
    if answers:
        holding = [name for name in answers if _holds_entities(sheet, name)]
        return holding[0] if len(holding) == len(answers) == 1 else None
    named = (column for name in _NAMES for column in sheet.columns if fold(column) == name)
    return None if chosen else next(named, None)


def _holds_entities(sheet: Sheet, column: str) -> bool:
    """Whether a column with a label's name has spans, or a tag for each token."""
    cells = _cells(sheet, column)
    filled = [cell for cell in cells if cell != []]
    if 2 * sum(bool(spans_in(cell)) for cell in filled) > len(filled):
        return True
    if (tokens := _tokens_column(sheet)) and filled and all(isinstance(cell, list) for cell in filled):
        pairs = [(listed(row.get(tokens)), listed(row.get(column))) for row in sheet.head()]
        return 2 * sum(len(words or ()) == len(tags or ()) > 1 for words, tags in pairs) > len(pairs)
    is_sequence = any(len(_items([cell])) > 1 for cell in cells) or _is_token_a_row(sheet, column, cells)
    return is_sequence and are_tags(_items(cells))


def _cells(sheet: Sheet, column: str) -> list[Any]:
    """The first cells that are not blank, with lists parsed and the numbers of classes named."""
    cells = (listed(row[column]) for row in sheet.head() if not is_blank(row.get(column)))
    return [_named(cell, sheet.class_names.get(column)) for cell in cells]


def _named(cell: Any, names: Sequence[str] | None) -> Any:
    return [class_name(item, spell(item), names) for item in cell] if names and isinstance(cell, list) else cell


def _items(cells: list[Any]) -> list[Any]:
    return [item for cell in cells for item in (cell if isinstance(cell, list) else spell(cell).split())]


def _tokens_column(sheet: Sheet) -> str | None:
    columns = (column for column in sheet.columns if fold(column) in _TOKENS)
    return next((column for column in columns if any(map(_are_words, _cells(sheet, column)))), None)


def _are_words(cell: Any) -> bool:
    return isinstance(cell, list) and bool(cell) and all(isinstance(item, str) for item in cell)


def _is_token_a_row(sheet: Sheet, column: str, cells: list[Any]) -> bool:
    has_word = any(fold(name) in ("token", "word") for name in sheet.columns)
    return has_word and len(_items(cells)) == len(cells) and are_tags(cells)


def _by_sentence(sheet: Sheet, column: str) -> Sheet:
    """Joins a row for each token into a row for each sentence. A blank row, or a new sentence number, begins one."""
    word = next(name for name in sheet.columns if fold(name) in ("token", "word"))
    counter = next((name for name in sheet.columns if fold(name).startswith("sent")), "")

    def numbered() -> Iterator[tuple[int, Row]]:
        sentence, last = 0, ""
        for number, row in sheet.rows():
            mark = "" if isinstance(row, Fault) else spell(row.get(counter)).strip()
            is_gap = not isinstance(row, Fault) and all(map(is_blank, row.values()))
            sentence, last = sentence + (is_gap or mark not in ("", last)), mark or last
            if not is_gap:
                yield sentence, (number, row)

    def rows() -> Iterator[Row]:
        for _, group in groupby(numbered(), key=lambda item: item[0]):
            lines = [line for _, line in group]
            tokens = [row for _, row in lines if not isinstance(row, Fault)]
            joined = {"tokens": [spell(row.get(word)) for row in tokens], column: [row.get(column) for row in tokens]}
            yield next((line for line in lines if isinstance(line[1], Fault)), (lines[0][0], joined))

    return replace(sheet, rows=rows, columns=["tokens", column], schema=None, from_cells=False)


def _from_tags(sheet: Sheet, column: str) -> Sheet:
    """Without a column of texts, a text is its tokens with spaces between them. Without tokens, they are its words."""
    tokens, names = _tokens_column(sheet), sheet.class_names.get(column)
    texts = next((name for name in sheet.columns if fold(name) in TEXTS and name != column), None)

    def convert(row: dict[str, Any]) -> dict[str, Any] | Fault:
        words = listed(row.get(tokens)) if tokens else spell(row.get(texts or "")).split()
        if not isinstance(words, list):
            return Fault("its tokens are not a list", "Write them as one")
        words = list(map(spell, words))
        text = spell(row.get(texts)) if texts else " ".join(words)
        if is_blank(row.get(column)) or row[column] == []:
            return row | {texts or "text": text}
        tags = _items([_named(listed(row[column]), names)])
        if fault := next((tag for tag in tags if isinstance(tag, Fault)), None):
            return fault
        if not all(isinstance(tag, str) and not tag.isdecimal() for tag in tags):
            return Fault("its tags are numbers that the file does not name", f"Write them as {OUTSIDE}, B-date, I-date")
        if "" in tags:  # The dataset withholds them.
            return row | {texts or "text": text, column: None}
        spans = tagged_spans(text, words, tags)
        return spans if isinstance(spans, Fault) else row | {texts or "text": text, column: spans}

    columns = [*sheet.columns, *([] if texts else ["text"])]
    return sheet.converted(convert, columns=columns, class_names={}, from_cells=False)
