"""The top-level folders of a store, which are the same in a folder and on S3."""

FOLDERS = ("log", "inbox", "files", "dvc", "drafts", "seen", "tmp")
DVC_REMOTE = "dvc/"
"""Holds a copy of each object that the DVC view names, under the object's own key. `verify` can rebuild it."""


def with_dvc_copy(key: str) -> list[str]:
    """The key, and for an object also the key of its copy in the DVC remote."""
    return [key, DVC_REMOTE + key] if key.startswith("files/") else [key]
