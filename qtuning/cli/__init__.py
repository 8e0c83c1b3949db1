"""The command line. Results go to stdout; progress, warnings and errors go to stderr."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from qtuning.cli import audit, curate, demo, learn, schedule, serve, start, undo, use
from qtuning.cli.terminal import complain
from qtuning.environment import set_defaults
from qtuning.errors import InputError, QTuningError

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode="rich")

_PANELS: dict[str, list[Any]] = {
    "Start": [demo.demo, start.init, start.clone, start.config],
    "Learn": [learn.check, curate.add, learn.ingest],
    "Improve": [curate.review, curate.relabel, curate.rows],
    "Schedule": [schedule.watch, schedule.deploy],
    "Use": [use.predict, use.evaluate, serve.serve, serve.export],
    "Audit": [audit.status, audit.log, audit.show, audit.diff, audit.tag, audit.verify, audit.report],
    "Undo": [undo.rollback, undo.forget, undo.retry, undo.discard],
}
for panel, commands in _PANELS.items():
    for command in commands:
        app.command(rich_help_panel=panel)(command)
app.command(hidden=True)(audit.replay_step)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(version("qtuning"))
        raise typer.Exit


@app.callback()
def options(
    context: typer.Context,
    workspace: Annotated[Path, typer.Option("-C", metavar="WORKSPACE", help="The workspace to use.")] = Path(),
    version: Annotated[
        bool, typer.Option("--version", is_eager=True, callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """One frozen language model learns a stream of text tasks, and forgets none."""
    context.obj = workspace


def main(arguments: list[str] | None = None) -> None:
    """Exits with 0 on success, 1 when the work failed, and 2 for bad usage or bad input."""
    set_defaults()
    try:
        app(arguments, prog_name="qtuning")
    except QTuningError as error:
        complain(str(error))
        sys.exit(2 if isinstance(error, InputError) else 1)
    except OSError as error:
        complain(f"{error.filename}: {error.strerror}." if error.filename else f"{error}.")
        sys.exit(1)
