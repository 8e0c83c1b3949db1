"""The S3 policies of the docs, under moto's IAM enforcement, and Object Lock."""

import json
import os
import re
import uuid
from datetime import UTC, datetime, timedelta
from pathlib import Path

import boto3
import pytest
from dvc.repo import Repo

from qtuning import StoreError, Stream
from qtuning.operations.watch.tick import collect_once
from qtuning.store.backend import open_backend
from tests.drops import put, task_csv
from tests.streams import answers, drain, new_stream, teach, workspace_of

pytestmark = pytest.mark.skipif("QTUNING_TEST_S3" in os.environ, reason="It needs moto's IAM and Object Lock.")
MANUAL = (Path(__file__).parents[2] / "docs/operations.md").read_text()


def versions(bucket):
    listed = boto3.Session().client("s3").list_object_versions(Bucket=bucket)
    return {(one["Key"], one["VersionId"]) for one in listed["Versions"]}


@pytest.fixture
def act_as(bucket, monkeypatch):
    """Makes the docs' two buckets, with versions, and a user for each policy. Gives a function that switches user."""
    import s3fs
    from moto import settings

    s3, iam, keys = boto3.Session().client("s3"), boto3.Session().client("iam"), {}
    for name in ("acme-streams", "acme-tasks"):
        s3.create_bucket(Bucket=name)
        s3.put_bucket_versioning(Bucket=name, VersioningConfiguration={"Status": "Enabled"})
    put("s3://acme-tasks/incoming", "watched.csv", task_csv(1))
    put("s3://acme-tasks/incoming", "_added.csv", task_csv(2))
    policies = re.findall(r"```json\n(.*?)```", MANUAL.partition("## S3 policy")[2], re.S)
    for user, policy in zip(("worker", "eraser", "auditor"), policies, strict=True):
        iam.create_user(UserName=user)
        iam.put_user_policy(UserName=user, PolicyName="docs", PolicyDocument=json.dumps(json.loads(policy)))
        keys[user] = iam.create_access_key(UserName=user)["AccessKey"]
    monkeypatch.setattr(settings, "INITIAL_NO_AUTH_ACTION_COUNT", 0)

    def switch(user):
        monkeypatch.setenv("AWS_ACCESS_KEY_ID", keys[user]["AccessKeyId"])
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", keys[user]["SecretAccessKey"])
        s3fs.S3FileSystem.clear_instance_cache()

    yield switch
    s3fs.S3FileSystem.clear_instance_cache()


def test_each_policy_allows_its_work_and_no_more(act_as, tmp_path, monkeypatch):
    monkeypatch.setenv("DVC_SITE_CACHE_DIR", str(tmp_path / "site"))
    url = "s3://acme-streams/support"

    def audit(name):
        act_as("auditor")
        auditor = Stream.clone(url, tmp_path / name)
        with Repo(str(tmp_path / name)) as repo:
            repo.pull()
            assert auditor.verify().ok and repo.status() == {} and answers(auditor, "added")
        with pytest.raises(StoreError, match="access denied"):
            auditor.tag("mine")
        return (tmp_path / name / ".qtuning/remote").exists()

    act_as("worker")
    stream = new_stream(tmp_path / "worker", url)
    stream.add("added", "s3://acme-tasks/incoming/_added.csv")
    assert collect_once(workspace_of(stream), "s3://acme-tasks/incoming", None, None, 0).added == ["watched"]
    assert [outcome.kind for outcome in drain(stream)] == ["learn", "learn"]
    assert stream.show(task="added").steps[0].origin_revision
    with pytest.raises(StoreError, match="so nothing changed"):
        stream.erase("watched")
    assert not audit("first")

    act_as("eraser")
    assert Stream(tmp_path / "worker").erase("watched").revision == 3
    backend = open_backend(url)
    for key in list(backend.keys("dvc/")):  # As in a store of an earlier release.
        backend.delete(key)
    assert audit("second")


@pytest.mark.parametrize("lock", ["retention", "legal hold", "expired"])
def test_object_lock_stops_an_erasure_before_any_change(bucket, tmp_path, lock):
    s3, name = boto3.Session().client("s3"), f"locked-{uuid.uuid4().hex[:12]}"
    s3.create_bucket(Bucket=name, ObjectLockEnabledForBucket=True)
    stream = new_stream(tmp_path, f"s3://{name}/stream")
    teach(stream, "a")
    rows = {"Bucket": name, "Key": f"stream/{workspace_of(stream).store.inbox.get(1).data.train.key}"}
    if lock == "legal hold":
        s3.put_object_legal_hold(**rows, LegalHold={"Status": "ON"})
    else:
        end = datetime.now(UTC) + timedelta(days=30 if lock == "retention" else -1)
        s3.put_object_retention(**rows, Retention={"Mode": "COMPLIANCE", "RetainUntilDate": end})
    if lock == "expired":
        assert stream.erase("a").revision == 2 and stream.verify().ok
        return
    before = versions(name)
    with pytest.raises(StoreError, match=r"Object Lock keeps .*(until|legal hold).*so nothing changed"):
        stream.erase("a")
    assert versions(name) == before
