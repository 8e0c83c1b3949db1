"""Which revisions a client may name, unless the server runs with --any-revision."""

from qtuning.errors import NotFoundError
from qtuning.store.revision import Revision
from qtuning.store.store import Store

_OPEN = "A server that is started with --any-revision answers it."


class Rules:
    """A client may name a tag, or an earlier revision that was not undone, unless the task was retired or forgotten."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self._forgotten: dict[int, str | None] = {}
        """For each log entry that has been read, the task that it forgot, if any."""

    def require_allowed(self, head: Revision, served: Revision, name: str, named: Revision, task: str) -> None:
        """Raises unless a client may ask the task at `name`, which resolves to `named`. It may wait for the store."""
        is_tag, latest = name in head.tags, served.for_task(task).number
        if not is_tag and named.number > latest:
            raise NotFoundError(f"Revision {name} is later than this server's, which is {latest} for {task}. {_OPEN}")
        version = named.task(task)
        head.objects.current(version.snapshot)
        if task in head.retired:
            raise NotFoundError(f"The task {task} was retired at revision {head.retired[task].revision}. {_OPEN}")
        if head.learned.get(str(version.arrival)) == version:
            return
        if forgotten := self._forgotten_since(named.for_task(task).number, head, task):
            raise NotFoundError(f"The task {task} was forgotten at revision {forgotten}. {_OPEN}")
        if not is_tag and version != served.tasks.get(task):
            raise NotFoundError(f"The version of {task} at revision {name} was undone. {_OPEN}")

    def _forgotten_since(self, revision: int, head: Revision, task: str) -> int | None:
        for number in range(revision + 1, head.number + 1):
            if number not in self._forgotten:
                entry = self.store.log.get(number)
                self._forgotten[number] = entry.task if entry.kind == "forget" else None
            if self._forgotten[number] == task:
                return number
        return None
