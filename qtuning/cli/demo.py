"""The whole story, on the sample tasks."""

import shlex
from importlib.resources import files
from itertools import count
from pathlib import Path
from typing import Annotated

import typer

from qtuning.cli.terminal import say

TASKS = ("card_issues", "payment_disputes", "transfers", "account_help", "travel_desk", "hr_helpdesk")
QUESTION = "I left my wallet on the train and my card was in it"


def demo(
    context: typer.Context,
    folder: Annotated[
        Path | None, typer.Argument(metavar="[DIR]", help="The new workspace; ./demo, or ./demo-2, if left out.")
    ] = None,
) -> None:
    """Learn six sample tasks through a queue of three, then evaluate, roll back and verify."""
    if folder is None:
        names = (Path("demo" if number == 1 else f"demo-{number}") for number in count(1))
        folder = next(name for name in names if not name.exists())

    def run(*arguments: str, shown: str | None = None) -> None:
        if shown != "":
            say()
            say(f"$ qtuning {shown or shlex.join(arguments)}")
        if code := context.find_root().command.main(["-C", str(folder), *arguments], standalone_mode=False):
            raise typer.Exit(code)

    samples = files("qtuning") / "samples"
    run("init", str(folder), "--set", "queue.size=3")
    for task in TASKS:
        run("add", task, str(samples / task), shown="add TASK samples/TASK  # six times" if task == TASKS[0] else "")
    run("ingest")
    run("evaluate")
    run("predict", TASKS[0], QUESTION)
    run("rollback", "4", "--yes")
    run("rollback", "6", "--yes", "--reason", "undo the rollback")
    run("verify")
    say()
    say(f"Look around with `qtuning -C {shlex.quote(str(folder))} log`, or run `dvc dag` in that folder.")
