"""What only S3 does."""

import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from qtuning import Stream
from qtuning.errors import StoreError, StoreUnavailableError
from qtuning.store.backend import open_backend
from tests.store.proxy import faulty_proxy
from tests.streams import cli, new_stream


@pytest.fixture
def misbehave(bucket, s3_endpoint, monkeypatch):
    monkeypatch.setattr("botocore.retries.standard.ExponentialBackoff.delay_amount", lambda *_: 0)
    with ExitStack() as stack:
        yield lambda fault: monkeypatch.setenv(
            "AWS_ENDPOINT_URL", stack.enter_context(faulty_proxy(s3_endpoint, fault))
        )


@pytest.mark.parametrize("attempts", ["1", "3"], ids=["boto3 does not retry", "boto3 retries"])
@pytest.mark.parametrize("faults", [[500], [503, 503], [409], ["lose the reply"], [503, "lose the reply"]], ids=str)
def test_a_commit_lands_exactly_once(bucket, tmp_path, misbehave, monkeypatch, faults, attempts):
    new_stream(tmp_path, bucket)
    left = list(faults)
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", attempts)
    misbehave(lambda method, path: left.pop(0) if left and method == "PUT" and "/log/" in path else None)
    stream = Stream(tmp_path)
    assert stream.tag("first").revision == 1
    assert not left
    assert [entry.kind for entry in stream.log()] == ["init", "tag"]


def test_a_server_that_keeps_failing_is_unavailable(bucket, misbehave):
    misbehave(lambda *_: 503)
    with pytest.raises(StoreUnavailableError, match="503"):
        open_backend(bucket).read("key")


def test_denied_access_is_named_and_changes_nothing(bucket, tmp_path, misbehave):
    stream = new_stream(tmp_path, bucket)
    misbehave(lambda method, _: 403 if method == "PUT" else None)
    run = cli("-C", tmp_path, "tag", "first")
    assert run.code == 1 and "access denied" in run.err
    assert stream.status().revision == 0


def test_a_server_that_ignores_conditions_is_refused_at_init(bucket, tmp_path, misbehave):
    misbehave(lambda *_: "ignore conditions")
    with pytest.raises(StoreError, match="ignores If-None-Match"):
        new_stream(tmp_path, bucket)
    assert not list(open_backend(bucket).keys("log/"))


@pytest.mark.parametrize("command", ["init", "clone"])
def test_a_missing_bucket_is_named(bucket, tmp_path, command):
    url, folder = f"{bucket}-not/x", tmp_path / "new"
    run = cli(*(["init", folder, "--store", url] if command == "init" else ["clone", url, folder]))
    assert run.code == 1 and "does not exist" in run.err
    assert not folder.exists()


def test_an_unreachable_server_is_named(bucket, tmp_path, monkeypatch):
    new_stream(tmp_path, bucket)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{deaf.getsockname()[1]}")
        monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
        run = cli("-C", tmp_path, "status")
    assert run.code == 1 and "unreachable" in run.err and len(run.err.splitlines()) == 1


def test_a_profile_gives_the_credentials_and_the_endpoint(bucket, s3_endpoint, tmp_path, monkeypatch):
    open_backend(bucket).create("key", b"value")
    keys = "aws_access_key_id = testing\naws_secret_access_key = testing-secret"
    (tmp_path / "config").write_text(f"[profile team]\n{keys}\nendpoint_url = {s3_endpoint}\n")
    for name in ("ACCESS_KEY_ID", "SECRET_ACCESS_KEY", "ENDPOINT_URL"):
        monkeypatch.delenv(f"AWS_{name}")
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    monkeypatch.setenv("AWS_PROFILE", "team")
    backend = open_backend(bucket)
    assert backend.client.meta.endpoint_url == s3_endpoint
    assert backend.read("key") == b"value"
    monkeypatch.setenv("AWS_PROFILE", "other")
    with pytest.raises(StoreError, match="other"):
        open_backend(bucket)


def test_a_listing_goes_past_a_thousand_keys(bucket):
    backend, keys = open_backend(bucket), [f"log/{number:04}" for number in range(1010)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda key: backend.create(key, b""), keys))
    assert sorted(backend.keys("log/")) == keys


@pytest.mark.parametrize(
    ("answer", "advice"),
    [
        ((403, "AccessDenied", "User is not authorized to perform: kms:GenerateDataKey"), "KMS key must allow"),
        ((400, "InvalidArgument", "Unsupported header x-amz-checksum-crc32"), "AWS_REQUEST_CHECKSUM_CALCULATION"),
        ((403, "AccessDenied", "explicit deny in a resource-based policy"), "credentials and policy"),
    ],
)
def test_the_server_s_own_message_is_kept_with_the_advice_that_fits_it(
    bucket, s3_endpoint, monkeypatch, answer, advice
):
    from qtuning.store.s3 import S3

    with faulty_proxy(s3_endpoint, lambda *_: answer) as url:
        monkeypatch.setenv("AWS_ENDPOINT_URL", url)
        with pytest.raises(StoreError, match=f"{answer[2]}.*{advice}"):
            S3(bucket).create("key", b"bytes")
