"""Format 1 of an export. docs/serving.md describes it; a released field never changes its meaning."""

from qtuning.records import ModelPin, Record
from qtuning.settings import Settings

FORMAT = 1
MANIFEST = "qtuning.json"
SNAPSHOT = "snapshot.safetensors"


class Manifest(Record):
    format: int = FORMAT
    task: str
    revision: int
    revision_hash: str
    model: ModelPin
    settings: Settings
    snapshot: str
    """The SHA-256 of the snapshot's file. The stream's log vouches for the same one."""
