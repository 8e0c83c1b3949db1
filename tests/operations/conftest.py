import pyarrow as pa
import pytest

from qtuning.operations.ingest import stages
from qtuning.tasks.data import from_parquet
from tests.streams import new_stream, teach

RESULTS = {}


def remembered(function):
    """Training is a pure function, and these tests ask for the same few results hundreds of times."""

    def call(backbone, *arguments, **options):
        given = (str(one.to_pydict()) if isinstance(one, pa.Table) else one for one in arguments)
        key = (function, backbone.pin, (edit := options.get("edit")) and edit.changes, *given)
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
