"""check and ingest."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Annotated

import typer

from qtuning.cli.arguments import Json, Source, open_stream, reads_rows
from qtuning.cli.terminal import complain, end_if_json, figure, note, print_json, print_table, progress_bar, say, warn
from qtuning.errors import NotFoundError, StoreError
from qtuning.operations.scores import average
from qtuning.results import Outcome
from qtuning.tasks.options import ReadOptions
from qtuning.workspace.workspace import Workspace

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
    from qtuning.operations.curate import task_report

    state = None
    with suppress(NotFoundError, StoreError):  # A workspace only lends its model and settings.
        state = Workspace.open(context.obj).head().state
    report = task_report.check(state, source, options)
    warn(report.warnings)
    end_if_json(as_json, report)
    columns = ", ".join(f"{role} from {column!r}" for role, column in report.columns.items())
    say(f"{'An' if report.kind[0] in 'aeiou' else 'A'} {report.kind} task, with {columns}.")
    splits = report.splits.values()
    labels = sorted({name for split in splits for name in split.labels})
    counts = [(name, *(split.labels.get(name, 0) for split in splits)) for name in labels]
    print_table(
        ("label" if labels else "", *report.splits), [*counts, ("(all rows)", *(split.rows for split in splits))]
    )


def ingest(context: typer.Context, as_json: Json = False) -> None:
    """Learn all that waits. Exits with 1 if an arrival had to be held."""
    learn_and_report(open_stream(context).ingest, as_json)


def learn_and_report(learn: Callable[..., list[Outcome]], as_json: bool) -> None:
    with progress_bar("starting Prefect and the model") as progress:
        outcomes = learn(progress=progress, on_outcome=announce)
    print_json(outcomes) if as_json else print_scores(outcomes)
    if any(outcome.kind == "hold" for outcome in outcomes):
        raise typer.Exit(1)


def announce(outcome: Outcome) -> None:
    if outcome.kind == "hold":
        complain(f"{outcome.task} is held. {outcome.reason}")
        return
    if outcome.kind == "skip":
        note(f"revision {outcome.revision}: arrival {outcome.arrival} changes no row of {outcome.task}")
        return
    line = f"revision {outcome.revision}: learned {outcome.task}, {outcome.scores[outcome.task]}"
    if outcome.macro_f1 is not None:
        line += f", macro-F1 {outcome.macro_f1:.3f}"
    if outcome.left_out:
        line += f", without {outcome.left_out:,} test rows that are also in training"
    if outcome.forced:
        line += f", forced over the gate by {outcome.forced.by}"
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
        if logged is None or logged.score is None:
            return figure(None) if logged else ""
        return f"{'~' * logged.estimated}{figure(logged.score)}{'*' * logged.carried}"

    rows = [(task, *(cell(outcome, task) for outcome in shown)) for task in shown[-1].scores]
    averages = (figure(average(logged.score for logged in outcome.scores.values())) for outcome in shown)
    print_table(("score at revision", *(str(outcome.revision) for outcome in shown)), [*rows, ("(average)", *averages)])
    if any(one.endswith("*") for _, *cells in rows for one in cells):
        say("* carried forward, not run again: see evaluation.budget")
