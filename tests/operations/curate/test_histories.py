"""Random histories of appends, relabels and undo, against a model that is only a dict of rows."""

from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule, run_state_machine_as_test

from tests.streams import drain, new_stream, teach

FIRST = {f"{split} {n}": (split, "xy"[n % 2]) for split in ("train", "test") for n in range(4)}
"""By text, its split and its label. The texts that end in 0 and 1 are never corrected, so x and y stay."""
TEXTS = st.sampled_from(["train 2", "train 3", "test 2", "new 0", "new 1"])


def edited(rows, edit):
    if edit is None:
        return FIRST
    if isinstance(edit, dict):
        return rows | {text: (rows.get(text, ["train"])[0], label) for text, label in edit.items()}
    return {text: (split, edit[1] if label == edit[0] else label) for text, (split, label) in rows.items()}


def test_the_rows_are_the_edits_applied_in_order_to_what_was_live(tmp_path_factory, shortcuts):
    seen = set()

    class Histories(RuleBasedStateMachine):
        def __init__(self):
            super().__init__()
            self.stream = new_stream(tmp_path_factory.mktemp("edits"), train__steps=1)
            teach(self.stream, "other")
            self.edits, self.pending, self.held = {}, set(), set()
            self.history = {}
            """By revision, the live rows and the arrivals that were learned."""
            self.rows, self.learned = None, set()
            self.replace()
            self.ingest()

        def arrived(self, added, edit):
            if added.queued:
                self.edits[added.arrival] = edit
                self.pending.add(added.arrival)
            else:
                waits = {number for number in self.pending | self.held if self.edits[number] == edit}
                assert waits or edit is None or edited(self.expected(), edit) == self.expected()

        def expected(self):
            rows = self.rows
            for number in sorted(self.pending):
                rows = edited(rows, self.edits[number])
            return rows

        def note(self):
            self.history[self.stream.status().revision] = self.rows, set(self.learned)

        @rule()
        def replace(self):
            splits = {"train": [], "test": []}
            for text, (split, label) in FIRST.items():
                splits[split].append({"text": text, "label": label})
            self.arrived(self.stream.add("a", splits, replace=True), None)

        @rule(labels=st.dictionaries(TEXTS, st.sampled_from("xy"), min_size=1, max_size=2), at_once=st.booleans())
        def append(self, labels, at_once):
            rows = [{"text": text, "label": label} for text, label in labels.items()]
            self.arrived(self.stream.add("a", rows, append=True), labels)
            if at_once:
                self.ingest()

        @rule()
        def rename_and_rename_back(self):
            for edit in (("x", "z"), ("z", "x")):
                self.arrived(self.stream.relabel("a", *edit), edit)

        @rule()
        def ingest(self):
            outcomes = drain(self.stream)
            assert [outcome.arrival for outcome in outcomes] == sorted(self.pending)
            for outcome in outcomes:
                edit = self.edits[outcome.arrival]
                rows = edited(self.rows, edit)
                # A replacement that changes no row still ends the edits before it, so that no later file gets them.
                assert outcome.kind == ("skip" if rows == self.rows else "learn") or (not edit and rows == self.rows)
                seen.add(outcome.kind)
                if edit is None:
                    self.held = {number for number in self.held if number > outcome.arrival}
                if outcome.kind == "learn":
                    self.rows, self.learned = rows, self.learned | {outcome.arrival}
            self.pending = set()
            self.note()

        @rule(data=st.data(), alone=st.booleans())
        def rollback(self, data, alone):
            revision = data.draw(st.sampled_from(sorted(self.history)))
            self.stream.rollback(revision, task="a" if alone else None)
            self.rows, learned = self.history[revision]
            self.held, self.pending = (self.held | self.learned) - learned, self.pending - learned
            self.learned = set(learned)

        @precondition(lambda self: self.held)
        @rule()
        def retry(self):
            self.stream.retry("a")
            self.pending, self.held = self.pending | self.held, set()
            seen.add("retry")

        @precondition(lambda self: "other" in self.stream.status().tasks)
        @rule()
        def forget_the_task_before(self):
            seen.update(["forget"] * (self.stream.forget("other").relearned == ["a"]))

        @invariant()
        def rows_match(self):
            assert {row["text"]: (row["split"], row["label"]) for row in self.stream.rows("a")} == self.rows
            status = self.stream.status()
            assert (len(status.pending), "a" in status.held) == (len(self.pending), bool(self.held))

        def teardown(self):
            assert self.stream.verify().ok

    options = {"derandomize": True, "database": None, "deadline": None, "suppress_health_check": list(HealthCheck)}
    options["phases"] = [Phase.generate]  # Shrinking a history takes minutes.
    run_state_machine_as_test(Histories, settings=settings(max_examples=12, stateful_step_count=20, **options))
    assert seen == {"learn", "skip", "retry", "forget"}
