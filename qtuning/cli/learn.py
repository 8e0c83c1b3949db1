"""check, add and ingest."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Annotated

import typer

from qtuning.cli.arguments import Json, Set, Task, open_stream, reads_rows
from qtuning.cli.terminal import complain, end_if_json, figure, note, print_json, print_table, progress_bar, say, warn
from qtuning.errors import NotFoundError, StoreError
from qtuning.operations.scores import average
from qtuning.results import Outcome
from qtuning.settings.keys import parse_assignments
from qtuning.tasks.options import ReadOptions
from qtuning.workspace.workspace import Workspace

Source = Annotated[
    str, typer.Argument(metavar="PATH", help="A file, a folder of train, validation and test files, a URL or a Hub id.")
]
MATRIX_COLUMNS = 8


@reads_rows()
def check(
    context: typer.Context,
    options: ReadOptions,
    source: Source,
    rows: Annotated[bool, typer.Option("--rows", help="Print the rows as read, as JSON Lines.")] = False,
    as_json: Json = False,
) -> None:
    """Show how a task reads. It needs no workspace."""
    if rows:
        from qtuning.tasks.reader import read_rows

        for row in read_rows(source, options):
            print_json(row)
        return
    from qtuning.operations.curate import arrival

    state = None
    with suppress(NotFoundError, StoreError):  # A workspace only lends its model and settings.
        state = Workspace.open(context.obj).head().state
    report = arrival.check(state, source, options)
    warn(report.warnings)
    end_if_json(as_json, report)
    columns = ", ".join(f"{role} from {column!r}" for role, column in report.columns.items())
    say(f"A {report.kind} task, with {columns}.")
    splits = report.splits.values()
    labels = sorted({name for split in splits for name in split.labels})
    counts = [(name, *(split.labels.get(name, 0) for split in splits)) for name in labels]
    print_table(
        ("label" if labels else "", *report.splits), [*counts, ("(all rows)", *(split.rows for split in splits))]
    )


@reads_rows()
def add(
    context: typer.Context,
    options: ReadOptions,
    name: Task,
    source: Source,
    settings: Set = None,
    as_json: Json = False,
) -> None:
    """Check a task and put it in the inbox. New data under a known name is a new version."""
    added = open_stream(context).add(name, source, options=options, settings=parse_assignments(settings or ()))
    warn(added.warnings)
    end_if_json(as_json, added)
    if added.queued:
        rows = ", ".join(f"{count} {split}" for split, count in added.rows.items() if count)
        say(f"{name} waits in the inbox as arrival {added.arrival}: {rows} rows.")
    else:
        say(f"Nothing to do: {name} has the rows and settings of arrival {added.arrival}.")


def ingest(context: typer.Context, as_json: Json = False) -> None:
    """Learn all that waits. Exits with 1 if an arrival had to be held."""
    with progress_bar("starting Prefect and the model") as progress:
        outcomes = open_stream(context).ingest(progress=progress, on_outcome=announce)
    print_json(outcomes) if as_json else print_scores(outcomes)
    if any(outcome.kind == "hold" for outcome in outcomes):
        raise typer.Exit(1)


def announce(outcome: Outcome) -> None:
    if outcome.kind == "hold":
        complain(f"{outcome.task} is held. {outcome.reason}")
        return
    line = f"revision {outcome.revision}: learned {outcome.task}, {outcome.scores[outcome.task].score:.3f}"
    if cut := outcome.eviction:
        line += f" (De-Q: {cut.rows_before} to {cut.rows_after} rows, {cut.variance_kept:.0%} of the variance kept)"
    note(line)
    warn(outcome.warnings)


def print_scores(outcomes: Sequence[Outcome]) -> None:
    """Each task's score after each of the last arrivals."""
    shown = [outcome for outcome in outcomes if outcome.kind == "learn"][-MATRIX_COLUMNS:]
    if not shown:
        say("Nothing was learned." if outcomes else "Nothing waits.")
        return

    def cell(outcome: Outcome, task: str) -> str:
        logged = outcome.scores.get(task)
        return f"{logged.score:.3f}{'*' * logged.carried}" if logged else ""

    rows = [(task, *(cell(outcome, task) for outcome in shown)) for task in shown[-1].scores]
    averages = (figure(average(logged.score for logged in outcome.scores.values())) for outcome in shown)
    print_table(("score at revision", *(str(outcome.revision) for outcome in shown)), [*rows, ("(average)", *averages)])
    if any(logged.carried for outcome in shown for logged in outcome.scores.values()):
        say("* carried forward, not run again: see evaluation.budget")
