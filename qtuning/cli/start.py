"""init, clone, rebuild and config."""

from pathlib import Path
from typing import Annotated

import typer

from qtuning.cli.arguments import DryRun, Json, Reason, Set, open_stream
from qtuning.cli.learn import announce
from qtuning.cli.terminal import end_if_json, figure, print_json, print_table, progress_bar, say, spelled, warn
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


def rebuild(
    context: typer.Context,
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="The new workspace, or that of an earlier rebuild.")],
    model: Annotated[str | None, typer.Option(metavar="ID", help="As for init; the same model if left out.")] = None,
    store: Annotated[str | None, typer.Option(metavar="URL", help="The new store; DIR/store if left out.")] = None,
    settings: Set = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="It never asks, since nothing is lost.")] = False,
    dry_run: DryRun = False,
    reason: Reason = None,
    as_json: Json = False,
) -> None:
    """Learn the live tasks in a new stream, on another model or with other settings. Exits with 1 if one is held."""
    with progress_bar("starting Prefect and the model") as progress:
        rebuilt = open_stream(context).rebuild(
            folder,
            model=model,
            store=store,
            settings=parse_assignments(settings or ()),
            reason=reason,
            confirm=lambda _: not dry_run,
            progress=progress,
            on_outcome=announce,
        )
    warn(rebuilt.warnings)
    status = int(any(task.held_because for task in rebuilt.tasks.values()))
    end_if_json(as_json, rebuilt, status)
    say(f"{'Dry run: ' if dry_run else ''}{rebuilt.folder}, on {rebuilt.model.id}, from revision {rebuilt.revision}.")
    verb = "to bring over" if dry_run else "brought over"
    rows = [
        (
            name,
            figure(task.before),
            figure(task.after),
            f"held: {task.held_because}" if task.held_because else (verb if task.changed else ""),
        )
        for name, task in rebuilt.tasks.items()
    ]
    print_table(("task", "before", "after", ""), [*rows, *((name, "-", "-", "retired") for name in rebuilt.retired)])
    raise typer.Exit(status)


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
