"""Several columns of one name, each with one of a row's labels, as Jira exports them."""

import re
from typing import Any

from qtuning.tasks.columns import PLURAL_LABELS, fold, options_for
from qtuning.tasks.options import ReadOptions
from qtuning.tasks.sheet import Sheet, is_blank

_COPY = r"( \(column \d+\)|\.\d+)"
"""What our reader, or pandas, puts after a name that an earlier column has."""


def read_repeated_columns(sheet: Sheet, options: ReadOptions) -> Sheet | None:
    """Two columns called `label` may be two opinions, so only a plural name, or one that --label gives, is joined."""
    chosen = options_for(sheet.columns, options).label
    names = PLURAL_LABELS | {"labels"} if chosen is None else {fold(chosen)}
    copies = {
        first: found
        for first in sheet.columns
        if fold(first) in names
        and (found := [name for name in sheet.columns if re.fullmatch(re.escape(first) + _COPY, name)])
    }
    if not copies:
        return None
    dropped = {name for found in copies.values() for name in found}

    def convert(row: dict[str, Any]) -> dict[str, Any]:
        joined = {
            first: [row[name] for name in (first, *found) if not is_blank(row.get(name))]
            or ("" if sheet.from_cells else [])
            for first, found in copies.items()
        }
        kept = {name: value for name, value in row.items() if name not in dropped}
        return {} if all(map(is_blank, row.values())) else kept | joined

    return sheet.converted(convert, columns=[name for name in sheet.columns if name not in dropped])
