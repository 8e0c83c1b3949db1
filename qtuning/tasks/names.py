"""Task names, which go unquoted into paths, S3 keys, YAML and shell commands."""

import re

from qtuning.errors import InputError

_SAFE = re.compile(r"[A-Za-z0-9]([A-Za-z0-9._-]{0,62}[A-Za-z0-9])?")
_YAML_VALUE = re.compile(r"true|false|yes|no|on|off|null|[0-9._-]+(e-?[0-9]+)?|0x[0-9a-f_]+|0[ob][0-7_]+", re.I)
_WINDOWS_DEVICE = re.compile(r"(con|prn|aux|nul|com[0-9]|lpt[0-9])(\..*)?", re.I)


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
