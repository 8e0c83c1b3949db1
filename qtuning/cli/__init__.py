"""The command line. Results go to stdout; progress, warnings and errors go to stderr."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer

from qtuning.cli import answering, auditing, demo, learning, reporting, scheduling, serving, starting, undoing
from qtuning.cli.terminal import complain
from qtuning.environment import set_defaults
from qtuning.errors import InputError, QTuningError

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode="rich")

_PANELS: dict[str, list[Callable[..., None]]] = {
    "Start": [demo.demo, starting.init, starting.clone, starting.config],
    "Learn": [learning.check, learning.add, learning.ingest],
    "Schedule": [scheduling.watch, scheduling.deploy],
    "Use": [answering.predict, answering.evaluate, serving.serve, serving.export],
    "Audit": [
        auditing.status,
        auditing.log,
        auditing.show,
        auditing.diff,
        auditing.tag,
        auditing.verify,
        reporting.report,
    ],
    "Undo": [undoing.rollback, undoing.forget, undoing.retry, undoing.discard],
}
for panel, commands in _PANELS.items():
    for command in commands:
        app.command(rich_help_panel=panel)(command)
app.command(hidden=True)(auditing.replay_step)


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
