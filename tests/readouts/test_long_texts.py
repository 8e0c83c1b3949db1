"""A long text is read in pieces, up to a limit past which its answer says `cut`."""

from dataclasses import replace

import pyarrow as pa
import pytest

from qtuning.inference.answerer import Answerer
from qtuning.models.tokens.pieces import LIMIT_PER_TOKEN, split_text
from qtuning.prompts.snapshot import Snapshot
from tests.learners import learn, tiny_backbone
from tests.tiny import tiny_task

NOTICE = "q9 z8 x7 w6 v5 u4 t3 s2.\n" * 20


@pytest.fixture(scope="module")
def snapshot():
    return learn(tiny_backbone(), table=tiny_task(60), train={"max_tokens": 24}).snapshot


def test_pieces_are_whole_sentences_and_lose_no_character():
    text = "Hi,\n\nIt costs 3.50 now. Why? No. 好。 " + "long " * 9
    pieces = split_text(text, 20, 12)
    assert pieces == ["Hi,\n\n", "It costs 3.50 now. ", "Why? No. 好。", " " + "long " * 9]
    assert split_text(text, len(text), 12) == [text]


def test_a_line_of_ordinary_length_stays_whole():
    line = "My card came. It is broken. What now?"
    assert split_text(line + "\n", 12, 12) == [line + "\n"]
    assert len(split_text(f"Hi,\n{line}", 12, 12)) == 4 and len(split_text(f"{line} {line}", 12, 12)) == 6


@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_a_greeting_and_a_signature_are_pieces_of_their_own_and_wrapped_lines_are_not(end):
    question = f"My new card came on Monday, and when I took it out of the envelope{end}it was bent.{end * 2}"
    pieces = [f"Hi,{end}", question, f"Thanks,{end}", "Jo"]
    assert split_text("".join(pieces), 50, 200) == pieces


def test_hundreds_of_short_lines_share_pieces():
    assert split_text("a\n" * 1000, 100, 100) == ["a\n" * 50] * 20


def test_a_closing_that_is_like_a_label_does_not_decide(monkeypatch):
    def answer(*boilerplate):
        monkeypatch.setattr("qtuning.readouts.encoder.learner.BOILERPLATE", [boilerplate])
        snapshot = learn(tiny_backbone(), table=tiny_task(60)).snapshot
        return Answerer(tiny_backbone(), snapshot).answer(["my cat and the dog\n\n" + closing * 3])[0]["label"]

    closing = "red and blue is the green black\n"
    assert (answer("q9 z8"), answer(closing)) == ("colour", "animal")


def test_a_question_behind_a_long_notice_decides(snapshot):
    questions = {"animal": "my cat and the dog horse", "colour": "red and blue is the green black"}
    answers = Answerer(tiny_backbone(), snapshot).answer([NOTICE + text for text in questions.values()])
    assert [(one["label"], one["unsure"], one["cut"]) for one in answers] == [(key, False, False) for key in questions]


def test_past_the_limit_nothing_is_read_and_the_answer_says_so(snapshot):
    text = ("cat " * 999)[: 24 * LIMIT_PER_TOKEN]
    within, past = Answerer(tiny_backbone(), snapshot).answer([text, text + "red " * 999])
    assert (within["cut"], past["cut"]) == (False, True)
    assert past["probabilities"] == pytest.approx(within["probabilities"], abs=1e-5)


def test_an_older_snapshot_cuts_at_its_token_limit(snapshot):
    stored = Snapshot.from_bytes(snapshot)
    older = replace(stored, readout={key: value for key, value in stored.readout.items() if key != "pieces"})
    within, past = Answerer(tiny_backbone(), older.to_bytes()).answer(["cat " * 22, "cat " * 22 + "red " * 99])
    assert past == within | {"cut": True} and not within["cut"]


@pytest.mark.parametrize(("family", "pairs"), [("bert", ["red", "red"]), ("t5", None)])
def test_a_pair_and_a_generative_model_say_cut_too(family, pairs):
    trained = learn(tiny_backbone(family), table=tiny_task(6, pairs=bool(pairs)), train={"max_tokens": 24})
    answers = Answerer(tiny_backbone(family), trained.snapshot).answer(["cat", "cat " * 30], pairs)
    assert [one["cut"] for one in answers] == [False, True]


def test_training_reads_the_end_of_a_long_row():
    def mails(seed):
        rows = tiny_task(90, seed).to_pylist()
        return pa.Table.from_pylist([row | {"text": "the " * 22 * 3 + row["text"]} for row in rows])

    trained = learn(tiny_backbone(), table=mails(0), train={"max_tokens": 24})
    assert Answerer(tiny_backbone(), trained.snapshot).score(mails(1)).score > 0.75
