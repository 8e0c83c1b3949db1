"""Reads the whole store, past every cache, and names what is damaged."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from itertools import chain
from typing import Any

from qtuning.errors import DamagedStoreError, NotFoundError, StoreError
from qtuning.operations.memory_keys import Keys, keys_in, keys_of_erased_rows
from qtuning.results import Damage, Verification
from qtuning.store.encoding import parse
from qtuning.store.objects import OBJECTS, Ref
from qtuning.store.schema import Learned, State, Step
from qtuning.store.series import N, Series, sealed_fields
from qtuning.workspace.workspace import Workspace

HINTS = ("drafts/", "seen/")
"""The store's folders of files that only save work. Each file has its own hash, and the log names none of them."""
STILL_THERE = "was erased and should be gone. Run the `qtuning erase` again to delete it"
OLD_ERASURE = (
    "An earlier release erased rows and left their mean embeddings in {count:,} stored memories. "
    "Run `qtuning erase`, with no task and no text, to take them out."
)


class Inspection:
    """Checks the log, the inbox and every object of a store once, and keeps what it found."""

    def __init__(self, workspace: Workspace, expect: str | None = None) -> None:
        self.store = workspace.store
        self.problems: dict[str, str] = {}
        self.refs: dict[str, Ref] = {}
        self.dependants: defaultdict[str, set[str]] = defaultdict(set)
        self.steps: dict[Ref, Step] = {}
        self.reasons: set[Ref] = set()
        """The chunks of the ledgers that say why an arrival is held."""
        self._last_arrival = 0
        self._keys: dict[Ref, Keys] = {}
        self.knows_erasures = False
        """Whether the head's list of erasures could be read. Without it, an erased file looks like a lost one."""
        listed = self.store.log.listed()
        with suppress(DamagedStoreError, NotFoundError):
            if listed:
                self.store.note_erasures(self.store.log.get(max(listed)))
                self.knows_erasures = True
        self.erased = self.store.objects.erased
        seen = workspace.guard.seen()
        self.entries = self._read(self.store.log, 0, max([seen[0] if seen else 0, *listed]))
        if seen and seen[0] in self.entries and self.entries[seen[0]].hash != seen[1]:
            self.problems[self.store.log.key(seen[0])] = f"was rewritten: this workspace saw the hash {seen[1]}"
        if expect and not any(entry.hash.startswith(expect.lower()) for entry in self.entries.values()):
            self.problems["log"] = f"holds no revision with the hash {expect}: it was cut short or rewritten"
        self._learned_from: dict[int, Step] = {}
        for entry in self.entries.values():
            self._visit(entry.state, (), self._state)
        self.arrivals = self._read(self.store.inbox, 1, max([self._last_arrival, *self.store.inbox.listed()]))
        self._inbox()
        self.orphans = self._unreferenced()
        self.left_over = [key for key in self.erased if not self._is_gone(key)]
        self.problems |= dict.fromkeys(self.left_over, STILL_THERE)
        for key in (key for folder in HINTS for key in self.store.backend.keys(folder)):
            if not is_sealed(self.store.backend.read(key) or b"", key):
                self.problems[key] = "does not match its hash (it only saves work, and may be deleted)"

    def result(self) -> Verification:
        head = self.entries[max(self.entries)] if self.entries else None
        memories = [] if self.problems else self.keys_of_erased_rows(())[1]
        return Verification(
            ok=not self.problems,
            revision=head.number if head else -1,
            hash=head.hash if head else None,
            objects=len(self.refs),
            erased=len(self.erased),
            warnings=(OLD_ERASURE.format(count=len(memories)),) if memories else (),
            damaged=[
                Damage(key=key, problem=problem, tasks=sorted(self.dependants[key]))
                for key, problem in sorted(self.problems.items())
            ],
        )

    def keys_of_erased_rows(self, doomed: Iterable[str]) -> tuple[set[bytes], list[Ref]]:
        """The digests of the keys that erased or `doomed` snapshots leave behind, and the memories that hold any."""
        gone, current = {*self.erased, *doomed}, self.store.objects.current
        digests = keys_of_erased_rows(self.steps.values(), gone, lambda memory: self._keys[current(memory)])
        return digests, [memory for memory, keys in self._keys.items() if any(digests & own for own in keys.values())]

    def arrival_hash(self, number: int) -> str | None:
        """What the log says that this arrival's hash is."""
        return self._learned_from[number].arrival_hash if number in self._learned_from else None

    def _read(self, series: Series[N], first: int, last: int) -> dict[int, N]:
        records: dict[int, N] = {}
        for number in range(first, last + 1):
            key = series.key(number)
            try:
                record = series.find(number)
            except DamagedStoreError as error:
                self.problems[key] = str(error).removeprefix(f"{key} ").partition(". Run")[0]
                continue
            if record is None:
                self.problems[key] = "is missing"
                continue
            records[number] = record
            if record.stands_for and key not in self.store.objects.erased:
                self.problems[key] = "was rewritten: it stands for a record that no revision erased"
            if record.parent and number - 1 in records and record.parent != records[number - 1].hash:
                self.problems[series.key(number - 1)] = f"was rewritten: {key} follows another record"
        return records

    def _visit(self, ref: Ref | None, tasks: Iterable[str], read: Callable[[bytes], None] | None = None) -> None:
        """Checks an object once, and notes who needs it every time."""
        if ref and ref.key in self.erased:
            ref = self.erased[ref.key].stand_in
        if ref is None:
            return
        self.dependants[ref.key].update(tasks)
        if ref.key in self.refs:
            return
        self.refs[ref.key] = ref
        data = self.store.backend.read(ref.key)
        try:
            intact = ref.check(data)
        except DamagedStoreError:
            self.problems[ref.key] = "is missing" if data is None else "does not match its hash"
        else:
            if read:
                read(intact)

    def _state(self, data: bytes) -> None:
        state = parse(State, json.loads(data), "A state")
        self._last_arrival = max(self._last_arrival, state.cursor)
        for chunk in (*state.learned, *state.tasks, *state.relearned):
            self._visit(chunk.object, (), self._tasks)
        self.reasons.update(chunk.object for chunk in (*state.held, *state.retrying, *state.discarded))
        others = (state.checks, state.retired, state.latest, state.tags, state.excluded, state.erased)
        for chunk in chain(state.held, state.retrying, state.discarded, *others):
            self._visit(chunk.object, ())
        self._visit(state.memory, (), self._memory)
        self._visit(state.tip, (), partial(self._step, state.tip))

    def _tasks(self, data: bytes) -> None:
        for fields in filter(None, json.loads(data).values()):
            learned = parse(Learned, fields, "A state")
            self._visit(learned.step, [learned.task], partial(self._step, learned.step))
            for ref in (learned.snapshot, learned.test):
                self._visit(ref, [learned.task])

    def _step(self, ref: Any, data: bytes) -> None:
        step = self.steps[ref] = parse(Step, json.loads(data), "A step")
        self._learned_from[step.arrival] = step
        for part in (*step.data.splits.values(), step.training.snapshot, step.metrics):
            self._visit(part, [step.task])
        for memory in (step.training.before, step.training.memory):
            self._visit(memory, [step.task], self._memory)

    def _memory(self, data: bytes) -> None:
        self._keys[Ref.of(data)] = keys_in(data)

    def _inbox(self) -> None:
        for number, step in self._learned_from.items():
            key = self.store.inbox.key(number)
            self.dependants[key].add(step.task)
            if number in self.arrivals and self.arrivals[number].hash != step.arrival_hash:
                self.problems[key] = "was rewritten after it was learned"
        for erased in self.erased.values():
            self._visit(erased.stand_in, ())
        for arrival in self.arrivals.values():
            for ref in arrival.data.splits.values() if arrival.data else ():
                self._visit(ref, [arrival.task])

    def _unreferenced(self) -> list[str]:
        """The objects that no record names, which a run that died leaves. Each is checked against its key."""
        orphans = [key for key in self.store.backend.keys(OBJECTS) if key not in self.refs and key not in self.erased]
        for key in orphans:
            if (data := self.store.backend.read(key)) is not None and Ref.of(data).key != key:
                self.problems[key] = "does not match its name (no revision that can be read needs it)"
        return orphans

    def _is_gone(self, key: str) -> bool:
        """Whether an erased key's bytes are deleted, or replaced by its stand-in.

        A bucket's older versions of the key count too, if we may list them.
        """
        backend, stand_in = self.store.backend, None if key.startswith(OBJECTS) else self.erased[key].stand_in
        if ((data := backend.read(key)) and Ref.of(data)) != stand_in:
            return False
        with suppress(StoreError):
            return backend.copies(key) == bool(stand_in)
        return True


def is_sealed(data: bytes, key: str) -> bool:
    try:
        sealed_fields(data, key)
    except DamagedStoreError:
        return False
    return True
