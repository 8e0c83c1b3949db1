import json
import shutil
import subprocess
import sys
from itertools import count
from pathlib import Path
from unittest.mock import Mock

import boto3
import pytest

from qtuning import InputError, StoreError, Stream
from qtuning.errors import ErasedError
from qtuning.operations.erase import erasure
from qtuning.operations.ingest.attempts import FileMarks
from qtuning.operations.ingest.drafts import Draft, save_draft
from qtuning.operations.watch.collection import Collection
from qtuning.operations.watch.locations import open_watched
from qtuning.operations.watch.seen import SeenRecords
from qtuning.tasks.data import from_parquet, to_parquet
from tests.operations.test_faults import Killed, die_at, interrupted
from tests.store.proxy import faulty_proxy
from tests.streams import answers, cli, drain, new_stream, rows, teach, workspace_of
from tests.tiny import tiny_task

SECRET = "Zoë@Example.org"
MARK = "example.org"


def with_secret(seed, split="train"):
    tables = {name: table.to_pylist() for name, table in rows(seed).items()}
    return tables | {split: [*tables[split], {"text": f"red {SECRET.upper()} blue", "label": "colour"}]}


def holds(data, mark=MARK):
    text = str(from_parquet(data).to_pylist()) if data.startswith(b"PAR1") else data.decode("latin-1")
    return mark in text.lower()


def traces(*folders, mark=MARK):
    return [
        path for folder in folders for path in folder.rglob("*") if path.is_file() and holds(path.read_bytes(), mark)
    ]


def texts(stream, task, **at):
    return [row["text"] for row in stream.rows(task, **at)]


def dvc(folder, *command):
    return subprocess.run([sys.executable, "-m", "dvc", *command], cwd=folder, capture_output=True, text=True)


def watch(stream, folder):
    workspace = workspace_of(stream)
    return Collection(workspace, open_watched(str(folder)), FileMarks(workspace), 0).collect().added


@pytest.fixture
def small(stream):
    stream.add("a", with_secret(1))
    drain(stream)
    teach(stream, "b")
    return stream


def test_no_file_holds_the_text_afterwards_and_all_else_stands(small, tmp_path):
    stream, root = small, tmp_path / "workspace"
    stream.add("a", [{"text": f"cat {SECRET}", "label": "animal"}, {"text": "one two", "label": "number"}], append=True)
    stream.add("tested", with_secret(3, "test"))
    stream.add("routed", [row | {"label": row["label"].replace("animal", SECRET)} for row in tiny_task(30).to_pylist()])
    stream.add("tiny", [{"text": f"{word} {n} {SECRET}", "label": word} for word in ("cat", "red") for n in (1, 2)])
    stream.add("gated", with_secret(5), settings={"gate.min_score": 1, "train.steps": 0, "gate.min_recall": 1})
    (tmp_path / "drops").mkdir()
    (tmp_path / "drops/broken.csv").write_text(f"{SECRET},x,y\nred,colour,z\n")
    watch(stream, tmp_path / "drops")
    drain(stream)
    stream.add("waits", with_secret(6))
    workspace, before, untouched = workspace_of(stream), stream.status(), answers(stream, "b")
    assert SECRET in before.held_reasons["broken"]
    save_draft(workspace.store, 1, 9, Draft(error=SECRET))
    workspace.store.objects.put(to_parquet(from_parquet(to_parquet(tiny_task(1))).set_column(0, "text", [[SECRET]])))
    (root / "store/tmp/half").write_text(SECRET)
    other = Stream.clone(root / "store", tmp_path / "other")
    assert dvc(tmp_path / "other", "pull").returncode == 0
    other.rows("a")
    assert len({path.parts[len(tmp_path.parts) + 1] for path in traces(tmp_path / "other")}) == 3

    plan = cli("-C", root, "erase", "--containing", SECRET, "--dry-run")
    assert "cannot be undone" in plan.err and "tiny is left with too little" in plan.err and stream.status() == before
    change = cli("-C", root, "erase", "--containing", SECRET, "--yes", "--reason", "ticket 7", "--json").json
    assert change["rows_by_task"] == {"a": 2, "gated": 1, "routed": 10, "tested": 1, "tiny": 4, "waits": 1}
    assert (change["rows"], change["removed"]) == (19, ["tiny"]) and {"a", "tested", "routed"} <= {*change["relearned"]}
    after = other.status()
    assert traces(root, tmp_path / "other") == []
    assert (after.pending, after.held, after.retired) == (before.pending, before.held, ["tiny"])
    assert answers(stream, "b") == untouched and len(texts(stream, "a")) == 22
    assert stream.show(task="a").steps[0].training.started_from != "a"
    entry, verified = stream.log(task="a")[-1], stream.verify(replay=change["revision"])
    assert (entry.kind, entry.reason, entry.summary.startswith("rows: 19;")) == ("erase", "ticket 7", True)
    assert verified.ok and verified.erased == change["objects"]
    assert (dvc(tmp_path / "other", "pull").returncode, dvc(tmp_path / "other", "status", "-q").returncode) == (0, 0)

    assert [outcome.kind for outcome in drain(stream)] == ["learn"] and len(texts(stream, "waits")) == 21
    stream.forget("b")
    stream.report(tmp_path / "other/report.html")
    assert stream.diff(1).warnings and watch(stream, tmp_path / "drops") == []
    assert stream.erase(containing=SECRET).revision is None and traces(root, tmp_path / "other") == []


def test_nothing_brings_the_rows_back_and_asking_says_when_they_went(small, tmp_path):
    backup = shutil.copytree(tmp_path / "workspace/store", tmp_path / "backup")
    ready = answers(small, "a", at=1)
    assert small.erase(containing=SECRET.lower()).revision == 3 and ready
    for ask in (
        lambda: answers(small, "a", at=1),
        lambda: small.rows("a", at=2),
        lambda: small.verify(replay=1),
        lambda: small.rollback(2),
        lambda: small.rollback(1, task="a"),
        lambda: small.export("a", tmp_path / "out", at=1),
    ):
        with pytest.raises(ErasedError, match="erased at revision 3"):
            ask()
    small.rollback(0)
    small.retry("a")
    drain(small)
    assert len(texts(small, "a")) == 21
    assert small.verify(repair_from=backup).repaired == []
    head = workspace_of(small).head()
    for lost in (head.state.erased[0].object.key, head.entry.state.key):
        (tmp_path / "workspace/store" / lost).unlink()
        shutil.rmtree(tmp_path / "workspace/.qtuning/cache", ignore_errors=True)
        assert Stream(tmp_path / "workspace").verify(repair_from=backup).repaired == []
    assert traces(tmp_path / "workspace") == []


def test_a_copy_that_came_back_is_reported_and_deleted_again(small, tmp_path):
    store = tmp_path / "workspace/store"
    backup = shutil.copytree(store, tmp_path / "backup")
    small.erase("a")
    shutil.copytree(backup, store, dirs_exist_ok=True)
    run = cli("-C", tmp_path / "workspace", "verify")
    assert (run.code, run.out.count("should be gone"), "is damaged" in run.out) == (1, 6, False)
    assert small.erase("a", confirm=lambda _: False).objects == 6 and traces(store)
    assert small.erase("a").revision is None
    assert small.verify().ok and traces(store) == []


@pytest.mark.parametrize("series", ["inbox", "log"])
def test_a_forged_stand_in_is_damage(small, series):
    from qtuning.store.series import seal

    records = getattr(workspace_of(small).store, series)
    forged = records.get(1).model_copy(update={"stands_for": records.get(1).hash, "actor": "another"})
    records.backend.replace(records.key(1), seal(forged))
    assert [damage.key for damage in small.verify().damaged] == [records.key(1)]


def test_an_erased_task_leaves_its_twin_whole_and_can_be_added_again(stream):
    for name in ("a", "twin"):
        stream.add(name, rows(1))
    drain(stream)
    assert "twin has the very same rows" in " ".join(stream.erase("a").warnings)
    assert len(stream.rows("twin")) == 21 and stream.erase("a").revision is None
    stream.erase("twin")
    with pytest.raises(InputError, match="its rows are erased"):
        answers(stream, "a")
    stream.rollback(0)
    assert stream.add("a", rows(1), replace=True).queued
    assert drain(stream)[0].kind == "learn" and stream.verify(replay=stream.status().revision).ok
    assert len(stream.rows("a")) == 21


def test_a_second_erasure_reaches_the_stand_ins_of_the_first(stream, tmp_path):
    names = {"animal": "x@one.test", "colour": "y@two.test"}
    table = tiny_task(40).to_pylist()
    more = [{"text": f"it is {n}", "label": "other"} for n in range(8)]
    stream.add("a", [row | {"label": names.get(row["label"], "number")} for row in table] + more)
    drain(stream)
    for name in names.values():
        assert stream.erase(containing=name).relearned == ["a"]
        assert stream.verify().ok and traces(tmp_path, mark=name) == []
    assert stream.show(1).steps[0].scores.labels[:2] == ("number", "other")


def test_an_unchanged_watched_file_stays_erased_even_if_the_watcher_s_notes_are_lost(stream, tmp_path):
    (tmp_path / "drops").mkdir()
    (tmp_path / "drops/a.jsonl").write_text("".join(json.dumps(row) + "\n" for row in with_secret(1)["train"]))
    assert watch(stream, tmp_path / "drops") == ["a"]
    drain(stream)
    stream.erase(containing=SECRET)
    shutil.rmtree(tmp_path / "workspace/store/seen")
    assert watch(stream, tmp_path / "drops") == [] and traces(tmp_path / "workspace") == []


def test_the_name_of_a_watched_file_and_the_reasons_in_the_log_go_too(small, tmp_path):
    (folder := tmp_path / "drops/b").mkdir(parents=True)
    (tmp_path / "drops/b.toml").write_text("append = true")
    (folder / f"from {SECRET}.jsonl").write_text(json.dumps({"text": "red red", "label": "colour"}))
    assert watch(small, tmp_path / "drops") == ["b"]
    records = SeenRecords(workspace_of(small).store, str(tmp_path / "drops"))
    as_released = {f"/b/from {SECRET}.jsonl" if key != "b" else key: one for key, one in records.last.tasks.items()}
    records.save(None, as_released, records.last.arrival)
    small.add("c", rows(3), reason=f"asked for by {SECRET}")
    drain(small)
    small.retire("c", reason=f"{SECRET} has left")
    before, auditor = small.log(), Stream.clone(tmp_path / "workspace/store", tmp_path / "auditor")
    assert {path.parts[len(tmp_path.parts) + 2] for path in traces(tmp_path / "workspace/store")} >= {"log", "seen"}
    small.erase(containing=SECRET)
    assert watch(small, tmp_path / "drops") == [] and auditor.verify(expect=before[-1].hash).ok
    assert traces(tmp_path / "workspace", tmp_path / "auditor") == []
    unchanged = {"exclude": {"reason"}}
    assert [one.model_dump(**unchanged) for one in auditor.log()[:-1]] == [
        one.model_dump(**unchanged) for one in before
    ]


def test_what_could_never_be_kept_out_is_refused(small):
    for arguments in (
        {},
        {"containing": " "},
        {"task": "c"},
        {"containing": SECRET, "reason": f"for {SECRET.lower()}"},
    ):
        with pytest.raises(InputError):
            small.erase(**arguments)
    assert small.status().revision == 2


def test_death_at_any_store_operation_damages_nothing_and_a_second_run_finishes(stream, tmp_path):
    stream.add("a", with_secret(1))
    drain(stream)
    engine = workspace_of(stream).engine(workspace_of(stream).head())
    for fatal in count():
        folder = shutil.copytree(tmp_path / "workspace", tmp_path / "victim")
        victim = Stream(folder)
        workspace_of(victim)._engine = engine
        with pytest.MonkeyPatch.context() as patch:
            die_at(patch, fatal, reads=False)
            try:
                victim.erase(containing=SECRET)
                break
            except Killed:
                pass
        assert all("should be gone" in damage.problem for damage in victim.verify().damaged)
        assert len(victim.rows("a")) in (21, 22)
        victim.erase(containing=SECRET)
        assert victim.verify().ok and traces(folder) == [] and [e.kind for e in victim.log()][1:] == ["learn", "erase"]
        shutil.rmtree(folder)
    assert fatal > 20


def test_a_second_run_keeps_the_first_one_s_records_even_if_the_task_s_name_holds_the_text(stream, monkeypatch):
    stream.add("example.org", with_secret(1))
    drain(stream)
    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr(workspace_of(stream).store.log, "append", Mock(side_effect=Killed))
        stream.erase(containing=MARK)
    assert "name at revision 1 holds the text" in " ".join(stream.erase(containing=MARK).warnings)
    assert stream.verify().ok and len(texts(stream, "example.org")) == 21


def test_an_ingest_that_races_it_learns_the_arrival_without_the_rows(small, tmp_path):
    small.add("c", with_secret(3))
    other = Stream.clone(tmp_path / "workspace/store", tmp_path / "other")
    drain(small, ingestion := interrupted(lambda: other.erase(containing=SECRET)))
    assert (ingestion.trained, len(texts(small, "c"))) == (2, 21)
    assert small.verify().ok and traces(tmp_path) == []


@pytest.mark.parametrize("seed", [1, 9], ids=["the same file", "another file"])
def test_an_add_that_races_it_is_erased_too_or_held(small, tmp_path, monkeypatch, seed):
    other, propose = Stream.clone(tmp_path / "workspace/store", tmp_path / "other"), erasure._propose
    monkeypatch.setattr(
        erasure,
        "_propose",
        lambda *given: (other.status().pending or other.add("c", with_secret(seed))) and propose(*given),
    )
    small.erase(containing=SECRET)
    (outcome,) = drain(other)
    assert "erased at revision 3" in outcome.reason if seed == 1 else outcome.kind == "learn"
    assert small.verify().ok and traces(tmp_path) == []


def test_on_s3_it_needs_the_right_to_delete_and_deletes_every_version(bucket, s3_endpoint, tmp_path, shortcuts):
    s3, name = boto3.Session().client("s3"), bucket.removeprefix("s3://")
    s3.put_bucket_versioning(Bucket=name, VersioningConfiguration={"Status": "Enabled"})
    stream = new_stream(tmp_path / "one", f"{bucket}/stream")
    stream.add("a", with_secret(1), reason=None)
    drain(stream)
    stream.add("a", with_secret(2), reason=f"from {SECRET}", replace=True)

    def versions():
        listed = s3.list_object_versions(Bucket=name)["Versions"]
        return [
            (one["Key"], s3.get_object(Bucket=name, Key=one["Key"], VersionId=one["VersionId"])["Body"].read())
            for one in listed
        ]

    for key, data in versions():
        if holds(data):
            s3.put_object(Bucket=name, Key=key, Body=data)
    before = versions()
    with (
        faulty_proxy(s3_endpoint, lambda method, _: 403 * (method == "DELETE")) as url,
        pytest.MonkeyPatch.context() as patch,
    ):
        patch.setenv("AWS_ENDPOINT_URL", url)
        with pytest.raises(StoreError, match="s3:DeleteObjectVersion, so nothing changed"):
            Stream(tmp_path / "one").erase(containing=SECRET)
    assert versions() == before
    stream.erase(containing=SECRET)
    assert [key for key, data in versions() if holds(data)] == [] and stream.verify().ok


def test_it_works_on_a_store_of_format_1(tmp_path):
    store = shutil.copytree(Path(__file__).parents[2] / "golden/format1/minilm/store", tmp_path / "store")
    stream = Stream.clone(store, tmp_path / "workspace")
    task = stream.status().tasks[0]
    text = max(texts(stream, task), key=len).lower()
    assert traces(tmp_path, mark=text[:30])
    assert task in stream.erase(containing=text[:30]).relearned
    assert stream.verify().ok and traces(tmp_path, mark=text[:30]) == []
