"""Finds which version of each task a prompt descends from. A step records only the tasks' names."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from qtuning.store.objects import Objects, Ref
from qtuning.store.schema import Step

NAMES_KEPT = 10
"""The most names that a stored lineage has."""


class _Link(NamedTuple):
    task: str
    arrival: int
    parent: Ref | None
    lineage: tuple[str, ...]
    """The task that its prompt started from, then the one that that one started from, and so on."""


class Ancestry:
    """Each step is read once, however many lineages pass through it."""

    def __init__(self, objects: Objects) -> None:
        self.objects = objects
        self._links: dict[str, _Link] = {}

    def arrivals(self, step: Step) -> list[int]:
        """The arrival that made each version in the step's lineage, nearest first, for as long as they can be found."""
        report, found, parent = step.training.report, [], step.parent
        names = report.lineage or ((report.started_from,) if report.started_from else ())
        wanted = report.lineage
        for name in names:
            # Before lineages were stored, a task had one prompt to start from: that of its latest version.
            link = next((one for one in self._before(parent) if one.task == name and _fits(one, wanted)), None)
            if link is None:
                break
            found.append(link.arrival)
            parent, wanted = link.parent, link.lineage
        return found

    def _before(self, ref: Ref | None) -> Iterator[_Link]:
        while ref:
            if ref.sha256 not in self._links:
                step = self.objects.load(ref, Step)
                self._links[ref.sha256] = _Link(step.task, step.arrival, step.parent, step.training.report.lineage)
            yield (link := self._links[ref.sha256])
            ref = link.parent


def _fits(link: _Link, lineage: tuple[str, ...]) -> bool:
    return not lineage or (link.task, *link.lineage)[:NAMES_KEPT] == lineage


def spelled_lineage(names: Sequence[str], arrivals: Sequence[int]) -> list[str]:
    """For example ["billing (arrival 7)", "billing (arrival 2)"]. A start that De-Q made has no arrival."""
    known = [f"{name} (arrival {arrival})" for name, arrival in zip(names, arrivals, strict=False)]
    return [*known, *(name.strip("()") for name in names[len(known) :])]
