"""status, log, show, tag, verify and report."""

from collections.abc import Iterator
from datetime import date, datetime, time
from pathlib import Path
from typing import Annotated

import typer

from qtuning.cli.arguments import Json, Reason, RevOrHead, open_stream
from qtuning.cli.terminal import (
    end_if_json,
    figure,
    print_breakdown,
    print_fields,
    print_json,
    print_table,
    say,
    spelled,
    warn,
)
from qtuning.errors import InputError
from qtuning.operations.ancestry import spelled_lineage
from qtuning.operations.audit.inspection import STILL_THERE
from qtuning.operations.breakdown import unpredicted_warning
from qtuning.operations.tagging import spelled_tag
from qtuning.results import LogEntry, Provenance, QueueStatus
from qtuning.workspace.workspace import Workspace

Output = Annotated[Path, typer.Option("--output", "-o", metavar="FILE", help="The file to write.")]


def status(context: typer.Context, as_json: Json = False) -> None:
    """Show where the stream stands."""
    now = open_stream(context).status()
    end_if_json(as_json, now)
    rows = [
        ("revision", f"{now.revision} ({now.hash})"),
        ("store", now.store),
        ("model", f"{now.model.id} at {now.model.commit[:12]}"),
        ("queue", _queue(now.queue)),
        ("tasks", ", ".join(now.tasks) or "none"),
        *[("retired", ", ".join(now.retired))] * bool(now.retired),
        ("pending", ", ".join(now.pending) or "none"),
        *(("held", f"{task}: {reason}") for task, reason in now.held_reasons.items()),
        *(("needs attention", f"{task}: {why}") for task, why in now.needs_attention.items()),
        *(("tag", f"{name}: {spelled_tag(at, now.releases.get(name, {}))}") for name, at in now.tags.items()),
    ]
    print_fields(rows)


def log(
    context: typer.Context,
    task: Annotated[str | None, typer.Option(metavar="NAME", help="Only what concerns this task.")] = None,
    since: Annotated[str | None, typer.Option(metavar="DATE", help="From this ISO date or time, in UTC.")] = None,
    until: Annotated[str | None, typer.Option(metavar="DATE", help="Up to and including this one.")] = None,
    scores: Annotated[bool, typer.Option("--scores", help="Add each revision's scores and their average.")] = False,
    as_json: Json = False,
) -> None:
    """Show the history, oldest first."""
    stream = open_stream(context)
    entries = stream.log(task=task, since=_moment(since, time.min), until=_moment(until, time.max), scores=scores)
    end_if_json(as_json, entries)
    rows = [
        (e.revision, f"{e.time:%Y-%m-%d %H:%M}", e.actor, e.kind, e.task or "", *[figure(e.average)] * scores, _what(e))
        for e in entries
    ]
    print_table(("rev", "time (UTC)", "by", "kind", "task", *["average"] * scores, "what"), rows)


def show(
    context: typer.Context,
    revision: RevOrHead = None,
    task: Annotated[str | None, typer.Option(metavar="NAME", help="The prompt that answered this task then.")] = None,
    as_json: Json = False,
) -> None:
    """Show a revision, and the data, settings, model and code that made its prompt."""
    shown = open_stream(context).show(revision, task=task)
    end_if_json(as_json, shown)
    rows = [
        ("revision", f"{shown.revision} ({shown.hash})"),
        ("what", f"{' '.join(filter(None, (shown.kind, shown.task)))}: {_what(shown)}"),
        ("by", f"{shown.actor} at {shown.time:%Y-%m-%d %H:%M:%S} UTC"),
        ("queue", _queue(shown.queue)),
        ("tasks", f"{len(shown.scores or ())}, average {figure(shown.average)}"),
        *(("released", f"{name} at revision {number}") for name, number in shown.task_revisions.items()),
    ]
    print_fields([*rows, *(row for step in shown.steps for row in _provenance(step))])
    if len(shown.steps) == 1:
        print_breakdown(shown.steps[0])


def tag(
    context: typer.Context,
    name: Annotated[str, typer.Argument(metavar="NAME", help="Never a number. A tag that exists moves.")],
    revision: RevOrHead = None,
    task: Annotated[str | None, typer.Option(metavar="NAME", help="Move the tag for this task alone.")] = None,
    reason: Reason = None,
    as_json: Json = False,
) -> None:
    """Name a revision, or release one task under a name."""
    change = open_stream(context).tag(name, revision, task=task, reason=reason)
    warn(change.warnings)
    end_if_json(as_json, change)
    say(f"Revision {change.revision}: {change.summary}." if change.revision else f"Already {change.summary}.")


def verify(
    context: typer.Context,
    expect: Annotated[str | None, typer.Option(metavar="HASH", help="A hash that the log must hold.")] = None,
    repair_from: Annotated[str | None, typer.Option(metavar="URL", help="Restore damage from this copy.")] = None,
    replay: Annotated[str | None, typer.Option(metavar="REV", help="Train that revision again and compare.")] = None,
    as_json: Json = False,
) -> None:
    """Check the chain and every object. Exits with 1 on damage."""
    result = open_stream(context).verify(expect=expect, repair_from=repair_from, replay=replay)
    warn(result.warnings)
    end_if_json(as_json, result, 0 if result.ok else 1)
    for key in result.repaired:
        say(f"Restored {key}.")
    for damage in result.damaged:
        say(f"{damage.key} {damage.problem}." + (f" Needed by {', '.join(damage.tasks)}." if damage.tasks else ""))
    if result.erased:
        say(f"{result.erased:,} files were erased on purpose, which is no damage.")
    if any(damage.problem != STILL_THERE for damage in result.damaged):
        say("The store is damaged. `qtuning verify --repair-from URL` restores it from a copy.")
    elif not result.damaged:
        say(f"Intact: revisions 0 to {result.revision} and {result.objects} objects. The head is {result.hash}.")
    for again in result.replays:
        verdict = "the same prompt, bit for bit" if again.identical else "ANOTHER prompt"
        say(
            f"Replaying {again.task} gave {verdict}: {figure(again.score)} "
            f"against the logged {figure(again.logged_score)}."
        )
        for difference in again.differences:
            say(f"  {difference}")
    raise typer.Exit(0 if result.ok else 1)


def report(context: typer.Context, output: Output = Path("report.html"), as_json: Json = False) -> None:
    """Write the history, the scores, the queue and each task's lineage as one HTML file."""
    written = open_stream(context).report(output)
    print_json(written) if as_json else say(f"Wrote {written.path}, the report at revision {written.revision}.")


def replay_step(context: typer.Context, step: str) -> None:
    """Trains one logged step again. It is the command of each stage in the DVC view."""
    from qtuning.operations.audit.replay import replay_stage

    replay_stage(Workspace.open(context.obj), step)


def _moment(text: str | None, time_of_day: time) -> datetime | None:
    if text is None:
        return None
    try:
        return (
            datetime.combine(date.fromisoformat(text), time_of_day) if len(text) <= 10 else datetime.fromisoformat(text)
        )
    except ValueError as error:
        raise InputError(f"{text!r} is not a date. Write it as 2026-03-31 or 2026-03-31T14:00.") from error


def _what(entry: LogEntry) -> str:
    tags = [*entry.tags, *(f"{name} for {', '.join(tasks)}" for name, tasks in entry.releases.items())]
    return entry.summary + (f" ({entry.reason})" if entry.reason else "") + "".join(f" [{tag}]" for tag in tags)


def _queue(queue: QueueStatus) -> str:
    return f"{queue.rows} of {queue.capacity or 'unlimited'} rows ({queue.digest[:12]})"


def _provenance(step: Provenance) -> Iterator[tuple[str, str]]:
    run, cut = step.training, step.eviction
    yield "", ""
    yield "step", f"{step.step} of {step.task}" + (f", after {step.parent}" if step.parent else "")
    yield "started by", step.started_by + (f", in flow run {step.flow_run}" if step.flow_run else "")
    yield "arrival", f"{step.arrival}, added by {step.added_by}"
    yield "origin", step.origin + (f" at {step.origin_revision}" if step.origin_revision else "")
    if step.edit:
        yield "edit", step.edit.describe()
    yield from ((split, f"{step.rows[split]} rows, SHA-256 {digest}") for split, digest in step.data.items())
    if step.skipped:
        yield "skipped", f"{step.skipped} bad rows"
    yield "model", f"{step.model.id} at {step.model.commit}"
    yield "code", ", ".join(f"{name} {version[:16]}" for name, version in step.versions.items())
    yield "settings", " ".join(f"{key}={spelled(value)}" for key, value in step.settings.items())
    if cut:
        dropped = f"; dropped {', '.join(cut.dropped)}" if cut.dropped else ""
        kept = f"{cut.variance_kept:.1%} of the variance kept"
        yield "De-Q", f"{cut.method}: {cut.rows_before} to {cut.rows_after} rows, {kept}{dropped}"
    if run.started_from:
        versions = spelled_lineage(run.lineage or [run.started_from], step.lineage_arrivals)
        yield "warm start", ", which started from ".join(versions)
    if run.drew_on:
        yield "drew on", ", ".join(run.drew_on)
    if run.tried:
        ranked = sorted(run.tried, key=lambda start: (not start.chosen, start.loss))
        yield "start losses", ", ".join(f"{start.source or '(untrained)'} {start.loss:.2f}" for start in ranked)
    yield (
        "training",
        f"{run.steps} updates in {run.seconds:.1f} s on {run.device}, peak {run.peak_memory_bytes >> 20} MiB",
    )
    yield "size", f"{run.trained_parameters:,} numbers trained, {step.stored_bytes:,} bytes stored"
    measures = ", ".join(f"{name} {value:.3f}" for name, value in step.scores.metrics.items())
    basis = " by cross-validation" if step.scores.estimated else f"; {figure(step.untuned_score)} with no prompt"
    yield "scores", measures + basis if measures else "none, since it has no labelled row to test on"
    if step.scores.left_out:
        yield "left out", f"{step.scores.left_out:,} test rows that are also in training"
    if forced := step.forced:
        yield "forced", f"by {forced.by} ({forced.reason or 'no reason given'}), over the gate: {forced.objection}"
    if step.scores.unsure_share is not None:
        yield "unsure", f"{step.scores.unsure_share:.1%} of the test rows; {figure(step.scores.sure_score)} on the rest"
    yield from (("warning", warning) for warning in (*run.warnings, unpredicted_warning(step.scores)) if warning)
