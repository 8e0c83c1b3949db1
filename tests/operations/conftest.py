import pyarrow as pa
import pytest

from qtuning.operations.ingest import stages
from qtuning.records import Edit
from qtuning.tasks.data import from_parquet
from qtuning.training.task import Task
from tests.streams import new_stream, teach

RESULTS = {}


def by_value(argument):
    if isinstance(argument, Task):
        return tuple(map(by_value, vars(argument).values()))
    if isinstance(argument, Edit):
        return argument.model_dump_json(exclude={"base", "settings"})
    return str(argument.to_pydict()) if isinstance(argument, pa.Table) else argument


def remembered(function):
    """Training is a pure function, and these tests ask for the same few results hundreds of times."""

    def call(backbone, *arguments, **options):
        key = (function, backbone.pin, *map(by_value, arguments))
        if key not in RESULTS:
            RESULTS[key] = function(backbone, *arguments, **options)
        return RESULTS[key]

    return call


@pytest.fixture
def shortcuts(monkeypatch):
    """For tests that learn many times: rows come straight from the store, and no training is done twice."""

    def pull(self, job):
        return {split: from_parquet(self.objects.get(ref)) for split, ref in job.data.splits.items()}

    monkeypatch.setattr(stages.Stages, "pull", pull)
    for name in ("train", "untuned_score"):
        monkeypatch.setattr(stages, name, remembered(getattr(stages, name)))


@pytest.fixture
def stream(tmp_path, shortcuts):
    return new_stream(tmp_path / "workspace")


@pytest.fixture
def abc(stream):
    """Three tasks at revisions 1 to 3, through a queue of two."""
    teach(stream, "a", "b", "c")
    return stream
