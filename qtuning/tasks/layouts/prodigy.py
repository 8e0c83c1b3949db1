"""Prodigy's JSON Lines. Each line has an `answer` about one `label`, a list of options in `accept`, or `spans`."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from qtuning.tasks.columns import options_for
from qtuning.tasks.options import ReadOptions
from qtuning.tasks.sheet import Fault, Row, Sheet, spell

_OWN_COLUMNS = {"_input_hash", "_task_hash", "_view_id", "accept", "label", "spans"}
_LEFT_OUT = {"reject": "rejected", "ignore": "ignored"}
_ONE_SPAN = Fault("it is a yes or no on one span, and may lack the text's other entities", "Export a manual dataset")


def read_prodigy(sheet: Sheet, options: ReadOptions) -> Sheet | None:
    if (
        "answer" not in sheet.columns
        or _OWN_COLUMNS.isdisjoint(sheet.columns)
        or "answer" in (options.label, options.target)
    ):
        return None
    known = [_answer(row) in ("accept", *_LEFT_OUT) for row in sheet.head()]
    if 2 * sum(known) <= len(known):
        return None
    source = next((name for name in ("accept", "label", "spans") if name in sheet.columns), "label")
    source = "spans" if options_for(sheet.columns, options).entities == "spans" else source
    column = source if source in (options.label, "spans") else "label"
    left_out: Counter[str] = Counter()
    accepted: dict[str, list[Any]] = {}
    for _, row in sheet.rows():
        if row and not isinstance(row, Fault):
            if (answer := _answer(row)) != "accept":
                left_out[_LEFT_OUT.get(answer, "unanswered")] += 1
            elif source == "label" and row.get("label") not in (labels := accepted.setdefault(_input(row), [])):
                labels.append(row.get("label"))

    def rows() -> Iterator[Row]:
        """Yields the accepted rows. A text that was accepted under several labels becomes one row with all of them."""
        merged: set[str] = set()
        for number, row in sheet.rows():
            if isinstance(row, Fault):
                yield number, row
            elif _answer(row) == "accept" and source == "spans":
                yield number, _ONE_SPAN if row.get("_view_id") == "ner" else {"spans": []} | row
            elif _answer(row) == "accept" and (key := _input(row)) not in merged:
                labels = accepted[key] if source == "label" else row.get(source)
                merged.update([key] if source == "label" and len(accepted[key]) > 1 else ())
                yield number, row | {column: labels}

    counts = ", ".join(f"{count:,} {what}" for what, count in left_out.items())
    notes = (f"{sheet.name}: only accepted rows were read. Left out: {counts}.",) if left_out else ()
    columns = [*(name for name in sheet.columns if name not in ("answer", "accept", "label", column)), column]
    return replace(sheet, rows=rows, columns=columns, schema=None, notes=sheet.notes + notes)


def _answer(row: dict[str, Any]) -> str:
    return spell(row.get("answer")).strip().lower()


def _input(row: dict[str, Any]) -> str:
    return spell([row.get("_input_hash"), row.get("text")])
