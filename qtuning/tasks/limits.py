"""How large task data may be. The table in docs/data.md repeats these numbers."""

from qtuning.errors import DataError

FILE_BYTES = 2 * 1024**3
"""One file, packed or unpacked."""
JSON_DOCUMENT_BYTES = 256 * 1024**2
"""JSON other than JSON Lines, which is held in memory whole."""
LINE_CHARACTERS = 16_000_000
FIELD_CHARACTERS = 1_000_000
LABEL_CHARACTERS = 1_000
NESTING = 64
LABELS = 10_000


def check_size(name: str, size: int, *, unpacked: bool = False) -> None:
    if size > FILE_BYTES:
        raise DataError(
            f"{name} {'unpacks to' if unpacked else 'is'} more than the limit of {FILE_BYTES / 1024**3:g} GiB. "
            "Take a sample of its rows, or drop the columns that you do not need."
        )
