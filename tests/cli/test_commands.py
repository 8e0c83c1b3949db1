import io
import json
import subprocess
import sys

import pytest

from qtuning import Stream
from qtuning.cli.learn import print_scores
from qtuning.models.pins import DEFAULT_MODEL, pin_model
from qtuning.results import LoggedScore, Outcome
from tests.learners import tiny_pin
from tests.streams import SMALL, cli, drain, new_stream, teach
from tests.tiny import tiny_task

HOSTILE = "[bold]<b>\x1b[2J"


def write_task(path, label=lambda name: name):
    path.write_text(
        "".join(json.dumps({**row, "label": label(row["label"])}) + "\n" for row in tiny_task().to_pylist())
    )
    return path


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    """Shared, so no test may change it."""
    folder = tmp_path_factory.mktemp("commands")
    stream = new_stream(folder)
    write_task(folder / "task.jsonl", lambda name: name + HOSTILE)
    (folder / "one.csv").write_text("text,label\na,x\nb,x\n")
    stream.add("first", folder / "task.jsonl")
    teach(stream, "second")
    return folder


def test_the_interfaces_json_keys(tmp_path):
    folder, task = tmp_path / "stream", write_task(tmp_path / "task.jsonl")
    settings = [f"--set={key}={value}" for key, value in SMALL.items()]
    assert cli("init", folder, "--model", tiny_pin().id, *settings).code == 0

    def run(*arguments):
        done = cli("-C", folder, *arguments, "--json")
        assert done.code == 0, done.err
        return done

    assert run("config", "queue.size=3", "threads=1").json["queue.size"] == 3
    assert run("check", task).json["kind"] == "classification"
    assert run("add", "topics", task).json["queued"]
    assert run("status").json["pending"] == ["topics"]
    drain(Stream(folder))
    assert run("ingest").json == []
    status = run("status").json
    assert (status["revision"], status["tasks"], status["held"], len(status["hash"])) == (2, ["topics"], [], 64)
    assert (status["queue"]["rows"], status["queue"]["capacity"], len(status["queue"]["digest"])) == (2, 6, 64)
    answers = [json.loads(line) for line in run("predict", "topics", "red", "cat").out.splitlines()]
    assert [max(a["probabilities"], key=a["probabilities"].get) for a in answers] == [a["label"] for a in answers]
    assert len(answers) == 2 and len(run("predict", "topics", "--input", task).out.splitlines()) == 24
    evaluation = run("evaluate").json
    assert (evaluation["average"], evaluation["backward_transfer"]) == (evaluation["tasks"]["topics"]["score"], 0)
    fresh = run("evaluate", "topics", "--input", task).json["tasks"]["topics"]
    assert (fresh["rows"], fresh["left_out"]) == (6, 18)
    assert run("tag", "good").json["revision"] == 3
    assert run("rollback", "0", "--dry-run").json["revision"] is None
    assert run("rollback", "0", "--yes").json["held"] == ["topics"]
    assert run("diff", "good", "4").json["removed"] == ["topics"]
    assert run("retry", "topics").json["revision"] == 5
    assert run("discard", "topics", "--yes").json["revision"] == 6
    assert run("verify", "--expect", status["hash"]).json["ok"]
    assert [(entry["revision"], entry["kind"], entry["task"]) for entry in run("log").json][1:5] == [
        (1, "config", None),
        (2, "learn", "topics"),
        (3, "tag", None),
        (4, "rollback", None),
    ]
    assert cli("clone", status["store"], tmp_path / "clone", "--json").json["revision"] == 6


@pytest.mark.parametrize(
    ("command", "shown"),
    [
        ("status", "first, second"),
        ("config", "queue.eviction"),
        ("check task.jsonl", r"animal[bold]<b>\x1b[2J"),
        ("predict first cat", r"[bold]<b>\x1b[2J ("),
        ("evaluate", "backward transfer +0.000"),
        ("log --scores --since 2020-01-01", "learned arrival 2"),
        ("show 1", "task.jsonl"),
        ("diff 1 2", "task second"),
        ("verify", "Intact: revisions 0 to 2"),
        ("rollback 1 --dry-run", "stop answering: second"),
        ("rollback 2", "Nothing to change"),
        ("forget first --dry-run", "learned again: second"),
        ("ingest", "Nothing waits."),
    ],
)
def test_people_get_plain_text(workspace, monkeypatch, command, shown):
    monkeypatch.chdir(workspace)
    run = cli(*command.split())
    assert run.code == 0 and shown in run.out and "\x1b" not in run.out + run.err


@pytest.mark.parametrize(
    ("command", "code", "cause"),
    [
        ("add x missing.csv", 2, "missing.csv"),
        ("add x one.csv", 2, "only one label"),
        ("add ../x task.jsonl", 2, "cannot name a task"),
        ("add x task.jsonl --set train.stepz=1", 2, "Did you mean train.steps"),
        ("predict frist hello", 2, "Did you mean first"),
        ("predict first", 2, "Give texts"),
        ("predict first a --pair b", 2, "single texts"),
        ("predict first hello --at 9", 2, "no revision or tag '9'"),
        ("evaluate --input task.jsonl", 2, "Name it"),
        ("config seed=1 prompt.length=5", 2, "fixed when a stream starts"),
        ("config seed=1 device=tpu", 2, "device cannot be"),
        ("log --since yesterday", 2, "not a date"),
        ("log --task nothing", 2, "no task 'nothing'"),
        ("verify --replay 0", 2, "trained nothing"),
        ("verify --repair-from nowhere", 2, "no stream"),
        ("init .", 2, "already has a qtuning.toml"),
        ("init new --store store", 2, "already holds a stream"),
        ("init new --model ./nowhere", 2, "nowhere"),
        ("init new --store one.csv/inside", 1, "one.csv"),
        ("clone nowhere new", 2, "no stream"),
        ("-C nowhere status", 2, "not a workspace"),
    ],
)
def test_bad_input_gets_one_line_and_changes_nothing(workspace, monkeypatch, command, code, cause):
    monkeypatch.chdir(workspace)
    monkeypatch.setattr("qtuning.operations.new_workspace.pin_model", pin)
    before = Stream().status(), Stream().config()
    run = cli(*command.split())
    assert (run.code, run.out, len(run.err.splitlines())) == (code, "", 1), run.err
    assert cause in run.err
    assert (Stream().status(), Stream().config()) == before and not (workspace / "new").exists()


def pin(name):
    """The tiny model stands in for the default one."""
    return tiny_pin() if name == DEFAULT_MODEL else pin_model(name)


@pytest.mark.parametrize(("typed", "code", "revision"), [("y\n", 0, 2), ("\n", 1, 1), ("", 2, 1)])
def test_rollback_shows_the_change_and_asks(tmp_path, monkeypatch, typed, code, revision):
    stream = new_stream(tmp_path)
    stream.config({"seed": 4})
    monkeypatch.setattr("sys.stdin", io.StringIO(typed))
    run = cli("-C", tmp_path, "rollback", "0")
    assert (run.code, stream.status().revision) == (code, revision)
    assert "seed from 4 to 0" in run.err


@pytest.mark.parametrize(("earlier", "cell"), [(0.5, "0.500*"), (None, "-")])
def test_only_a_score_is_marked_as_carried_forward(capsys, earlier, cell):
    scores = {"old": LoggedScore(score=earlier, carried=True), "new": LoggedScore(score=1, carried=False)}
    print_scores([Outcome(task="new", arrival=2, revision=2, kind="learn", scores=scores)])
    printed = capsys.readouterr().out
    assert ["old", cell] in map(str.split, printed.splitlines())
    assert ("carried forward" in printed) == (earlier is not None)


def test_reading_and_rolling_back_import_nothing_heavy(tmp_path):
    teach(new_stream(tmp_path), "a")
    program = """
import sys
from qtuning.cli import main
for command in ("--help", "status", "log", "show 1", "verify", "rollback 0 --yes"):
    try:
        main(command.split())
    except SystemExit as end:
        assert not end.code, command
assert not {"torch", "prefect", "dvc", "transformers", "pyarrow", "fastapi", "boto3"} & set(sys.modules)
"""
    done = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
