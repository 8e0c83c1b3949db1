"""Arguments and options that several commands share."""

from typing import Annotated

import typer

from qtuning.stream import Stream

Task = Annotated[str, typer.Argument(metavar="TASK", help="The task's name.")]
Rev = Annotated[str, typer.Argument(metavar="REV", help="A revision number or a tag.")]
RevOrHead = Annotated[str | None, typer.Argument(metavar="[REV]", help="A revision or a tag; the head if left out.")]
At = Annotated[str | None, typer.Option("--at", metavar="REV", help="As the stream stood at this revision or tag.")]
Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
Set = Annotated[list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="A setting. May be repeated.")]
Reason = Annotated[str | None, typer.Option("--reason", help="Why, for the log.")]

_READING = "Reading the file"
Text = Annotated[str | None, typer.Option("--text", metavar="COLUMN", help="The texts.", rich_help_panel=_READING)]
TextPair = Annotated[
    str | None, typer.Option("--text-pair", metavar="COLUMN", help="The second texts.", rich_help_panel=_READING)
]
Label = Annotated[str | None, typer.Option("--label", metavar="COLUMN", help="The labels.", rich_help_panel=_READING)]
Target = Annotated[
    str | None, typer.Option("--target", metavar="COLUMN", help="The texts to write.", rich_help_panel=_READING)
]
SkipBadRows = Annotated[
    bool, typer.Option("--skip-bad-rows", help="Go on past rows that cannot be read.", rich_help_panel=_READING)
]


def open_stream(context: typer.Context) -> Stream:
    return Stream(context.obj)
