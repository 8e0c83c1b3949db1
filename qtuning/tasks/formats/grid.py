"""Turns the rows of cells of a CSV or Excel file into a table: finds the header, and names the columns."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence

import pyarrow as pa

from qtuning.errors import DataError
from qtuning.tasks.columns import roles_named
from qtuning.tasks.options import ReadOptions
from qtuning.tasks.sheet import Fault, Row, Sheet

TITLE_ROWS = 50
"""The header is looked for in this many rows."""
MAX_NARROW_TITLE = 2
"""Over a table of one column, more rows than this are taken for texts and not for a title."""

Cells = tuple[int, list[str] | Fault]


def find_header(head: Sequence[Sequence[str]], options: ReadOptions) -> int | None:
    """The index of the header row, or None if no row has a known column name.

    A value such as "question" can look like a name. So a row that names only a text column counts only if it is the
    first, or stands under an empty row or a narrower title. A later row that also names a label column replaces it
    only if it stands right below it, or under an empty row.
    """
    filled = [_filled(row) for row in head]
    first = next((index for index, count in enumerate(filled) if count), 0)
    best, best_score = None, 0
    for index, row in enumerate(head):
        score = roles_named(row, options)
        if score <= best_score:
            continue
        if best is None:
            opens = score == 2 or index == first or max(filled[:index]) < filled[index] or not filled[index - 1]
        else:
            opens = index == best + 1 or not filled[index - 1]
        if opens:
            best, best_score = index, score
    return best


def likely_header(head: Sequence[Sequence[str]]) -> int:
    """Guesses the header of a table with no known column name.

    It is the first row of several cells, if most rows under it have several too.
    Otherwise the table has one column, and no title.
    """
    widths = [min(_filled(row), 2) for row in head]
    wide = widths.index(max(widths))
    is_table = 2 in widths and widths[wide + 1 :].count(2) >= max(1, widths[wide + 1 :].count(1))
    return wide if is_table else next((index for index, width in enumerate(widths) if width), 0)


def grid_sheet(
    name: str, header: Sequence[str], cells: Callable[[], Iterator[Cells]], unit: str, notes: tuple[str, ...]
) -> Sheet:
    """Makes a sheet from a header, and from `cells`, which yields the rows under it."""
    columns = _column_names(header)
    named = max((index + 1 for index, cell in enumerate(header) if cell.strip()), default=0)
    padding = [""] * len(columns)
    too_wide = Fault(
        f"it has more fields than the header's {len(columns)}",
        "Name every column, and put quotes around a text that holds the separator",
    )

    def rows() -> Iterator[Row]:
        for number, row in cells():
            if isinstance(row, Fault):
                yield number, row
            elif len(row) > len(columns) and _filled(row[named:]):
                yield number, too_wide
            elif not row or (len(row) == 1 and row[0].isspace()):
                yield number, {}
            else:
                yield number, dict(zip(columns, row + padding, strict=False))

    schema = pa.schema((column, pa.string()) for column in columns)
    return Sheet(name, columns, rows, unit, schema, notes=notes, from_cells=True)


def numbered_header(width: int, options: ReadOptions) -> list[str]:
    """Names the columns of a table without a header by their numbers. A single column is called `text`."""
    return ["text"] if width == 1 and not options.text else [str(place) for place in range(1, width + 1)]


def title_note(name: str, head: Sequence[Sequence[str]], header: int, unit: str) -> tuple[str, ...]:
    """A note on the lines above the header. It refuses the file if they look like rows of the table."""
    if not any(map(_filled, head[:header])):
        return ()
    in_one_column = _filled(head[header]) == 1 and sum(_filled(row) > 0 for row in head[:header]) > MAX_NARROW_TITLE
    if in_one_column or continues(head[:header], head[header + 1 :]):
        raise DataError(
            f"{name}: {unit} {header + 1} looks like the header, but rows of the table stand above it. "
            "Move the header to the top, or pass --no-header if there is none."
        )
    return (
        f"{name}: the header is on {unit} {header + 1}, and what stands above it was left out. "
        "If it has no header, pass --no-header.",
    )


def continues(rows: Sequence[Sequence[str]], table: Sequence[Sequence[str]]) -> bool:
    """Whether rows look like more of a table: as wide, with new values in one column and its labels in another."""
    widths = Counter(filled for row in table if (filled := _filled(row)) > 1)
    width = max(widths, key=widths.__getitem__, default=None)
    ours, theirs = ([row for row in side if _filled(row) == width] for side in (rows, table))
    if not ours or 2 * len(ours) < sum(1 for row in rows if _filled(row)):
        return False
    pairs = list(zip(zip(*ours, strict=False), zip(*theirs, strict=False), strict=False))
    shares = [sum(bool(cell.strip()) and cell in known for cell in cells) / len(cells) for cells, known in pairs]
    # A list of the labels with their meanings names each once. Rows repeat them.
    repeats = [len(set(cells)) < len(cells) or len(cells) < 2 for cells, _ in pairs]
    return min(shares) < 0.5 and any(share >= 0.5 and repeat for share, repeat in zip(shares, repeats, strict=True))


def _column_names(header: Sequence[str]) -> list[str]:
    """Gives each column a unique name, by adding its number to a name that is empty or already taken."""
    names: dict[str, None] = {}
    for place, cell in enumerate(header, 1):
        name = cell.strip()
        names[f"{name} (column {place})".strip() if not name or name in names else name] = None
    return list(names)


def _filled(row: Sequence[str]) -> int:
    return sum(1 for cell in row if cell.strip())
