"""Adds what is new in a watched source. A file that cannot be read becomes an arrival that is held with the reason."""

import hashlib
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from time import sleep

from qtuning.errors import DataError, InputError, ModelError, TrainingError
from qtuning.operations.inbox import submit
from qtuning.operations.ingest.attempts import Marks, attempt
from qtuning.operations.recording.folder import FEEDBACK, TRAFFIC, Recording, remember
from qtuning.operations.recording.journal import Journal
from qtuning.operations.watch.drops import Drop, as_text, find_drops, instructions_in
from qtuning.operations.watch.instructions import Instructions, read_instructions
from qtuning.operations.watch.seen import SeenRecords, Sighting, file_key
from qtuning.operations.watch.source import ChangedError, File, Source, SourceError
from qtuning.scratch import scratch_folder
from qtuning.store.encoding import canonical, sha256
from qtuning.store.schema import Origin
from qtuning.tasks import limits
from qtuning.tasks.names import check_name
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
    """Lists a source once, and adds each file that is new since the last time."""

    def __init__(self, workspace: Workspace, source: Source, marks: Marks, settle: float = SETTLE_SECONDS) -> None:
        self.workspace = workspace
        self.source = source
        self.marks = marks
        self.settle = settle
        self.collected = Collected()
        self.records = SeenRecords(workspace.store, source.location)
        self.seen = dict(self.records.last.tasks)

    def collect(self) -> Collected:
        revision = self.source.revision()
        if revision and revision == self.records.last.revision:
            return self.collected
        last_arrival = self.workspace.store.inbox.last(self.workspace.head().state.cursor)
        files = self.source.files()
        new = [drop for drop in find_drops(files) if self._is_new(drop.task, drop)]
        for drop in self._settled(new) if new and not revision else new:
            try:
                self._take_all(drop)
            except ChangedError:
                self.collected.unsettled.append(drop.task)
            except SourceError as error:
                self.collected.problems.append(str(error))
        self._take_recorded(files)
        self.records.save(None if self.collected.problems else revision, self.seen, last_arrival)
        return self.collected

    def _take_recorded(self, files: Sequence[File]) -> None:
        """Appends what servers have recorded. They append whole lines, so those files need no time to settle."""
        if recording := Recording.at(self.source.location):
            remember(self.workspace, recording)
        instructions = instructions_in(files)
        for file in sorted(files, key=lambda file: file.path):
            if match := re.fullmatch(rf"({FEEDBACK}|{TRAFFIC})/([A-Za-z0-9][\w.-]*)\.jsonl", file.path):
                drop, is_feedback = Drop(match[2], (file,), instructions.get(match[2])), match[1] == FEEDBACK
                try:
                    if (is_feedback or drop.instructions) and self._is_new(file_key(file.path), drop):
                        self._take_journal(drop, is_feedback)
                except ChangedError:
                    self.collected.unsettled.append(drop.task)
                except (SourceError, InputError) as error:
                    self.collected.problems.append(f"The {match[1][1:]} of {drop.task} waits. {error}")

    def _take_journal(self, drop: Drop, is_feedback: bool) -> None:
        from qtuning.operations.watch.feedback import Corrections
        from qtuning.operations.watch.traffic import Traffic

        (file,) = drop.files
        with scratch_folder() as scratch:
            location, told = f"{self.source.location}/{file.path}", self._instructions(drop, scratch)
            recorded = (Corrections if is_feedback else Traffic)(self.workspace, drop.task, location, told)
            if not recorded.is_wanted:
                return
            with suppress(ChangedError):  # A file that has grown meanwhile is whole as far as it was copied.
                self._copy([file], scratch)
            rows = [*Journal(scratch / file.path).rows()]
        if is_added := recorded.append(rows):
            self.collected.added.append(drop.task)
        self.collected.warnings += [f"{drop.task}: {warning}" for warning in recorded.warnings]
        if is_added or is_feedback:  # Traffic changes all the time, and noting that would be a write at every tick.
            self.seen[file_key(file.path)] = Sighting(fingerprint=drop.fingerprint, content=drop.fingerprint)

    def _instructions(self, drop: Drop, scratch: Path) -> Instructions:
        if drop.instructions is None:
            return Instructions()
        self._copy([drop.instructions], scratch)
        try:
            return read_instructions(scratch / drop.instructions.path)
        except DataError as error:
            raise DataError(str(error).replace(str(scratch), self.source.location)) from error

    def _is_new(self, key: str, drop: Drop) -> bool:
        return key not in self.seen or self.seen[key].fingerprint != drop.fingerprint

    def _settled(self, drops: list[Drop]) -> list[Drop]:
        """The drops that are unchanged after a pause. File times cannot tell: clocks differ, and copies keep them."""
        sleep(self.settle)
        written = self.source.being_written([file for drop in drops for file in drop.all_files])
        now = set(find_drops(self.source.files()))
        settled = [drop for drop in drops if drop in now and written.isdisjoint(drop.all_files)]
        self.collected.unsettled += [drop.task for drop in drops if drop not in settled]
        return settled

    def _take_all(self, drop: Drop) -> None:
        if not self._appends(drop):
            self._take(drop.task, drop)
            return
        for part in drop.parts():
            if self._is_new(key := file_key(as_text(part.entries[0])), part):
                self._take(key, part)
        self.seen[drop.task] = Sighting(fingerprint=drop.fingerprint, content=drop.fingerprint)

    def _appends(self, drop: Drop) -> bool:
        """Whether the drop's instructions say `append`. If they cannot be read, `_take` holds the task later."""
        with scratch_folder() as scratch, suppress(DataError):
            return self._instructions(drop, scratch).append
        return False

    def _take(self, key: str, drop: Drop) -> None:
        """Adds a drop unless its content is known, and notes it as seen under `key`.

        The content is a hash of the files, or the fingerprint of a drop that was refused unread. A change to the
        instructions counts as new content, except for a file that has been appended already.
        """
        work, content = f"read-{drop.fingerprint[:16]}", drop.fingerprint
        known = self.seen[key].content if key in self.seen else None
        origin = Origin(
            location=as_text(f"{self.source.location}/{drop.entries[0]}"),
            revision=self.source.revision(),
            fingerprint=drop.fingerprint,
        )
        with scratch_folder() as scratch:
            try:
                with attempt(self.marks, work):
                    self._check(drop)
                    hashes = self._copy(drop.all_files, scratch)
                    content = sha256(canonical(hashes))
                    rows = sha256(canonical([hashes[file.path] for file in drop.files])) if drop.part else content
                    if known not in (content, rows):
                        self._add(drop, scratch, origin)
                    content = content if known == content else rows
            except (InputError, TrainingError) as error:
                self._refuse(drop, as_text(str(error).replace(str(scratch), self.source.location)), content, origin)
        self.marks.clear(work)
        self.seen[key] = Sighting(fingerprint=drop.fingerprint, content=content)

    def _check(self, drop: Drop) -> None:
        check_name(drop.task)
        if drop.entries[1:]:
            raise DataError(f"{' and '.join(drop.entries)} in {self.source.location} name the same task. Keep one.")

    def _copy(self, files: Sequence[File], folder: Path) -> dict[str, str]:
        """Copies the files and returns their hashes. Reading a copy keeps a later write from mixing two versions."""
        hashes = {}
        for file in files:
            limits.check_size(f"{self.source.location}/{file.path}", file.size)
            target = folder / file.path
            try:
                target.parent.mkdir(parents=True, exist_ok=True)
                target.touch()
            except OSError as error:  # A bucket allows names that a disk does not.
                raise SourceError(f"{self.source.location}/{file.path} cannot be copied: {error.strerror}.") from error
            self.source.fetch(file, target)
            with target.open("rb") as copy:
                hashes[file.path] = hashlib.file_digest(copy, "sha256").hexdigest()
        return hashes

    def _add(self, drop: Drop, scratch: Path, origin: Origin) -> None:
        from qtuning.models.pins import model_file
        from qtuning.operations.curate import arrival
        from qtuning.operations.curate.submission import Dropped, Request

        try:
            model_file(self.workspace.head().state.model, "tokenizer.json")
        except ModelError as error:  # Not this arrival's fault.
            raise SourceError(f"{drop.task} cannot be checked. {error}") from error
        told = read_instructions(scratch / drop.instructions.path) if drop.instructions else Instructions()
        if told.append != bool(drop.part):
            raise ChangedError(f"The instructions for {drop.task} changed while they were read.")
        request = Request(told.changes, dropped=Dropped(origin, self.records.last.arrival))
        take = arrival.append if told.append else arrival.add
        added = take(self.workspace, drop.task, scratch / drop.entries[0], told.options, request)
        if added.queued:
            self.collected.added.append(drop.task)
            shown = (warning.replace(str(scratch), self.source.location) for warning in added.warnings)
            self.collected.warnings += [f"{drop.task}: {warning}" for warning in shown]

    def _refuse(self, drop: Drop, reason: str, content: str, origin: Origin) -> None:
        _, is_new = submit(
            self.workspace,
            drop.task,
            is_repeat=lambda _, latest: latest.digest == content,
            digest=content,
            origin=origin,
            error=reason,
            append=bool(drop.part),
        )
        if is_new:
            self.collected.added.append(drop.task)
