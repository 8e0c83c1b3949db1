"""One tick outside any schedule, for cron, Airflow and CI."""

from contextlib import closing

from qtuning.errors import StoreUnavailableError
from qtuning.operations.ingest.attempts import FileMarks
from qtuning.operations.watch.collection import Collected, Collection
from qtuning.operations.watch.locations import open_watched, require_outside
from qtuning.operations.watch.source import SourceError
from qtuning.workspace.workspace import Workspace


def collect_once(workspace: Workspace, location: str, repo: str | None, rev: str | None, settle: float) -> Collected:
    """Adds what is new in a source. A failure of the source is returned, so that the inbox can still be learned."""
    source = open_watched(location, repo, rev)
    require_outside(source, workspace)
    with closing(source), workspace.locked("ingest"):
        collection = Collection(workspace, source, FileMarks(workspace), settle)
        try:
            collection.collect()
        except (SourceError, StoreUnavailableError) as error:
            collection.collected.problems.append(str(error))
    return collection.collected
