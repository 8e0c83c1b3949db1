import json

from benchmarks.common.data import Dataset
from benchmarks.transfer.run import measure
from benchmarks.transfer.streams import with_noise
from benchmarks.transfer.tables import Run, against_full, gains
from qtuning.settings import Machine
from tests.learners import tiny_pin
from tests.tiny import tiny_task


def result(stream, variant, order, split="test", **scores):
    tasks = {name: {} if score is None else {"score": score} for name, score in scores.items()}
    return {"run": Run("a/model", stream, split, variant, order)._asdict(), "tasks": tasks}


def test_a_gain_compares_the_same_tasks_orders_and_split():
    results = [
        result("slots7", "default", 0, a=0.5, b=0.9),
        result("slots7", "default", 1, a=0.0, b=0.0),
        result("slots7", "per-task", 0, a=0.5, b=0.6),
        result("slots7", "per-task", 1, "validation", a=1.0, b=1.0),
        result("slots7-returning", "default", 0, a=None, other=None, b=0.8),
    ]
    assert gains(results, ["slots7"]).endswith("| model | slots7 | Defaults | 1 | 70.0 | 55.0 | +15.0 |")
    assert gains(results, ["slots7-returning"]).endswith("| 1 | 80.0 | 60.0 | +20.0 | +30.0 |")


def test_a_variant_is_held_against_the_full_method_in_the_orders_that_all_have():
    scores = {("default", 0): (0.5, 0.9), ("default", 1): (0.0, 0.0), ("queue", 0): (0.4, 0.6)}
    results = [result("paper", variant, order, a=a, b=b) for (variant, order), (a, b) in scores.items()]
    assert against_full(results, "paper").endswith(
        "| The full method | 70.0 |  |\n| The queue alone | 50.0 | -20.0 ± 10.0 |"
    )


def test_a_shuffled_task_keeps_its_texts_and_only_later_tasks_are_scored():
    tasks = [Dataset(name, tiny_task(12, seed), tiny_task(3, 9)) for seed, name in enumerate("abcd")]
    found = with_noise(lambda *_: tasks, 2, 1)(None, 0, "test")
    assert [(task.name, len(task.held_out)) for task in found] == [("a", 0), ("b", 0), ("shuffled", 0), ("c", 3)]
    real, noise = (task.train.to_pydict() for task in found[1:3])
    assert real["text"] == noise["text"] and real["label"] != noise["label"]
    assert sorted(real["label"]) == sorted(noise["label"])


def test_a_prompt_per_task_differs_from_the_defaults_by_its_start_alone(tmp_path):
    for seed, name in enumerate(["1_a", "2_b"]):
        (folder := tmp_path / "gen/slots7" / name).mkdir(parents=True)
        rows = [{"text": text, "target": "cat"} for text in tiny_task(6, seed)["text"].to_pylist()]
        for split in ("train", "test"):
            (folder / f"{split}.jsonl").write_text("\n".join(map(json.dumps, rows)))
    runs = (Run(tiny_pin("t5").id, "slots7", "test", variant, 0) for variant in ("default", "per-task"))
    ours, alone = (measure(tmp_path, run, Machine(device="cpu"))["tasks"] for run in runs)
    assert (ours["2_b"]["start"], alone["2_b"]["start"]) == ("1_a", None)
    assert ours["1_a"]["score"] == alone["1_a"]["score"]
