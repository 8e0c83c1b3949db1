"""add, relabel, rows and review."""

from collections.abc import Callable
from functools import partial
from typing import Annotated

import typer

from qtuning.cli.arguments import At, DryRun, Json, Output, Reason, Set, Task, Yes, open_stream, reads_rows
from qtuning.cli.terminal import end_if_json, excerpt, note, print_some, rows_counter, say, truth_of, warn, worded
from qtuning.errors import InputError
from qtuning.results import Added
from qtuning.settings.keys import parse_assignments
from qtuning.tasks.kinds import KINDS
from qtuning.tasks.options import ANSWERS, DEFAULT_OPTIONS, ReadOptions
from qtuning.workspace.workspace import Workspace


@reads_rows()
def add(
    context: typer.Context,
    options: ReadOptions,
    name: Task,
    source: Annotated[
        str | None, typer.Argument(metavar="[PATH]", help="Labelled rows: a file, a folder, a URL or a Hub id.")
    ] = None,
    labels: Annotated[
        str | None, typer.Option(metavar="FILE", help="A name a line, or a table of label and description.")
    ] = None,
    unlabelled: Annotated[str | None, typer.Option(metavar="FILE", help="Texts with no label, to learn from.")] = None,
    append: Annotated[bool, typer.Option("--append", help="Add rows to the task, or correct their labels.")] = False,
    replace: Annotated[
        bool, typer.Option("--replace", help="Make the task exactly these rows, even with fewer rows or labels.")
    ] = False,
    settings: Set = None,
    yes: Yes = False,
    dry_run: DryRun = False,
    reason: Reason = None,
    as_json: Json = False,
) -> None:
    """Check a task and put it in the inbox. A new whole file keeps the task's appends and relabels."""
    arrive = partial(open_stream(context).add, name, source, labels=labels, unlabelled=unlabelled, options=options)
    arrive = partial(arrive, append=append, replace=replace)
    _arrive(arrive, settings, dry_run, reason, as_json)


def relabel(
    context: typer.Context,
    task: Task,
    old: Annotated[str, typer.Argument(metavar="OLD", help="A label of the task.")],
    new: Annotated[str | None, typer.Argument(metavar="[NEW]", help="Its new name, or a label to merge into.")] = None,
    drop: Annotated[bool, typer.Option("--drop", help="Drop the label's rows.")] = False,
    settings: Set = None,
    yes: Yes = False,
    dry_run: DryRun = False,
    reason: Reason = None,
    as_json: Json = False,
) -> None:
    """Rename a label, merge it into another, or drop its rows. It does not ask, since history keeps the rows."""
    _arrive(partial(open_stream(context).relabel, task, old, new, drop=drop), settings, dry_run, reason, as_json)


def rows(context: typer.Context, task: Task, at: At = None, output: Output = None, as_json: Json = False) -> None:
    """Give back what a task was trained and tested on, as JSON Lines or in a file."""
    from qtuning.operations.curate.rows import split_tables
    from qtuning.tasks.outputs import write_rows

    tables = split_tables(Workspace.open(context.obj).at(at), task)
    write_rows(output, tables)
    if output:
        note(f"Wrote {sum(map(len, tables)):,} rows to {output}.")


@reads_rows(*ANSWERS, "label_separator")
def review(
    context: typer.Context,
    options: ReadOptions,
    task: Task,
    source: Annotated[
        str | None, typer.Option("--input", metavar="FILE", help="Unlabelled rows or a recording, to pick from.")
    ] = None,
    limit: Annotated[int | None, typer.Option(metavar="N", min=1, help="At most this many rows.")] = None,
    output: Output = None,
    at: At = None,
    as_json: Json = False,
) -> None:
    """List the rows most worth a person's time: wrong test rows, suspect labels, and rows to label next."""
    if source is None and options != DEFAULT_OPTIONS:
        raise InputError("The options for reading a file go with --input FILE.")
    asked = partial(open_stream(context).review, task, source, limit=limit, output=output, options=options, at=at)
    with rows_counter() as progress:
        found = asked(progress=progress, on_warning=lambda warning: warn([warning]))
    end_if_json(as_json, found)
    if not found:
        say("No row needs a look.")
    else:
        truth = KINDS[found[0].kind].truth
        lines = [(row.why, truth_of(row), worded(row, row.predicted), excerpt(row)) for row in found]
        print_some(("why", truth, "predicted", "text"), lines, limit, "--output or --json has them all")
    if output:
        say(f"Wrote {len(found):,} rows to {output}. Edit it, and pass it to `qtuning add {task} --append`.")


def _arrive(
    operation: Callable[..., Added], settings: list[str] | None, dry_run: bool, reason: str | None, as_json: bool
) -> None:
    planned: list[Added] = []

    def confirm(added: Added) -> bool:
        planned.append(added)
        return not dry_run

    added = operation(settings=parse_assignments(settings or ()), reason=reason, confirm=confirm)
    warn(added.warnings)
    end_if_json(as_json, added)
    if not (added.queued or (dry_run and planned)):
        same = "this changes no row since" if added.changes and not planned else "the same came as"
        erased = f" Erased rows left out: {added.erased:,}." if added.erased else ""
        say(f"Nothing to do for {added.task}: {same} arrival {added.arrival}.{erased}")
        return
    counts = ", ".join(f"{count:,} {split}" for split, count in added.rows.items() if count) or "no"
    heading = (
        f"{added.task} waits in the inbox as arrival {added.arrival}" if added.queued else f"Dry run for {added.task}"
    )
    say(f"{heading}: {counts} rows{_changes(added)}.")


def _changes(added: Added) -> str:
    found = []
    if changes := added.changes:
        found.append(f"rows added: {changes.added:,}, corrected: {changes.corrected:,}, dropped: {changes.dropped:,}")
        more = ", ..." if changes.new_labels[20:] else ""
        found.append(f"new labels: {', '.join(changes.new_labels[:20]) or 'none'}{more}")
        if changes.unlabelled:
            found.append(f"unlabelled texts changed: {changes.unlabelled:,}")
    if added.erased:
        found.append(f"erased rows left out: {added.erased:,}")
    return f" ({'; '.join(found)})" if found else ""
