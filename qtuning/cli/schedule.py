"""watch and deploy."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from qtuning.cli.arguments import Json, open_stream
from qtuning.cli.learn import learn_and_report
from qtuning.cli.terminal import complain, end_if_json, note, print_table, say, warn
from qtuning.errors import InputError
from qtuning.settings.keys import changed, parse_assignments, require_scope
from qtuning.settings.scope import Scope
from qtuning.workspace.workspace import Workspace

if TYPE_CHECKING:
    from qtuning.flows.deployed import Watched

Source = Annotated[
    str | None,
    typer.Option("--source", metavar="DIR_OR_S3_URL", help="Where tasks are dropped. With --repo, a path in it."),
]
Repo = Annotated[str | None, typer.Option("--repo", metavar="URL", help="A git repository, which DVC may track.")]
Rev = Annotated[str | None, typer.Option("--rev", metavar="REF", help="Its branch or tag, if not the default branch.")]
Every = Annotated[
    str | None, typer.Option("--every", metavar="TIME", help="How often: 30s, 5m, 2h or 1d.", show_default="5m")
]
Cron = Annotated[str | None, typer.Option("--cron", metavar="SCHEDULE", help="When, as a cron schedule in UTC.")]
Settle = Annotated[str, typer.Option("--settle", metavar="TIME", help="How long a new file must stay unchanged.")]

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}


def watch(
    context: typer.Context,
    source: Source = None,
    repo: Repo = None,
    rev: Rev = None,
    every: Every = None,
    cron: Cron = None,
    settle: Settle = "10s",
    port: Annotated[int, typer.Option(min=0, max=65535, help="Of the local Prefect server. 0 takes a free one.")] = 0,
    once: Annotated[bool, typer.Option("--once", help="Run one tick, and exit as ingest does.")] = False,
    as_json: Json = False,
) -> None:
    """Learn new files from a source, and all that waits in the inbox: on a schedule, or once."""
    if once:
        if every is not None or cron is not None or port:
            raise InputError("--once has no schedule and no server. Leave out --every, --cron and --port.")
        tick = partial(open_stream(context).watch_once, source, repo=repo, rev=rev, settle=seconds("--settle", settle))
        learn_and_report(partial(tick, on_warning=lambda warning: warn([warning])), as_json)
        return
    if as_json:
        raise InputError("--json goes with --once.")
    workspace = Workspace.open(context.obj)
    schedule, watched = _schedule(every, cron), _watched(workspace, source, repo, rev, settle)
    from qtuning.flows import watcher

    def ready(address: str, password: Path | None) -> None:
        what = (watched.repo or watched.location) if watched else "the inbox"
        say(f"Watching {what} {f'at {cron} (UTC)' if cron else 'every ' + (every or '5m')}. Prefect's UI: {address}")
        if password:
            say(f"To log in there, paste the line in {password}")

    watcher.watch(workspace, watched, schedule, port=port, on_ready=ready, on_failure=complain)
    note("Stopped.")


def deploy(
    context: typer.Context,
    pool: Annotated[str, typer.Option("--pool", metavar="NAME", help="The work pool that runs the flows.")],
    gpu_pool: Annotated[str | None, typer.Option(metavar="NAME", help="A work pool for the training job.")] = None,
    source: Source = None,
    repo: Repo = None,
    rev: Rev = None,
    every: Every = None,
    cron: Cron = None,
    settle: Settle = "10s",
    job_variable: Annotated[
        list[str] | None, typer.Option(metavar="KEY=VALUE", help="For every job, as in image=NAME or env.NAME=VALUE.")
    ] = None,
    gpu_job_variable: Annotated[
        list[str] | None, typer.Option(metavar="KEY=VALUE", help="For the training job, on top of those.")
    ] = None,
    settings: Annotated[
        list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="For the pool that trains, as device=cuda.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Register the flows with your Prefect server or Prefect Cloud."""
    workspace = Workspace.open(context.obj)
    if gpu_job_variable and not gpu_pool:
        raise InputError("--gpu-job-variable is for the training job's own pool. Name that with --gpu-pool.")
    changes = parse_assignments(settings or ())
    require_scope(changes, (Scope.MACHINE,))
    machine = changed(workspace.machine, changes).model_dump(exclude_defaults=True)
    shared, own = job_variable or [], gpu_job_variable or []
    variables, gpu_variables = job_variables(shared), job_variables([*shared, *own])
    schedule, watched = _schedule(every, cron), _watched(workspace, source, repo, rev, settle)
    model = workspace.head().state.model
    from qtuning.flows import deployments

    trainers = deployments.Pool(gpu_pool, gpu_variables) if gpu_pool else None
    made = deployments.deploy(
        workspace.store.url, watched, schedule, deployments.Pool(pool, variables), trainers, machine
    )
    places = {"store": workspace.store.url, "model": model.id, "source": watched and (watched.repo or watched.location)}
    local = {what: path for what, path in places.items() if path and path.startswith("/")}
    warn(f"The {what} is the folder {path}, so every worker needs it at that path." for what, path in local.items())
    end_if_json(as_json, made)
    print_table(("deployment", "pool"), [(each["name"], each["pool"]) for each in made])
    if machine:
        say(f"Training uses {', '.join(f'{key}={value}' for key, value in machine.items())}.")


def job_variables(assignments: Iterable[str]) -> dict[str, Any]:
    """Parses KEY=VALUE pairs, with a value as JSON if it is valid JSON. `env.NAME` sets an environment variable."""
    variables: dict[str, Any] = {}
    for key, text in parse_assignments(assignments).items():
        value: Any = text
        if key.startswith("env."):
            key, value = "env", {key.removeprefix("env."): text}
        else:
            with suppress(ValueError):
                value = json.loads(text)
        if key == "env" and not isinstance(value, dict):
            raise InputError("The job variable env is a mapping. Give each of its entries as env.NAME=VALUE.")
        variables[key] = variables.get(key, {}) | value if key == "env" else value
    return variables


def seconds(option: str, text: str) -> float:
    if not (match := re.fullmatch(r"([0-9]{1,5}(?:\.[0-9]+)?)([smhd])", text)):
        raise InputError(f"{option} cannot be {text!r}. Give a number and a unit, as in 30s, 5m, 2h or 1d.")
    return float(match[1]) * _SECONDS[match[2]]


def _schedule(every: str | None, cron: str | None) -> Any:
    if every is not None and cron is not None:
        raise InputError("--every and --cron both say when to run. Give one of them.")
    if (interval := seconds("--every", "5m" if every is None else every)) < 1:
        raise InputError(f"--every {every} is too often. Give 1s or more.")
    from qtuning.flows.deployments import schedule_of

    return schedule_of(timedelta(seconds=interval), cron)


def _watched(
    workspace: Workspace, source: str | None, repo: str | None, rev: str | None, settle: str
) -> Watched | None:
    from qtuning.flows.deployments import watched

    wait = seconds("--settle", settle)
    return None if (source, repo, rev) == (None, None, None) else watched(workspace, source or ".", repo, rev, wait)
