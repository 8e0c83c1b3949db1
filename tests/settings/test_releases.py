"""Settings that an earlier or a later release stored."""

import json
import shutil
from pathlib import Path

import pytest

from qtuning import Export, Stream
from qtuning.errors import NewerFormatError, SettingError
from qtuning.models.compatibility import resolve_settings
from qtuning.models.families import ARCHITECTURES
from qtuning.models.presets import new_settings
from qtuning.operations.commits import Proposal, commit, signature
from qtuning.operations.rebuild import Rebuild
from qtuning.settings import Settings
from qtuning.settings.keys import FIELDS, flatten
from qtuning.settings.scope import Absent, Scope
from qtuning.store.schema import Arrival
from tests.learners import tiny_pin
from tests.streams import drain, new_stream, rows, teach, workspace_of

GOLDEN = Path(__file__).parent.parent / "golden"


def released(name, tmp_path, monkeypatch):
    monkeypatch.chdir((GOLDEN / name).parent)
    return Stream.clone(shutil.copytree(GOLDEN / name / "store", tmp_path / "store"), tmp_path / "workspace")


def test_a_stored_recipe_is_read_and_left_alone_and_cannot_be_set(tmp_path, monkeypatch):
    stream = released("recipe2/bert", tmp_path, monkeypatch)
    revision = stream.status().revision
    assert "recipe" not in stream.config() and stream.status().revision == revision
    stream.config({"queue.size": 3})
    assert workspace_of(stream).head().state.settings.recipe == 2
    with pytest.raises(SettingError, match="every stream trains by one method"):
        stream.config({"recipe": 2})
    assert "recipe" not in Settings().model_dump_json()


@pytest.mark.parametrize("name", ["recipe1/bert", "recipe1/t5", "recipe2/bert", "recipe2/t5"])
def test_a_rebuild_keeps_what_differs_from_the_defaults_that_the_stream_got(name, tmp_path, monkeypatch):
    """Both settings get the default of the other `queue.use`, so only this stream's own defaults show the choice."""
    stream = released(name, tmp_path, monkeypatch)
    given = stream.config()
    chosen = {"queue.aggregation": not given["queue.aggregation"], "retention.weight": 0.01 - given["retention.weight"]}
    stream.config(chosen)
    chosen |= {"prompt.length": 2, "queue.size": 2} | ({"prefix.length": 2} if "recipe1" in name else {})
    rebuild = Rebuild(workspace_of(stream), tmp_path / "new", None, None, {})
    assert flatten(rebuild.settings) == flatten(new_settings(rebuild.pin, chosen))
    assert rebuild.settings.queue.use == "start"


def test_a_rebuild_keeps_a_use_of_the_queue_that_was_chosen(tmp_path):
    stream = new_stream(tmp_path / "old", queue__use="attend")
    old = workspace_of(stream)
    assert Rebuild(old, tmp_path / "new", None, None, {}).settings == old.head().state.settings


def test_the_schemas_defaults_are_those_of_a_new_stream_on_an_encoder():
    assert resolve_settings(tiny_pin(), Settings()) == new_settings(tiny_pin(), {})


def test_a_setting_that_the_first_release_lacked_says_what_its_absence_means():
    released = json.loads((GOLDEN / "surfaces/262e6d6.json").read_text())["settings"]["scopes"]
    later = [field for key, field in FIELDS.items() if key not in released and Scope.MACHINE not in field.metadata]
    assert later and all(any(isinstance(item, Absent) for item in field.metadata) for field in later)


@pytest.mark.filterwarnings("ignore:Pydantic serializer")
def test_a_worker_says_to_upgrade_for_a_later_value_of_a_setting(tmp_path):
    stream = new_stream(tmp_path)
    stream.add("a", rows())
    state = workspace_of(stream).head().state
    later = state.model_copy(update={"settings": state.settings.model_copy(update={"attention": "later"})})
    with pytest.raises(NewerFormatError):
        commit(workspace_of(stream), lambda _: Proposal("config", later, "moved"))
    for command in (stream.status, stream.verify, lambda: drain(stream)):
        with pytest.raises(NewerFormatError, match=r"attention.*Upgrade qtuning"):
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
