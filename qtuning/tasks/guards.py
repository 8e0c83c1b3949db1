"""Guards against formula injection: an apostrophe before a cell makes a spreadsheet show it and not run it."""

import re

_FORMULA = r"([\t\r]|\s*[=+\-@])"


def guarded(cell: str) -> str:
    return f"'{cell}" if re.match(_FORMULA, cell) else cell


def escaped(cell: str) -> str:
    """Doubles a leading apostrophe that is part of the text, so that `unguarded` does not remove it."""
    return f"'{cell}" if unguarded(cell) != cell else cell


def unguarded(cell: str) -> str:
    """Undoes `guarded(escaped(cell))`."""
    return cell[1:] if re.match(f"'+{_FORMULA}", cell) else cell
