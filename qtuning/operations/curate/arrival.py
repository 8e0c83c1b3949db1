"""What puts an arrival in the inbox: a whole version of a task, rows to append, or a relabel."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import asdict, replace
from typing import Any

from qtuning.errors import DamagedStoreError, DataError
from qtuning.operations.commits import check_reason
from qtuning.operations.configuration import settings_with
from qtuning.operations.curate.submission import Request, Submission
from qtuning.operations.exclusions import without_erased
from qtuning.operations.inbox import read_pending
from qtuning.operations.next_version import expected_version, loss_error
from qtuning.operations.versions import Version, load_rows
from qtuning.records import Relabel
from qtuning.results import Added
from qtuning.settings.keys import flatten, require_scope
from qtuning.settings.scope import Scope
from qtuning.store.revision import Revision
from qtuning.tasks.additions import read_additions
from qtuning.tasks.data import TaskData
from qtuning.tasks.examples import plain_label
from qtuning.tasks.fields import field_text
from qtuning.tasks.joined import refuse_joined_labels
from qtuning.tasks.kinds import KINDS
from qtuning.tasks.merge import require_label
from qtuning.tasks.names import check_name
from qtuning.tasks.options import ROLES, Inherited, ReadOptions, with_task_encoding
from qtuning.tasks.reader import read_unsplit, with_test_rows
from qtuning.tasks.sheet import Fault
from qtuning.tasks.spelling import labels_in_use, respelled, spelled_twice
from qtuning.workspace.workspace import Workspace


def add(workspace: Workspace, name: str, source: Any, options: ReadOptions, request: Request) -> Added:
    """A whole file. The task keeps its appends and relabels, unless the request is to replace it."""
    head, own = _begin(workspace, name, request)
    base = expected_version(workspace.store, head, name, replacing=request.replace)
    if request.dropped and (last := base or _held_version(workspace, head, name)):
        options, own = inheriting(options, last.rows), last.settings | own
    elif base:
        options = with_task_encoding(options, base.rows.encoding)
    source_name, rows = read_unsplit(source, options)
    refuse_joined_labels(rows, options)
    known: dict[str, int] = labels_in_use(base.rows) if base else {}
    if request.replace:
        known = {label: known[label] for label in spelled_twice(known)}
    submission, seed = Submission(workspace, head, name, base, own, request), settings_with(head, own).seed
    if base and not (rows.size or base.retired or request.replace):
        rest, erased = _unerased(head, name, rows, request)
        return submission.submit(submission.draft(rows, keeps_rows=True, erased=erased), rest)
    try:
        rows = with_test_rows(source_name, respelled(_with_choices(rows, options), known), seed)
    except DataError as error:
        if base is None or request.replace:
            raise
        raise loss_error(submission.draft(rows), f"It cannot be the whole of {name}. {error}") from error
    rest, erased = _unerased(head, name, rows, request)
    if erased:
        rest = with_test_rows(f"Without its {erased:,} erased rows, {source_name}", rest, seed)
    return submission.submit(submission.draft(rows, erased=erased), rest)


def append(workspace: Workspace, name: str, source: Any, options: ReadOptions, request: Request) -> Added:
    head, own = _begin(workspace, name, request)
    base = expected_version(workspace.store, head, name)
    options = replace(inheriting(options, base.rows), appending=True) if base else options
    rows, unlabelled = read_additions(source, options, base.rows if base else None)
    rows = _with_choices(rows, options)
    if base is None:
        note = f"{name} has no version to append to, so these rows will be the whole task."
        rows = replace(rows, notes=(*rows.notes, note))
    submission = Submission(workspace, head, name, base, own, request)
    rest, erased = _unerased(head, name, rows, request)
    added = submission.submit(submission.draft(rows, append=True, erased=erased), rest)
    return added.model_copy(update={"unlabelled": unlabelled})


def relabel(workspace: Workspace, name: str, old: str, new: str | None, request: Request) -> Added:
    head, own = _begin(workspace, name, request)
    if (base := expected_version(workspace.store, head, name)) is None or base.retired:
        raise head.no_task(name)
    if new is not None and (isinstance(fault := field_text(new, "label"), Fault) or not new.strip()):
        cause = fault.cause if isinstance(fault, Fault) else "the label is empty"
        raise DataError(f"{new[:60]!r} cannot be a label: {cause}. Give another, or --drop.")
    edit = Relabel(old=plain_label(old), new=new and plain_label(new))
    require_label(name, base.rows, edit.old)
    submission = Submission(workspace, head, name, base, own, request)
    return submission.submit(submission.draft(edit), None)


def inheriting(options: ReadOptions, rows: TaskData, roles: Collection[str] = ROLES) -> Inherited:
    named = {"label" if role == "labels" else role: name for role, name in rows.columns.items()}
    columns = {role: name for role, name in (dict.fromkeys(rows.turned_off, "") | named).items() if role in roles}
    separator = rows.label_separator if options.label_separator is None else options.label_separator
    return Inherited(
        **asdict(replace(options, label_separator=separator)),
        columns=columns,
        **KINDS[rows.kind].reading,
        task_encoding=rows.encoding,
    )


def _unerased(head: Revision, name: str, rows: TaskData, request: Request) -> tuple[TaskData, int]:
    """Erased rows are taken out before anything is stored."""
    rest, erased = without_erased(head, name, rows, lifting=request.replace)
    if erased and not any(map(len, rest.tables.values())):
        lift = (
            f" If all of {name} was erased and is wanted again, add it with --replace." if not request.replace else ""
        )
        raise DataError(f"All {erased:,} of its rows were erased from this stream, and stay out.{lift}")
    return rest, erased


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
    """The latest held arrival with rows, so that a task whose first version is held keeps its settings and columns."""
    for number in sorted((held.arrival for held in head.held.values() if held.task == name), reverse=True):
        if (arrival := read_pending(workspace.store, number).arrival) and arrival.data:
            with suppress(DataError, DamagedStoreError):
                return Version(number, load_rows(head.objects, arrival.data), arrival.settings)
    return None
