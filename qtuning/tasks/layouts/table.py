"""The layouts in which tools write their rows. Each turns a sheet of its own sort into plain columns."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from qtuning.tasks.layouts.chat import read_chat
from qtuning.tasks.layouts.indicators import read_indicators
from qtuning.tasks.layouts.label_lists import with_label_lists
from qtuning.tasks.layouts.label_studio import read_label_studio
from qtuning.tasks.layouts.prodigy import read_prodigy
from qtuning.tasks.options import ReadOptions
from qtuning.tasks.sheet import Sheet, Source
from qtuning.tasks.sources.locations import open_source

LAYOUTS: tuple[Callable[[Sheet, ReadOptions], Sheet | None], ...] = (
    read_label_studio,
    read_prodigy,
    read_chat,
    read_indicators,
)
"""Each gives None for a sheet that is not in its layout."""


@contextmanager
def open_labelled(source: Any, options: ReadOptions) -> Iterator[Source]:
    """For rows to learn from or to score on. Rows to answer keep their own columns and places."""

    def plain(sheet: Sheet) -> Sheet:
        return next(filter(None, (layout(sheet, options) for layout in LAYOUTS)), sheet)

    with open_source(source, options) as opened:
        splits = {split: list(map(plain, sheets)) for split, sheets in opened.splits.items()}
        yield with_label_lists(replace(opened, splits=splits), options)
