"""The command line. Results go to stdout; progress, warnings and errors go to stderr."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from qtuning.cli import audit, curate, demo, diff, evaluate, learn, schedule, serve, start, undo, use
from qtuning.cli.terminal import complain
from qtuning.environment import collect_less, set_defaults
from qtuning.errors import InputError, QTuningError
from qtuning.scratch import remove_abandoned

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode="rich")

_PANELS: dict[str, list[Any]] = {
    "First steps": [demo.demo, start.init, curate.add, learn.ingest, use.predict, use.route],
    "Improve a task": [learn.check, evaluate.evaluate, curate.review, curate.relabel, curate.rows, diff.diff],
    "Run in production": [serve.serve, audit.tag, schedule.watch, schedule.deploy, serve.prepare, serve.export],
    "Look after a stream": [audit.status, start.config, start.clone, undo.retry, start.rebuild],
    "Audit": [audit.report, audit.log, audit.show, audit.verify],
    "Take something away": [undo.rollback, undo.retire, undo.forget, undo.discard, undo.erase],
}
_BEYOND_SERVING = ("datasets", "dvc", "dvc_data", "httpx", "onnx", "prefect", "torch", "transformers")
for panel, commands in _PANELS.items():
    for command in commands:
        app.command(rich_help_panel=panel, epilog=undo.APART if undo.erase in commands else None)(command)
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
    remove_abandoned()
    if arguments is None:
        collect_less()
    try:
        app(arguments, prog_name="qtuning")
    except QTuningError as error:
        complain(str(error))
        sys.exit(2 if isinstance(error, InputError) else 1)
    except ModuleNotFoundError as error:
        if (library := (error.name or "").partition(".")[0]) not in _BEYOND_SERVING:
            raise
        complain(
            f"This needs {library}, which a server's small install lacks. Install all of qtuning with pip. To answer "
            "without torch, the model must be an encoder, and `qtuning prepare` must have built its graph."
        )
        sys.exit(1)
    except OSError as error:
        complain(f"{error.filename}: {error.strerror}." if error.filename else f"{error}.")
        sys.exit(1)
