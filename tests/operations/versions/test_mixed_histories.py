"""Random histories of whole files, watched edits, appends, relabels, erasures, retirements and rollbacks.

The model keeps the last whole file and a list of edits, and applies them one by one.
"""

from dataclasses import dataclass, replace

import pytest
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule, run_state_machine_as_test

from qtuning.errors import ErasedError, VersionError
from qtuning.operations.watch.tick import collect_once
from tests.streams import drain, new_stream, workspace_of

FIRST = {f"row {n:02d}": "xyw"[n % 3] for n in range(18)}
"""Only the texts in `TEXTS` ever change, so no label runs out of rows."""
TEXTS = st.sampled_from(["row 00", "row 01", "row 02", "new 00", "new 01", "new 02"])


@dataclass(frozen=True)
class Task:
    file: dict
    edits: tuple = ()
    """A (text, label) for an appended row, or a {old: new} for a relabel."""
    retired: bool = False

    def rows(self, erased):
        rows = dict(self.file)
        for edit in self.edits:
            if isinstance(edit, dict):
                rows = {text: new for text, label in rows.items() if (new := edit.get(label, label))}
            else:
                rows |= [edit]
        return {text: label for text, label in rows.items() if text not in erased}

    def with_file(self, file):
        kept = (e for e in self.edits if isinstance(e, dict) or file.get(e[0]) == self.file.get(e[0]))
        return Task(file, tuple(kept))


def test_no_route_loses_a_row_or_brings_an_erased_one_back(tmp_path_factory, shortcuts):
    seen = set()

    class Histories(RuleBasedStateMachine):
        def __init__(self):
            super().__init__()
            self.stream = new_stream(tmp_path_factory.mktemp("mixed"), train__steps=1, gate__max_drop=1)
            self.source, self.history, self.erased, self.stored = tmp_path_factory.mktemp("source"), {}, set(), set()
            self.task, self.file, self.saves = Task(FIRST), FIRST, 0
            self.drop(FIRST)
            self.published(self.task)

        @property
        def rows(self):
            return self.task.rows(self.erased)

        def drop(self, file):
            self.saves += 1
            (self.source / "a.csv").write_text("text,label\n" + "".join(f"{t},{label}\n" for t, label in file.items()))
            assert not collect_once(workspace_of(self.stream), str(self.source), None, None, 0).problems

        def published(self, task):
            assert all(outcome.kind != "hold" for outcome in drain(self.stream))
            self.task = task
            self.stored |= task.file.keys() | self.rows.keys()
            self.history[self.stream.status().revision] = task, self.rows

        def add(self, file, **options):
            self.stream.add("a", [{"text": text, "label": label} for text, label in file.items()], **options)

        @rule(text=TEXTS, label=st.sampled_from(["x", "y", "w", None]), watched=st.booleans())
        def edit_the_file(self, text, label, watched):
            """Each save also adds a line, so that a watcher always finds it changed."""
            file = {t: now for t, now in (self.task.file | {text: label, f"line {self.saves:02d}": "x"}).items() if now}
            self.saves += 1
            if watched and self.task.retired:
                self.drop(file)
                assert [outcome.kind for outcome in drain(self.stream)] == ["hold"]
                seen.add("watched while retired")
                return
            seen.update(["edits kept"] * bool(self.task.edits) + ["erased kept out"] * bool(file.keys() & self.erased))
            self.drop(file) if watched else self.add(file)
            self.published(self.task.with_file(file))

        @precondition(lambda self: not self.task.retired)
        @rule(watched=st.booleans())
        def a_few_rows_as_the_whole_file(self, watched):
            few = {text: label for text, label in FIRST.items() if text > "row 11"} | {f"few {self.saves}": "x"}
            if watched:
                self.drop(few)
                assert [outcome.kind for outcome in drain(self.stream)] == ["hold"]
            else:
                with pytest.raises(VersionError):
                    self.add(few)

        @rule()
        def replace(self):
            self.add(FIRST, replace=True)
            self.published(Task(FIRST))

        @precondition(lambda self: not self.task.retired)
        @rule(text=TEXTS, like=st.sampled_from(["row 03", "row 04"]))
        def append(self, text, like):
            self.add({text: (label := self.rows[like]).upper(), like: label}, append=True)
            self.published(replace(self.task, edits=(*self.task.edits, (text, label))))

        @precondition(lambda self: not self.task.retired)
        @rule(drop=st.booleans())
        def relabel(self, drop):
            old, new = ("w", None) if drop and "row 05" in self.rows else (self.rows["row 03"], f"z{self.saves}")
            self.saves += 1
            self.stream.relabel("a", old, new, drop=new is None)
            self.published(replace(self.task, edits=(*self.task.edits, {old: new})))

        @precondition(lambda self: len(self.erased) < 2)
        @rule(text=TEXTS)
        def erase(self, text):
            if text in self.stored - self.erased:
                assert self.stream.erase(containing=text).rows == 1
                self.erased.add(text)
                self.published(self.task)

        @precondition(lambda self: not self.task.retired)
        @rule()
        def retire(self):
            self.stream.retire("a")
            self.published(replace(self.task, retired=True))

        @rule(data=st.data(), alone=st.booleans())
        def rollback(self, data, alone):
            revision = data.draw(st.sampled_from(sorted(self.history)))
            task, rows = self.history[revision]
            if rows.keys() & self.erased and not task.retired:
                with pytest.raises(ErasedError):
                    self.stream.rollback(revision, task="a" if alone else None)
                return
            self.stream.rollback(revision, task="a" if alone else None)
            self.published(task)

        @invariant()
        def rows_match(self):
            assert self.stream.status().tasks == ([] if self.task.retired else ["a"])
            if not self.task.retired:
                found = [(row["text"], row["label"]) for row in self.stream.rows("a")]
                assert sorted(found) == sorted(self.rows.items())

        def teardown(self):
            assert self.stream.verify().ok

    options = {"derandomize": True, "database": None, "deadline": None, "suppress_health_check": list(HealthCheck)}
    options["phases"] = [Phase.generate]  # Shrinking a history takes minutes.
    run_state_machine_as_test(Histories, settings=settings(max_examples=12, stateful_step_count=20, **options))
    assert seen == {"watched while retired", "edits kept", "erased kept out"}
