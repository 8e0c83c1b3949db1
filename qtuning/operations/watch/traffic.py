"""Adds recorded texts to a task's pool of unlabelled ones, where its NAME.toml asks for that."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from qtuning.operations.recording.journal import Row
from qtuning.operations.versions import Version
from qtuning.operations.watch.recorded import RecordedFile
from qtuning.tasks.options import INPUTS
from qtuning.tasks.reader import Sources
from qtuning.tasks.twins import twin_keys


class Traffic(RecordedFile):
    mark = "traffic:"

    @property
    def is_wanted(self) -> bool:
        return self.told.pool_batch is not None and super().is_wanted

    def additions(self, base: Version, new: Sequence[Row]) -> Sources | None:
        """The distinct texts that the task lacks, once there are enough for a batch. Their answers are not used."""
        columns = [column for column in INPUTS if column in base.rows.train.column_names]
        fitting = [row for row in new if [column for column in INPUTS if column in row] == columns]
        texts = pa.Table.from_pylist(fitting, pa.schema((column, pa.string()) for column in columns))
        keys, places = np.unique(twin_keys(texts), return_index=True)
        known = np.concatenate([twin_keys(table) for table in base.rows.tables.values()])
        batch = texts.take(np.sort(places[~np.isin(keys, known)]))
        return Sources(unlabelled=batch) if len(batch) >= (self.told.pool_batch or 1) else None
