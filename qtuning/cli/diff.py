"""diff."""

from typing import Annotated

import typer

from qtuning.cli.arguments import Json, Output, Rev, RevOrHead, open_stream, reads_rows
from qtuning.cli.terminal import (
    end_if_json,
    excerpt,
    figure,
    print_some,
    print_table,
    say,
    spelled,
    truth_of,
    warn,
    worded,
)
from qtuning.results import Disagreement
from qtuning.tasks.options import ReadOptions


@reads_rows()
def diff(
    context: typer.Context,
    options: ReadOptions,
    before: Rev,
    after: RevOrHead = None,
    task: Annotated[str | None, typer.Option(metavar="NAME", help="Only this task.")] = None,
    source: Annotated[
        str | None, typer.Option("--input", metavar="FILE", help="Rows, or a recording, for both versions to answer.")
    ] = None,
    output: Output = None,
    as_json: Json = False,
) -> None:
    """Compare two revisions, and run the versions of each changed task on the same rows."""
    found = open_stream(context).diff(before, after, task=task, input=source, output=output, options=options)
    warn(found.warnings)
    end_if_json(as_json, found)
    events = {name: event for event in ("added", "removed", "changed") for name in getattr(found, event)}
    events |= dict.fromkeys(found.changed, "changed; each on its own test rows")
    events |= {name: f"changed; {same.metric} on the same {same.rows:,} rows" for name, same in found.compared.items()}
    scores = found.scores | {name: (same.before, same.after) for name, same in found.compared.items()}
    rows = [
        (f"task {name}", *map(figure, scores.get(name, (None, None))), events.get(name, "scored otherwise"))
        for name in {**events, **scores}
    ]
    rows += [(f"setting {key}", *map(spelled, values), "changed") for key, values in found.settings.items()]
    for name, moved in (("queue", found.queue), ("prefix", found.prefix)):
        if any(moved.rows):
            distance = f"moved by {moved.distance:.1%}" if moved.distance else "the same"
            rows.append((name, *(f"{count} rows" for count in moved.rows), distance))
    sides = zip((before, after or ""), found.revisions, strict=True)
    print_table(("", *(f"revision {at}" if name in ("", str(at)) else name for name, at in sides), ""), rows)
    for name, same in found.compared.items():
        for what, changed in (("fixed", same.fixed), ("broken", same.broken)):
            if changed:
                say()
                say(f"{name}: {len(changed):,} {what}")
                lines = [
                    (truth_of(row), worded(row, row.before), worded(row, row.after), excerpt(row)) for row in changed
                ]
                print_some(("truth", "before", "after", "text"), lines, 15, "--json has them all")
    for name, differing in found.disagreements.items():
        _print_disagreement(name, differing)
        if output:
            count = len(differing.listed)
            say(f"Wrote {count:,} rows to {output}. Label them, and pass it to `qtuning add {name} --append`.")


def _print_disagreement(task: str, found: Disagreement) -> None:
    say()
    say(
        f"{task}: the versions disagree on {found.differing:,} of {found.rows:,} rows of the input ({found.share:.1%})."
    )
    if (same := found.compared) and same.rows:
        verdict = "" if same.conclusive else ", which could be chance"
        say(
            f"On its {same.rows:,} labelled rows that neither trained on, {same.metric} goes from "
            f"{figure(same.before)} to {figure(same.after)}: {len(same.fixed):,} fixed and {len(same.broken):,} "
            f"broken{verdict}."
        )
    if found.listed:
        lines = [(worded(row, row.before), worded(row, row.after), excerpt(row)) for row in found.listed]
        print_some(("before", "after", "text"), lines, 15, "--output or --json has them all")
