"""A stream as it stood at one revision. Each part is fetched when first used."""

from difflib import get_close_matches
from functools import cached_property

from qtuning.errors import NotFoundError
from qtuning.store.ledger import Ledger
from qtuning.store.objects import Erased, Objects, Ref
from qtuning.store.schema import Check, Entry, Exclusion, Latest, Learned, Retired, State, Step, Tag, Waiting
from qtuning.store.series import Series


class Revision:
    def __init__(self, objects: Objects, entry: Entry, state: State | None = None) -> None:
        self.objects = objects
        self.entry = entry
        self.number = entry.number
        self.state = state = state or objects.load(entry.state, State)
        self.learned = Ledger(objects, state.learned, Learned)
        self.tasks = Ledger(objects, state.tasks, Learned)
        self.checks = Ledger(objects, state.checks, Check)
        self.retired = Ledger(objects, state.retired, Retired)
        self.latest = Ledger(objects, state.latest, Latest)
        self.held = Ledger(objects, state.held, Waiting)
        self.retrying = Ledger(objects, state.retrying, Waiting)
        self.discarded = Ledger(objects, state.discarded, Waiting)
        self.tags = Ledger(objects, state.tags, Tag)
        self.excluded = Ledger(objects, state.excluded, Exclusion)
        self.relearned = Ledger(objects, state.relearned, Learned)
        self.tag: str | None = None
        """The name of the tag that this stands for, if it mixes revisions."""
        self.releases: dict[str, int] = {}
        """Under a tag, the tasks that come from another revision, with its number."""
        self.replaced: list[str] = []
        """Under a tag, the tasks that do not answer from this revision's own version."""

    @property
    def name(self) -> str:
        return f"the tag {self.tag}" if self.tag else f"revision {self.number}"

    def earlier(self, number: int) -> "Revision":
        """Another revision of the same stream."""
        return Revision(self.objects, Series(self.objects.backend, "log", Entry, self.objects).get(number))

    @cached_property
    def live(self) -> list[Learned]:
        """The tasks that answer, in the order of their arrival."""
        return [self.tasks[name] for name in self.tasks.keys_by("arrival")]

    def task(self, name: str) -> Learned:
        if name not in self.tasks:
            raise self.no_task(name)
        return self.tasks[name]

    def for_task(self, task: str | None) -> "Revision":
        """The revision that this task's version comes from. It is another one only under a tag."""
        return self

    def versions(self, name: str) -> list[Learned]:
        return [learned for learned in self.learned.values() if learned.task == name]

    def is_erased(self, version: Learned) -> Erased | None:
        """The erasure that took any of the version's rows or its snapshot, if there was one."""
        return erasure_of(self.objects, self.objects.load(version.step, Step)) if self.objects.erased else None

    def no_task(self, name: str) -> NotFoundError:
        if (retired := self.retired.get(name)) and self.is_erased(
            max(self.versions(name), key=lambda one: one.revision)
        ):
            hint = f"It was retired at revision {retired.revision}, and its rows are erased."
        elif retired:
            back = f"qtuning rollback {retired.revision - 1} --task {name}"
            hint = f"It was retired at revision {retired.revision}: `{back}` brings it back."
        elif any(held.task == name for held in self.held.values()):
            hint = f"It is held: `qtuning retry {name}` puts it back in line."
        elif near := get_close_matches(name, self.tasks, n=1):
            hint = f"Did you mean {near[0]}?"
        else:
            hint = "`qtuning status` lists the tasks, and those that wait for `qtuning ingest`."
        return NotFoundError(f"There is no task {name!r} at revision {self.number}. {hint}")

    def number_of(self, revision: int | str) -> int:
        return self.tag_of(revision).revision

    def tag_of(self, revision: int | str) -> Tag:
        """The tag of that name, or one that points at the revision of that number."""
        if (name := str(revision)) in self.tags:
            return self.tags[name]
        if not (name.isascii() and name.isdigit()) or int(name) > self.number:
            raise NotFoundError(f"There is no revision or tag {name!r}. The latest revision is {self.number}.")
        return Tag(revision=int(name))

    def steps(self, count: int | None = None) -> list[tuple[Ref, Step]]:
        """The last `count` steps up to the tip, or all of them, oldest first."""
        found: list[tuple[Ref, Step]] = []
        ref = self.state.tip
        while ref and len(found) != count:
            found.append((ref, step := self.objects.load(ref, Step)))
            ref = step.parent
        return found[::-1]

    def published(self) -> list[tuple[Ref, Step]]:
        """The steps that this revision's entry published: those up to the tip, then those learned for tags alone."""
        steps = dict(self.steps(self.entry.new_steps))
        for version in self.relearned.values() if self.entry.kind == "erase" else ():
            if version.revision == self.number:
                steps[version.step] = self.objects.load(version.step, Step)
        return [*steps.items()]


def erasure_of(objects: Objects, step: Step) -> Erased | None:
    refs = (*step.data.splits.values(), step.training.snapshot)
    return next(filter(None, (objects.erased.get(ref.key) for ref in refs)), None)
