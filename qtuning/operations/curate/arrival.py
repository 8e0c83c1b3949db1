"""What puts an arrival in the inbox: a whole version of a task, rows to append, or a relabel."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import asdict, replace
from typing import Any

from qtuning.errors import DamagedStoreError, DataError
from qtuning.operations.commits import check_reason
from qtuning.operations.configuration import settings_with
from qtuning.operations.curate.submission import Request, submit_version
from qtuning.operations.inbox import read_pending
from qtuning.operations.versions import Version, edited, expected_version, require_unretired, version_after
from qtuning.records import Relabel
from qtuning.results import Added
from qtuning.settings.keys import flatten, require_scope
from qtuning.settings.scope import Scope
from qtuning.store.revision import Revision
from qtuning.tasks.additions import read_additions
from qtuning.tasks.data import TaskData
from qtuning.tasks.examples import field_text, plain_label
from qtuning.tasks.kinds import KINDS
from qtuning.tasks.merge import losses, require_label
from qtuning.tasks.names import check_name
from qtuning.tasks.options import ROLES, Inherited, ReadOptions, with_task_encoding
from qtuning.tasks.reader import read_task
from qtuning.tasks.sheet import Fault
from qtuning.workspace.workspace import Workspace


def add(workspace: Workspace, name: str, source: Any, options: ReadOptions, request: Request) -> Added:
    """A version that replaces the whole task."""
    head, own = _begin(workspace, name, request)
    old = None
    with suppress(DamagedStoreError):  # A version whose rows are damaged can still be replaced.
        old = expected_version(workspace.store, head, name)
    if request.dropped and (last := old or _held_version(workspace, head, name)):
        options, own = inheriting(options, last.rows), last.settings | own
    elif old:
        options = with_task_encoding(options, old.rows.encoding)
    rows = _with_choices(read_task(source, options, seed=settings_with(head, own).seed), options)
    if old and (lost := losses(old.rows, rows)):
        advice = f"put append = true, which is --append, in {name}.toml" if request.dropped else "pass --append"
        note = f"This replaces all of {name}, which loses {' and '.join(lost)}. To add or correct rows, {advice}."
        rows = replace(rows, notes=(*rows.notes, note))
    return submit_version(workspace, head, name, Version(0, rows, own), rows, own, request)


def append(workspace: Workspace, name: str, source: Any, options: ReadOptions, request: Request) -> Added:
    head, own = _begin(workspace, name, request)
    base = expected_version(workspace.store, head, name)
    require_unretired(head, base, name)
    options = replace(inheriting(options, base.rows), appending=True) if base else options
    rows, unlabelled = read_additions(source, options, base.rows if base else None)
    rows = _with_choices(rows, options)
    version = edited(head, base, 0, rows, own)
    if base is None:
        note = f"{name} has no version to append to, so these rows will be the whole task."
        version = replace(version, rows=replace(version.rows, notes=(*rows.notes, note)))
    return submit_version(workspace, head, name, version, rows, own, request, base, unlabelled)


def relabel(workspace: Workspace, name: str, old: str, new: str | None, request: Request) -> Added:
    head, own = _begin(workspace, name, request)
    if (base := expected_version(workspace.store, head, name)) is None:
        raise head.no_task(name)
    if new is not None and (isinstance(fault := field_text(new, "label"), Fault) or not new.strip()):
        cause = fault.cause if isinstance(fault, Fault) else "the label is empty"
        raise DataError(f"{new[:60]!r} cannot be a label: {cause}. Give another, or --drop.")
    edit = Relabel(old=plain_label(old), new=new and plain_label(new))
    require_label(name, base.rows, edit.old)
    return submit_version(workspace, head, name, edited(head, base, 0, edit, own), edit, own, request, base)


def inheriting(options: ReadOptions, rows: TaskData, roles: Collection[str] = ROLES) -> Inherited:
    named = {"label" if role == "labels" else role: name for role, name in rows.columns.items()}
    columns = {role: name for role, name in (dict.fromkeys(rows.turned_off, "") | named).items() if role in roles}
    separator = rows.label_separator if options.label_separator is None else options.label_separator
    return Inherited(
        **asdict(replace(options, label_separator=separator)),
        columns=columns,
        several=KINDS[rows.kind].several,
        task_encoding=rows.encoding,
    )


def _with_choices(rows: TaskData, options: ReadOptions) -> TaskData:
    inherited = options.columns if isinstance(options, Inherited) else {}
    off = (role for role in ROLES if role not in rows.columns and "" in (getattr(options, role), inherited.get(role)))
    return replace(rows, turned_off=tuple(off), label_separator=options.label_separator)


def _begin(workspace: Workspace, name: str, request: Request) -> tuple[Revision, dict[str, Any]]:
    """The head, and the arrival's own settings as they are stored."""
    check_name(name)
    check_reason(request.reason)
    require_scope(request.settings, (Scope.TASK,))
    head = workspace.head()
    return head, {k: v for k, v in flatten(settings_with(head, request.settings)).items() if k in request.settings}


def _held_version(workspace: Workspace, head: Revision, name: str) -> Version | None:
    """The latest one. A task whose first version is held still has its gate and its columns."""
    for number in sorted((held.arrival for held in head.held.values() if held.task == name), reverse=True):
        if arrival := read_pending(workspace.store, number).arrival:
            with suppress(DataError, DamagedStoreError):
                return version_after(head, None, arrival)
    return None
