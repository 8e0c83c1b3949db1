import logging
import os
import uuid

import pytest

from qtuning.environment import set_defaults

set_defaults()
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
for _name in ("PREFECT_API_URL", "PREFECT_API_KEY", "PREFECT_API_AUTH_STRING", "PREFECT_PROFILE", "QTUNING_ACTOR"):
    os.environ.pop(_name, None)


@pytest.fixture(scope="session", autouse=True)
def _own_prefect_home(tmp_path_factory):
    os.environ["PREFECT_HOME"] = str(tmp_path_factory.mktemp("prefect"))


@pytest.fixture(scope="session")
def s3_endpoint(tmp_path_factory):
    """moto's server, except under `make test-seaweedfs`."""
    if os.environ.get("QTUNING_TEST_S3") == "seaweedfs":
        from tests.seaweedfs import seaweedfs

        with seaweedfs(tmp_path_factory.mktemp("weed"), "testing", "testing-secret") as endpoint:
            yield endpoint
        return
    from moto.server import ThreadedMotoServer

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    yield f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    server.stop()


@pytest.fixture
def bucket(s3_endpoint, tmp_path, monkeypatch):
    """The URL of an empty bucket, with the AWS variables set to reach it and nothing else."""
    import boto3

    for name in [name for name in os.environ if name.startswith("AWS_") and name != "AWS_EC2_METADATA_DISABLED"]:
        monkeypatch.delenv(name)
    variables = {"ENDPOINT_URL": s3_endpoint, "DEFAULT_REGION": "us-east-1", "CONFIG_FILE": str(tmp_path / "none")}
    for name, value in {**variables, "ACCESS_KEY_ID": "testing", "SECRET_ACCESS_KEY": "testing-secret"}.items():
        monkeypatch.setenv(f"AWS_{name}", value)
    name = f"test-{uuid.uuid4().hex[:12]}"
    boto3.Session().client("s3").create_bucket(Bucket=name)
    return f"s3://{name}"


@pytest.fixture(params=["folder", "s3"])
def store_url(request, tmp_path):
    return str(tmp_path / "store") if request.param == "folder" else f"{request.getfixturevalue('bucket')}/a/stream"


def pytest_ignore_collect(collection_path, config):
    """`-m gpu` imports no other tests, so that it runs where Prefect, DVC and the test servers are not installed."""
    if config.option.markexpr == "gpu" and collection_path.match("test_*.py"):
        return "mark.gpu" not in collection_path.read_text() or None
    return None
