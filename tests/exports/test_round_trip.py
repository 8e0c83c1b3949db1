import json
import shutil
from pathlib import Path

import peft
import pyarrow as pa
import pytest
import torch
from huggingface_hub import ModelCard
from markdown_it import MarkdownIt
from tokenizers import Tokenizer

from qtuning import Export, InputError, Stream
from qtuning.errors import ModelError, NewerFormatError
from tests.learners import tiny_pin
from tests.streams import SMALL, cli, drain, new_stream, rows
from tests.tiny import tiny_generation

TEXTS = ["the cat is red", "two of my horse", ""]
ODD = "é```\n# <script>|[x](y)"


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    """Task a, learned twice. The second version has a label that is Markdown."""
    folder = tmp_path_factory.mktemp("exports") / "stream"
    stream = new_stream(folder)
    stream.add("a", rows(1))
    stream.add(
        "a",
        [row | {"label": row["label"].replace("animal", ODD)} for row in rows(2)["train"].to_pylist() * 2],
        replace=True,
    )
    drain(stream)
    return folder


@pytest.fixture
def exported(workspace, tmp_path):
    return Path(Stream(workspace).export("a", tmp_path / "new" / "a").folder)


def test_an_export_answers_as_its_revision_did_with_no_store_and_a_moved_model(tmp_path):
    model = shutil.copytree(tiny_pin().id, tmp_path / "model")
    stream = Stream.init(tmp_path / "stream", model=model, settings=SMALL)
    stream.add("a", rows())
    drain(stream)
    expected = stream.predict("a", TEXTS)
    stream.export("a", tmp_path / "a")
    shutil.rmtree(tmp_path / "stream")
    assert Export(tmp_path / "a").predict(TEXTS) == expected
    assert Export(tmp_path / "a", model=model.rename(tmp_path / "moved")).predict(TEXTS) == expected
    with pytest.raises(ModelError, match="files changed"):
        Export(tmp_path / "a", model=tiny_pin("roberta").id)


def test_the_command_exports_an_old_version_and_says_why_it_is_no_adapter(workspace, tmp_path):
    run = cli("-C", workspace, "export", "a", tmp_path, "--at", 1)
    assert "It is not a PEFT adapter. On an encoder" in run.out
    assert {path.name for path in tmp_path.iterdir()} == {
        "README.md",
        "labels.json",
        "qtuning.json",
        "snapshot.safetensors",
    }
    assert Export(tmp_path).predict(TEXTS) == Stream(workspace).predict("a", TEXTS, at=1)
    again = cli("-C", workspace, "export", "a", tmp_path)
    assert (again.code, "overwrites nothing" in again.err) == (2, True)
    assert cli("-C", workspace, "export", "b", tmp_path / "b").code == 2
    assert not (tmp_path / "b").exists()


def test_the_card_has_lineage_and_scores_and_keeps_labels_as_text(workspace, exported):
    shown, card = Stream(workspace).show(task="a"), ModelCard.load(exported / "README.md")
    (step,) = shown.steps
    assert card.data.library_name == "qtuning"
    facts = (shown.hash, step.parent, step.data["train"], step.model.commit, f"{step.scores.score:.4f}")
    assert all(fact in card.text for fact in facts)
    assert not any(private in card.text for private in (step.added_by, step.origin, str(workspace), step.model.id))
    page = MarkdownIt().render(card.text)
    assert ("&lt;script&gt;" in page, "<script>" in page, page.count("<h1>")) == (True, False, 1)
    labels = json.loads((exported / "labels.json").read_bytes())
    assert labels == list(Export(exported).labels) == ["colour", "number", ODD]


def test_a_damaged_or_newer_export_is_refused(exported):
    manifest, snapshot = exported / "qtuning.json", exported / "snapshot.safetensors"
    fields = json.loads(manifest.read_bytes())
    snapshot.write_bytes(snapshot.read_bytes()[:-1] + b"?")
    with pytest.raises(InputError, match="not the file that was exported"):
        Export(exported)
    manifest.write_text(json.dumps(fields | {"format": fields["format"] + 1}))
    with pytest.raises(NewerFormatError, match="Upgrade"):
        Export(exported)
    for text in ("", "[]", '{"format": 1}'):
        manifest.write_text(text)
        with pytest.raises(InputError, match="is damaged"):
            Export(exported)
    with pytest.raises(InputError, match="has no qtuning"):
        Export(exported.parent)


def test_a_full_disk_leaves_the_folder_ready_for_another_try(workspace, tmp_path, monkeypatch):
    write = Path.write_bytes

    def fill_up(path, data):
        write(path, data[:10])
        if b"## Lineage" in data:
            raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_bytes", fill_up)
        assert cli("-C", workspace, "export", "a", tmp_path).code == 1
    assert cli("-C", workspace, "export", "a", tmp_path, "--json").json["revision"] == 2


@pytest.mark.parametrize(
    ("family", "settings", "loader"),
    [
        ("t5", {"method": "paper"}, peft.AutoPeftModelForSeq2SeqLM),
        ("llama", {"prompt__gates": False}, peft.AutoPeftModelForCausalLM),
    ],
)
def test_peft_alone_gives_a_trained_task_s_logits_by_the_card_s_recipe(family, settings, loader, tmp_path):
    stream = new_stream(tmp_path / "stream", family=family, **settings)
    stream.add("words", tiny_generation())
    drain(stream)
    folder = tmp_path / "words"
    assert stream.export("words", folder).not_peft is None
    assert loader.__name__ in (folder / "README.md").read_text()
    (expected,) = stream.predict("words", TEXTS[:1])
    assert Export(folder).predict(TEXTS[:1]) == [expected]

    tokenizer = Tokenizer.from_file(f"{tiny_pin(family).id}/tokenizer.json")
    marker = tokenizer.encode("\nAnswer:", add_special_tokens=False).ids if family == "llama" else []
    ids = tokenizer.encode(TEXTS[0]).ids + marker
    start = {"decoder_input_ids": torch.tensor([[0]])} if family == "t5" else {}
    theirs = loader.from_pretrained(folder)(input_ids=torch.tensor([ids]), **start).logits[0, -1]
    ours = Export(folder)._answerer
    question = ours.readout.question(*ours.readout.encode(pa.table({"text": TEXTS[:1]})), len(ours.prepared.prompt))
    assert question == ids
    states = ours.backbone.states(ours.prepared, [question], [ours.readout.tree])
    torch.testing.assert_close(theirs, ours.backbone.logits(states)[0], atol=1e-4, rtol=0)
