"""predict and route."""

from pathlib import Path
from typing import Annotated

import typer

from qtuning.cli.arguments import At, Json, Output, Task, open_stream, reads_rows
from qtuning.cli.terminal import (
    print_json,
    say,
)
from qtuning.errors import InputError
from qtuning.records import Answer
from qtuning.store.schema import Step
from qtuning.tasks.kinds import kind_of_answer
from qtuning.tasks.options import ANSWERS, DEFAULT_OPTIONS, ReadOptions, with_task_encoding
from qtuning.workspace.workspace import Workspace

Texts = Annotated[list[str] | None, typer.Argument(metavar="[TEXT]...", help="Texts to answer.")]
Pairs = Annotated[
    list[str] | None, typer.Option("--pair", metavar="TEXT", help="The second text of a pair; one for each TEXT.")
]
Input = Annotated[str | None, typer.Option("--input", metavar="FILE", help="Rows to answer; - is stdin.")]


@reads_rows(*ANSWERS, "label_separator")
def predict(
    context: typer.Context,
    options: ReadOptions,
    task: Task,
    texts: Texts = None,
    pairs: Pairs = None,
    source: Input = None,
    output: Output = None,
    at: At = None,
    as_json: Json = False,
) -> None:
    """Answer texts, or the rows of a file, from a task's snapshot."""
    _require_one_input(texts, pairs, source, output, options)
    if texts:
        for answer in open_stream(context).predict(task, texts, pairs, at=at):
            print_json(answer) if as_json else say(_spoken(answer))
        return
    from qtuning.tasks.inputs import read_inputs
    from qtuning.tasks.outputs import write_answers

    workspace = Workspace.open(context.obj)
    revision = workspace.at(at)  # Once, so that a long file is answered by one snapshot.
    snapshot = revision.task(task).snapshot
    learned_from = revision.objects.load(revision.task(task).step, Step).data
    batches = read_inputs(source, with_task_encoding(options, learned_from.encoding))
    write_answers(output, ((b, workspace.responder(revision, snapshot).answer(b.texts, b.pairs)) for b in batches))


@reads_rows(*ANSWERS, "label_separator")
def route(
    context: typer.Context,
    options: ReadOptions,
    texts: Texts = None,
    pairs: Pairs = None,
    source: Input = None,
    output: Output = None,
    at: At = None,
    as_json: Json = False,
) -> None:
    """Find each text's task among those with labels, and answer it."""
    _require_one_input(texts, pairs, source, output, options)
    if not texts:
        from qtuning.operations.routed_answers import route_file

        workspace = Workspace.open(context.obj)
        route_file(workspace, workspace.at(at), source, options, output)
        return
    for answer in open_stream(context).route(texts, pairs, at=at):
        if as_json:
            print_json(answer)
        else:
            say(f"{answer['task']}: {_spoken(answer)}" if answer["task"] else "(no task fits)")


def _spoken(answer: Answer) -> str:
    return kind_of_answer(answer).spoken(answer) + (" [cut at the length limit]" if answer["cut"] else "")


def _require_one_input(
    texts: list[str] | None, pairs: list[str] | None, source: str | None, output: Path | None, options: ReadOptions
) -> None:
    if bool(texts) == (source is not None):
        raise InputError("Give texts to answer or --input FILE, one of the two.")
    if source is not None and pairs:
        raise InputError("--pair goes with texts on the command line. For a file, use --text-pair COLUMN.")
    if texts and (output or options != DEFAULT_OPTIONS):
        raise InputError("--output and the options for reading a file go with --input FILE.")
