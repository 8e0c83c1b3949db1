"""The layouts in which tools write their rows. Each has a function that turns such a sheet into plain columns."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from qtuning.tasks.layouts.argilla import read_argilla
from qtuning.tasks.layouts.chat import read_chat
from qtuning.tasks.layouts.empty_targets import with_empty_targets
from qtuning.tasks.layouts.entities import with_entities
from qtuning.tasks.layouts.indicators import read_indicators
from qtuning.tasks.layouts.label_lists import with_label_lists
from qtuning.tasks.layouts.label_studio import read_label_studio
from qtuning.tasks.layouts.prodigy import read_prodigy
from qtuning.tasks.layouts.repeated_columns import read_repeated_columns
from qtuning.tasks.layouts.survey import without_survey_headers
from qtuning.tasks.options import ReadOptions
from qtuning.tasks.sheet import Sheet, Source
from qtuning.tasks.sources.locations import open_source

LAYOUTS: tuple[Callable[[Sheet, ReadOptions], Sheet | None], ...] = (
    read_label_studio,
    read_prodigy,
    read_argilla,
    read_chat,
    read_repeated_columns,
    read_indicators,
)
"""Each function returns None for a sheet that is not in its layout."""


@contextmanager
def open_labelled(source: Any, options: ReadOptions) -> Iterator[Source]:
    """Opens rows to learn from or to score on, with their layout turned into plain columns."""

    def plain(sheet: Sheet) -> Sheet:
        sheet = without_survey_headers(sheet)
        sheet = next(filter(None, (layout(sheet, options) for layout in LAYOUTS)), sheet)
        return with_empty_targets(with_entities(sheet, options), options)

    with open_source(source, options) as opened:
        splits = {split: list(map(plain, sheets)) for split, sheets in opened.splits.items()}
        yield with_label_lists(replace(opened, splits=splits), options)
