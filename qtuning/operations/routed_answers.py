"""Answers texts whose task is not given."""

from collections import defaultdict
from collections.abc import Iterable
from functools import partial
from itertools import zip_longest
from pathlib import Path
from typing import Any

from qtuning.errors import InputError
from qtuning.inference.responder import checked_texts
from qtuning.operations.routing import Routing
from qtuning.results import RoutedAnswer
from qtuning.store.revision import Revision
from qtuning.store.schema import Step
from qtuning.tasks.kinds import KINDS, kind_of_answer
from qtuning.tasks.options import ReadOptions
from qtuning.workspace.workspace import Workspace


def routed_answers(
    workspace: Workspace, routing: Routing, revision: Revision, texts: Iterable[str], pairs: Iterable[str] | None
) -> list[RoutedAnswer]:
    firsts = checked_texts(texts, "text")
    seconds = None if pairs is None else checked_texts(pairs, "second text")
    if seconds is not None and len(seconds) != len(firsts):
        raise InputError(f"There are {len(firsts)} texts and {len(seconds)} second texts. Give one for each.")
    live = (task for task in revision.live if task.snapshot.key not in revision.objects.erased)
    places: defaultdict[str | None, list[int]] = defaultdict(list)
    for place, task in enumerate(routing.route(live, [*zip_longest(firsts, seconds or ())])):
        places[task].append(place)
    found: list[RoutedAnswer] = [{"task": None} for _ in firsts]
    for task in filter(None, places):
        own, responder = places[task], workspace.responder(revision, revision.task(task).snapshot)
        answers = responder.answer([firsts[n] for n in own], seconds and [seconds[n] for n in own])
        for place, answer in zip(own, answers, strict=True):
            found[place] = {"task": task, **answer}
    return found


def route_file(workspace: Workspace, revision: Revision, source: Any, options: ReadOptions, path: Path | None) -> None:
    """Writes each row with its task and its answer. All rows have the same columns, whichever task answered.

    A table gets the answer's `confidence` in place of the `probabilities`, whose labels differ from task to task.
    """
    from qtuning.tasks.inputs import read_inputs
    from qtuning.tasks.outputs import write_answers

    routing = Routing(workspace, workspace.answering(revision), revision.state.settings)
    kinds = {revision.objects.load(task.step, Step).data.kind for task in revision.live}
    keys = [kind.answer_key for name, kind in KINDS.items() if name in kinds and kind.has_labels]
    columns = [
        "task",
        *keys,
        "probabilities" if path is None or path.suffix.lower() == ".jsonl" else "confidence",
        "unsure",
    ]

    def cells(answer: RoutedAnswer) -> dict[str, Any]:
        fields = {**answer, "confidence": answer["task"] and max(kind_of_answer(answer).rivals(answer))}
        return {column: fields.get(column) for column in columns}

    answer = partial(routed_answers, workspace, routing, revision)
    batches = read_inputs(source, options)
    write_answers(path, ((batch, [*map(cells, answer(batch.texts, batch.pairs))]) for batch in batches))
