import pytest


@pytest.fixture
def write(tmp_path):
    """Writes text or bytes, exactly, and returns the path."""

    def write(content, name="task.csv"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write
