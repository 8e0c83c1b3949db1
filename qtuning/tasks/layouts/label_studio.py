"""Label Studio's full JSON: a task's `data`, and its `annotations` with a `result` for each control."""

from typing import Any

from qtuning.errors import DataError
from qtuning.tasks.options import Inherited, ReadOptions
from qtuning.tasks.sheet import Fault, Sheet

_DISAGREE = Fault("its annotations disagree", "Mark one as the ground truth")
_ROLES = {"choices": "label", "taxonomy": "label", "rating": "label", "text": "target"}
"""The role that each kind of result fills, by the key in the result's `value`."""

Control = tuple[str, str]
"""A control of the labelling interface, as its name and the role that its answers fill."""


def read_label_studio(sheet: Sheet, options: ReadOptions) -> Sheet | None:
    if not {"data", "annotations"} <= set(sheet.columns) or not all(map(_is_task, head := sheet.head())):
        return None
    made = [_annotations(row) for _, row in sheet.rows() if row and not isinstance(row, Fault) and _is_task(row)]
    controls = list({control: None for annotations in made for answers in annotations for control in answers})
    asked = options.label or options.target or options.entities
    wants_spans = bool(options.entities) or (isinstance(options, Inherited) and "entities" in options.columns)
    usual = [one for one in controls if (one[1] == "entities") == wants_spans]
    wanted = [one for one in controls if one[0] == asked] or usual or controls
    if len(wanted) != 1:
        names = " and ".join(repr(name) for name, _ in controls)
        cause = (
            f"has answers to {names}. Choose one with --label, --target or --entities"
            if wanted
            else "has no accepted choices"
        )
        raise DataError(f"{sheet.name} {cause}.")
    control = wanted[0]
    column = asked or control[1]

    def convert(row: dict[str, Any]) -> dict[str, Any] | Fault:
        if not _is_task(row):
            return Fault("it is not a Label Studio task", "Export it again")
        given = [answers.get(control, []) for answers in _annotations(row)]
        if any(sorted(map(str, other)) != sorted(map(str, given[0])) for other in given):
            return _DISAGREE
        answer = given and ("\n".join(map(str, given[0])) if control[1] == "target" else given[0])
        return row["data"] | {column: answer} if given else {}

    left_out = sum(not annotations for annotations in made)
    note = f"{sheet.name}: tasks that were skipped or not yet labelled were left out: {left_out:,}."
    columns = [*{name: None for row in head for name in row["data"] if name != column}, column]
    return sheet.converted(convert, columns=columns, notes=(*sheet.notes, note) if left_out else sheet.notes)


def _is_task(row: dict[str, Any]) -> bool:
    return isinstance(row.get("data"), dict) and isinstance(row.get("annotations"), list)


def _annotations(row: dict[str, Any]) -> list[dict[Control, list[Any]]]:
    """The answers of a task's ground-truth annotation if it has one, or else of all that were not cancelled."""
    kept = [one for one in _objects(row["annotations"]) if not one.get("was_cancelled")]
    return [_answers(one) for one in [one for one in kept if one.get("ground_truth")] or kept]


def _answers(annotation: dict[str, Any]) -> dict[Control, list[Any]]:
    answers: dict[Control, list[Any]] = {}
    for result in _objects(annotation.get("result")):
        value = result.get("value")
        if isinstance(value, dict) and "start" in value and "labels" in value:
            span = {key: value.get(key) for key in ("start", "end", "text", "labels")}
            answers.setdefault((str(result.get("from_name")), "entities"), []).append(span)
        elif isinstance(value, dict) and "start" not in value:  # That would be a choice about one span.
            for key in value.keys() & _ROLES.keys():
                items = value[key] if isinstance(value[key], list | tuple) else [value[key]]
                paths = [" > ".join(map(str, item)) if isinstance(item, list) else item for item in items]
                answers[str(result.get("from_name")), _ROLES[key]] = paths
    return answers


def _objects(values: Any) -> list[dict[str, Any]]:
    return [value for value in values if isinstance(value, dict)] if isinstance(values, list) else []
