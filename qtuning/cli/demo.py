"""The whole story, on the sample tasks."""

import csv
import io
import json
import shlex
from collections.abc import Callable
from contextlib import nullcontext, redirect_stdout
from importlib.resources import files
from importlib.resources.abc import Traversable
from itertools import count
from pathlib import Path
from typing import Annotated, Any

import typer

from qtuning.atomic import write_whole
from qtuning.cli.terminal import say

TASKS = ("card_issues", "payment_disputes", "travel_desk")
ENTITY_TASKS = {
    "calendar": ("date", "time", "event_name", "person"),
    "transport": ("date", "time", "place_name", "transport_type"),
}
"""The labels that the demo keeps of each."""
SLOT_TASKS = ("GetWeather", "BookRestaurant", "PlayMusic", "AddToPlaylist")
QUICK_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
"""On intents like the samples it is as accurate as the default model, in half the time."""
MENDED = "payment_disputes"
QUESTIONS = {
    "card_issues": "I left my wallet on the train and my card was in it",
    "transport": "book a train to boston tomorrow at six pm",
}


def demo(
    context: typer.Context,
    folder: Annotated[
        Path | None, typer.Argument(metavar="[DIR]", help="The new workspace; ./demo, or ./demo-2, if left out.")
    ] = None,
    transfer: Annotated[
        bool, typer.Option("--transfer", help="Instead, show what extraction tasks gain from each other on Flan-T5.")
    ] = False,
) -> None:
    """Learn five sample tasks, correct one, hold a bad file, roll back and verify."""
    if folder is None:
        names = (Path("demo" if number == 1 else f"demo-{number}") for number in count(1))
        folder = next(name for name in names if not name.exists())

    def run(*arguments: str, shown: str | None = None, status: int = 0, quiet: bool = False) -> None:
        """`quiet` drops the command's tables, and keeps its progress and warnings."""
        if shown != "":
            say(f"$ qtuning {shown or shlex.join(arguments)}")
        with redirect_stdout(io.StringIO()) if quiet else nullcontext():
            code = context.find_root().command.main(["-C", str(folder), *arguments], standalone_mode=False) or 0
        if code != status:
            raise typer.Exit(code or 1)

    (_transfer_story if transfer else _main_story)(run, folder)
    say()
    say(f"Look around with `qtuning -C {shlex.quote(str(folder))} log`, or run `dvc dag` in that folder.")


def _transfer_story(run: Callable[..., None], folder: Path) -> None:
    samples = files("qtuning") / "slot_samples"
    settings = ("--set", "generation.metric=exact_match", "--set", "evaluation.budget=0")
    run("init", str(folder), "--model", "google/flan-t5-small", *settings)
    for number, task in enumerate(SLOT_TASKS, 1):
        shown = "add TASK slot_samples/TASK  # four times" if number == 1 else ""
        run("add", task, str(samples / f"{number}_{task}"), shown=shown)
    run("ingest")
    run("show", "--task", SLOT_TASKS[-1])
    run("evaluate", "--transfer")


def _main_story(run: Callable[..., None], folder: Path) -> None:
    samples, entity_samples = (files("qtuning") / name for name in ("samples", "entity_samples"))
    truth, test = (_read(samples / MENDED / f"{split}.jsonl") for split in ("train", "test"))
    review, bad = (str(folder / name) for name in ("review.csv", "bad.csv"))

    _tell("One frozen model learns three ticket queues and two entity tasks, one after another.")
    run("init", str(folder), "--model", QUICK_MODEL, "--set", "queue.size=3")
    _write_csv(f"{folder}/{MENDED}/train.csv", _mislabelled(truth, every=5))
    _write_csv(f"{folder}/{MENDED}/test.csv", test)
    for task in ENTITY_TASKS:
        _copy_common_entities(entity_samples / task, folder / task)
    sources = {task: samples / task for task in TASKS} | {task: folder / task for task in (MENDED, *ENTITY_TASKS)}
    say(f"$ qtuning add TASK FOLDER  # for each. A fifth of the labels in {MENDED} are wrong.")
    for task, source in sources.items():
        run("add", task, str(source), shown="", quiet=True)
    run("ingest", quiet=True)

    _tell("Every task answers from that model, and the first has forgotten nothing.")
    for task, text in QUESTIONS.items():
        run("predict", task, text)
    _tell("transport has only 10 rows. It builds on the dates and times that calendar learned.")
    run("evaluate", "transport", "--transfer")

    _tell("review finds the wrong labels, and the corrections come back. So does a bad export, which the gate holds.")
    run("review", MENDED, "--output", review, quiet=True)
    _write_csv(review, _mended(review, truth))
    run("add", MENDED, review, "--append")
    _write_csv(bad, _mislabelled(truth, every=1)[: len(truth) // 2])
    run("add", MENDED, bad, "--append")
    run("ingest", status=1, quiet=True)
    run("discard", MENDED, "--yes", shown="", quiet=True)

    _tell("Any change can be undone, and the whole history checked.")
    run("rollback", str(len(sources)), "--yes")
    run("verify")


def _tell(story: str) -> None:
    say()
    say(f"# {story}")


def _read(file: Traversable) -> list[dict[str, Any]]:
    return [json.loads(line) for line in file.read_text("utf-8").splitlines()]


def _copy_common_entities(source: Traversable, folder: Path) -> None:
    """Copies a sample task without its rare labels, which so few rows cannot teach."""
    for name in ("train.jsonl", "test.jsonl"):
        rows = _read(source / name)
        for row in rows:
            row["entities"] = [one for one in row["entities"] if one["label"] in ENTITY_TASKS[source.name]]
        write_whole(folder / name, "".join(f"{json.dumps(row)}\n" for row in rows).encode())


def _mislabelled(rows: list[dict[str, str]], every: int) -> list[dict[str, str]]:
    """The rows sorted by label, with one in `every` of each label under the next label."""
    labels = sorted({row["label"] for row in rows})
    return [
        row | {"label": wrong if place % every == 0 else own}
        for own, wrong in zip(labels, [*labels[1:], labels[0]], strict=True)
        for place, row in enumerate(one for one in rows if one["label"] == own)
    ]


def _mended(review: str, truth: list[dict[str, str]]) -> list[dict[str, str]]:
    """What a person would do in a spreadsheet, to the rows that are listed and no others."""
    labels = {row["text"]: row["label"] for row in truth}
    with Path(review).open(encoding="utf-8", newline="") as file:
        return [row | {"label": labels.get(row["text"], row["label"])} for row in csv.DictReader(file)]


def _write_csv(path: str, rows: list[dict[str, str]]) -> None:
    writer = csv.DictWriter(text := io.StringIO(), list(rows[0]))
    writer.writeheader()
    writer.writerows(rows)
    write_whole(Path(path), text.getvalue().encode())
