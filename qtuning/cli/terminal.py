"""Printing. Users' text is never read as markup, and never reaches the terminal as a control sequence."""

import json
import re
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import typer
from pydantic_core import to_jsonable_python
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from qtuning.operations.ingest.job import Progress
from qtuning.records import Truth
from qtuning.results import Breakdown, ChangedAnswer, ReviewRow
from qtuning.tasks.kinds import KINDS

SHOWN_ROWS = 40
QUIET_SECONDS = 15

errors = Console(stderr=True)


def plain(value: object) -> str:
    return re.sub(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]", lambda match: repr(match[0])[1:-1], str(value))


def say(line: str = "") -> None:
    print(plain(line), flush=True)


def note(line: str) -> None:
    errors.print(Text(plain(line)), soft_wrap=True)


def warn(warnings: Iterable[str]) -> None:
    for warning in warnings:
        errors.print(Text.assemble(("warning: ", "yellow"), plain(warning)), soft_wrap=True)


def complain(message: str) -> None:
    errors.print(Text.assemble(("error: ", "red"), "\n".join(map(plain, message.split("\n")))), soft_wrap=True)


def print_json(value: Any) -> None:
    print(json.dumps(to_jsonable_python(value)), flush=True)


def end_if_json(as_json: bool, value: Any, status: int = 0) -> None:
    """With --json, prints the value and ends the command."""
    if as_json:
        print_json(value)
        raise typer.Exit(status)


def print_fields(fields: Sequence[tuple[str, str]]) -> None:
    width = max(len(name) for name, _ in fields)
    for name, value in fields:
        say(f"{name:{width}}  {value}".rstrip())


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Prints a table. In a pipe or a file, no row is wrapped."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for name in header:
        table.add_column(Text(plain(name)), overflow="fold")
    for row in rows:
        table.add_row(*(Text(plain(cell)) for cell in row))
    console = Console(width=None if sys.stdout.isatty() else 10_000)
    with console.capture() as captured:
        console.print(table)
    print("\n".join(line.rstrip() for line in captured.get().splitlines()), flush=True)


def print_some(header: Sequence[str], rows: Sequence[Sequence[object]], most: int | None, rest: str) -> None:
    most = most or SHOWN_ROWS
    print_table(header, rows[:most])
    if rows[most:]:
        say(f"... and {len(rows) - most:,} more: {rest}.")


def print_breakdown(scores: Breakdown) -> None:
    if scores.by_label:
        say()
        labels = [(name, figure(s.precision), figure(s.recall), s.rows) for name, s in scores.by_label.items()]
        print_table(("label", "precision", "recall", "rows"), labels)
    if scores.confusions:
        say()
        print_table(("label", "mistaken for", "rows"), [(c.label, c.predicted, c.rows) for c in scores.confusions[:5]])


def excerpt(row: ChangedAnswer | ReviewRow) -> str:
    """A row's texts on one short line."""
    texts = (" ".join(text.split()) for text in (row.text, row.text_pair) if text is not None)
    return " | ".join(text if len(text) <= 100 else f"{text[:97]}..." for text in texts)


def worded(row: ChangedAnswer | ReviewRow, truth: Truth | None) -> str:
    """A truth or a prediction for this row, in a few words."""
    return "" if truth is None else KINDS[row.kind].worded(truth, row.text)


def truth_of(row: ChangedAnswer | ReviewRow) -> str:
    return worded(row, getattr(row, KINDS[row.kind].truth))


def figure(value: float | None, form: str = ".3f") -> str:
    return "-" if value is None else format(value, form)


def spelled(value: object) -> str:
    """A setting's value as it would be typed."""
    return str(value).lower() if value is None or isinstance(value, bool) else str(value)


@contextmanager
def progress_bar(first: str) -> Iterator[Progress]:
    """Shows training progress: a bar on a terminal, and elsewhere a plain line every few seconds."""
    from rich import progress

    columns = (progress.SpinnerColumn(), progress.TextColumn("{task.description}"), progress.BarColumn())
    with progress.Progress(
        *columns,
        progress.TimeElapsedColumn(),
        console=errors,
        transient=True,
        redirect_stdout=sys.stdout.isatty(),
        disable=not errors.is_terminal,
    ) as bar:
        line = bar.add_task(first, total=None)

        def advance(task: str, done: int, total: int) -> None:
            doing = f"training {task}: update {done} of {total}" if done < total else f"evaluating {task}"
            bar.update(line, description=doing, completed=done, total=total + 1)

        def tell() -> None:
            while not ended.wait(QUIET_SECONDS):
                note(f"still at work after {bar.tasks[line].elapsed:.0f} s: {bar.tasks[line].description}")

        ended = threading.Event()
        if not errors.is_terminal:
            threading.Thread(target=tell, daemon=True).start()
        try:
            yield advance
        finally:
            ended.set()


@contextmanager
def rows_counter() -> Iterator[Callable[[int], None]]:
    """A spinner with the count on a terminal, and elsewhere a line for every 10,000 rows."""
    with errors.status("loading the model") as status:
        lines = [0]

        def count(rows: int) -> None:
            status.update(f"read {rows:,} rows")
            if not errors.is_terminal and rows // 10_000 > lines[-1]:
                lines.append(rows // 10_000)
                note(f"read {rows:,} rows")

        yield count
