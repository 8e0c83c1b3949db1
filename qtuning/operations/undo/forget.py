"""Takes a task out of the stream, and with it every trace that it left in later prompts."""

from functools import partial

from qtuning.errors import DamagedStoreError
from qtuning.operations.commits import Proposal
from qtuning.operations.holds import with_advice
from qtuning.operations.ingest.job import Job, Progress, learned_by, tip_at
from qtuning.operations.undo.plans import Plan, stale_tags
from qtuning.operations.undo.waiting import out_of_line, waiting_for
from qtuning.results import Change
from qtuning.store.ledger import Chunks
from qtuning.store.objects import Ref
from qtuning.store.revision import Revision
from qtuning.store.schema import Check, Learned, Step, Waiting
from qtuning.workspace.workspace import Workspace

Link = tuple[Ref, Step] | tuple[None, None]

HISTORY_KEEPS_IT = "History still holds its data and its prompt: earlier revisions answer as they did."


class Forget:
    """Remembers what it has trained, so that losing a race to publish costs only the steps that differ."""

    def __init__(self, workspace: Workspace, task: str, progress: Progress | None = None) -> None:
        self.workspace = workspace
        self.task = task
        self.progress = progress
        self._trained: dict[tuple[Ref | None, Ref, Chunks], tuple[Ref, Step]] = {}

    def plan(self, head: Revision) -> Plan:
        chain = head.steps()
        first = next((index for index, (_, step) in enumerate(chain) if step.task == self.task), len(chain))
        order = {ref: index for index, (ref, _) in enumerate(chain)}

        def rests_on_task(ref: Ref | None) -> bool:
            """A snapshot that `rollback --task` brought back is on another branch than the tip."""
            while ref and ref not in order:
                if (step := head.objects.load(ref, Step)).task == self.task:
                    return True
                ref = step.parent
            return ref is not None and order[ref] >= first

        affected = [learned for learned in head.learned.values() if rests_on_task(learned.step)]
        if first == len(chain) and not affected:
            head.task(self.task)
        waiting = waiting_for(
            self.workspace, head, self.task, with_advice(self.task, "It waited when its task was forgotten.")
        )
        affected.sort(key=lambda learned: (order.get(learned.step, len(chain)), learned.arrival))
        later = [learned for learned in affected if learned.task != self.task and not head.is_erased(learned)]
        first_undone = min((learned.revision for learned in affected), default=head.number + 1)
        change = Change(
            kind="forget",
            summary=f"forgotten; later steps learned again: {len(later)}",
            removed=[self.task] if self.task in head.tasks else [],
            relearned=list(dict.fromkeys(learned.task for learned in later)),
            held=[self.task] if waiting else [],
            warnings=(HISTORY_KEEPS_IT, *stale_tags(head, first_undone)),
        )
        link: Link = chain[first - 1] if first else (None, None)
        return Plan(change, partial(self._propose, head, link, later, waiting, change.summary))

    def _propose(
        self, head: Revision, link: Link, later: list[Learned], waiting: dict[str, Waiting], summary: str
    ) -> Proposal:
        learned: dict[str, Learned | None] = {key: None for key, old in head.learned.items() if old.task == self.task}
        live: dict[str, Learned | None] = {self.task: None}
        for old in later:
            link = self._relearn(head, link, old)
            learned[str(old.arrival)] = new = learned_by(*link, head.number + 1)
            if head.tasks.get(old.task) == old:
                live[old.task] = new
        checks = {name: Check(score=new.score, revision=new.revision) if new else None for name, new in live.items()}
        changes = {
            **tip_at(*link),
            **out_of_line(head, waiting),
            "held": head.held.with_changes(waiting),
            "learned": head.learned.with_changes(learned),
            "tasks": head.tasks.with_changes(live),
            "retired": head.retired.with_changes({self.task: None} if self.task in head.retired else {}),
            "checks": head.checks.with_changes(checks),
        }
        return Proposal("forget", head.state.model_copy(update=changes), summary, self.task, new_steps=len(later))

    def _relearn(self, head: Revision, link: Link, old: Learned) -> tuple[Ref, Step]:
        """With the data and the settings that it was first learned with, and by today's method."""
        from qtuning.operations.ingest.stages import Stages

        parent, previous = link
        if (work := (parent, old.step, head.state.erased)) not in self._trained:
            first = head.objects.load(old.step, Step)
            arrival = self.workspace.store.inbox.get(old.arrival)
            if arrival.hash != first.arrival_hash:
                raise DamagedStoreError(f"Arrival {old.arrival} is not the one that was learned. Run `qtuning verify`.")
            position, before = (previous.position + 1, previous.training.memory) if previous else (1, None)
            job = Job(head, arrival, first.data, first.training.settings, parent, position, before, first.edit)
            stages = Stages(self.workspace, self.progress)
            step = stages.evaluate(job, stages.learn(job), {}).model_copy(
                update={"forced": first.forced, "relearns": first.relearns}
            )
            self._trained[work] = head.objects.save(step), step
        return self._trained[work]
