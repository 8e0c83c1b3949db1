"""How large task data may be. The table in docs/data.md repeats these numbers."""

from qtuning.errors import DataError

FILE_BYTES = 2 * 1024**3
"""The largest size of one file, packed or unpacked."""
JSON_DOCUMENT_BYTES = 256 * 1024**2
"""The largest size of YAML, and of JSON other than JSON Lines, since these are held in memory whole."""
LINE_CHARACTERS = 16_000_000
FIELD_CHARACTERS = 1_000_000
LABEL_CHARACTERS = 1_000
NESTING = 64
LABELS = 10_000
ARCHIVE_FILES = 200_000


def check_size(name: str, size: int, *, unpacked: bool = False) -> None:
    if size > FILE_BYTES:
        raise DataError(
            f"{name} {'unpacks to' if unpacked else 'is'} more than the limit of {FILE_BYTES / 1024**3:g} GiB. "
            "Take a sample of its rows, or drop the columns that you do not need."
        )


def check_document(name: str, size: int) -> None:
    if size > JSON_DOCUMENT_BYTES:
        raise DataError(
            f"{name} is one document of more than {JSON_DOCUMENT_BYTES // 1024**2} MiB, which is the limit. "
            "Save it as JSON Lines."
        )
