"""Runs two versions of a task on the same rows, none of which either trained on."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from qtuning.errors import DataError
from qtuning.inference.answerer import Answerer
from qtuning.metrics.scores import mean_score, row_score
from qtuning.results import ChangedAnswer, Comparison
from qtuning.tasks.data import TaskData
from qtuning.tasks.kinds import KINDS
from qtuning.tasks.labels import renamed
from qtuning.tasks.twins import fingerprints

SIGNIFICANCE = 0.05


@dataclass(frozen=True)
class Side:
    answerer: Answerer
    rows: TaskData


class VersionPair:
    """Where both have a text, the later version's label is the truth, since it may be a correction."""

    def __init__(self, before: Side, after: Side, metric: str) -> None:
        shapes = [" and ".join(side.rows.train.column_names) for side in (before, after)]
        if shapes[0] != shapes[1]:
            raise DataError(f"One version has {shapes[0]}, and the other {shapes[1]}.")
        self.before, self.after, self.metric = before, after, metric
        self.kind = KINDS[after.rows.kind]
        self._keys = [
            {name: fingerprints(table) for name, table in side.rows.splits.items()} for side in (before, after)
        ]
        self._renamed = self._renames() if self.kind.has_labels else {}

    def rows(self, *, of_before: bool, of_after: bool) -> pa.Table:
        """Of the test rows of one version, or of both. Validation rows chose an update, so they count as trained on."""
        old, new = self._keys
        trained = np.concatenate([keys[split] for keys in (old, new) for split in ("train", "validation")])
        from_new = ~np.isin(new["test"], trained) & (of_after | np.isin(new["test"], old["test"]))
        from_old = ~np.isin(old["test"], np.concatenate([trained, new["test"]])) & of_before
        only_old = self.before.rows.test.filter(pa.array(from_old)).to_pylist()
        truth, schema = self.kind.truth, self.after.rows.test.schema
        moved = [row | {truth: renamed(row[truth], self._renamed)} for row in only_old]
        return pa.concat_tables([self.after.rows.test.filter(pa.array(from_new)), pa.Table.from_pylist(moved, schema)])

    def compare(self, table: pa.Table) -> Comparison:
        sides, size = (self.before.answerer, self.after.answerer), {"rows": len(table), "metric": self.metric}
        if not len(table) or self.kind.is_plain:
            before, after = (side.score(table).score if len(table) else None for side in sides)
            return Comparison.model_validate({**size, "before": before, "after": after})
        was, now = (side.predicted(table) for side in sides)
        as_now = [renamed(answer, self._renamed) for answer in was]
        fixed, broken = list[ChangedAnswer](), list[ChangedAnswer]()
        for row, old, *answers in zip(table.to_pylist(), was, as_now, now, strict=True):
            pair = [row_score(row[self.kind.truth], answer, self.metric) for answer in answers]
            if pair[0] != pair[1]:
                (fixed if pair[1] > pair[0] else broken).append(ChangedAnswer(**row, before=old, after=answers[1]))
        before, after = (mean_score(table[self.kind.truth].to_pylist(), side, self.metric) for side in (as_now, now))
        conclusive = sign_test(len(fixed), len(broken)) < SIGNIFICANCE
        found = {"before": before, "after": after, "fixed": fixed, "broken": broken, "conclusive": conclusive}
        return Comparison.model_validate(size | found)

    def _renames(self) -> dict[str, str | None]:
        """A label that is gone was renamed, or merged into another, if most of its rows now have that other.

        Among several labels a row, all of its rows must have the other, and some only now. If not, it was dropped.
        """
        if not (gone := {*self.before.rows.labels} - {*self.after.rows.labels}):
            return {}

        def labelled(rows: TaskData, keys: dict[str, np.ndarray]) -> Iterator[tuple[int, list[str]]]:
            for split, table in rows.splits.items():
                truths = (one if self.kind.several else [one] for one in table[self.kind.truth].to_pylist())
                yield from zip(keys[split].tolist(), truths, strict=True)

        labels, rows = dict(labelled(self.after.rows, self._keys[1])), Counter[str]()
        have, gained = defaultdict[str, Counter[str]](Counter), defaultdict[str, Counter[str]](Counter)
        for key, had in labelled(self.before.rows, self._keys[0]):
            for label in gone.intersection(had):
                rows[label] += 1
                have[label].update(labels.get(key, ()))
                gained[label].update({*labels.get(key, ())} - {*had})
        names: dict[str, str | None] = dict.fromkeys(gone) if self.kind.several else {}
        for old in gone:
            for new, _ in gained[old].most_common(1):
                if have[old][new] == rows[old] if self.kind.several else 2 * have[old][new] > rows[old]:
                    names[old] = new
        return names


def sign_test(first: int, second: int) -> float:
    """How often as many tosses of a fair coin fall at least so unevenly."""
    count = first + second
    logs = (
        math.lgamma(count + 1) - math.lgamma(k + 1) - math.lgamma(count - k + 1) for k in range(min(first, second) + 1)
    )
    return min(1.0, 2 * sum(math.exp(log - count * math.log(2)) for log in logs))
