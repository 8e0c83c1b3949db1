"""predict and evaluate."""

from pathlib import Path
from typing import Annotated

import typer

from qtuning.cli.arguments import At, Json, Task, open_stream, reads_rows
from qtuning.cli.terminal import (
    end_if_json,
    figure,
    print_breakdown,
    print_json,
    print_table,
    progress_bar,
    say,
    warn,
)
from qtuning.errors import InputError
from qtuning.results import Evaluation, TaskEvaluation
from qtuning.store.schema import Step
from qtuning.tasks.kinds import kind_of_answer
from qtuning.tasks.options import ANSWERS, DEFAULT_OPTIONS, ReadOptions, with_task_encoding
from qtuning.workspace.workspace import Workspace


@reads_rows(*ANSWERS, "label_separator")
def predict(
    context: typer.Context,
    options: ReadOptions,
    task: Task,
    texts: Annotated[list[str] | None, typer.Argument(metavar="[TEXT]...", help="Texts to answer.")] = None,
    pairs: Annotated[
        list[str] | None, typer.Option("--pair", metavar="TEXT", help="The second text of a pair; one for each TEXT.")
    ] = None,
    source: Annotated[str | None, typer.Option("--input", metavar="FILE", help="Rows to answer; - is stdin.")] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="A .csv, .xlsx, .jsonl or .parquet file.")
    ] = None,
    at: At = None,
    as_json: Json = False,
) -> None:
    """Answer texts, or the rows of a file, from a task's snapshot."""
    if bool(texts) == (source is not None):
        raise InputError("Give texts to answer or --input FILE, one of the two.")
    if source is not None and pairs:
        raise InputError("--pair goes with texts on the command line. For a file, use --text-pair COLUMN.")
    if texts:
        if output or options != DEFAULT_OPTIONS:
            raise InputError("--output and the options for reading a file go with --input FILE.")
        for answer in open_stream(context).predict(task, texts, pairs, at=at):
            print_json(answer) if as_json else say(kind_of_answer(answer).spoken(answer))
        return
    from qtuning.tasks.inputs import read_inputs
    from qtuning.tasks.outputs import write_answers

    workspace = Workspace.open(context.obj)
    revision = workspace.at(at)  # Once, so that a long file is answered by one snapshot.
    snapshot = revision.task(task).snapshot
    learned_from = revision.objects.load(revision.task(task).step, Step).data
    batches = read_inputs(source, with_task_encoding(options, learned_from.encoding))
    write_answers(output, ((b, workspace.responder(revision, snapshot).answer(b.texts, b.pairs)) for b in batches))


@reads_rows()
def evaluate(
    context: typer.Context,
    options: ReadOptions,
    task: Annotated[str | None, typer.Argument(metavar="[TASK]", help="One task; all if left out.")] = None,
    source: Annotated[str | None, typer.Option("--input", metavar="FILE", help="Fresh rows for TASK.")] = None,
    transfer: Annotated[
        bool, typer.Option("--transfer", help="Also train each task alone, to show what the stream gained for it.")
    ] = False,
    at: At = None,
    as_json: Json = False,
) -> None:
    """Run every task again from its snapshot, or score one on fresh rows. Publishes nothing."""
    with progress_bar("evaluating") as progress:
        result = open_stream(context).evaluate(
            task, source, options=options, at=at, transfer=transfer, progress=progress
        )
    warn(result.warnings)
    end_if_json(as_json, result)
    if transfer:
        _print_gains(result)
        return
    header: tuple[str, ...] = (
        "task",
        "score",
        "when learned",
        "measure",
        "macro-F1",
        "rows",
        "unsure",
        "score on the rest",
    )
    if any(found.int8_score is not None for found in result.tasks.values()):
        header += ("with int8",)
    print_table(header, [_evaluated(name, scores) for name, scores in result.tasks.items()])
    for name, found in result.tasks.items():
        if found.left_out:
            say(f"{name}: {found.left_out:,} more rows were left out, since they are also in training.")
    if source is None:
        say(
            f"average {figure(result.average)}, backward transfer {figure(result.backward_transfer, '+.3f')}, "
            f"forward transfer {figure(result.forward_transfer, '+.3f')} (against no prompt)"
        )
    if len(result.tasks) == 1:
        print_breakdown(*result.tasks.values())
    elif any(scores.by_label for scores in result.tasks.values()):
        say("`qtuning evaluate TASK` adds each label's precision and recall, and the commonest confusions.")


def _evaluated(name: str, found: TaskEvaluation) -> tuple[object, ...]:
    scores = figure(found.score), figure(found.learned_score), found.metric, figure(found.metrics.get("macro_f1"))
    int8 = [] if found.int8_score is None else [f"{found.int8_score:.3f} ({found.int8_score - found.score:+z.3f})"]
    return name, *scores, found.rows, figure(found.unsure_share, ".1%"), figure(found.sure_score), *int8


def _print_gains(result: Evaluation) -> None:
    rows = [
        (name, figure(s.score), figure(s.alone_score), figure(s.score - s.alone_score, "+z.3f"), s.metric, s.rows)
        for name, s in result.tasks.items()
        if s.alone_score is not None
    ]
    print_table(("task", "in the stream", "alone", "gain", "measure", "rows"), rows)
    say(f"The stream gained {figure(result.stream_gain, '+z.3f')} on average. One task's gain may be chance.")
