"""Task names, which go unquoted into paths, S3 keys, YAML and shell commands."""

import re

from qtuning.errors import InputError

_SAFE = re.compile(r"[A-Za-z0-9]([A-Za-z0-9._-]{0,62}[A-Za-z0-9])?")
_YAML_VALUE = re.compile(r"true|false|yes|no|on|off|null|[0-9._-]+(e-?[0-9]+)?|0x[0-9a-f_]+|0[ob][0-7_]+", re.I)
_WINDOWS_DEVICE = re.compile(r"(con|prn|aux|nul|com[0-9]|lpt[0-9])(\..*)?", re.I)
_YEAR, _GAP = r"(?:19|20)\d\d", "[._ -]?"
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}"
_PART = rf"(?:[tqw]?\d\d?|{_MONTH})"
_DATE = re.compile(
    rf"(?:{_PART}{_GAP}){{0,2}}{_YEAR}(?:{_GAP}{_PART}){{0,8}}z?"  # With its year, and perhaps a time.
    rf"|\d\d?[._-]\d\d?[._-]\d\d|\d{{6}}|\d{{10}}|\d\d?{_GAP}{_MONTH}|{_MONTH}{_GAP}\d\d?"
)


def check_name(name: str) -> None:
    if not _SAFE.fullmatch(name) or ".." in name:
        raise InputError(
            f"{name[:80]!r} cannot name a task. Use 1 to 64 ASCII letters, digits, '_', '-' and single dots, "
            "with a letter or a digit at each end."
        )
    if _YAML_VALUE.fullmatch(name) or _WINDOWS_DEVICE.fullmatch(name):
        raise InputError(
            f"{name!r} cannot name a task: numbers, dates and the words that YAML or Windows reserves are not names. "
            f"Add a word, as in 'task-{name}'."
        )


def undated_names(name: str) -> set[str]:
    """The name in lower case without a date at its start or its end, as `tickets` for `Tickets_2026-12-29`.

    A name may be cut at several places, since it may itself end in a number.
    """
    name = name.casefold()
    cuts = [(name[:place], name[place:]) for place in range(1, len(name))]
    stems = [stem for stem, rest in cuts if _DATE.fullmatch(rest.lstrip("._- "))]
    stems += [stem for rest, stem in cuts if _DATE.fullmatch(rest.rstrip("._- "))]
    return set(stems)
