"""Protects a review file that someone has filled in from being written over."""

import shlex
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

from qtuning.errors import DataError, InputError, NoLabelsError
from qtuning.operations.curate.arrival import inheriting
from qtuning.operations.exclusions import without_erased
from qtuning.operations.next_version import expected_version
from qtuning.records import RowChanges
from qtuning.tasks.additions import read_additions
from qtuning.tasks.kinds import KINDS
from qtuning.tasks.merge import appended
from qtuning.tasks.options import DEFAULT_OPTIONS
from qtuning.tasks.spelling import labels_in_use, respelled
from qtuning.workspace.workspace import Workspace


def require_spent(workspace: Workspace, task: str, output: Path, source: Any) -> None:
    """Refuses an `output` that holds labels which the task neither has nor has waiting, or that is the `source`."""
    if not output.is_file() or not output.stat().st_size:
        return
    if isinstance(source, str | PathLike) and Path(source).expanduser().resolve() == output.resolve():
        raise InputError(f"{output} is the input too, and would lose its rows. Choose another --output.")
    head = workspace.head()
    if (base := expected_version(workspace.store, head, task)) is None or KINDS[base.rows.kind].is_plain:
        return
    try:
        rows, _ = read_additions(output, replace(inheriting(DEFAULT_OPTIONS, base.rows), appending=True), base.rows)
        rows, _ = without_erased(head, task, respelled(rows, labels_in_use(base.rows)), lifting=False)
        _, changes = appended(base.rows, rows, 0)
    except NoLabelsError:
        return
    except DataError as error:
        raise InputError(
            f"{output} may hold labels that {task} does not have yet, so it was left as it is. {error} "
            "Or delete it, or choose another --output."
        ) from error
    if changes != RowChanges():
        raise InputError(
            f"{output} holds labels that {task} does not have yet ({changes.describe()}), so it was left as it is. "
            f"Run `qtuning add {task} {shlex.quote(str(output))} --append` first, delete it, or name another file."
        )
