"""Runs two versions of a task on the same rows, none of which either trained on."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from qtuning.errors import DataError
from qtuning.inference.answerer import Answerer
from qtuning.metrics.scores import mean_score, row_score
from qtuning.records import Truth
from qtuning.results import ChangedAnswer, Comparison
from qtuning.tasks.data import TaskData
from qtuning.tasks.kinds import KINDS
from qtuning.tasks.labels import truths_of, with_labels_renamed
from qtuning.tasks.twins import fingerprints, twin_keys, without_twins

SIGNIFICANCE = 0.05
TEXT_BLOCKS = 40


@dataclass(frozen=True)
class Side:
    answerer: Answerer
    rows: TaskData


class VersionPair:
    """Two versions of a task. Where both have a text, the later label is the truth, since it may be a correction."""

    def __init__(self, before: Side, after: Side, metric: str, significance: float = SIGNIFICANCE) -> None:
        """A difference is conclusive if its two-sided p-value is below `significance`."""
        shapes = [" and ".join(side.rows.train.column_names) for side in (before, after)]
        if shapes[0] != shapes[1]:
            raise DataError(f"One version has {shapes[0]}, and the other {shapes[1]}.")
        self.before, self.after, self.metric, self.significance = before, after, metric, significance
        self.kind = KINDS[after.rows.kind]
        self._keys = [
            {name: fingerprints(table) for name, table in side.rows.splits.items()} for side in (before, after)
        ]
        self._renamed = self._renames() if self.kind.has_labels else {}

    def rows(self, *, of_before: bool, of_after: bool) -> pa.Table:
        """The unseen test rows of the earlier version, of the later one, or of both."""
        old, new = self._keys
        from_new = np.isin(new["test"], old["test"]) | of_after
        from_old = ~np.isin(old["test"], new["test"]) & of_before
        only_old = with_labels_renamed(self.before.rows.test.filter(pa.array(from_old)), self._renamed)
        return self.unseen(pa.concat_tables([self.after.rows.test.filter(pa.array(from_new)), only_old]))

    def unseen(self, table: pa.Table) -> pa.Table:
        """The rows that neither version trained on. Validation rows chose an update, so they count as trained on."""
        sides = (self.before.rows, self.after.rows)
        return without_twins(table, *(seen for rows in sides for seen in (rows.train, rows.validation)))

    def as_now(self, prediction: Truth) -> Truth:
        """The earlier version's prediction, with its labels under the names that the later version has for them."""
        renamed = self.kind.renamed(prediction, self._renamed)
        return prediction if renamed is None else renamed

    def compare(self, table: pa.Table) -> Comparison:
        """Scores both versions on the rows, and tests the difference. Twins count once in the sign test."""
        sides, size = (self.before.answerer, self.after.answerer), {"rows": len(table), "metric": self.metric}
        if not len(table):
            return Comparison.model_validate({**size, "before": None, "after": None})
        if self.kind.is_plain:
            return Comparison.model_validate(size | self._compare_texts(table))
        was, now = (side.predicted(table) for side in sides)
        as_now = [*map(self.as_now, was)]
        fixed, broken, tosses = list[ChangedAnswer](), list[ChangedAnswer](), dict[int, bool]()
        for key, row, old, *answers in zip(twin_keys(table).tolist(), table.to_pylist(), was, as_now, now, strict=True):
            pair = [row_score(row[self.kind.truth], answer, self.metric) for answer in answers]
            if pair[0] != pair[1]:
                changed = ChangedAnswer(**row, before=old, after=answers[1], kind=self.kind.name)
                (fixed if pair[1] > pair[0] else broken).append(changed)
                tosses[key] = pair[1] > pair[0]
        before, after = (mean_score(table[self.kind.truth].to_pylist(), side, self.metric) for side in (as_now, now))
        conclusive = self._is_conclusive([*tosses.values()])
        found = {"before": before, "after": after, "fixed": fixed, "broken": broken, "conclusive": conclusive}
        return Comparison.model_validate(size | found)

    def _compare_texts(self, table: pa.Table) -> dict[str, Any]:
        """Plain text has no right or wrong rows, so the sign test is on the scores of blocks of rows."""
        sides, size = (self.before.answerer, self.after.answerer), math.ceil(len(table) / TEXT_BLOCKS)
        blocks = [table.slice(start, size) for start in range(0, len(table), size)]
        scores = [[side.score(block).measured for side in sides] for block in blocks]
        before, after = (side.score(table).score for side in sides)
        conclusive = self._is_conclusive([b > a for a, b in scores if a != b])
        return {"before": before, "after": after, "conclusive": conclusive}

    def _is_conclusive(self, improved: list[bool]) -> bool:
        return sign_test(sum(improved), len(improved) - sum(improved)) < self.significance

    def _renames(self) -> dict[str, str | None]:
        """The new name of each label that the later version lacks, inferred from the labels that its rows have now.

        With one label a row, that is the label of most of its rows. With several, all of its rows must have the new
        label, and some must have gained it. A label with no such successor was dropped.
        """
        if not (gone := {*self.before.rows.labels} - {*self.after.rows.labels}):
            return {}

        def labelled(rows: TaskData, keys: dict[str, np.ndarray]) -> Iterator[tuple[int, list[str]]]:
            for split, table in rows.splits.items():
                truths = map(self.kind.labels_in, truths_of(table))
                yield from zip(keys[split].tolist(), truths, strict=True)

        labels, rows = dict(labelled(self.after.rows, self._keys[1])), Counter[str]()
        have, gained = defaultdict[str, Counter[str]](Counter), defaultdict[str, Counter[str]](Counter)
        for key, had in labelled(self.before.rows, self._keys[0]):
            for label in gone.intersection(had):
                rows[label] += 1
                have[label].update(labels.get(key, ()))
                gained[label].update({*labels.get(key, ())} - {*had})
        names: dict[str, str | None] = dict.fromkeys(gone) if self.kind.keeps_rows_of_dropped_labels else {}
        for old in gone:
            for new, _ in gained[old].most_common(1):
                if self.kind.is_renaming(rows[old], have[old][new]):
                    names[old] = new
        return names


def sign_test(first: int, second: int) -> float:
    """The two-sided p-value of a sign test with these counts of wins and losses."""
    count = first + second
    logs = (
        math.lgamma(count + 1) - math.lgamma(k + 1) - math.lgamma(count - k + 1) for k in range(min(first, second) + 1)
    )
    return min(1.0, 2 * sum(math.exp(log - count * math.log(2)) for log in logs))
