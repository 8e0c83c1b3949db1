"""`unsure.precision`."""

import random

import pyarrow as pa
import pytest

from qtuning.inference.answerer import Answerer
from qtuning.metrics.answers import confidence
from qtuning.tasks.twins import twin_keys
from qtuning.training.precision import hold_out
from qtuning.training.task import Task
from tests.learners import learn, tiny_backbone
from tests.tiny import TOPICS, tiny_generation, tiny_tags, tiny_task


def partly_ambiguous(rows, seed):
    """Half of the texts mix two topics evenly, and have the label of either."""
    draw, table = random.Random(seed), []
    for _ in range(rows):
        topics = draw.sample(list(TOPICS), draw.choice([1, 2]))
        words = [word for topic in topics for word in draw.choices(TOPICS[topic], k=6 // len(topics))]
        table.append({"text": " ".join(draw.sample(words, 6)), "label": topics[0]})
    return pa.Table.from_pylist(table)


def scores_and_warnings(table, test, precision, **more):
    trained = learn(tiny_backbone(), table=table, unsure={"precision": precision}, train={"steps": 0}, **more)
    answerer = Answerer(tiny_backbone(), trained.snapshot)
    scores, answers = answerer.score(test), answerer.answer(test["text"])
    assert scores.unsure_share == pytest.approx(sum(one["unsure"] for one in answers) / len(test))
    return scores, trained.report.warnings


@pytest.mark.parametrize(("rows", "validation"), [(1500, None), (300, partly_ambiguous(300, 2))])
def test_the_answers_that_are_not_unsure_reach_the_precision_on_new_rows(rows, validation):
    scores, warnings = scores_and_warnings(
        partly_ambiguous(rows, 0), partly_ambiguous(500, 1), 0.9, validation=validation
    )
    assert scores.score < 0.8 and scores.sure_score >= 0.9 and scores.unsure_share < 0.75 and not warnings


def test_the_rows_for_the_threshold_and_their_twins_are_not_trained_on():
    table = pa.concat_tables([tiny_task(200)] * 2)
    task, unseen = hold_out(Task("a", "classification", table), 0.9)
    assert len(unseen) >= 25 and not set(twin_keys(task.train).tolist()) & set(twin_keys(unseen).tolist())


def test_too_few_rows_are_all_trained_on_and_promise_nothing():
    task = Task("a", "classification", tiny_task(30))
    assert hold_out(task, 0.95) == (task, None)
    assert "too few unseen rows" in scores_and_warnings(task.train, tiny_task(9, 1), 0.95)[1][0]


def test_a_precision_that_is_never_reached_makes_every_answer_unsure():
    rows = tiny_task(90, 1)
    wrong = rows.set_column(1, "label", pa.array([*rows["label"].to_pylist()[1:], "colour"]))
    scores, (warning, *_) = scores_and_warnings(tiny_task(60), rows, 0.9, validation=wrong)
    assert scores.unsure_share == 1 and "is not reached" in warning


@pytest.mark.parametrize(("family", "kind"), [("bert", "multilabel"), ("t5", "classification")])
def test_several_labels_and_a_generative_model_flag_doubtful_answers(family, kind):
    table = pa.Table.from_pylist(tiny_tags()) if kind == "multilabel" else tiny_task(9)
    trained = learn(tiny_backbone(family), table=table, kind=kind, unsure={"precision": 0.8, "keep": 1})
    answers = Answerer(tiny_backbone(family), trained.snapshot).answer(table["text"])
    assert [one["unsure"] for one in answers] == [confidence(one) < 0.8 for one in answers]
    assert any(one["unsure"] for one in answers)


def test_a_task_without_probabilities_says_that_it_has_no_effect():
    trained = learn(tiny_backbone("t5"), table=tiny_generation(4), kind="generation", unsure={"precision": 0.9})
    assert "has no effect" in trained.report.warnings[-1]
