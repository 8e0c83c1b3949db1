import pytest

from qtuning.operations.stepping import Stages
from qtuning.tasks.parquet import from_parquet
from tests.streams import new_stream, teach


@pytest.fixture
def without_dvc(monkeypatch):
    """Reads an arrival's rows straight from the store, for tests that learn many times and are not about DVC."""

    def pull(self, job):
        return {split: from_parquet(self.objects.get(ref)) for split, ref in job.data.splits.items()}

    monkeypatch.setattr(Stages, "pull", pull)


@pytest.fixture
def stream(tmp_path, without_dvc):
    return new_stream(tmp_path / "workspace")


@pytest.fixture
def abc(stream):
    """Three tasks at revisions 1 to 3, through a queue of two."""
    teach(stream, "a", "b", "c")
    return stream
