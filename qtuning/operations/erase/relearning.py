"""Learns the versions that answer, at the head or under a tag, again without the erased rows."""

from collections.abc import Mapping
from dataclasses import replace

from qtuning.operations.erase.findings import Findings
from qtuning.operations.erase.subject import learnable
from qtuning.operations.ingest.job import Job, Progress
from qtuning.operations.versions import store_rows
from qtuning.records import Edit, RowChanges
from qtuning.store.objects import Ref
from qtuning.store.revision import Revision
from qtuning.store.schema import Learned, Step
from qtuning.tasks.data import TaskData
from qtuning.workspace.workspace import Workspace

Link = tuple[Ref, Step]


class Relearning:
    """An erasure's training. No version starts from its task's old prompts, and the quality gate does not apply."""

    def __init__(self, workspace: Workspace, head: Revision, found: Findings, progress: Progress | None) -> None:
        self.workspace, self.head, self.found, self.progress = workspace, head, found, progress
        self.rests: dict[Ref, TaskData | None] = {}
        """By the step of each version that loses rows, the rows that are left. None where they are too few."""
        self.live = self._losing_rows(head)
        self.tagged = {name: self._losing_rows(workspace.store.at(head, name)) for name in sorted(head.tags)}

    def tasks(self, versions: list[Learned], *, enough_left: bool) -> list[str]:
        return [one.task for one in versions if (self.rests[one.step] is not None) == enough_left]

    def tasks_by_tag(self, *, enough_left: bool) -> dict[str, list[str]]:
        named = {name: self.tasks(versions, enough_left=enough_left) for name, versions in self.tagged.items()}
        return {name: tasks for name, tasks in named.items() if tasks}

    def learn(self, stand_ins: Mapping[str, Ref]) -> tuple[dict[Ref, Link], dict[Ref, Link]]:
        """Returns the new steps of the live versions, in order, and those of the tagged ones, each by its old step.

        Live versions are learned at the end of the stream. A tagged one is learned where it was first learned, and
        with the settings that it had, so that nothing unreleased reaches it. Where it is the live version and the
        settings are the same, the two share one step.
        """
        live: dict[Ref, Link] = {}
        for version in self.live:
            if job := self._job(version):
                if live:
                    ref, last = next(reversed(live.values()))
                    job = replace(job, parent=ref, position=last.position + 1, before=last.training.memory)
                live[version.step] = self._learn(version, job, stand_ins)
        tagged: dict[Ref, Link] = {}
        for version in {one.step: one for versions in self.tagged.values() for one in versions}.values():
            old = self.head.objects.load(version.step, Step)
            settings = old.training.settings
            if version.step in live and live[version.step][1].training.settings.model_dump() == settings.model_dump():
                tagged[version.step] = live[version.step]
            elif job := self._job(version):
                job = replace(job, settings=settings, parent=old.parent, position=old.position)
                tagged[version.step] = self._learn(version, replace(job, before=old.training.before), stand_ins)
        return live, tagged

    def _losing_rows(self, revision: Revision) -> list[Learned]:
        versions = [one for one in revision.live if self.found.subject.covers(one.task)]
        for version in versions:
            step = self.head.objects.load(version.step, Step)
            if version.step not in self.rests and self.found.search(step.data):
                rest = self.found.rest_of(step.data)
                self.rests[version.step] = rest and learnable(rest, step.training.settings.seed)
        return [one for one in versions if one.step in self.rests]

    def _job(self, version: Learned) -> Job | None:
        if (rest := self.rests[version.step]) is None:
            return None
        old = self.head.objects.load(version.step, Step)
        arrival = self.found.subject.redacted(self.workspace.store.inbox.get(old.arrival))
        own, dropped = (old.edit or arrival).settings, sum(old.data.rows.values()) - sum(map(len, rest.tables.values()))
        edit = Edit(base=old.arrival, relabel=None, changes=RowChanges(dropped=dropped), settings=own, erasure=True)
        return Job.on(self.head, arrival, (store_rows(self.head.objects, rest), edit))

    def _learn(self, version: Learned, job: Job, stand_ins: Mapping[str, Ref]) -> Link:
        """Trains one version. The erasure is not published yet, so the job is pointed at its memory's stand-in here."""
        from qtuning.operations.ingest.stages import Stages

        if job.before:
            job = replace(job, before=stand_ins.get(job.before.key, job.before))
        stages = Stages(self.workspace, self.progress)
        step = stages.evaluate(job, stages.learn(job), {}).model_copy(update={"relearns": version.step})
        return self.head.objects.save(step), step
