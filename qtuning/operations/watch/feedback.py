"""Decides which recorded corrections still apply to a task."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import datetime

import pyarrow as pa

from qtuning.errors import DataError
from qtuning.operations.recording.corrections import checked_correction
from qtuning.operations.recording.journal import Row, time_of
from qtuning.operations.versions import Version, arrivals_behind, load_rows, relabels_in
from qtuning.operations.watch.recorded import RecordedFile
from qtuning.store.schema import Arrival
from qtuning.store.store import Store
from qtuning.tasks.kinds import KINDS
from qtuning.tasks.labels import truths_of
from qtuning.tasks.reader import Sources
from qtuning.tasks.spelling import labels_in_use
from qtuning.tasks.twins import fingerprints


class Corrections(RecordedFile):
    mark = "feedback:"

    def additions(self, base: Version, new: Sequence[Row]) -> Sources | None:
        """The last correction of each text, unless a file has given that text a truth since."""
        history = [*arrivals_behind(self.store, self.head, base.learned), *base.since]
        schema, fitting = base.rows.train.schema, [*_fitting(base, history, new)]
        latest = dict(zip(fingerprints(pa.Table.from_pylist(fitting, schema)).tolist(), fitting, strict=True))
        fixed = _fixed_since(self.store, history, time_of(new[0]))
        kept = [row for key, row in latest.items() if key not in fixed or fixed[key] < time_of(row)]
        left_out = {
            "no longer fit the task's labels or columns": len(new) - len(fitting),
            "are older than another change to the same text": len(latest) - len(kept),
        }
        self.warnings += [f"Corrections that {why} were left out: {n:,}." for why, n in left_out.items() if n]
        return Sources(pa.Table.from_pylist(kept, schema)) if kept else None


def _fitting(base: Version, history: Sequence[Arrival], rows: Sequence[Row]) -> Iterator[Row]:
    """The corrections in today's names of the labels, without those that would bring a label back.

    A relabel applies if it came after the correction, or if the server still had a label that the task has lost.
    """
    kind, paired = KINDS[base.rows.kind], "text_pair" in base.rows.train.column_names
    known, relabels = labels_in_use(base.rows), relabels_in([*history])
    times = [arrival.time for arrival in history if arrival.relabel]
    for row in rows:
        with suppress(DataError):
            checked = checked_correction(row, kind, paired)
            truth, earlier = checked[kind.truth], len(relabels) - sum(time > time_of(row) for time in times)
            for place, relabel in enumerate(relabels):
                if truth is not None and (place >= earlier or relabel.old not in known):
                    truth = kind.renamed(truth, {relabel.old: relabel.new})
            if truth is not None and known.keys() >= {*kind.labels_in(truth)}:
                yield {**checked, kind.truth: truth, "time": row["time"]}


def _fixed_since(store: Store, history: Sequence[Arrival], moment: datetime) -> dict[int, datetime]:
    """By the fingerprint of a text, when a file last gave it a truth, among the files that came after `moment`.

    A whole file counts only for the rows in which it differs from the whole file before it.
    """
    fixed: dict[int, datetime] = {}
    last_file = None
    for arrival in history:
        if arrival.time > moment and not Corrections.time_in(arrival):
            repeated = _truths(store, last_file) if last_file and not arrival.is_edit else set[tuple[int, str]]()
            fixed |= {key: arrival.time for key, _ in _truths(store, arrival) - repeated}
        last_file = last_file if arrival.is_edit else arrival
    return fixed


def _truths(store: Store, arrival: Arrival) -> set[tuple[int, str]]:
    """The fingerprint and the truth of each of the arrival's rows."""
    tables = load_rows(store.objects, arrival.data).splits.values() if arrival.data else ()
    pairs = (zip(fingerprints(table).tolist(), map(str, truths_of(table)), strict=True) for table in tables)
    return {pair for own in pairs for pair in own}
