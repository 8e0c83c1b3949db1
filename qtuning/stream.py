"""The Python API. Reading a stream loads neither torch, Prefect nor DVC: methods import those when they need them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from datetime import datetime
from functools import partial
from importlib.util import find_spec
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any
from warnings import warn

from qtuning.errors import DamagedStoreError, InputError, QTuningError
from qtuning.models.pins import DEFAULT_MODEL
from qtuning.operations import new_workspace
from qtuning.operations.audit import history
from qtuning.operations.audit.inspection import Inspection
from qtuning.operations.audit.repair import repair
from qtuning.operations.configuration import configure
from qtuning.operations.ingest.job import Progress
from qtuning.operations.recording.folder import traffic_or
from qtuning.operations.tagging import plan_tag
from qtuning.operations.undo.forget import Forget
from qtuning.operations.undo.plans import Confirm, Plan, carry_out
from qtuning.operations.undo.retire import plan_retire
from qtuning.operations.undo.rollback import plan_rollback
from qtuning.operations.undo.waiting import plan_discard, plan_retry
from qtuning.records import Answer
from qtuning.results import (
    Added,
    Change,
    Difference,
    Evaluation,
    Exported,
    LogEntry,
    Outcome,
    Rebuilt,
    Reported,
    ReviewRow,
    RoutedAnswer,
    Shown,
    Status,
    Verification,
)
from qtuning.store.revision import Revision
from qtuning.tasks.options import DEFAULT_OPTIONS, ReadOptions
from qtuning.workspace.workspace import Workspace

if TYPE_CHECKING:
    from qtuning.operations.routing import Routing
    from qtuning.tasks.report import TaskReport

Location = str | PathLike[str]
Rev = int | str
"""A revision number or a tag."""


def check(source: Any, *, options: ReadOptions = DEFAULT_OPTIONS) -> TaskReport:
    """Reads a task without adding it, and reports its rows and what is odd. Length limits are the default model's."""
    from qtuning.operations.curate.task_report import check

    return check(None, source, options)


class Stream:
    """A stream, through the workspace at `folder`. Settings are given by dotted key, as on the command line."""

    def __init__(self, folder: Location = ".") -> None:
        self._workspace = Workspace.open(Path(folder))
        self._routing: Routing | None = None

    @classmethod
    def init(
        cls,
        folder: Location,
        *,
        model: Location = DEFAULT_MODEL,
        store: Location | None = None,
        settings: Mapping[str, Any] | None = None,
    ) -> Stream:
        """Starts a stream. Its store is `folder/store` unless you give a folder or an `s3://` URL."""
        new_workspace.init(Path(folder), str(model), str(store) if store else None, settings or {}).update_view()
        return cls(folder)

    @classmethod
    def clone(cls, store: Location, folder: Location) -> Stream:
        """Makes a workspace for a stream that exists. A server's small install has no DVC, and gets no DVC view."""
        workspace = new_workspace.clone(str(store), Path(folder))
        if find_spec("dvc"):
            with suppress(DamagedStoreError):  # `verify` needs a workspace, and other commands report the damage.
                workspace.update_view()
        return cls(folder)

    def config(self, changes: Mapping[str, Any] | None = None, *, reason: str | None = None) -> dict[str, Any]:
        """Applies the changes, if any, and returns every setting."""
        return configure(self._workspace, changes or {}, reason)

    def add(
        self,
        name: str,
        source: Any = None,
        *,
        labels: Any = None,
        unlabelled: Any = None,
        options: ReadOptions = DEFAULT_OPTIONS,
        settings: Mapping[str, Any] | None = None,
        append: bool = False,
        replace: bool = False,
        reason: str | None = None,
        confirm: Callable[[Added], bool] | None = None,
    ) -> Added:
        """Checks a task and puts it in the inbox: a path, a URL, a Hub id, or a table in memory.

        The rows are the task's whole file: earlier appends and relabels are applied to them again, and they are refused
        if they would lose a label or many rows. With `append` they join the task or correct its labels. With `replace`
        the task becomes exactly these rows. `confirm` sees what would change, and nothing does unless it returns True.

        `labels` names labels, which then need no rows: a file, a list of names, or a dict of descriptions. `unlabelled`
        is any source of texts, or a list of them.
        """
        from qtuning.operations.curate import arrival
        from qtuning.operations.curate.submission import Request
        from qtuning.tasks.reader import Sources

        if source is None and labels is None and unlabelled is None:
            raise InputError("Give the task's rows, its labels with --labels, or texts with --unlabelled.")
        if append and replace:
            raise InputError("--append keeps the task's rows and --replace drops them. Give one of the two.")
        take, request = (
            arrival.append if append else arrival.add,
            Request(settings or {}, reason, confirm, None, replace),
        )
        return self._arrived(take(self._workspace, name, Sources(source, labels, unlabelled), options, request))

    def relabel(
        self,
        task: str,
        old: str,
        new: str | None = None,
        *,
        drop: bool = False,
        settings: Mapping[str, Any] | None = None,
        reason: str | None = None,
        confirm: Callable[[Added], bool] | None = None,
    ) -> Added:
        """Renames a label, merges it into another, or drops its rows. It is an arrival, as an append is."""
        from qtuning.operations.curate import arrival
        from qtuning.operations.curate.submission import Request

        if drop == (new is not None):
            raise InputError("Give the new label, or drop the old one's rows with --drop: one of the two.")
        return self._arrived(arrival.relabel(self._workspace, task, old, new, Request(settings or {}, reason, confirm)))

    def rows(self, task: str, *, at: Rev | None = None, output: Location | None = None) -> list[dict[str, Any]]:
        """What the task was trained and tested on, each row with its `split`. They also go to `output`, if given."""
        from qtuning.operations.curate.rows import split_tables
        from qtuning.tasks.outputs import write_rows

        tables = split_tables(self._workspace.at(at), task)
        if output is not None:
            write_rows(Path(output), tables)
        return [row for table in tables for row in table.to_pylist()]

    def review(
        self,
        task: str,
        input: Any = None,
        *,
        limit: int | None = None,
        output: Location | None = None,
        options: ReadOptions = DEFAULT_OPTIONS,
        at: Rev | None = None,
        progress: Callable[[int], None] | None = None,
        on_warning: Callable[[str], None] = warn,
    ) -> list[ReviewRow]:
        """The rows most worth a person's time: those of `input` to label next, wrong test rows, suspect training rows.

        Once edited, `output` goes into `add(append=True)`. `progress` is told how many rows of `input` have been read.
        """
        from qtuning.operations.curate.review import Review
        from qtuning.operations.curate.review_file import require_spent
        from qtuning.tasks.outputs import require_writable

        if limit is not None and limit < 1:
            raise InputError(f"The limit cannot be {limit}. Give 1 or more.")
        if output is not None:
            require_writable(Path(output).expanduser())
            require_spent(self._workspace, task, Path(output).expanduser(), input)
        review = Review(self._workspace, self._workspace.at(at), task, on_warning)
        found = review.listed(traffic_or(input, task), options, limit, progress)
        if output is not None:
            review.write(Path(output), found)
        return found

    def ingest(
        self, *, progress: Progress | None = None, on_outcome: Callable[[Outcome], None] | None = None
    ) -> list[Outcome]:
        """Learns all that waits, in one Prefect flow run. An arrival that cannot be learned is held, not raised."""
        from qtuning.flows.launcher import launch_ingest

        return launch_ingest(self._workspace, progress, on_outcome)

    def watch_once(
        self,
        source: Location | None = None,
        *,
        repo: str | None = None,
        rev: str | None = None,
        settle: float = 10.0,
        progress: Progress | None = None,
        on_outcome: Callable[[Outcome], None] | None = None,
        on_warning: Callable[[str], None] = warn,
    ) -> list[Outcome]:
        """Adds what is new in the source, and learns all that waits. A source that fails is raised afterwards."""
        from qtuning.operations.watch.tick import collect_once

        problems = []
        if (source, repo, rev) != (None, None, None):
            collected = collect_once(self._workspace, str(source or "."), repo, rev, settle)
            problems = collected.problems
            for warning in (*collected.warnings, *(f"{task} is still being copied." for task in collected.unsettled)):
                on_warning(warning)
        outcomes = self.ingest(progress=progress, on_outcome=on_outcome)
        if problems:
            raise QTuningError(" ".join(problems))
        return outcomes

    def predict(
        self, task: str, texts: Iterable[str], pairs: Iterable[str] | None = None, *, at: Rev | None = None
    ) -> list[Answer]:
        """Answers each text: `label` or `labels` with `probabilities` and `unsure`; `entities`; or `output`."""
        revision = self._workspace.at(at)
        return self._workspace.responder(revision, revision.task(task).snapshot).answer(texts, pairs)

    def route(
        self, texts: Iterable[str], pairs: Iterable[str] | None = None, *, at: Rev | None = None
    ) -> list[RoutedAnswer]:
        """Finds each text's `task` among those with labels, and answers as `predict` does.

        Where no task fits, `task` is None and there is no answer.
        """
        from qtuning.operations.routed_answers import routed_answers
        from qtuning.operations.routing import Routing

        revision = self._workspace.at(at)
        engine = self._workspace.answering(revision)
        if self._routing is None or self._routing.engine is not engine:
            self._routing = Routing(self._workspace, engine, revision.state.settings)
        return routed_answers(self._workspace, self._routing, revision, texts, pairs)

    def evaluate(
        self,
        task: str | None = None,
        rows: Any = None,
        *,
        options: ReadOptions = DEFAULT_OPTIONS,
        at: Rev | None = None,
        transfer: bool = False,
        progress: Progress | None = None,
    ) -> Evaluation:
        """Runs every task, or one, on its stored test rows; or one task on fresh `rows`.

        Fresh rows without labels, or a folder of `serve --record`, get no score and are tested for drift.
        With `transfer`, each is also trained alone, to show what the stream gained for it. Nothing is published.
        """
        from qtuning.operations.audit.evaluation import evaluate

        return evaluate(self._workspace, self._workspace.at(at).for_task(task), task, rows, options, transfer, progress)

    def export(self, task: str, folder: Location, *, at: Rev | None = None, format: str = "qtuning") -> Exported:
        """Writes the task to a new folder, for `qtuning.Export` to load, or with `format="onnx"` for ONNX Runtime."""
        from qtuning.exports.folder import export

        return export(self._workspace, self._workspace.at(at).for_task(task), task, Path(folder).expanduser(), format)

    def report(self, path: Location = "report.html") -> Reported:
        """Writes one HTML file that needs no network."""
        from qtuning.report.page import write_report

        return write_report(self._workspace, Path(path).expanduser())

    def status(self) -> Status:
        """The head revision, and the tasks that answer, wait or are held."""
        return history.status(self._workspace)

    def log(
        self,
        *,
        task: str | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
        scores: bool = False,
    ) -> list[LogEntry]:
        """The history, oldest first. With `scores`, each entry has every task's score at that revision."""
        return history.log(self._workspace, task, since, until, scores)

    def show(self, revision: Rev | None = None, *, task: str | None = None) -> Shown:
        """A revision, with the data, settings, model and code that made its prompts, or that of one task."""
        return history.show(self._workspace, self._workspace.at(revision), task)

    def diff(
        self,
        before: Rev,
        after: Rev | None = None,
        *,
        task: str | None = None,
        input: Any = None,
        output: Location | None = None,
        options: ReadOptions = DEFAULT_OPTIONS,
    ) -> Difference:
        """Compares two revisions. A task that changed is run in both versions, on rows that neither trained on.

        With `input`, both also answer those rows. The ones on which they disagree go to `output`, to be labelled.
        """
        from qtuning.operations.audit.difference import Trial, diff

        if input is None and (output is not None or options != DEFAULT_OPTIONS):
            raise InputError("--output and the options for reading a file go with --input FILE.")
        trial = None if input is None else Trial(input, options, None if output is None else Path(output).expanduser())
        return diff(self._workspace, self._workspace.at(before), self._workspace.at(after), task, trial)

    def tag(
        self, name: str, revision: Rev | None = None, *, task: str | None = None, reason: str | None = None
    ) -> Change:
        """Sets or moves a tag. With `task`, it moves for that task alone, and the others stay where they are."""
        head = self._workspace.head()
        source = head.tag_of(head.number if revision is None else revision)
        return self._change(partial(plan_tag, name, source, task), None, reason)

    def verify(
        self, *, expect: str | None = None, repair_from: Location | None = None, replay: Rev | None = None
    ) -> Verification:
        """Checks the chain and every object. Damage is reported in the result, not raised."""
        if expect is not None and len(expect) < 8:
            raise InputError(f"{expect!r} is too short to name a revision. Give 8 or more characters of its hash.")
        repaired = repair(self._workspace, str(repair_from)) if repair_from else []
        result = Inspection(self._workspace, expect).result()
        replays = []
        if result.ok:
            with suppress(OSError):  # An auditor's workspace may be read-only.
                self._workspace.update_view()
            if replay is not None:
                from qtuning.operations.audit.replay import replay_revision

                replays = replay_revision(self._workspace, self._workspace.at(replay))
        ok = result.ok and all(replayed.identical for replayed in replays)
        return result.model_copy(update={"ok": ok, "repaired": repaired, "replays": replays})

    def rollback(
        self, revision: Rev, *, task: str | None = None, reason: str | None = None, confirm: Confirm | None = None
    ) -> Change:
        """Restores the stream, or one task, as it was at a revision. The arrivals that this undoes are held.

        In every method that takes `confirm`, it is shown what would change, and nothing does unless it returns True.
        """
        from qtuning.flows import events

        target = self._workspace.at(revision)
        change = self._change(partial(plan_rollback, target=target, task=task), confirm, reason)
        unsent = events.rolled_back(self._workspace.store.url, task, target.number, change)
        return change.model_copy(update={"warnings": change.warnings + unsent})

    def forget(
        self, task: str, *, reason: str | None = None, confirm: Confirm | None = None, progress: Progress | None = None
    ) -> Change:
        """Learns the later tasks again without this one. History still holds its data."""
        change = self._change(Forget(self._workspace, task, progress).plan, confirm, reason)
        self._workspace.update_view()
        return change

    def retire(self, task: str, *, reason: str | None = None, confirm: Confirm | None = None) -> Change:
        """Stops the task from answering. Nothing is trained, and `rollback` undoes it."""
        return self._change(partial(plan_retire, self._workspace, task=task), confirm, reason)

    def erase(
        self,
        task: str | None = None,
        *,
        containing: str | Iterable[str] = (),
        record: Location | Iterable[Location] = (),
        reason: str | None = None,
        confirm: Confirm | None = None,
        progress: Progress | None = None,
    ) -> Change:
        """Deletes for good a task's rows, or those that hold any of the strings. Nothing can undo it.

        It also searches the recordings that this workspace has served or watched, and those that `record` names.
        """
        from qtuning.operations.recorded_erasure import erase_with_recordings

        strings = [containing] if isinstance(containing, str) else list(containing)
        folders = [Path(folder) for folder in ([record] if isinstance(record, str | PathLike) else record)]
        return erase_with_recordings(self._workspace, task, strings, folders, reason, confirm, progress)

    def rebuild(
        self,
        folder: Location,
        *,
        model: Location | None = None,
        store: Location | None = None,
        settings: Mapping[str, Any] | None = None,
        reason: str | None = None,
        confirm: Callable[[Rebuilt], bool] | None = None,
        progress: Progress | None = None,
        on_outcome: Callable[[Outcome], None] | None = None,
    ) -> Rebuilt:
        """Learns the live tasks in a new stream at `folder`. Run again, it brings over what has changed."""
        from qtuning.flows.launcher import launch_ingest
        from qtuning.operations.rebuild import Rebuild

        named = (None if place is None else str(place) for place in (model, store))
        rebuild = Rebuild(self._workspace, Path(folder), next(named), next(named), settings or {})
        if confirm and not confirm(planned := rebuild.result()):
            return planned
        return rebuild.run(reason, partial(launch_ingest, progress=progress, on_outcome=on_outcome))

    def retry(
        self, task: str, *, force: bool = False, reason: str | None = None, confirm: Confirm | None = None
    ) -> Change:
        """Puts the task's held arrivals back in line. With `force`, `ingest` publishes them over the quality gate."""
        return self._change(partial(plan_retry, task=task, force=force, reason=reason), confirm, reason)

    def discard(self, task: str, *, reason: str | None = None, confirm: Confirm | None = None) -> Change:
        """Drops the task's arrivals that wait or are held. A version that was learned goes on answering."""
        return self._change(partial(plan_discard, self._workspace, task=task), confirm, reason)

    def _arrived(self, added: Added) -> Added:
        from qtuning.flows import events

        return added.model_copy(update={"warnings": added.warnings + events.arrived(self._workspace.store.url, added)})

    def _change(self, plan: Callable[[Revision], Plan], confirm: Confirm | None, reason: str | None) -> Change:
        return carry_out(self._workspace, plan, confirm, reason)
