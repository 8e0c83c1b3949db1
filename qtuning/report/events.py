"""The log as the report tells it: what each revision changed, and what later became of what it learned."""

from collections import defaultdict
from dataclasses import dataclass, replace

from qtuning.operations.tagging import spelled_tag
from qtuning.report.wording import figure, setting
from qtuning.results import LogEntry
from qtuning.settings.keys import differences
from qtuning.store.revision import Revision, erasure_of
from qtuning.store.schema import Learned, Step
from qtuning.store.store import Store

UNDOING = ("rollback", "forget", "retire", "erase")
_TRAINING = ("learn", "forget", "erase")


@dataclass(frozen=True)
class Event:
    entry: LogEntry
    held_because: str | None = None
    effects: str = ""
    """For a revision that took something away, what that was."""
    forced: bool = False
    erased_at: int | None = None
    """The revision that erased rows of a version that this one learned."""
    undone: bool = False
    """Whether a later rollback or forget took out all that it learned."""

    @property
    def fate(self) -> str:
        return "erased" if self.erased_at is not None else "undone" if self.undone else ""

    @property
    def is_routine(self) -> bool:
        return self.entry.kind in ("init", "learn", "skip") and not self.forced and self.erased_at is None


def read_events(store: Store, head: Revision, log: list[LogEntry]) -> list[Event]:
    standing = defaultdict(list)
    for version in (*head.learned.values(), *head.relearned.values()):
        standing[version.revision].append(version.step)

    def event(entry: LogEntry) -> Event:
        number = entry.revision
        if entry.kind == "hold":
            return Event(entry, held_because=_held_because(store.revision(number - 1), store.revision(number)))
        found = Event(entry, effects=_effects(store, number) if entry.kind in UNDOING else "")
        if entry.kind not in _TRAINING:
            return found
        steps = [store.objects.load(ref, Step) for ref in standing[number]]
        steps = steps or [step for _, step in store.revision(number).published()]
        erasures = [erased.revision for step in steps if (erased := erasure_of(store.objects, step))]
        return replace(
            found,
            forced=any(step.forced for step in steps),
            erased_at=min(erasures, default=None),
            undone=bool(steps) and not standing[number],
        )

    return [event(entry) for entry in log]


def _held_because(before: Revision, after: Revision) -> str | None:
    return next((held.reason for key, held in after.held.items() if key not in before.held), None)


def _effects(store: Store, number: int) -> str:
    """Which versions stopped counting at a revision, which answer since, and which settings and tags it put back."""
    before, after = store.revision(number - 1), store.revision(number)
    stopped = [one for name, one in before.tasks.items() if name not in after.tasks]
    undone = {one.arrival: one for one in (*stopped, *(v for k, v in before.learned.items() if k not in after.learned))}
    changed = [one for name, one in after.tasks.items() if before.tasks.get(name) != one]
    groups = {
        "Undid" if after.entry.kind in ("rollback", "forget") else "Stopped": [*undone.values()],
        "Brought back": [one for one in changed if one.revision != number],
        "Learned again": [one for one in changed if one.revision == number],
        "Learned again for tags": [one for one in after.relearned.values() if one.revision == number],
    }
    effects = [f"{verb} {_listed(versions)}." for verb, versions in groups.items() if versions]
    settings = differences(before.state.settings, after.state.settings)
    effects += [f"Put {key} back from {setting(old)} to {setting(new)}." for key, (old, new) in settings.items()]
    moved = {name: tag for name, tag in after.tags.items() if before.tags.get(name) != tag}
    effects += [f"Put the tag {name} back to {spelled_tag(tag.revision, tag.tasks)}." for name, tag in moved.items()]
    return " ".join(effects)


def _listed(versions: list[Learned]) -> str:
    ordered = sorted(versions, key=lambda one: one.arrival)
    scores = ("no score" if one.score is None else figure(one.score) for one in ordered)
    return ", ".join(f"{one.task} (arrival {one.arrival}, {score})" for one, score in zip(ordered, scores, strict=True))
