"""Random histories, against a model that is only lists."""

from dataclasses import dataclass, field

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule, run_state_machine_as_test

from tests.streams import drain, new_stream, rows

NAMES = st.sampled_from("abc")


@dataclass
class Model:
    arrivals: list = field(default_factory=list)
    """(name, seed) by arrival number."""
    learned: tuple = ()
    pending: set = field(default_factory=set)
    held: set = field(default_factory=set)
    history: list = field(default_factory=lambda: [()])

    def of(self, name, numbers):
        return {number for number in numbers if self.arrivals[number][0] == name}

    def names(self, numbers):
        return [self.arrivals[number][0] for number in sorted(numbers)]

    def publish(self, learned):
        self.learned = learned
        self.history.append(learned)


def test_any_history_matches_the_model(tmp_path_factory, shortcuts):
    queues = {}

    class Histories(RuleBasedStateMachine):
        def __init__(self):
            super().__init__()
            self.stream, self.model = new_stream(tmp_path_factory.mktemp("machine"), train__steps=1), Model()

        @rule(name=NAMES, seed=st.integers(0, 1), at_once=st.booleans())
        def add(self, name, seed, at_once):
            model = self.model
            latest = max(model.of(name, range(len(model.arrivals))), default=None)
            repeat = latest in {*model.learned, *model.pending, *model.held} and model.arrivals[latest][1] == seed
            assert self.stream.add(name, rows(seed)).queued != repeat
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
                model.held -= {older for older in model.of(model.arrivals[number][0], model.held) if older < number}
                model.publish((*model.learned, number))
            model.pending = set()

        @precondition(lambda self: len(self.model.history) > 1)
        @rule(data=st.data())
        def rollback(self, data):
            model = self.model
            revision = data.draw(st.integers(0, len(model.history) - 1))
            target = model.history[revision]
            if self.stream.rollback(revision).revision is None:
                assert target == model.learned
                return
            model.held = (model.held | set(model.learned)) - set(target)
            model.pending -= set(target)
            model.publish(target)

        @precondition(lambda self: self.model.learned)
        @rule(data=st.data())
        def forget(self, data):
            model = self.model
            name = data.draw(st.sampled_from(model.names(model.learned)))
            self.stream.forget(name)
            model.publish(tuple(number for number in model.learned if number not in model.of(name, model.learned)))

        @precondition(lambda self: self.model.held)
        @rule(data=st.data(), again=st.booleans())
        def retry_or_discard(self, data, again):
            model = self.model
            name = data.draw(st.sampled_from(model.names(model.held)))
            (self.stream.retry if again else self.stream.discard)(name)
            own = model.of(name, model.held)
            model.held -= own
            model.pending = model.pending | own if again else model.pending - model.of(name, model.pending)
            model.publish(model.learned)

        @invariant()
        def status_matches(self):
            model, status = self.model, self.stream.status()
            live = {model.arrivals[number][0]: number for number in model.learned}
            assert status.revision == len(model.history) - 1
            assert (status.tasks, status.pending) == (model.names(live.values()), model.names(model.pending))
            assert set(status.held) == set(model.names(model.held))
            # However it came about, the same tasks in the same order give the same queue.
            taught = tuple(model.arrivals[number] for number in model.learned)
            assert queues.setdefault(taught, status.queue) == status.queue

        def teardown(self):
            assert self.stream.verify().ok

    options = {"derandomize": True, "database": None, "deadline": None, "suppress_health_check": list(HealthCheck)}
    run_state_machine_as_test(Histories, settings=settings(max_examples=12, stateful_step_count=20, **options))
    assert max(map(len, queues)) > 2
