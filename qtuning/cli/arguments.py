"""Arguments and options that several commands share."""

from collections.abc import Callable
from functools import update_wrapper
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import Annotated, Any

import typer

from qtuning.stream import Stream
from qtuning.tasks.options import ROLES, ReadOptions

Task = Annotated[str, typer.Argument(metavar="TASK", help="The task's name.")]
Rev = Annotated[str, typer.Argument(metavar="REV", help="A revision number or a tag.")]
RevOrHead = Annotated[str | None, typer.Argument(metavar="[REV]", help="A revision or a tag; the head if left out.")]
At = Annotated[str | None, typer.Option("--at", metavar="REV", help="As the stream stood at this revision or tag.")]
Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
Set = Annotated[list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="A setting. May be repeated.")]
Reason = Annotated[str | None, typer.Option("--reason", help="Why, for the log.")]
Source = Annotated[
    str, typer.Argument(metavar="PATH", help="A file, a folder of train, validation and test files, a URL or a Hub id.")
]
Output = Annotated[
    Path | None, typer.Option("--output", "-o", metavar="FILE", help="A .csv, .tsv, .xlsx, .jsonl or .parquet file.")
]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Show what would change, and change nothing.")]

_READING = {
    "text": "The texts.",
    "text_pair": "The second texts.",
    "label": "The labels.",
    "target": "The texts to write.",
    "entities": "The entities, as spans or as a tag for each token.",
    "skip_bad_rows": "Go on past rows that cannot be read.",
    "no_header": "The first row is data. Choose columns by number, from 1.",
    "label_separator": "What joins several labels in one cell.",
    "encoding": "The encoding of a file that is not UTF-8, such as cp1252.",
}
_METAVARS = {**dict.fromkeys(ROLES, "COLUMN"), "label_separator": "SEP", "encoding": "NAME"}


def reads_rows(*without: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Shows a command's `options` to Typer as a flag for each field of `ReadOptions`."""
    fields = {name: field for name, field in signature(ReadOptions).parameters.items() if name not in without}

    def flag(field: Parameter) -> Parameter:
        shown: dict[str, Any] = {"help": _READING[field.name], "rich_help_panel": "Reading the file"}
        option = typer.Option(f"--{field.name.replace('_', '-')}", metavar=_METAVARS.get(field.name), **shown)
        return field.replace(kind=field.KEYWORD_ONLY, annotation=Annotated[field.annotation, option])

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        def run(**given: Any) -> None:
            command(options=ReadOptions(**{name: given.pop(name) for name in fields}), **given)

        own = [one for one in signature(command).parameters.values() if one.name != "options"]
        vars(update_wrapper(run, command))["__signature__"] = Signature([*own, *map(flag, fields.values())])
        return run

    return decorate


def open_stream(context: typer.Context) -> Stream:
    return Stream(context.obj)
