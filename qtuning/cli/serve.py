"""serve, prepare and export."""

import gc
import logging
import os
import signal
from contextlib import suppress
from datetime import timedelta
from pathlib import Path
from typing import Annotated

import typer

from qtuning.cli.arguments import At, Json, Set, Task, open_stream
from qtuning.cli.terminal import end_if_json, say
from qtuning.operations.recording.folder import Recording
from qtuning.serving.access import TOKEN_VARIABLE, Access
from qtuning.settings.keys import parse_assignments
from qtuning.workspace.workspace import Workspace


def serve(
    context: typer.Context,
    host: Annotated[str, typer.Option(help=f"Any but loopback needs a token in {TOKEN_VARIABLE}.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free port.")] = 8000,
    at: Annotated[str | None, typer.Option(metavar="REV", help="Stay at this revision, or follow this tag.")] = None,
    max_prompts: Annotated[int, typer.Option(min=1, help="Snapshots kept ready in memory.")] = 256,
    max_waiting: Annotated[int, typer.Option(min=1, help="Waiting rows at which requests get 429.")] = 2048,
    max_waiting_tokens: Annotated[int, typer.Option(min=1, help="The same, in their tokens.")] = 131072,
    allow_anonymous: Annotated[bool, typer.Option("--allow-anonymous", help="Ask no one for a token.")] = False,
    any_revision: Annotated[
        bool, typer.Option("--any-revision", help="Let clients name undone and later revisions, and retired tasks.")
    ] = False,
    record: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Keep texts and answers in this folder, and take feedback.")
    ] = None,
    record_mb: Annotated[int, typer.Option(min=1, help="The most megabytes of texts that the folder keeps.")] = 100,
    record_days: Annotated[int, typer.Option(min=1, max=36500, help="How long it keeps a text.")] = 30,
) -> None:
    """Answer every task over HTTP from one copy of the model, and follow the stream as it changes."""
    from qtuning.serving.server import listen, make_server, url_of

    access = Access.on(host, os.environ.get(TOKEN_VARIABLE, ""), allow_anonymous)
    workspace = Workspace.open(context.obj)
    workspace.at(at)
    with listen(host, port) as listener, suppress(KeyboardInterrupt):
        from qtuning.serving.app import make_app
        from qtuning.serving.follower import Follower, log
        from qtuning.serving.service import Service

        logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
        log.setLevel(logging.INFO)
        recording = None if record is None else Recording.create(record)
        follower, recorder = Follower(workspace, at, max_prompts, any_revision), None
        if recording:
            from qtuning.serving.recorder import Recorder

            recorder = Recorder(follower, recording, record_mb * 10**6, timedelta(days=record_days))
        server = make_server(make_app(Service(follower, max_waiting, max_waiting_tokens, recorder), access))
        gc.freeze()  # Else each full collection walks all of torch and transformers, and every request waits.
        # uvicorn finishes the requests under way, and then raises the signal again.
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        log.info("Answering with %s.", follower.engine.name)
        say(f"Serving {follower.served.current} at {url_of(listener)}")
        server.run([listener])


def prepare(
    context: typer.Context,
    model: Annotated[
        str | None, typer.Option(metavar="ID", help="A Hub id or a folder. Without it, the workspace's model.")
    ] = None,
    settings: Set = None,
) -> None:
    """Build a model's ONNX graph ahead of time, so that a server can start without torch."""
    from qtuning.operations.preparation import prepare_graph

    workspace = Workspace.open(context.obj) if model is None else None
    say(f"The graph is in {prepare_graph(workspace, model, parse_assignments(settings or ()))}.")


def export(
    context: typer.Context,
    task: Task,
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A new or empty folder.")],
    format: Annotated[
        str, typer.Option(metavar="qtuning|onnx", help="onnx is one graph, which needs only ONNX Runtime.")
    ] = "qtuning",
    at: At = None,
    as_json: Json = False,
) -> None:
    """Write a task's snapshot, labels and model card to a folder that loads without the store."""
    exported = open_stream(context).export(task, folder, at=at, format=format)
    end_if_json(as_json, exported)
    say(f"Exported {task} at revision {exported.revision} to {exported.folder}: {', '.join(exported.files)}.")
    if format != "onnx":
        say(f"It is not a PEFT adapter. {exported.not_peft}" if exported.not_peft else "It is a PEFT adapter too.")
