"""Counts the runs that died on an arrival by tags on flow runs, for workers that keep no disk between runs."""

from prefect import get_client
from prefect.client.schemas import StateType

from qtuning.flows.events import stream_id
from qtuning.flows.liveness import find_runs, this_run
from qtuning.workspace.workspace import Workspace


class RunMarks:
    """A run tags itself while it works on an arrival. A run that crashed or failed with the tag died on it."""

    def __init__(self, workspace: Workspace) -> None:
        self.workspace = workspace

    def tag(self, work: str) -> str:
        """The tag names the head revision, so the count starts again when `qtuning retry` writes a new one."""
        seen = self.workspace.guard.seen()
        return f"qtuning:{stream_id(self.workspace.store.url)}:{work}@{seen[0] if seen else 0}"

    def deaths(self, work: str) -> int:
        return len(find_runs(StateType.CRASHED, StateType.FAILED, tags={"all_": [self.tag(work)]}))

    def mark(self, work: str) -> None:
        self._retag(self.tag(work))

    def unmark(self, work: str) -> None:
        self._retag()

    def clear(self, work: str) -> None:
        """Does nothing: the work ended with a new revision, and so with a new tag."""

    def _retag(self, *marks: str) -> None:
        client, run = get_client(sync_client=True), this_run()
        others = [tag for tag in client.read_flow_run(run).tags if not tag.startswith("qtuning:")]
        client.update_flow_run(run, tags=[*others, *marks])
