"""init, clone and config."""

from pathlib import Path
from typing import Annotated

import typer

from qtuning.cli.arguments import Json, Reason, Set, open_stream
from qtuning.cli.terminal import end_if_json, print_json, print_table, say, spelled
from qtuning.models.pins import DEFAULT_MODEL
from qtuning.settings.keys import FIELDS, parse_assignments, scope_of
from qtuning.stream import Stream

Folder = Annotated[Path, typer.Argument(metavar="DIR", help="The new workspace.")]


def init(
    folder: Folder,
    model: Annotated[str, typer.Option(metavar="ID", help="A Hub id, id@revision, or a folder.")] = DEFAULT_MODEL,
    store: Annotated[
        str | None, typer.Option(metavar="URL", help="A folder or s3://bucket/prefix; DIR/store if left out.")
    ] = None,
    settings: Set = None,
    as_json: Json = False,
) -> None:
    """Start a stream."""
    status = Stream.init(folder, model=model, store=store, settings=parse_assignments(settings or ())).status()
    end_if_json(as_json, status)
    say(f"Started a stream on {status.model.id} at {status.model.commit[:12]}. Its store is {status.store}.")


def clone(
    url: Annotated[str, typer.Argument(metavar="URL", help="The store: a folder or s3://bucket/prefix.")],
    folder: Folder,
    as_json: Json = False,
) -> None:
    """Make a workspace for an existing store."""
    stream = Stream.clone(url, folder)
    print_json(stream.status()) if as_json else say(f"{folder} is now a workspace for {url}.")


def config(
    context: typer.Context,
    changes: Annotated[list[str] | None, typer.Argument(metavar="[KEY=VALUE]...", help="Settings to change.")] = None,
    reason: Reason = None,
    as_json: Json = False,
) -> None:
    """Show the settings, or change some. A change to the stream's is a revision."""
    assignments = parse_assignments(changes or ())
    settings = open_stream(context).config(assignments, reason=reason)
    end_if_json(as_json, settings)
    rows = [
        (key, spelled(settings[key]), scope_of(key).value, FIELDS[key].description) for key in assignments or settings
    ]
    print_table(("setting", "value", "scope", "meaning"), rows)
