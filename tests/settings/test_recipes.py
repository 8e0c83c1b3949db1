"""A later release's defaults and rates do not reach a stream that exists."""

import json
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest

from qtuning import Export, Stream
from qtuning.errors import NewerFormatError, SettingError
from qtuning.models.families import ARCHITECTURES
from qtuning.operations.commits import Proposal, commit, signature
from qtuning.operations.ingest.builders import rates_for, tuning_for
from qtuning.settings import Settings
from qtuning.settings.keys import FIELDS, changed
from qtuning.settings.recipes import NEWEST, RECIPES
from qtuning.settings.scope import Absent, Scope
from qtuning.store.schema import Arrival
from tests.learners import change_recipe
from tests.streams import answers, cli, drain, new_stream, rows, teach, workspace_of

GOLDEN = Path(__file__).parent.parent / "golden"


def double_the_rate(monkeypatch):
    tuning = RECIPES[NEWEST].starting["encoder"]
    faster = replace(tuning, rates=tuning.rates._replace(prompt=2 * tuning.rates.prompt))
    change_recipe(monkeypatch, starting={"encoder": faster})


def test_a_new_rate_leaves_forget_replay_and_dvc_on_an_old_stream_as_they_were(tmp_path, monkeypatch):
    old, never, new = (new_stream(tmp_path / name, recipe=n) for name, n in {"a": 1, "b": 1, "c": NEWEST}.items())
    teach(old, "a", "b")
    for stream in (never, new):
        teach(stream, "b")
    old.config({"recipe": NEWEST})
    double_the_rate(monkeypatch)

    assert not new.verify(replay=1).ok
    assert old.verify(replay=2).ok
    subprocess.run([sys.executable, "-m", "dvc", "pull", "--quiet"], cwd=tmp_path / "a", check=True)
    step = old.show(2).steps[0].step
    logged = (output := tmp_path / f"a/lineage/steps/{step}/snapshot.safetensors").read_bytes()
    output.unlink()
    assert cli("-C", tmp_path / "a", "replay-step", step).code == 0 and output.read_bytes() == logged
    old.forget("a")
    assert (answers(old, "b"), old.status().queue) == (answers(never, "b"), never.status().queue)


def test_a_released_stream_stays_on_recipe_1_until_it_is_moved(tmp_path, monkeypatch):
    monkeypatch.chdir(GOLDEN / "recipe1")
    stream = Stream.clone(shutil.copytree("bert/store", tmp_path / "store"), tmp_path / "workspace")
    assert f"config recipe={NEWEST}" in cli("-C", tmp_path / "workspace", "status").out
    teach(stream, "first")
    stream.config({"recipe": NEWEST})
    teach(stream, "second")
    first, second = (stream.show(task=name).steps[0] for name in ("first", "second"))
    assert (first.settings["recipe"], second.settings["recipe"]) == (1, NEWEST)
    assert second.training.started_from and second.parent == first.step
    assert "config recipe" not in cli("-C", tmp_path / "workspace", "status").out
    stream.rollback(5)
    assert (stream.status().recipe, new_stream(tmp_path / "new").status().recipe) == (1, NEWEST)


@pytest.mark.parametrize(
    ("width", "changes", "prompt", "depth", "gate"),
    [
        (32, {}, 0.15, 0.04, 0),
        (384, {"queue.use": "start"}, 0.15, 0.04, 0),
        (768, {"queue.use": "start"}, 0.0375, 0.01, -4),
        (768, {"queue.use": "attend"}, 0.0375, 0.01, -4),
        (768, {"train.rate": 0.0375}, 0.0375, 0.01, -4),
        (768, {"recipe": 1}, 0.15, 0.04, 0),
    ],
)
def test_a_wide_encoder_starts_nearly_shut_and_trains_more_slowly(width, changes, prompt, depth, gate):
    backbone = SimpleNamespace(width=width, pin=SimpleNamespace(family="encoder"))
    settings = changed(Settings(), {"recipe": 2} | changes)
    rates = rates_for(backbone, settings)
    assert (rates.prompt, rates.depth, rates.gates) == pytest.approx((prompt, depth, 0.05))
    assert tuning_for(backbone, settings).gates[-1] == gate


def test_a_setting_that_the_first_release_lacked_says_what_its_absence_means():
    released = json.loads((GOLDEN / "surfaces/262e6d6.json").read_text())["settings"]["scopes"]
    later = [field for key, field in FIELDS.items() if key not in released and Scope.MACHINE not in field.metadata]
    assert later and all(any(isinstance(item, Absent) for item in field.metadata) for field in later)


def test_an_unknown_recipe_is_refused(tmp_path):
    with pytest.raises(SettingError, match=r"recipe cannot be '9'\. Expected: 1 or 2"):
        new_stream(tmp_path).config({"recipe": "9"})


def test_a_worker_says_to_upgrade_for_a_later_recipe(tmp_path):
    stream = new_stream(tmp_path)
    stream.add("a", rows())
    state = workspace_of(stream).head().state
    later = state.model_copy(update={"settings": state.settings.model_copy(update={"recipe": NEWEST + 1})})
    with pytest.raises(NewerFormatError):
        commit(workspace_of(stream), lambda _: Proposal("config", later, "moved"))
    for command in (stream.status, stream.verify, lambda: drain(stream)):
        with pytest.raises(NewerFormatError, match=r"recipe.*Upgrade qtuning"):
            command()


@pytest.mark.parametrize("settings", [{"gate.later": 1}, {"generation.metric": "later"}])
def test_a_worker_leaves_an_arrival_with_a_later_setting_waiting(tmp_path, settings):
    stream = new_stream(tmp_path)
    teach(stream, "a")
    first = workspace_of(stream).store.inbox.get(1)
    later = {"number": 2, "parent": first.hash, "task": "b", "settings": settings}
    workspace_of(stream).store.inbox.append(Arrival(**dict(first) | later | signature()))
    with pytest.raises(NewerFormatError, match="Upgrade qtuning"):
        drain(stream)
    assert (stream.status().pending, stream.status().held) == (["b"], [])


def test_a_later_export_and_a_later_architecture_say_to_upgrade(tmp_path, monkeypatch):
    monkeypatch.chdir(GOLDEN / "format1")
    manifest = shutil.copytree(GOLDEN / "exports1/t5", tmp_path / "export") / "qtuning.json"
    with monkeypatch.context() as patch, pytest.raises(NewerFormatError, match="Upgrade qtuning"):
        patch.delitem(ARCHITECTURES, "t5")
        Export(manifest.parent)
    manifest.write_text(manifest.read_text().replace('"seed"', '"later": 1, "seed"'))
    with pytest.raises(NewerFormatError, match="Upgrade qtuning"):
        Export(manifest.parent)
