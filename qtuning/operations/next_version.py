"""Decides the rows of a task's next version. `add`, `watch`, `retry` and `rebuild` all come through `next_version`."""

import shlex
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from qtuning.errors import DamagedStoreError, DataError, ErasedError, VersionError
from qtuning.operations.configuration import arrival_settings
from qtuning.operations.exclusions import without_erased
from qtuning.operations.inbox import pending
from qtuning.operations.versions import (
    Version,
    arrivals_behind,
    last_file,
    last_given,
    load_rows,
    relabels_in,
    stored_version,
)
from qtuning.records import Edit, Relabel, RowChanges
from qtuning.store.revision import Revision
from qtuning.store.schema import Arrival
from qtuning.store.store import Store
from qtuning.tasks.data import TaskData
from qtuning.tasks.extras_merge import with_extras_kept
from qtuning.tasks.merge import appended, relabelled, require_learnable, without_repeats
from qtuning.tasks.names import undated_names
from qtuning.tasks.reader import with_test_rows
from qtuning.tasks.spelling import labels_in_use, respelled
from qtuning.tasks.whole_file import changes_between, keeping_trained, losses, same_rows, with_edits


def next_version(
    store: Store, head: Revision, base: Version | None, arrival: Arrival, rows: TaskData | None = None
) -> Version:
    """What the arrival makes of `base`. Pass its `rows` if they are not stored yet.

    It raises `VersionError` where the rows are sound but must not become the task without a person's word.
    """
    _require_wanted(store, head, base, arrival)
    version = _applied(store, head, base, arrival, rows)
    if base and version.edit and (version.edit.whole or arrival.keeps_rows) and not arrival.replace:
        if not base.retired and (lost := losses(base.rows, version.rows, version.edit.changes)):
            raise loss_error(arrival, f"As the whole of {arrival.task}, it would {' and '.join(lost)}.")
        require_learnable(version.rows)
    return version


def base_version(store: Store, head: Revision, task: str, *, replacing: bool = False) -> Version | None:
    """The version that the task's next arrival builds on: the live one, or the one that it was retired with."""
    learned = head.tasks.get(task)
    if retired := head.retired.get(task):
        last = store.revision(retired.revision - 1).tasks.get(task)
        learned = head.learned.get(str(last.arrival)) if last else None
    if learned is None:
        return None
    version: Version | None = None
    try:
        version = stored_version(store, learned)
    except ErasedError:  # An erasure learns only live tasks again, but it leaves every arrival its other rows.
        for arrival in arrivals_behind(store, head, learned):
            with suppress(DataError):
                version = _applied(store, head, version, arrival, None)
        version = version and replace(version, arrival=learned.arrival, learned=learned, since=())
    except DamagedStoreError as error:
        if not replacing:
            raise DataError(f"{error} To start {task} afresh, add its rows with --replace.") from error
    return version and replace(version, retired=retired is not None)


def expected_version(store: Store, head: Revision, task: str, *, replacing: bool = False) -> Version | None:
    """The version that an arrival which is added now will build on, if all that waits is learned."""
    version = base_version(store, head, task, replacing=replacing)
    for item in pending(store, head):
        if item.task == task and item.arrival and not item.arrival.reference:
            with suppress(DataError, DamagedStoreError):  # It will be held.
                if not (made := next_version(store, head, version, item.arrival)).unchanged:
                    version = made
    return version


def loss_error(arrival: Arrival, cause: str) -> VersionError:
    task, file = shlex.quote(arrival.task), _file(arrival)
    return VersionError(
        f"{cause} To add or correct rows, run `qtuning add {task} {file} --append`"
        + (f", or put append = true in {arrival.task}.toml" if arrival.is_watched else "")
        + f". To make the task exactly these rows, run `qtuning add {task} {file} --replace`."
    )


def _require_wanted(store: Store, head: Revision, base: Version | None, arrival: Arrival) -> None:
    """Only a whole version that a person adds brings a retired task back, or starts a task under a dated name."""
    task, file = arrival.task, _file(arrival)
    if (base.retired if base else task in head.retired) and (arrival.is_edit or arrival.is_watched):
        back = f"`qtuning add {task} {'FILE' if arrival.is_edit else file}`"
        raise VersionError(f"{head.no_task(task)} Or add a whole version, without --append: {back}.")
    if base is None and arrival.is_watched and (stems := undated_names(task)):
        known = {*head.tasks, *head.retired, *(item.task for item in pending(store, head))}
        for stem in (name for name in sorted(known) if name.casefold() in stems):
            raise VersionError(
                f"Its name is that of the task {stem} with a date, so it was not learned as a new task. To add its "
                f"rows to {stem}, run `qtuning add {stem} {file} --append`; for later files, put append = true in "
                f"{stem}.toml and drop them into {stem}/. To make it a task of its own, run "
                f"`qtuning add {shlex.quote(task)} {file}`."
            )


def _applied(store: Store, head: Revision, base: Version | None, arrival: Arrival, rows: TaskData | None) -> Version:
    own = {**base.settings, **arrival.settings} if base and arrival.is_edit else dict(arrival.settings)
    if arrival.relabel:
        if base is None:
            raise DataError("The task has no live version to relabel. Learn one first.")
        made, changes = relabelled(base.rows, arrival.relabel)
        unchanged = changes == RowChanges()
    else:
        rows, _ = without_erased(head, arrival.task, rows or _rows(store, arrival), lifting=lifts_erasure(arrival))
        if arrival.append:
            made, changes = _append(store, head, base, arrival, rows, arrival_settings(head, arrival.number, own).seed)
            unchanged = changes == RowChanges()
        elif base and arrival.keeps_rows:
            given = respelled(rows, labels_in_use(base.rows))
            made = replace(base.rows, names=given.names, unlabelled=given.unlabelled, notes=given.notes)
            made = _with_extras_kept(store, _history(store, head, base), made, base)
            unchanged = (changes := changes_between(base.rows, made)) == RowChanges()
        elif base:
            made, unchanged = _whole_file(store, head, base, arrival, rows)
            changes = changes_between(base.rows, made)
        else:
            rows = with_test_rows("It", rows, 0) if arrival.keeps_rows else rows
            return Version(arrival.number, rows, own, since=(arrival,))
    how = {"relabel": arrival.relabel, "whole": not arrival.is_edit, "replace": arrival.replace}
    edit = Edit.model_validate({"base": base and base.arrival, "changes": changes, "settings": own, **how})
    if base is None or arrival.replace:
        version = Version(arrival.number, made, own, edit, since=(arrival,))
    else:
        version = Version(arrival.number, made, own, edit, base.learned, (*base.since, arrival))
    return replace(version, unchanged=bool(unchanged and base and not base.retired and own == base.settings))


def lifts_erasure(arrival: Arrival) -> bool:
    """Whether it is a person's `add --replace`, the one thing that lets the rows of a wholly erased task in again."""
    return arrival.replace and not arrival.is_rebuilt


def _append(
    store: Store, head: Revision, base: Version | None, arrival: Arrival, rows: TaskData, seed: int
) -> tuple[TaskData, RowChanges]:
    """A watched file that is edited appends only what changed in it, or its old rows would undo later corrections."""
    if base is None:
        return appended(None, respelled(rows, {}), seed)
    known = labels_in_use(base.rows)
    rows = respelled(rows, known)
    if arrival.is_watched:
        same_file = [one for one in _history(store, head, base) if one.origin.location == arrival.origin.location]
        if same_file and same_file[-1].append and same_file[-1].data:
            rows = without_repeats(rows, respelled(_rows(store, same_file[-1]), known))
    return appended(base.rows, rows, seed)


def _whole_file(store: Store, head: Revision, base: Version, arrival: Arrival, rows: TaskData) -> tuple[TaskData, bool]:
    """The version's rows, and whether both they and the file that later ones are compared with stay as they are."""
    history = _history(store, head, base)
    is_edited = any(one.is_edit or one.carried for one in history)
    if arrival.replace:
        return rows, not is_edited and not arrival.carried and same_rows(rows, base.rows)
    if rows.train.column_names != base.rows.train.column_names:
        has, had = (" and ".join(side.train.column_names) for side in (rows, base.rows))
        raise loss_error(arrival, f"It has {has}, but {arrival.task} has {had}.")
    number, relabels = last_file(history), relabels_in(history)
    if arrival.is_rebuilt:  # It has the old stream's edits already, so only this stream's are applied.
        number = max((one.number for one in history if one.is_rebuilt), default=None)
        relabels = [one.relabel for one in history if one.relabel]
    known = _known_spellings(base, relabels)
    rows, before = respelled(rows, known), store.inbox.get(number) if number else None
    previous = respelled(_rows(store, before), known) if before and before.data else None
    made = with_edits(rows, previous, base.rows, relabels) if is_edited or arrival.is_rebuilt else rows
    if not rows.own_test and (base.rows.filling or rows.filling):
        made = keeping_trained(made, base.rows)
    made = _with_extras_kept(store, history, made, base)
    return made, previous is not None and same_rows(rows, previous) and same_rows(made, base.rows)


def _with_extras_kept(store: Store, history: list[Arrival], rows: TaskData, base: Version) -> TaskData:
    return with_extras_kept(rows, base.rows, *(last_given(store, history, table) for table in ("names", "unlabelled")))


def _known_spellings(base: Version, relabels: Sequence[Relabel]) -> dict[str, int]:
    """The task's labels with their rows, and those that were relabelled away, which a whole file may still use."""
    return {relabel.old: 0 for relabel in relabels} | labels_in_use(base.rows)


def _history(store: Store, head: Revision, base: Version) -> list[Arrival]:
    return [*arrivals_behind(store, head, base.learned), *base.since]


def _rows(store: Store, arrival: Arrival) -> TaskData:
    if arrival.data is None:
        raise DataError(arrival.error)
    return load_rows(store.objects, arrival.data)


def _file(arrival: Arrival) -> str:
    """The arrival's source as `add` takes it, or FILE where that is in a repository, in memory or another stream."""
    location = arrival.origin.location
    is_addable = location.startswith(("/", "s3://")) and not (arrival.origin.fingerprint and arrival.origin.revision)
    return shlex.quote(location) if is_addable else "FILE"
