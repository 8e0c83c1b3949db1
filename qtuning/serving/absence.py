"""Says why a task does not answer, in words for a person who has no workspace."""

from qtuning.serving.follower import Served

RECENT_REVISIONS = 50
"""How far back the log is searched for the revision that took a task away."""
_CAUSES = {
    "rollback": "A rollback undid it",
    "forget": "It was forgotten",
    "retire": "It was retired",
    "erase": "Its examples were erased",
}


def why_absent(served: Served, at: str | None, task: str) -> str:
    """One sentence on why a task is absent. `at` is the revision or tag that is served. It may wait for the store."""
    current = served.current.revision
    if task in served.current.tasks:
        return "Its stored prompt is damaged."
    if task in current.tasks:
        return (
            f"Its examples were erased at revision {current.objects.erased[current.tasks[task].snapshot.key].revision}."
        )
    if at is not None:
        return (
            f"It is not released under the tag {at}." if at in served.head.revision.tags else f"Revision {at} lacks it."
        )
    after = current
    for number in range(current.number, max(current.number - RECENT_REVISIONS, 0), -1):
        before = current.earlier(number - 1)
        if task in before.tasks:
            return f"{_CAUSES[after.entry.kind]} at revision {number}."
        after = before
    if retired := current.retired.get(task):
        return f"It was retired at revision {retired.revision}."
    return "The stream has no task of that name."
