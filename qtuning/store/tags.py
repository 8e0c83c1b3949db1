"""What answers under a tag, whose tasks may come from different revisions."""

from collections.abc import Mapping

from qtuning.errors import NotFoundError
from qtuning.store.revision import Revision
from qtuning.store.schema import Check, Learned, Tag


class MixedRevision(Revision):
    """A revision in which some tasks are replaced. Its number, entry, settings and queue are the base revision's.

    A task is replaced if it was released alone, or if an erasure learned its tagged version again.
    """

    def __init__(
        self, name: str, base: Revision, sources: Mapping[str, Revision], relearned: Mapping[str, Learned]
    ) -> None:
        super().__init__(base.objects, base.entry, base.state)
        self.tag, self._sources, self._relearned = name, sources, relearned
        self.releases = {task: source.number for task, source in sources.items()}
        self.replaced = sorted({*sources, *relearned})
        learned: dict[str, Learned | None] = {key: None for key, one in base.learned.items() if one.task in sources}
        for task, source in sources.items():
            learned |= {str(one.arrival): one for one in source.versions(task)}
        self.learned = base.learned.overlaid(learned | {str(one.arrival): one for one in relearned.values()})
        self.tasks = base.tasks.overlaid({task: at.tasks.get(task) for task, at in sources.items()} | {**relearned})
        checks = {task: Check(score=one.score, revision=one.revision) for task, one in relearned.items()}
        self.checks = base.checks.overlaid({task: at.checks.get(task) for task, at in sources.items()} | checks)
        self.retired = base.retired.overlaid({task: at.retired.get(task) for task, at in sources.items()})

    def for_task(self, task: str | None) -> Revision:
        if task is None or task not in self._sources or task not in self.tasks:
            return self
        relearned = {name: one for name, one in self._relearned.items() if name == task}
        return MixedRevision(str(self.tag), self._sources[task], {}, relearned)

    def no_task(self, name: str) -> NotFoundError:
        release = f"qtuning tag {self.tag} --task {name}"
        return NotFoundError(f"There is no task {name!r} under {self.name}. `{release}` releases it there.")


def resolve_tag(head: Revision, name: str, tag: Tag) -> Revision:
    """Returns the plain revision if the tag replaces none of its tasks."""
    base = head.earlier(tag.revision)
    revisions = {number: head.earlier(number) for number in {*tag.tasks.values()}}
    sources = {task: revisions[number] for task, number in tag.tasks.items()}
    relearned = {}
    for task in {*base.tasks, *sources} if head.relearned else ():
        version = tagged = sources.get(task, base).tasks.get(task)
        while version and version.step.sha256 in head.relearned:
            version = head.relearned[version.step.sha256]
        if version and version != tagged:
            relearned[task] = version
    return MixedRevision(name, base, sources, relearned) if sources or relearned else base


def with_release(tag: Tag, task: str, revision: int) -> Tag:
    tasks = {name: number for name, number in {**tag.tasks, task: revision}.items() if number != tag.revision}
    return Tag(revision=tag.revision, tasks=tasks)
