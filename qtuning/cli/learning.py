"""check, add and ingest."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Annotated

import typer

from qtuning.cli.arguments import Json, Label, Set, SkipBadRows, Target, Task, Text, TextPair, open_stream
from qtuning.cli.terminal import complain, figure, note, print_json, print_table, progress_bar, say, warn
from qtuning.errors import NotFoundError, StoreError
from qtuning.operations.transfer import average
from qtuning.operations.workspace import Workspace
from qtuning.results import Outcome
from qtuning.settings.keys import parse_assignments
from qtuning.stream import Stream
from qtuning.tasks.options import ReadOptions

Source = Annotated[
    str,
    typer.Argument(metavar="PATH", help="A file, a folder of train, validation and test files, a URL or a Hub id."),
]
MATRIX_COLUMNS = 8


def check(
    context: typer.Context,
    source: Source,
    rows: Annotated[bool, typer.Option("--rows", help="Print the rows as read, as JSON Lines.")] = False,
    text: Text = None,
    text_pair: TextPair = None,
    label: Label = None,
    target: Target = None,
    skip_bad_rows: SkipBadRows = False,
    as_json: Json = False,
) -> None:
    """Show how a task reads. It needs no workspace."""
    options = ReadOptions(text, text_pair, label, target, skip_bad_rows)
    if rows:
        from qtuning.tasks.reading import read_rows

        for row in read_rows(source, options):
            print_json(row)
        return
    from qtuning.operations import checking

    state = None
    with suppress(NotFoundError, StoreError):  # A workspace only lends its model and settings.
        state = Workspace.open(context.obj).head().state
    report = checking.check(state, source, options)
    warn(report.warnings)
    if as_json:
        print_json(report)
        return
    columns = ", ".join(f"{role} from {column!r}" for role, column in report.columns.items())
    say(f"A {report.kind} task, with {columns}.")
    splits = report.splits.values()
    labels = sorted({name for split in splits for name in split.labels})
    counts = [(name, *(split.labels.get(name, 0) for split in splits)) for name in labels]
    print_table(
        ("label" if labels else "", *report.splits), [*counts, ("(all rows)", *(split.rows for split in splits))]
    )


def add(
    context: typer.Context,
    name: Task,
    source: Source,
    settings: Set = None,
    text: Text = None,
    text_pair: TextPair = None,
    label: Label = None,
    target: Target = None,
    skip_bad_rows: SkipBadRows = False,
    as_json: Json = False,
) -> None:
    """Check, version and queue a task. New data under a known name is a new version."""
    options = ReadOptions(text, text_pair, label, target, skip_bad_rows)
    added = open_stream(context).add(name, source, options=options, settings=parse_assignments(settings or ()))
    warn(added.warnings)
    if as_json:
        print_json(added)
    elif added.queued:
        rows = ", ".join(f"{count} {split}" for split, count in added.rows.items() if count)
        say(f"Queued {name} as arrival {added.arrival}: {rows} rows.")
    else:
        say(f"Nothing to do: {name} has the rows and settings of arrival {added.arrival}.")


def ingest(context: typer.Context, as_json: Json = False) -> None:
    """Learn all that waits. Exits with 1 if an arrival had to be held."""
    outcomes = ingest_with_progress(open_stream(context))
    if as_json:
        print_json(outcomes)
    else:
        print_scores(outcomes)
    if any(outcome.kind == "hold" for outcome in outcomes):
        raise typer.Exit(1)


def ingest_with_progress(stream: Stream) -> list[Outcome]:
    with progress_bar("starting Prefect and the model") as progress:
        return stream.ingest(progress=progress, on_outcome=announce)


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
