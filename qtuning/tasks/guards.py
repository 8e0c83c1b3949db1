"""A spreadsheet runs a cell that starts like a formula, and shows one behind an apostrophe as text."""

import re

_FORMULA = r"([\t\r]|\s*[=+\-@])"


def guarded(cell: str) -> str:
    return f"'{cell}" if re.match(_FORMULA, cell) else cell


def escaped(cell: str) -> str:
    """Keeps an apostrophe that only looks like a guard from being taken for one."""
    return f"'{cell}" if unguarded(cell) != cell else cell


def unguarded(cell: str) -> str:
    """Undoes `guarded(escaped(cell))`."""
    return cell[1:] if re.match(f"'+{_FORMULA}", cell) else cell
