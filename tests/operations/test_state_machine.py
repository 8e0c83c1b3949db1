"""Random histories of every command that changes a stream, against a model that is only lists."""

from dataclasses import dataclass, field, replace

from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule, run_state_machine_as_test

from tests.streams import drain, new_stream, rows, workspace_of

NAMES = st.sampled_from("abc")


@dataclass(frozen=True)
class Known:
    """What a rollback restores. A chain is the numbers of the arrivals that were learned one on top of another."""

    tip: tuple = ()
    chains: dict = field(default_factory=dict)
    """By learned arrival."""
    live: dict = field(default_factory=dict)

    def learning(self, number):
        return replace(self, tip=(*self.tip, number), chains=self.chains | {number: (*self.tip, number)})


@dataclass
class Model:
    arrivals: list = field(default_factory=list)
    """(name, seed) by arrival number."""
    pending: set = field(default_factory=set)
    held: set = field(default_factory=set)
    history: list = field(default_factory=lambda: [Known()])

    @property
    def now(self):
        return self.history[-1]

    def of(self, name, numbers):
        return {number for number in numbers if self.arrivals[number][0] == name}

    def is_live(self, name, seed):
        return name in self.now.live and self.arrivals[self.now.live[name]][1] == seed

    def names(self, numbers):
        return [self.arrivals[number][0] for number in sorted(numbers)]

    def taught(self, chain):
        return tuple(self.arrivals[number] for number in chain)


def test_any_history_matches_the_model(tmp_path_factory, shortcuts):
    queues, snapshots, seen = {}, {}, set()

    class Histories(RuleBasedStateMachine):
        def __init__(self):
            super().__init__()
            self.stream, self.model = new_stream(tmp_path_factory.mktemp("machine"), train__steps=1), Model()

        @rule(name=NAMES, seed=st.integers(0, 1), at_once=st.booleans())
        def add(self, name, seed, at_once):
            model = self.model
            latest = max(model.of(name, range(len(model.arrivals))), default=None)
            repeat = latest in {*model.pending, *model.held} and model.arrivals[latest][1] == seed
            repeat |= model.is_live(name, seed) and not model.of(name, model.pending | model.held)
            assert self.stream.add(name, rows(seed), replace=True).queued != repeat
            if not repeat:
                model.pending.add(len(model.arrivals))
                model.arrivals.append((name, seed))
            if at_once:
                self.ingest()

        @rule()
        def ingest(self):
            model = self.model
            assert [outcome.arrival - 1 for outcome in drain(self.stream)] == sorted(model.pending)
            for number in sorted(model.pending):
                name = model.arrivals[number][0]
                model.held -= {older for older in model.of(name, model.held) if older < number}
                learned = replace(model.now.learning(number), live=model.now.live | {name: number})
                model.history.append(model.now if model.is_live(*model.arrivals[number]) else learned)
            model.pending = set()

        @precondition(lambda self: len(self.model.history) > 1)
        @rule(data=st.data(), alone=st.booleans())
        def rollback(self, data, alone):
            model, now = self.model, self.model.now
            revision = data.draw(st.integers(0, len(model.history) - 1))
            target, name = model.history[revision], None
            if alone and (names := sorted(now.live | target.live)):
                name = data.draw(st.sampled_from(names))
                chains = {n: chain for n, chain in now.chains.items() if not model.of(name, [n])}
                chains |= {n: target.chains[n] for n in model.of(name, target.chains)}
                live = {
                    task: side.live[task] for task in names if task in (side := target if task == name else now).live
                }
                target = Known(now.tip, chains, live)
            if self.stream.rollback(revision, task=name).revision is None:
                assert target == now
                return
            seen.add("rollback of one task" if name else "rollback")
            back = model.of(name, target.chains) if name else set(target.chains)
            model.held = (model.held | now.chains.keys() - target.chains.keys()) - back
            model.pending -= back
            model.history.append(target)

        @precondition(lambda self: self.model.now.tip or self.model.now.chains)
        @rule(data=st.data(), added_again=st.booleans())
        def forget(self, data, added_again):
            model, now = self.model, self.model.now
            name = data.draw(st.sampled_from(model.names({*now.tip, *(n for c in now.chains.values() for n in c)})))
            if added_again:
                self.add(name, 2, at_once=False)
            self.stream.forget(name)
            first = next((place for place, number in enumerate(now.tip) if model.of(name, [number])), len(now.tip))
            resting = {number: chain for number, chain in now.chains.items() if model.of(name, chain)}
            clean = {number: chain for number, chain in now.chains.items() if number not in resting}
            known = Known(now.tip[:first], clean, {task: number for task, number in now.live.items() if task != name})
            head = workspace_of(self.stream).store.revision(len(model.history))
            for _, step in head.steps(head.entry.new_steps):
                known = known.learning(step.arrival - 1)
            assert known.chains.keys() == now.chains.keys() - model.of(name, now.chains)
            on_tip = [n for n in now.tip if n in resting and resting[n] == now.tip[: len(resting[n])]]
            assert not model.of(name, known.tip) and set(on_tip) - model.of(name, on_tip) <= set(known.tip)
            seen.update(["forget", *["forget with an arrival waiting"] * bool(model.of(name, model.pending))])
            model.held |= model.of(name, model.pending)
            model.pending -= model.held
            model.history.append(known)

        @precondition(lambda self: self.model.held)
        @rule(data=st.data(), again=st.booleans())
        def retry_or_discard(self, data, again):
            model = self.model
            name = data.draw(st.sampled_from(model.names(model.held)))
            (self.stream.retry if again else self.stream.discard)(name)
            own = model.of(name, model.held)
            model.held -= own
            model.pending = model.pending | own if again else model.pending - model.of(name, model.pending)
            model.history.append(model.now)

        @invariant()
        def status_matches(self):
            model, status = self.model, self.stream.status()
            assert status.revision == len(model.history) - 1
            assert (status.tasks, status.pending) == (model.names(model.now.live.values()), model.names(model.pending))
            assert set(status.held) == set(model.names(model.held))
            # However it came about, the same tasks in the same order give the same queue and the same snapshot.
            assert queues.setdefault(model.taught(model.now.tip), status.queue) == status.queue
            for task in workspace_of(self.stream).head().live:
                taught = model.taught(model.now.chains[model.now.live[task.task]])
                assert snapshots.setdefault(taught, task.snapshot) == task.snapshot

        def teardown(self):
            assert self.stream.verify().ok

    options = {"derandomize": True, "database": None, "deadline": None, "suppress_health_check": list(HealthCheck)}
    options["phases"] = [Phase.generate]  # Shrinking a history takes minutes.
    run_state_machine_as_test(Histories, settings=settings(max_examples=20, stateful_step_count=25, **options))
    assert max(map(len, queues)) > 2 and len(seen) == 4
