"""Extends an erasure to recordings. A server learns which of the store's rows went, but not the text to erase."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from qtuning.errors import InputError
from qtuning.operations.erase.erasure import FOR_GOOD, erase
from qtuning.operations.erase.subject import Subject
from qtuning.operations.ingest.job import Progress
from qtuning.operations.recording.folder import UNROUTED, Recording, remembered
from qtuning.operations.recording.journal import Row
from qtuning.operations.undo.plans import Confirm
from qtuning.results import Change
from qtuning.workspace.workspace import Workspace


def erase_with_recordings(
    workspace: Workspace,
    task: str | None,
    containing: Sequence[str],
    folders: Sequence[Path],
    reason: str | None,
    confirm: Confirm | None,
    progress: Progress | None,
) -> Change:
    """Erases from the store, and then from these recordings and those that this workspace has served or watched."""
    recordings = {*remembered(workspace), *map(_named, folders)}
    doom = partial(_doom, Subject(task, containing))
    count, approvals = sum(recording.count(doom) for recording in recordings), list[bool]()

    def counted(change: Change) -> Change:
        warnings = tuple(dict.fromkeys((FOR_GOOD, *change.warnings)))
        return change.model_copy(update={"recorded": count, "warnings": warnings}) if count else change

    def approved(change: Change) -> bool:
        approvals.append(confirm is None or confirm(counted(change)))
        return approvals[-1]

    change = erase(workspace, task, containing, reason, approved, progress)
    if any(approvals) or (count and not approvals and approved(change)):
        for recording in recordings:
            recording.drop(doom, doom)
    return counted(change)


def _named(folder: Path) -> Recording:
    if (recording := Recording.at(folder)) is None:
        raise InputError(f"No server has recorded in {folder}. Give the folder of `serve --record`.")
    return recording


def _doom(subject: Subject, task: str) -> Callable[[Row], bool] | None:
    if subject.is_whole_task:
        return (lambda _: True) if subject.covers(task) else None
    if subject.covers(task) or (task == UNROUTED and not subject.is_empty):
        return lambda row: subject.is_in(_said(row))
    return None


def _said(row: Row) -> list[object]:
    """The row's texts, labels and outputs, without the names of its fields and its time."""
    fields = {**row, **(row.get("prediction") or {}), "prediction": None, "time": None}
    values = (one for value in fields.values() for one in (value if isinstance(value, list) else [value]))
    return [[*one.values()] if isinstance(one, dict) else one for one in values]
