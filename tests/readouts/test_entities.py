"""The CRF against brute force, words and windows, and what entity tasks pass on."""

from itertools import product

import numpy as np
import pyarrow as pa
import pytest
import torch

from qtuning.heads.crf import Crf, Sequences, _illegal_transitions
from qtuning.inference.answerer import Answerer
from qtuning.models.tokens.tokenizer import load_tokenizer
from qtuning.prompts.directions import MAX_DIRECTIONS, MAX_LABELS, Directions, Lesson
from qtuning.prompts.tensor_file import pack, unpack
from qtuning.readouts.entities.tagging import SHAPES, Decoder, Words, entity_spans, split_words
from qtuning.tasks.entities.markup import marked_up, read_markup
from qtuning.tasks.kinds import prediction
from qtuning.tasks.labels import schema_of
from tests.learners import learn, tiny_backbone, tiny_pin
from tests.tiny import tiny_entities


def table_of(*markups):
    rows = [dict(zip(("text", "entities"), read_markup(one), strict=True)) for one in markups]
    return pa.Table.from_pylist(rows, schema_of(("text", "entities")))


def found(answerer, text):
    return marked_up(text, prediction(answerer.answer([text])[0]))


@pytest.mark.parametrize("seed", range(5))
def test_the_loss_the_best_path_and_the_probabilities_are_those_of_all_paths(seed):
    torch.manual_seed(seed)
    crf = Crf(torch.randn(3, 5, 4), torch.randn(5), torch.randn(5, 5) + _illegal_transitions(5))
    features, paths = torch.randn(4, 4), list(product(range(5), repeat=4))
    emissions = crf.emissions(Sequences(features, torch.zeros(4), [4]))[0]
    scores = [emissions[range(4), path].sum() + crf.transitions[(0, *path[:-1]), path].sum() for path in paths]
    shares = dict(zip(paths, torch.stack(scores).softmax(dim=0).tolist(), strict=True))
    best = max(shares, key=shares.get)
    padded = Sequences(torch.cat([features, features[:1]]), torch.tensor([*best, 0]), [4, 1])
    alone = crf.loss(padded.take([False, True]))
    assert float(crf.loss(padded) - alone) == pytest.approx(-np.log(shares[best]), abs=1e-4)

    bias = np.r_[crf.bias.numpy(), np.zeros(10)]
    decoder, words = Decoder("xy", np.zeros((15, SHAPES)), bias, crf.transitions), [(n, n + 1) for n in range(4)]
    entities = decoder.entities(Words("abcd", words, []), (features @ crf.weight.flatten(0, 1).T).numpy())
    assert [(one["start"], one["end"]) for one in entities] == entity_spans(best)
    for one in entities:
        span, likely = (one["start"], one["end"]), [path for path in paths if shares[path] > 0]
        having = [shares[path] for path in likely if span in entity_spans(path) and path[span[0]] == best[span[0]]]
        assert one["probability"] == pytest.approx(sum(having), abs=1e-4)


@pytest.mark.parametrize("family", ["bert", "roberta"])
@pytest.mark.parametrize("window", [8, 13, 500])
def test_each_word_is_answered_by_one_window_that_holds_its_tokens(family, window):
    text = "😀 the  cat's A-1042\u200b cafe\u0301 東京 " * 3 + "z" * 30
    tokenizer = load_tokenizer(tiny_pin(family), 1000, "it is")
    (encoding,) = tokenizer.encode_columns([[text]])
    words = split_words(text, encoding, window, subwords=False)
    spelled = [text[start:end] for start, end in words.spans if text[start] != "\u200b"]
    assert spelled[:11] == ["😀", "the", "cat", "'", "s", "A", "-", "1042", "cafe\u0301", "東", "京"]
    tokens = [one.ids[first:last] for one in words.windows for first, last in one.spans]
    assert len(tokens) == len(words.spans) and all(tokens) and max(len(one.ids) for one in words.windows) <= window
    assert tokenizer.tokenizer.decode(tokens[1]).strip()[: len(tokens[1])] in "the"


def test_it_finds_entities_anywhere_in_a_long_text_and_none_where_there_is_none():
    backbone = tiny_backbone()
    answerer = Answerer(
        backbone, learn(backbone, None, tiny_entities(120), kind="entities", train={"max_tokens": 16}).snapshot
    )
    assert answerer.score(tiny_entities(30, 1)).score > 0.9
    assert answerer.answer(["", " \x00 ", "it is the"]) == [answerer.answer([""])[0]] * 3
    for filler in range(8, 20):  # So that the entity crosses the edge of every window.
        text = "to the " * 10 + "of " * filler + "red blue and it"
        assert found(answerer, text) == text.replace("red blue", "[red blue](colour)")


def test_entities_may_begin_inside_words_where_the_training_rows_have_such():
    backbone, stems = tiny_backbone(), ["cat", "dog", "fish", "bird", "horse"]
    rows = table_of(*(f"{word} {stem}[qq](tail) it" for stem in stems for word in ("the", "my", "a")))
    assert (
        found(Answerer(backbone, learn(backbone, None, rows, kind="entities").snapshot), "a dogqq") == "a dog[qq](tail)"
    )


def test_an_earlier_task_teaches_a_later_one_across_other_tasks_and_de_q():
    backbone, few, test = tiny_backbone(), tiny_entities(4, 5), tiny_entities(60, 6)
    memory = learn(backbone, None, tiny_entities(60), name="first", kind="entities").memory
    kept = Directions.of(memory).vectors
    for name in "abcd":
        memory = learn(backbone, memory, name=name, train={"steps": 1}).memory
    assert torch.equal(Directions.of(memory).vectors, kept)
    alone, taught = (learn(backbone, own, few, kind="entities", train={"steps": "auto"}) for own in (None, memory))
    assert (alone.report.drew_on, taught.report.drew_on) == ((), ("first",))
    assert (
        Answerer(backbone, taught.snapshot).score(test).score
        > Answerer(backbone, alone.snapshot).score(test).score + 0.1
    )
    # A task's own old head is no teacher.
    again = learn(backbone, memory, few, name="first", kind="entities", train={"steps": "auto"})
    assert torch.equal(*(unpack(one.snapshot)[0]["readout.weight"] for one in (again, alone)))


def test_the_memory_is_bounded_and_keeps_what_recurs():
    torch.manual_seed(0)
    recurring, stored, sizes = torch.randn(200), pack({}, {}), set()
    for number in range(40):
        vectors = torch.cat([recurring[None], torch.randn(5, 200)])
        lesson = Lesson(
            vectors, {f"own {number} {n}": vectors[n : n + 2] for n in range(1, 4)} | {"Date": vectors[[0, 0]]}
        )
        stored = (
            Directions.of(stored if number else None).with_added(f"task{number:02}", lesson).stored_in(pack({}, {}))
        )
        sizes.update([len(stored)] if number > 30 else [])
    memory = Directions.of(stored)
    assert (len(memory.vectors), len(memory.labels), len(sizes)) == (MAX_DIRECTIONS, MAX_LABELS, 1)
    assert torch.cosine_similarity(memory.weights_of("date")[0], recurring, dim=0) > 0.99
    assert memory.weights_of("own 0 1") is None and b"Date" not in stored


def test_a_prompt_is_trained_only_with_validation_rows_and_kept_only_if_it_helps_there(monkeypatch):
    backbone, auto = tiny_backbone(), {"kind": "entities", "train": {"steps": "auto"}}
    without = learn(backbone, None, tiny_entities(), **auto)
    assert (without.report.steps, without.queue_rows) == (0, 0)
    for losses, rows in (([1.0, 2.0], 0), ([2.0, 1.0], 2)):  # With no prompt, and with it.
        monkeypatch.setattr("qtuning.training.train.mean_loss", lambda *_, losses=losses: losses.pop(0))
        trained = learn(backbone, None, tiny_entities(), validation=tiny_entities(70, 1), **auto)
        assert (trained.queue_rows, losses) == (rows, [])
        answers = [Answerer(backbone, one.snapshot).predicted(tiny_entities(8, 2)) for one in (trained, without)]
        assert rows or answers[0] == answers[1]
