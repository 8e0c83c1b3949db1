"""evaluate."""

from typing import Annotated

import typer

from qtuning.cli.arguments import At, Json, open_stream, reads_rows
from qtuning.cli.terminal import (
    end_if_json,
    figure,
    print_breakdown,
    print_some,
    print_table,
    progress_bar,
    say,
    warn,
)
from qtuning.results import Drift, Evaluation, TaskEvaluation
from qtuning.tasks.options import ReadOptions

_FOUND = {
    "texts": "more texts are unlike its own",
    "label_shares": "the labels' shares have changed",
    "confidence": "the answers are less confident",
    "unsure_share": "more answers are unsure",
}


@reads_rows()
def evaluate(
    context: typer.Context,
    options: ReadOptions,
    task: Annotated[str | None, typer.Argument(metavar="[TASK]", help="One task; all if left out.")] = None,
    source: Annotated[
        str | None,
        typer.Option("--input", metavar="FILE", help="Fresh rows for TASK, or a folder of `serve --record`."),
    ] = None,
    transfer: Annotated[
        bool, typer.Option("--transfer", help="Also train each task alone, to show what the stream gained for it.")
    ] = False,
    at: At = None,
    as_json: Json = False,
) -> None:
    """Run every task again from its snapshot, or score one on fresh rows, or test unlabelled ones for drift."""
    with progress_bar("evaluating") as progress:
        result = open_stream(context).evaluate(
            task, source, options=options, at=at, transfer=transfer, progress=progress
        )
    warn(result.warnings)
    end_if_json(as_json, result)
    if task and (drift := result.tasks[task].drift if source else None):
        _print_drift(task, drift)
        return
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
    _print_coverage(result.tasks)
    if len(result.tasks) == 1:
        print_breakdown(*result.tasks.values())
    elif any(scores.by_label for scores in result.tasks.values()):
        say("`qtuning evaluate TASK` adds each label's precision and recall, and the commonest confusions.")


def _evaluated(name: str, found: TaskEvaluation) -> tuple[object, ...]:
    scores = figure(found.score), figure(found.learned_score), found.metric, figure(found.metrics.get("macro_f1"))
    int8 = []
    if found.int8_score is not None and found.score is not None:
        int8 = [f"{found.int8_score:.3f} ({found.int8_score - found.score:+z.3f})"]
    return name, *scores, found.rows, figure(found.unsure_share, ".1%"), figure(found.sure_score), *int8


def _print_coverage(tasks: dict[str, TaskEvaluation]) -> None:
    covered = {name: found.coverage for name, found in tasks.items() if found.coverage}
    if not covered:
        return
    say("The share of the texts that can be answered at each precision, the most confident first, with its interval:")
    header = ("task", *(f"at {one.precision:.0%}" for one in next(iter(covered.values()))))
    print_table(
        header,
        [(name, *(f"{c.share:.0%} ({c.low:.0%} to {c.high:.0%})" for c in own)) for name, own in covered.items()],
    )


def _print_gains(result: Evaluation) -> None:
    rows = [
        (name, figure(s.score), figure(s.alone_score), figure(s.score - s.alone_score, "+z.3f"), s.metric, s.rows)
        for name, s in result.tasks.items()
        if s.score is not None and s.alone_score is not None
    ]
    print_table(("task", "in the stream", "alone", "gain", "measure", "rows"), rows)
    say(f"The stream gained {figure(result.stream_gain, '+z.3f')} on average. One task's gain may be chance.")


def _print_drift(task: str, drift: Drift) -> None:
    if drift.drifted:
        say(f"{task} has drifted by more than chance: {'; '.join(_FOUND[test] for test in drift.changed)}.")
    else:
        say(f"{task} has not drifted by more than chance.")
    sides = [drift, *filter(None, [drift.expected])]
    rows = [("rows", *(f"{side.rows:,}" for side in sides))]
    if drift.confidence is not None:
        rows.append(("mean confidence", *(figure(side.confidence) for side in sides)))
        rows.append(("unsure", *(figure(side.unsure_share, ".1%") for side in sides)))
    moved = {label: abs(share - sides[-1].label_shares[label]) for label, share in drift.label_shares.items()}
    for label in sorted(moved, key=moved.__getitem__, reverse=True):
        rows.append((f"answered {label}", *(f"{side.label_shares[label]:.1%}" for side in sides)))
    say()
    print_some(("", "the input", "its test rows")[: 1 + len(sides)], rows, None, "--json has them all")
