"""A twin of a training row is no evidence: not in a fold, in calibration, in a threshold or as a validation row."""

import random
from statistics import fmean

import pyarrow as pa
import pytest

from qtuning.inference.answerer import Answerer
from qtuning.prompts.snapshot import Snapshot
from qtuning.training.suspects import suspect_rows
from qtuning.training.task import distinct
from tests.learners import learn, tiny_backbone, tiny_settings
from tests.tiny import WORDS, tiny_tags, tiny_task

TASKS = [
    ("bert", "classification", tiny_task(24)),
    ("bert", "multilabel", pa.Table.from_pylist(tiny_tags(24))),
    ("t5", "classification", tiny_task(24)),
]


def twins(table):
    """Each row four more times, as people retype it."""
    spellings = (str.upper, "{}!".format, " {} ".format, str)
    return pa.Table.from_pylist(
        [row | {"text": spell(row["text"])} for spell in spellings for row in table.to_pylist()]
    )


def noise(rows, seed):
    draw = random.Random(seed)
    return pa.table(
        {"text": [" ".join(draw.sample(WORDS, 5)) for _ in range(rows)], "label": list("012") * (rows // 3)}
    )


@pytest.mark.parametrize("validation", [None, twins(noise(60, 0))], ids=["no validation", "twins as validation"])
def test_repeated_rows_do_not_make_a_head_sure_of_labels_that_are_noise(validation):
    backbone, rows, new = tiny_backbone(), noise(60, 0), noise(300, 1)
    answerer = Answerer(backbone, learn(backbone, table=twins(rows), validation=validation).snapshot)
    answers = answerer.answer(new["text"])
    assert fmean(max(answer["probabilities"].values()) for answer in answers) == pytest.approx(1 / 3, abs=0.12)
    assert fmean(answer["unsure"] for answer in answers) < 0.15


@pytest.mark.parametrize(("family", "kind", "table"), TASKS, ids=["label", "labels", "generative"])
def test_twins_in_training_or_validation_change_no_byte(family, kind, table):
    backbone = tiny_backbone(family)
    plain = learn(backbone, table=table, kind=kind, train={"steps": "auto"})
    repeated = pa.concat_tables([table, twins(table)])
    found = learn(backbone, table=repeated, kind=kind, validation=twins(table), train={"steps": "auto"})
    assert (found.snapshot, found.memory) == (plain.snapshot, plain.memory)


def test_twins_that_disagree_share_a_group_and_one_weight():
    rows = distinct(pa.table({"text": ["cat", "Cat.", "dog", "CAT", "cat?"], "label": list("aabab")}))
    assert rows.table.to_pydict() == {"text": ["cat", "dog", "cat?"], "label": ["a", "b", "b"]}
    assert rows.weights.tolist() == [0.75, 1, 0.25] and rows.groups[0] == rows.groups[2] != rows.groups[1]


@pytest.mark.parametrize(
    ("kind", "table", "wrong"),
    [
        ("classification", tiny_task(60), {"label": "colour"}),
        ("multilabel", pa.Table.from_pylist(tiny_tags(96)), {"labels": ["colour"]}),
    ],
    ids=["label", "labels"],
)
def test_twins_do_not_vouch_for_a_wrong_label(kind, table, wrong):
    backbone, text = tiny_backbone(), "cat dog horse bird fish"
    table = pa.concat_tables([table, twins(pa.Table.from_pylist([{"text": text, **wrong}]))])
    snapshot = Snapshot.from_bytes(learn(backbone, table=table, kind=kind, train={"steps": 0}).snapshot)
    found = [
        (row["text"].lower(), one.predicted)
        for row, one in suspect_rows(backbone, snapshot, table, tiny_settings(backbone))
    ]
    assert [predicted for own, predicted in found if text in own] in (["animal"], [["animal"]])
