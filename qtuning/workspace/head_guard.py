"""Detects a log that was cut short or rewritten, by remembering the latest revision that a workspace has seen."""

from contextlib import suppress
from pathlib import Path

from qtuning.errors import DamagedStoreError
from qtuning.store.local import read_note, write_note
from qtuning.store.revision import Revision
from qtuning.store.schema import Entry
from qtuning.store.store import Store


class HeadGuard:
    def __init__(self, store: Store, note: Path) -> None:
        self.store = store
        self.note = note

    def head(self) -> Revision:
        """The latest revision. It is an error if the log no longer holds the latest one that this workspace saw."""
        number, seen_hash = self.seen() or (-1, None)
        if seen_hash:
            entry = self.store.log.find(number)
            if entry is None or entry.hash != seen_hash:
                raise DamagedStoreError(
                    f"The log in {self.store.url} was {'rewritten' if entry else 'cut short'}: this workspace saw "
                    f"revision {number} with hash {seen_hash[:12]}. Run `qtuning verify`."
                )
        entry = self.store.last_entry(number)
        if entry.number > number:
            self.remember(entry)
        return Revision(self.store.objects, entry, self.store.note_erasures(entry))

    def seen(self) -> tuple[int, str] | None:
        note = read_note(self.note)
        return (note["revision"], note["hash"]) if note else None

    def remember(self, entry: Entry) -> None:
        # A workspace that cannot be written to can still read its stream.
        with suppress(OSError):
            write_note(self.note, {"revision": entry.number, "hash": entry.hash})
