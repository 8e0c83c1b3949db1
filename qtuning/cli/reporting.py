"""report."""

from pathlib import Path
from typing import Annotated

import typer

from qtuning.cli.arguments import Json, open_stream
from qtuning.cli.terminal import print_json, say


def report(
    context: typer.Context,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FILE", help="The file to write.")] = Path(
        "report.html"
    ),
    as_json: Json = False,
) -> None:
    """Write the history, the scores, the queue and each task's lineage as one HTML file."""
    written = open_stream(context).report(output)
    print_json(written) if as_json else say(f"Wrote {written.path}, the report at revision {written.revision}.")
