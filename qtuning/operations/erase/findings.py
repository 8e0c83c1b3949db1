"""Searches a store for every file and record that holds what is to be erased."""

import json
from collections import defaultdict
from dataclasses import replace

import pyarrow as pa

from qtuning.errors import DamagedStoreError
from qtuning.operations.audit.inspection import Inspection
from qtuning.operations.erase.subject import Subject
from qtuning.operations.versions import load_rows
from qtuning.store.objects import Ref
from qtuning.store.schema import Arrival, Data, Entry, Step, Waiting
from qtuning.tasks.data import TaskData, from_parquet
from qtuning.tasks.twins import fingerprints
from qtuning.workspace.workspace import Workspace


class Findings:
    def __init__(self, workspace: Workspace, subject: Subject, sweep: bool) -> None:
        """`sweep` also finds the unreferenced prompts that a run may have stored during an earlier erasure."""
        self.subject, self.objects, self.store = subject, workspace.store.objects, workspace.store
        self.inspection = found = Inspection(workspace)
        if damaged := sorted(found.problems.keys() - found.left_over):
            raise DamagedStoreError(f"{damaged[0]} is damaged, so it cannot be searched. Run `qtuning verify` first.")
        self.rows: defaultdict[str, set[int]] = defaultdict(set)
        """By task, the fingerprints of the rows."""
        self.identities: set[bytes] = set()
        """The values from which the rows' salted hashes are made, to keep them out of later arrivals."""
        self._hits: dict[Ref, list[int]] = {}
        self.doomed: set[str] = set()
        """The keys of the files to delete: rows, snapshots, and files that no revision refers to."""
        self.steps: dict[Ref, Step] = {}
        self.reasons: dict[Ref, dict[str, Waiting | None]] = {}
        self.arrivals: list[Arrival] = []
        """These three are the records that need a stand-in. The steps and hold reasons are already redacted."""
        for arrival in (one for one in found.arrivals.values() if subject.covers(one.task)):
            if (arrival.data and self._note(arrival.task, arrival.data)) or subject.redacted(arrival) is not arrival:
                self.arrivals.append(arrival)
        for ref, step in found.steps.items():
            if subject.covers(step.task):
                self._in_step(ref, step)
        for ref in found.reasons:
            self._in_reasons(ref)
        self.entries = [entry for entry in found.entries.values() if self._quotes(entry)]
        self.shared = self._spare_what_others_need()
        self.keys, self.memories = found.keys_of_erased_rows(self.doomed)
        """The digests of the keys that must go, and the memories that hold any of them."""
        self._in_orphans(sweep and bool(self.objects.erased))

    @property
    def is_any(self) -> bool:
        return self.count > 0

    @property
    def count(self) -> int:
        return sum(map(len, (self.doomed, self.steps, self.reasons, self.arrivals, self.entries, self.memories)))

    def search(self, data: Data) -> set[str]:
        """The splits that hold the subject."""
        splits = {split: ref for split, ref in data.splits.items() if ref.key not in self.objects.erased}
        for ref in {*splits.values()} - self._hits.keys():
            table = from_parquet(self.objects.get(ref))
            hits = table.filter(pa.array(self.subject.rows_in(table), pa.bool_()))
            self._hits[ref] = fingerprints(hits).tolist()
            self.identities |= self.subject.identities(hits)
        return {split for split, ref in splits.items() if self._hits[ref]}

    def rest_of(self, data: Data) -> TaskData | None:
        """The rows without the subject. None if an earlier erasure has deleted one of the splits."""
        if any(ref.key in self.objects.erased for ref in data.splits.values()):
            return None
        rows = load_rows(self.objects, self.subject.redacted(data))
        kept = {
            name: pa.array([not hit for hit in self.subject.rows_in(t)], pa.bool_()) for name, t in rows.tables.items()
        }
        return replace(rows, **{name: table.filter(kept[name]) for name, table in rows.tables.items()})

    def _note(self, task: str, data: Data) -> set[str]:
        for split in (hit := self.search(data)):
            self.rows[task].update(self._hits[data.splits[split]])
            self.doomed.add(data.splits[split].key)
        return hit

    def _in_step(self, ref: Ref, step: Step) -> None:
        """Notes a step's rows and snapshot. The snapshot stays if only test rows go, since it never saw those."""
        if self._note(step.task, step.data) - {"test"} and step.training.snapshot.key not in self.objects.erased:
            self.doomed.add(step.training.snapshot.key)
        if (clean := self.subject.redacted(step)) is not step:
            self.steps[ref] = clean

    def _in_reasons(self, ref: Ref) -> None:
        held = {key: fields and Waiting(**fields) for key, fields in self.objects.parsed(ref).items()}
        clean = {k: self.subject.redacted(v) if v and self.subject.covers(v.task) else v for k, v in held.items()}
        if clean != held:
            self.reasons[ref] = clean

    def _quotes(self, entry: Entry) -> bool:
        """Whether a log entry needs redacting. One that learned an arrival has a copy of that arrival's reason."""
        if self.subject.is_whole_task and entry.kind != "learn":
            return False
        concerned = entry.task is None or self.subject.covers(entry.task)
        return concerned and self.subject.redacted(entry) is not entry

    def _spare_what_others_need(self) -> list[str]:
        """Keeps the files that other tasks use too, since equal files are stored once. Returns those tasks."""
        others = {
            key: [*filter(lambda t: not self.subject.covers(t), self.inspection.dependants[key])] for key in self.doomed
        }
        self.doomed = {key for key in self.doomed if not others[key]}
        return sorted({task for tasks in others.values() for task in tasks})

    def _in_orphans(self, all_prompts: bool) -> None:
        """Searches the files that no revision refers to.

        Rows that are not to be erased stay, since an `add` may be about to refer to them. All prompts go, because
        nothing says which rows they were trained on.
        """
        known, prompts = {row for rows in self.rows.values() for row in rows}, set()
        in_records = self.is_any or not self.subject.is_whole_task
        for key in self.inspection.orphans:
            data = self.store.backend.read(key) or b""
            if data.startswith(b"PAR1"):
                table = from_parquet(data)
                holds = (
                    known.intersection(fingerprints(table).tolist())
                    if self.subject.task
                    else self.subject.rows_in(table)
                )
                self.doomed |= {key} if any(holds) else set()
            elif data.startswith(b'{"') and data.endswith(b"\n"):
                self.doomed |= {key} if in_records and self.subject.is_quoted_in(json.loads(data)) else set()
            elif data[8:9] == b"{":
                prompts.add(key)
        if self.is_any or all_prompts:
            self.doomed |= prompts
