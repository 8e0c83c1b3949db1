"""A new stream with the live tasks of this one. The old stream is only read."""

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from qtuning.errors import InputError, ModelError, SettingError
from qtuning.models.compatibility import check_kind, resolve_settings
from qtuning.models.pins import pin_model
from qtuning.models.presets import new_settings
from qtuning.operations import new_workspace
from qtuning.operations.commits import Proposal, check_reason, commit
from qtuning.operations.configuration import as_asked, choices
from qtuning.operations.curate.task_report import check_for_model
from qtuning.operations.exclusions import carried_over, without_erased
from qtuning.operations.inbox import is_pending, latest_arrival, submit
from qtuning.operations.undo.plans import carry_out
from qtuning.operations.undo.retire import plan_retire
from qtuning.operations.versions import arrivals_behind, last_file, load_rows, relabels_in, store_rows
from qtuning.records import ModelPin
from qtuning.results import Rebuilt, RebuiltTask
from qtuning.settings.keys import changed, differences, split_local
from qtuning.store.backend import open_backend
from qtuning.store.encoding import canonical, sha256
from qtuning.store.revision import Revision
from qtuning.store.schema import REBUILT, Arrival, Carried, Data, Origin, State, Step
from qtuning.tasks.data import TaskData, digest
from qtuning.workspace.config import CONFIG
from qtuning.workspace.workspace import Workspace

_OF_THE_MODEL = ("attention", "precision", "encoder.")
_RETIRED = "It no longer answers in the stream that this one is rebuilt from."


class Rebuild:
    """Checks everything when it is made, and writes nothing until `run`."""

    def __init__(
        self, old: Workspace, folder: Path, model: str | None, store: str | None, changes: Mapping[str, Any]
    ) -> None:
        self.head, self.url, self.folder, self.store = old.head(), old.store.url, folder.expanduser(), store
        self.identity, self.source = old.store.log.get(0).hash, old.store
        shared, local = split_local(changes)
        self.new = Workspace.open(self.folder) if (self.folder / CONFIG).is_file() else None
        self.machine = changed((self.new or old).machine, local)
        if self.new:
            state = self._same_as_asked(self.new, model, shared)
            self.pin, self.settings, self.chosen = state.model, state.settings, choices(self.new.head())
        else:
            self.pin = self.head.state.model if model is None else pin_model(model)
            self.chosen = _choices(self.head, self.pin) | as_asked(shared)
            self.settings = new_settings(self.pin, self.chosen)
        self.versions = {task.task: self._version(task.task) for task in self.head.live}
        if obstacles := [f"{task}: {cause}" for task in self.versions if (cause := self._obstacle(task))]:
            raise ModelError("\n".join(["Nothing was started, since the new stream cannot learn:", *obstacles]))

    def run(self, reason: str | None, ingest: Callable[[Workspace], object]) -> Rebuilt:
        check_reason(reason)
        came_from = f"rebuilt from revision {self.head.number} ({self.head.entry.hash[:12]}) of {self.url}"
        if self.new is None:
            state = State(model=self.pin, settings=self.settings, chosen=self.chosen, rebuilt_from=self.identity)
            first = Proposal("init", state, f"started a stream on {self.pin.id}, {came_from}")
            self.new = new_workspace.start_once(self.folder, self.store, self.machine, first, reason)
        elif self.machine != self.new.machine:
            self.new.save(self.machine)
        new, planned = self.new, self.result()
        warnings, edited = [*planned.warnings], self._arrivals()[1]
        commit(new, self._take_over_erasures)
        for task in (task for task, found in planned.tasks.items() if found.changed):
            data, own = self.versions[task]
            rows = load_rows(self.head.objects, data)
            warnings += (
                f"{task}: {one}" for one in check_for_model(rows, self.pin, changed(self.settings, own)).warnings
            )
            self._bring(new, task, rows, came_from[:2000], replace=task not in edited)
        for task in planned.retired:
            carry_out(new, partial(plan_retire, new, task=task), None, _RETIRED)
        ingest(new)
        tasks = {k: v.model_copy(update={"changed": planned.tasks[k].changed}) for k, v in self.result().tasks.items()}
        return planned.model_copy(update={"tasks": tasks, "warnings": tuple(warnings)})

    def result(self) -> Rebuilt:
        """As the new stream stands now."""
        now, (brought, edited) = self.new.head() if self.new else None, self._arrivals()
        tasks = {name: self._standing(name, now, brought.get(name)) for name in self.versions}
        erased = bool(brought and self.head.objects.erased and any(task.changed for task in tasks.values()))
        return Rebuilt(
            folder=str(self.folder),
            model=self.pin,
            revision=self.head.number,
            tasks=tasks,
            retired=[
                name for name in brought if now and name in now.tasks and name not in tasks and name not in edited
            ],
            warnings=(
                *["The old stream has erased rows. If this one got them earlier, erase them here too."] * erased,
            ),
        )

    def _arrivals(self) -> tuple[dict[str, Arrival], set[str]]:
        """In the new stream: the last arrival that a rebuild brought for each task, and the tasks that got others."""
        brought, edited = {}, set()
        for arrival in self.new.store.inbox.chain(1, self.new.store.inbox.last(0)) if self.new else ():
            if not arrival.is_rebuilt:
                edited.add(arrival.task)
            elif not arrival.reference:
                brought[arrival.task] = arrival
        return brought, edited

    def _take_over_erasures(self, head: Revision) -> Proposal | None:
        if not (changes := carried_over(self.head, head)):
            return None
        state = head.state.model_copy(update={"excluded": head.excluded.with_changes(changes)})
        return Proposal("config", state, "took over the fingerprints of the rows that the old stream erased")

    def _bring(self, new: Workspace, task: str, rows: TaskData, reason: str, *, replace: bool) -> None:
        """Adds the rows to the new stream. Without `replace` they are a whole file, which keeps that stream's edits.

        Where the old stream has edits, its last whole file comes along, for later whole files to be compared with.
        """
        head, own = new.head(), self.versions[task][1]
        origin = Origin(location=self.url, revision=f"revision {self.head.number}", fingerprint=self._mark(task))
        latest = latest_arrival(new.store, head, task, new.store.inbox.last(head.state.cursor))
        if latest and _repeats(origin, head, latest):
            return

        def put(rows: TaskData, **fields: Any) -> int:
            rest, erased = without_erased(head, task, rows, lifting=False)
            fields |= {"digest": sha256(canonical([digest(rest), own])), "erased": erased, "reason": reason}
            stored = partial(store_rows, new.store.objects, rest)
            return submit(new, task, is_repeat=partial(_repeats, fields["origin"]), rows=stored, **fields)[0].number

        history, carried = arrivals_behind(self.source, self.head, self.head.tasks[task]), None
        if any(arrival.is_edit or arrival.carried for arrival in history):
            file = self.source.inbox.get(number).data if (number := last_file(history)) else None
            marked = origin.model_copy(update={"fingerprint": f"{origin.fingerprint}:file"})
            number = put(load_rows(self.head.objects, file), origin=marked, reference=True) if file else None
            carried = Carried(file=number, relabel=tuple(relabels_in(history)))
        put(rows, origin=origin, settings=own, carried=carried, replace=replace)

    def _standing(self, task: str, now: Revision | None, arrival: Arrival | None) -> RebuiltTask:
        before = self.head.tasks[task].score
        if (
            now is None
            or arrival is None
            or arrival.origin.fingerprint != self._mark(task)
            or self._is_back(task, now, arrival)
        ):
            return RebuiltTask(before=before, after=None, changed=True)
        learned, held = now.learned.get(str(arrival.number)), now.held.get(str(arrival.number))
        return RebuiltTask(
            before=before, after=learned and learned.score, changed=False, held_because=held and held.reason
        )

    def _is_back(self, task: str, now: Revision, arrival: Arrival) -> bool:
        """Whether a rebuild retired it, and the old stream has brought it back since."""
        if self.new is None or task not in now.retired or str(arrival.number) not in now.learned:
            return False
        return self.new.store.log.get(now.retired[task].revision).reason == _RETIRED

    def _version(self, task: str) -> tuple[Data, dict[str, Any]]:
        step = self.head.objects.load(self.head.tasks[task].step, Step)
        own = (step.edit or self.source.inbox.get(step.arrival)).settings
        # The score must mean the same on both sides.
        metric = step.training.settings.generation.metric
        return step.data, {
            **own,
            **({} if metric == self.settings.generation.metric else {"generation.metric": metric}),
        }

    def _mark(self, task: str) -> str:
        data, own = self.versions[task]
        return REBUILT + sha256(canonical([[ref.sha256 for ref in data.splits.values()], own]))

    def _obstacle(self, task: str) -> str | None:
        data, own = self.versions[task]
        try:
            check_kind(self.pin, data.kind)
            resolve_settings(self.pin, changed(self.settings, own))
        except (ModelError, SettingError) as error:
            return str(error)
        return None

    def _same_as_asked(self, new: Workspace, model: str | None, shared: Mapping[str, Any]) -> State:
        state = new.head().state
        if state.rebuilt_from != self.identity:
            raise InputError(f"{self.folder} holds a stream that was not rebuilt from this one. Choose another folder.")
        other = ["model"] * (model is not None and pin_model(model).id != state.model.id)
        other += ["store"] * (self.store is not None and open_backend(self.store).url != new.store.url)
        other += differences(state.settings, resolve_settings(state.model, changed(state.settings, shared)))
        if other:
            raise InputError(f"{self.folder} was rebuilt with another {other[0]}. Choose another folder.")
        return state


def _repeats(origin: Origin, head: Revision, latest: Arrival) -> bool:
    return latest.origin.fingerprint == origin.fingerprint and is_pending(head, latest.number)


def _choices(old: Revision, pin: ModelPin) -> dict[str, Any]:
    """The settings that someone chose for the old stream, but for those that describe its model if that changes."""
    same_model = pin.commit == old.state.model.commit
    return {key: value for key, value in choices(old).items() if same_model or not key.startswith(_OF_THE_MODEL)}
