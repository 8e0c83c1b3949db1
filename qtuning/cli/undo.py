"""rollback, retire, forget, erase, retry and discard."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from qtuning.cli.arguments import DryRun, Json, Reason, Rev, Task, Yes, open_stream
from qtuning.cli.terminal import end_if_json, errors, figure, note, progress_bar, say, spelled, warn
from qtuning.errors import InputError, QTuningError
from qtuning.operations.ingest.job import Progress
from qtuning.results import Change

APART = """\
\b
command   stops        trains         keeps the rows  undone by
rollback  later ones   no             yes             rollback
retire    one task     no             yes             rollback
forget    one task     later tasks    yes             rollback
discard   an arrival   no             yes             adding it again
erase     no task*     those changed  NO              nothing
* unless too few of its rows are left
"""
"""The end of the help of each command that takes something away."""


def rollback(
    context: typer.Context,
    revision: Rev,
    task: Annotated[str | None, typer.Option(metavar="NAME", help="Only this task's snapshot.")] = None,
    yes: Yes = False,
    dry_run: DryRun = False,
    reason: Reason = None,
    as_json: Json = False,
) -> None:
    """Restore the queue, prefix, settings and tasks of a revision. Undone arrivals are held."""
    _run(partial(open_stream(context).rollback, revision, task=task, reason=reason), yes, dry_run, as_json)


def forget(
    context: typer.Context,
    task: Task,
    yes: Yes = False,
    dry_run: DryRun = False,
    reason: Reason = None,
    as_json: Json = False,
) -> None:
    """Drop a task, and learn the later ones again without it. History still holds its data."""
    with _late_progress() as progress:
        _run(partial(open_stream(context).forget, task, reason=reason, progress=progress), yes, dry_run, as_json)


def retire(
    context: typer.Context,
    task: Task,
    yes: Yes = False,
    dry_run: DryRun = False,
    reason: Reason = None,
    as_json: Json = False,
) -> None:
    """Stop a task from answering. Nothing is trained, and rollback undoes it."""
    _run(partial(open_stream(context).retire, task, reason=reason), yes, dry_run, as_json)


def erase(
    context: typer.Context,
    task: Annotated[str | None, typer.Argument(metavar="[TASK]", help="Only this task's rows.")] = None,
    containing: Annotated[
        list[str] | None, typer.Option(metavar="TEXT", help="Only rows that hold it, in any case. May be repeated.")
    ] = None,
    record: Annotated[
        list[Path] | None, typer.Option(metavar="DIR", help="Also search this folder of `serve --record`.")
    ] = None,
    yes: Yes = False,
    dry_run: DryRun = False,
    reason: Reason = None,
    as_json: Json = False,
) -> None:
    """Delete rows for good, from all of history, and learn their tasks again without them."""
    with _late_progress() as progress:
        work = partial(open_stream(context).erase, task, containing=containing or (), reason=reason, progress=progress)
        _run(partial(work, record=record or ()), yes, dry_run, as_json)


def retry(
    context: typer.Context,
    task: Task,
    force: Annotated[bool, typer.Option("--force", help="Publish them even if the quality gate objects.")] = False,
    yes: Yes = False,
    dry_run: DryRun = False,
    reason: Reason = None,
    as_json: Json = False,
) -> None:
    """Put a task's held arrivals back in line. It does not ask, since nothing is lost."""
    _run(partial(open_stream(context).retry, task, force=force, reason=reason), True, dry_run, as_json)


def discard(
    context: typer.Context,
    task: Task,
    yes: Yes = False,
    dry_run: DryRun = False,
    reason: Reason = None,
    as_json: Json = False,
) -> None:
    """Drop a task's held and waiting arrivals."""
    _run(partial(open_stream(context).discard, task, reason=reason), yes, dry_run, as_json)


@contextmanager
def _late_progress() -> Iterator[Progress]:
    """A progress bar that appears only at the first update, so that it does not hide the question to confirm."""
    with ExitStack() as stack:
        bars: list[Progress] = []

        def progress(name: str, done: int, total: int) -> None:
            if not bars:
                bars.append(stack.enter_context(progress_bar("")))
            bars[0](name, done, total)

        yield progress


def _run(operation: Callable[..., Change], yes: bool, dry_run: bool, as_json: bool) -> None:
    planned: list[Change] = []

    def confirm(change: Change) -> bool:
        planned.append(change)
        if not (dry_run or yes):
            _ask(change)
        return not dry_run

    change = operation(confirm=confirm)
    if yes or dry_run or not planned:
        warn(change.warnings)
    end_if_json(as_json, change)
    if change not in planned and change.revision is None:
        say(f"Nothing to change: {change.summary}.")
    else:
        _describe(change, "Dry run" if dry_run else f"Revision {change.revision}" if change.revision else "Done", say)


def _ask(change: Change) -> None:
    _describe(change, "To be published", note)
    warn(change.warnings)
    try:
        answer = errors.input("Go ahead? (y/N) ")
    except EOFError:
        errors.print()
        raise InputError("There is nobody to ask, so nothing changed. Pass --yes.") from None
    if answer.strip().lower() not in ("y", "yes"):
        raise QTuningError("Not confirmed, so nothing changed.")


def _describe(change: Change, heading: str, write: Callable[[str], None]) -> None:
    write(f"{heading}: {change.kind}, {change.summary}.")
    effects = {
        "rows that go": [f"{count:,} of {task}" for task, count in change.rows_by_task.items()],
        "recorded texts and corrections that go": [f"{change.recorded:,}"] if change.recorded else [],
        "stop answering": change.removed,
        "answer as they did": change.restored,
        "learned again": [] if change.scores else change.relearned,
        **{f"learned again for the tag {name}": tasks for name, tasks in change.relearned_by_tag.items()},
        **{f"stop answering under the tag {name}": tasks for name, tasks in change.removed_by_tag.items()},
        **{
            f"the tag {name} goes back": [f"{task} from revision {old} to {new}" for task, (old, new) in moves.items()]
            for name, moves in change.releases.items()
        },
        "held until retry or discard": change.held,
        "settings": [f"{key} from {spelled(old)} to {spelled(new)}" for key, (old, new) in change.settings.items()],
    }
    for effect, names in effects.items():
        if names:
            write(f"  {effect}: {', '.join(names)}")
    for name, (before, after) in change.scores.items():
        scores = "with no score" if before is None and after is None else f"from {figure(before)} to {figure(after)}"
        write(f"  learned again: {name}, {scores}")
