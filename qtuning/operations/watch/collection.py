"""Adds what is new in a watched source. What cannot be read arrives with its reason, and is held in its turn."""

import hashlib
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from time import sleep

from qtuning.errors import DataError, InputError, ModelError, TrainingError
from qtuning.operations.inbox import submit
from qtuning.operations.ingest.attempts import Marks, attempt
from qtuning.operations.watch.drops import Drop, as_text, find_drops
from qtuning.operations.watch.seen import SeenRecords, Sighting
from qtuning.operations.watch.source import ChangedError, Source, SourceError
from qtuning.store.encoding import canonical, sha256
from qtuning.store.schema import Origin
from qtuning.tasks import limits
from qtuning.tasks.names import check_name
from qtuning.tasks.options import DEFAULT_OPTIONS
from qtuning.workspace.workspace import Workspace

SETTLE_SECONDS = 10.0


@dataclass
class Collected:
    added: list[str] = field(default_factory=list)
    unsettled: list[str] = field(default_factory=list)
    """Tasks that are still being copied."""
    warnings: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    """Why the source did not give a file. The next tick asks for it again."""


class Collection:
    """One look at a source."""

    def __init__(self, workspace: Workspace, source: Source, marks: Marks, settle: float = SETTLE_SECONDS) -> None:
        self.workspace = workspace
        self.source = source
        self.marks = marks
        self.settle = settle
        self.collected = Collected()

    def collect(self) -> Collected:
        records = SeenRecords(self.workspace.store, self.source.location)
        revision = self.source.revision()
        if revision and revision == records.last.revision:
            return self.collected
        seen = dict(records.last.tasks)
        drops = find_drops(self.source.files())
        new = [drop for drop in drops if drop.task not in seen or seen[drop.task].fingerprint != drop.fingerprint]
        for drop in self._settled(new) if new and not revision else new:
            try:
                content = self._take(drop, seen[drop.task].content if drop.task in seen else None)
                seen[drop.task] = Sighting(fingerprint=drop.fingerprint, content=content)
            except ChangedError:
                self.collected.unsettled.append(drop.task)
            except SourceError as error:
                self.collected.problems.append(str(error))
        records.save(None if self.collected.problems else revision, seen)
        return self.collected

    def _settled(self, drops: list[Drop]) -> list[Drop]:
        """Looks twice, since the source's clock may not be ours and a copy may keep the old file's times."""
        sleep(self.settle)
        written = self.source.being_written([file for drop in drops for file in drop.files])
        now = set(find_drops(self.source.files()))
        settled = [drop for drop in drops if drop in now and written.isdisjoint(drop.files)]
        self.collected.unsettled += [drop.task for drop in drops if drop not in settled]
        return settled

    def _take(self, drop: Drop, known: str | None) -> str:
        """Returns the hash of the content, or the fingerprint of a drop that was refused unread."""
        work, content = f"read-{drop.fingerprint[:16]}", drop.fingerprint
        origin = Origin(
            location=as_text(f"{self.source.location}/{drop.entries[0]}"),
            revision=self.source.revision(),
            fingerprint=drop.fingerprint,
        )
        with tempfile.TemporaryDirectory(prefix="qtuning-") as scratch:
            try:
                with attempt(self.marks, work):
                    self._check(drop)
                    content = self._copy(drop, Path(scratch))
                    if content != known:
                        self._add(drop.task, Path(scratch, drop.entries[0]), origin)
            except (InputError, TrainingError) as error:
                self._refuse(drop.task, as_text(str(error).replace(scratch, self.source.location)), content, origin)
        self.marks.clear(work)
        return content

    def _check(self, drop: Drop) -> None:
        check_name(drop.task)
        if drop.entries[1:]:
            raise DataError(f"{' and '.join(drop.entries)} in {self.source.location} name the same task. Keep one.")
        for file in drop.files:
            limits.check_size(f"{self.source.location}/{file.path}", file.size)

    def _copy(self, drop: Drop, folder: Path) -> str:
        """The task is read from a copy, so a write that starts meanwhile cannot give it half of each version."""
        hashes = {}
        for file in drop.files:
            target = folder / file.path
            try:
                target.parent.mkdir(parents=True, exist_ok=True)
                target.touch()
            except OSError as error:  # A bucket allows names that a disk does not.
                raise SourceError(f"{self.source.location}/{file.path} cannot be copied: {error.strerror}.") from error
            self.source.fetch(file, target)
            with target.open("rb") as copy:
                hashes[file.path] = hashlib.file_digest(copy, "sha256").hexdigest()
        return sha256(canonical(hashes))

    def _add(self, task: str, path: Path, origin: Origin) -> None:
        from qtuning.models.pins import model_file
        from qtuning.operations.curate.arrival import add

        try:
            model_file(self.workspace.head().state.model, "tokenizer.json")
        except ModelError as error:  # Not this arrival's fault.
            raise SourceError(f"{task} cannot be checked. {error}") from error
        added = add(self.workspace, task, path, DEFAULT_OPTIONS, {}, origin=origin, revive=False)
        if added.queued:
            self.collected.added.append(task)
            scratch = str(path.parent)
            self.collected.warnings += [f"{task}: {w.replace(scratch, self.source.location)}" for w in added.warnings]

    def _refuse(self, task: str, reason: str, content: str, origin: Origin) -> None:
        _, is_new = submit(
            self.workspace,
            task,
            is_repeat=lambda _, latest: latest.digest == content,
            digest=content,
            origin=origin,
            error=reason,
        )
        if is_new:
            self.collected.added.append(task)
