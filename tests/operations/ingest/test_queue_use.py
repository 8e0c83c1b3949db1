"""A stream's tasks start from the whole prompt that suits them."""

import re
import shutil
from pathlib import Path

import pytest
import torch

from qtuning import Stream
from qtuning.errors import InputError, SettingError
from qtuning.operations.commits import Proposal, commit
from qtuning.prompts.snapshot import Snapshot
from qtuning.prompts.start_queue import StartQueue
from qtuning.settings.keys import changed
from tests.learners import tiny_pin
from tests.streams import answers, cli, drain, new_stream, rows, teach, workspace_of
from tests.tiny import tiny_task

GOLDEN = Path(__file__).parents[2] / "golden"


def says(word, seed):
    """A task whose every answer is one word."""
    table = [{"text": text, "target": word} for text in tiny_task(12, seed)["text"].to_pylist()]
    return {"train": table[:8], "test": table[8:]}


def learned(stream, name, source, **options):
    stream.add(name, source, **options)
    drain(stream)
    return stream.show(task=name).steps[0].training


def prompt(stream, task):
    head = workspace_of(stream).head()
    return Snapshot.from_bytes(head.objects.get(head.task(task).snapshot)).prompt


@pytest.fixture(params=["t5", "gpt2"])
def two(request, tmp_path, shortcuts):
    settings = {"prefix__length": 0, "queue__size": 4, "train__steps": 25, "train__rate": 0.5}
    stream = new_stream(tmp_path / "two", family=request.param, **settings)
    learned(stream, "cats", says("cat", 0))
    learned(stream, "reds", says("red", 1))
    return stream


def test_a_task_starts_from_the_whole_prompt_that_suits_it_and_not_from_the_last(two):
    report = learned(two, "kittens", says("cat", 2), settings={"train.steps": 0})
    assert [start.source for start in report.tried] == [None, "cats", "reds"]
    assert [start.source for start in report.tried if start.chosen] == ["cats"] == [*report.lineage]
    torch.testing.assert_close(vars(prompt(two, "kittens")), vars(prompt(two, "cats")))
    assert "warm start    cats (arrival 1)\nstart losses  cats " in cli("-C", workspace_of(two).root, "show").out
    assert learned(two, "cold", says("cat", 3), settings={"prompt.warm_start": False}).started_from is None


def test_on_an_encoder_the_nearest_key_decides_and_the_entries_are_damped(tmp_path, shortcuts):
    stream = new_stream(tmp_path, queue__size=5, train__steps=6)
    digits = [{"text": f"{n}{n % 2}{n % 2}", "label": str(n % 2)} for n in range(20)]
    learned(stream, "a", rows())
    learned(stream, "digits", digits, settings={"prompt.warm_start": False})
    starts = [learned(stream, *task).lineage for task in (("again", digits[::-1]), ("b", rows(1)))]
    assert starts == [("digits",), ("a",)]
    head = workspace_of(stream).head()
    queue = StartQueue.from_bytes(head.objects.get(head.state.memory))
    trained = prompt(stream, "a").own_parts(2)["depth"]
    torch.testing.assert_close(queue.entries[0].parts["depth"], 12 / (12 + 30) * 0.9 * trained)
    assert learned(stream, "a", rows(1)["train"][:1], append=True).started_from == "a"


def test_the_report_says_where_each_task_started(two, tmp_path):
    start = learned(two, "kittens", says("cat", 2)).tried[1]
    two.report(tmp_path / "report.html")
    table = (tmp_path / "report.html").read_text().partition('<section id="sources">')[2].partition("</table>")[0]
    first, _, last = (" ".join(re.sub("<.*?>", " ", row).split()) for row in table.split("<tr>")[2:])
    assert first.startswith("cats no earlier task - ") and last.startswith(
        f"kittens cats (arrival 1) {start.loss:.2f} "
    )


def test_an_append_resumes_its_own_prompt_and_a_correction_takes_it_out_of_the_queue(two):
    assert learned(two, "reds", says("red", 5)["train"][:1], append=True).started_from == "reds"
    report = learned(two, "reds", says("cat", 1)["train"][:1], append=True)
    assert [start.source for start in report.tried] == [None, "cats"]
    head = workspace_of(two).head()
    queue = StartQueue.from_bytes(head.objects.get(head.state.memory))
    assert [entry.lineage[0] for entry in queue.entries] == ["cats", "reds"]


def test_a_correction_does_not_get_its_old_prompt_back_through_a_task_that_started_from_it(two):
    assert learned(two, "kittens", says("cat", 2)).lineage == ("cats",)
    report = learned(two, "cats", says("red", 0)["train"][:1], append=True)
    assert "cats" not in report.lineage and "kittens" not in [start.source for start in report.tried]


def test_transfer_is_against_the_same_task_in_a_stream_of_its_own_and_publishes_nothing(tmp_path, shortcuts):
    texts = {split: table.select(["text"]) for split, table in rows().items()}
    stream, alone = (new_stream(tmp_path / name, family="gpt2") for name in ("stream", "alone"))
    learned(stream, "a", texts)
    for one in (stream, alone):
        learned(one, "b", texts)
    before = sorted((tmp_path / "stream/store").rglob("*"))
    found = cli("-C", tmp_path / "stream", "evaluate", "--transfer", "--json").json
    a, b = found["tasks"].values()
    assert a["alone_score"] == a["score"] and b["alone_score"] == alone.evaluate().average != b["score"]
    assert found["stream_gain"] == pytest.approx((b["score"] - b["alone_score"]) / 2)
    assert sorted((tmp_path / "stream/store").rglob("*")) == before and stream.evaluate().stream_gain is None
    with pytest.raises(InputError, match="Leave out --input"):
        stream.evaluate("a", texts["test"], transfer=True)


def test_the_memory_stays_bounded_and_forget_and_replay_hold(tmp_path, shortcuts):
    stream, never = (new_stream(tmp_path / name, family="t5") for name in ("stream", "never"))
    teach(stream, *"abcde")
    sizes = [workspace_of(stream).at(number).state.memory.size for number in (2, 5)]
    assert sizes[1] < sizes[0] + 100 and len(prompt(stream, "e")) == 4 and stream.verify(replay=5).ok
    teach(never, *"acde")
    stream.forget("b")
    assert (answers(stream, "e"), stream.status().queue) == (answers(never, "e"), never.status().queue)


@pytest.mark.parametrize(
    ("family", "settings", "use", "length"),
    [
        ("t5", {}, "start", 40),
        ("gpt2", {"prompt.length": 7}, "start", 7),
        ("bert", {}, "start", 10),
        ("bert", {"queue.use": "attend"}, "attend", 10),
        *(
            ("t5", settings, "attend", 10)
            for settings in (
                {"method": "paper"},
                {"attention": "joint"},
                {"queue.use": "attend"},
                {"prompt.warm_start": "false"},
            )
        ),
    ],
)
def test_a_new_streams_defaults_follow_its_model(tmp_path, family, settings, use, length):
    found = Stream.init(tmp_path, model=tiny_pin(family).id, settings=settings).config()
    assert (found["queue.use"], found["prompt.length"], found["queue.aggregation"]) == (use, length, use == "attend")


def test_the_papers_method_refuses_starts(tmp_path):
    with pytest.raises(SettingError, match=r"queue\.use=start does not go with method=paper"):
        new_stream(tmp_path, family="t5", queue__use="start", method="paper")


def test_a_released_stream_that_was_moved_to_starts_brings_its_queue(tmp_path, monkeypatch):
    monkeypatch.chdir(GOLDEN / "recipe1")
    stream = Stream.clone(shutil.copytree("t5/store", tmp_path / "store"), tmp_path / "workspace")
    state, last = workspace_of(stream).head().state, stream.status().tasks[-1]
    moved = changed(state.settings, {"queue.use": "start", "prompt.warm_start": True, "queue.size": 4})
    commit(workspace_of(stream), lambda _: Proposal("config", state.model_copy(update={"settings": moved}), "moved"))
    assert last in [start.source for start in learned(stream, "new", rows()).tried]
    head = workspace_of(stream).head()
    carried = StartQueue.from_bytes(head.objects.get(head.state.memory)).entries[-2].parts
    torch.testing.assert_close(carried, prompt(stream, last).own_parts(moved.prompt.length))


def test_a_decoders_attention_to_later_positions_starts_closed_and_is_handed_on(tmp_path, shortcuts):
    stream = new_stream(tmp_path, family="gpt2", attention="joint")
    learned(stream, "cats", says("cat", 0))
    learned(stream, "kittens", says("cat", 1), settings={"train.steps": 0})
    first, second = prompt(stream, "cats"), prompt(stream, "kittens")
    assert first.ahead.max() < -5 and first.ahead.std() > 0 and first.depth.any()
    assert torch.equal(first.ahead, second.ahead) and stream.verify(replay=2).ok
