"""What a run shows in Prefect: its name, its log, an artifact and an event for each arrival, and its final state.

None of them holds a reason or a warning, since those may quote a row.
"""

import textwrap
from collections.abc import Sequence
from typing import Any

from prefect import State, get_client, get_run_logger
from prefect.artifacts import create_markdown_artifact
from prefect.states import Completed, Failed

from qtuning.flows import events
from qtuning.flows.liveness import this_run
from qtuning.flows.redaction import HELD_REASON
from qtuning.results import Outcome

HELD = "Held"
"""The name of the failed state in which a run ends if it held an arrival."""
NAMED = 3


class Reporter:
    def __init__(self, store: str) -> None:
        self.store = store
        self.tasks: list[str] = []

    def began(self, task: str) -> None:
        if task not in self.tasks:
            self.tasks.append(task)
            get_client(sync_client=True).set_flow_run_name(this_run(), f"learn {listed(self.tasks)}")

    def ended(self, outcome: Outcome) -> None:
        """Reports an arrival's outcome. It is already published, so a failure to report it is only a warning."""
        logger = get_run_logger()
        (logger.warning if outcome.kind == "hold" else logger.info)("%s", describe(outcome))
        if outcome.warnings:
            logger.warning("%s has %d warnings. `qtuning report` shows them.", outcome.task, len(outcome.warnings))
        for warning in events.ended(self.store, outcome):
            logger.warning("%s", warning)
        try:
            key, title = f"qtuning-{events.stream_id(self.store)}", f"Revision {outcome.revision}"
            create_markdown_artifact(_artifact(outcome), key=key, description=title)
        except Exception as error:
            logger.warning("The artifact of revision %s was not saved: %r", outcome.revision, error)


def final_state(outcomes: Sequence[Outcome], problems: Sequence[str] = ()) -> State[Any]:
    verbs = {"learn": "Learned", "skip": "Nothing changed in", "hold": "Held"}
    ended = {kind: [outcome.task for outcome in outcomes if outcome.kind == kind] for kind in verbs}
    sentences, held = [f"{verbs[kind]} {listed(tasks)}." for kind, tasks in ended.items() if tasks], ended["hold"]
    message = " ".join([*sentences, *problems]) or "Nothing waits."
    if problems:
        return Failed(message=message)
    return Failed(name=HELD, message=message) if held else Completed(message=message)


def describe(outcome: Outcome, reason: str | None = HELD_REASON) -> str:
    if outcome.kind == "hold":
        return f"revision {outcome.revision}: {outcome.task} is held. {reason}"
    if outcome.kind == "skip":
        return f"revision {outcome.revision}: arrival {outcome.arrival} changes no row of {outcome.task}"
    return f"revision {outcome.revision}: learned {outcome.task}, {outcome.scores[outcome.task]}"


def listed(tasks: Sequence[str]) -> str:
    return ", ".join(tasks[:NAMED]) + (f" and {len(tasks) - NAMED} more" if tasks[NAMED:] else "")


def _artifact(outcome: Outcome) -> str:
    """An outcome as Markdown. A held task's name may be any text, so it goes in a code block."""
    lines = [f"# Revision {outcome.revision}", "", textwrap.indent(describe(outcome), "    "), ""]
    if outcome.scores:
        lines += ["| task | score | |", "|---|---|---|"]
        for task, logged in outcome.scores.items():
            lines.append(f"| `{task}` | {logged} | {'carried forward' * logged.carried} |")
    return "\n".join(lines)
