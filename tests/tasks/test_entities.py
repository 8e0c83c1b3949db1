"""Entities as tools export them and as people type them."""

import json
import random
from pathlib import Path

import datasets
import pyarrow as pa
import pytest

from qtuning.tasks.additions import read_additions
from qtuning.tasks.entities.markup import marked_up, read_markup
from qtuning.tasks.entities.spans import moved
from qtuning.tasks.merge import appended
from qtuning.tasks.options import Inherited, ReadOptions
from qtuning.tasks.outputs import write_rows
from qtuning.tasks.reader import read_task
from tests.streams import cli
from tests.tasks.tables import refusal, rows

INPUTS = Path(__file__).parent / "inputs" / "entities"
CASES = json.loads((INPUTS / "expected.json").read_text(encoding="utf-8"))
APPENDING = Inherited(columns={"text": "text", "entities": "entities"}, appending=True)


def marked(source, **options):
    return [marked_up(*row) for row in rows(source, **options)]


def row(markup):
    return dict(zip(("text", "entities"), read_markup(markup), strict=True))


@pytest.mark.parametrize("name", CASES)
def test_each_layout_reads_as_expected(name):
    run, case = cli("check", INPUTS / name, "--rows"), CASES[name]
    if "refused" in case:
        assert run.code == 2 and case["refused"] in run.err
    else:
        assert list(map(json.loads, run.out.splitlines())) == case["rows"]
        assert read_task(INPUTS / name).kind == "entities"


@pytest.mark.parametrize(
    "tags",
    ["O B-x I-x B-x B-y", "O I-x I-x B-x I-y", "O B-x L-x U-x U-y", "O B-x E-x S-x S-y", "O B_x I_x B_x I_y"],
)
def test_every_tagging_scheme_gives_the_same_spans(tags, write):
    tokens, expected = ["to", "New", "York", "Rome", "now"], ["to [New York](x) [Rome](x) [now](y)"]
    lines = "".join(f"{token} NN {tag}\n" for token, tag in zip(tokens, tags.split(), strict=True))
    assert marked([{"tokens": tokens, "tags": tags.split()}]) == expected
    assert marked([{"text": " ".join(tokens), "labels": tags.split()}]) == expected
    assert marked(write(f"text,label\n{' '.join(tokens)},{tags}\n")) == expected
    assert marked(write(f'tokens,ner_tags\n"{tokens}","{tags.split()}"\n')) == expected
    assert marked(write(f"-DOCSTART- -X- O\n\n# a comment\n{lines}\n{lines}", "train.txt")) == expected * 2


def test_the_hubs_numbers_are_named_and_a_withheld_test_split_is_left_out():
    tag = datasets.ClassLabel(names=["O", "B-LOC", "I-LOC"])
    features = datasets.Features({"tokens": [datasets.Value("string")], "pos_tags": [tag], "ner_tags": [tag]})

    def split(*tags):
        return datasets.Dataset.from_list(
            [{"tokens": [f"w{n}", "Oslo"], "pos_tags": [2, 2], "ner_tags": own} for n, own in enumerate(tags)], features
        )

    assert marked(split([0, 1], [0, 0])) == ["w0 [Oslo](LOC)", "w1 Oslo"]
    data = read_task(datasets.DatasetDict(train=split(*[[0, 1]] * 5), test=split([-1, -1])))
    assert data.counts == {"train": 5, "validation": 0, "test": 0}
    assert "does not name" in refusal([{"tokens": ["a", "b"], "ner_tags": [0, 1]}])
    assert "2 tokens and 3 tags" in refusal([{"tokens": ["a", "b"], "ner_tags": ["O", "B-x", "O"]}])


def test_a_row_for_each_token_is_joined_into_sentences(write):
    table = "Sentence #,Word,POS,Tag\nS1,to,TO,O\n,Oslo,NNP,B-geo\nS2,Rome,NNP,B-geo\n,falls,VB,O\n"
    assert marked(write(table)) == ["to [Oslo](geo)", "[Rome](geo) falls"]
    assert marked(write("token\ttag\nto\tO\nOslo\tB-geo\n\n#\tO\n", "a.tsv")) == ["to [Oslo](geo)", "#"]
    assert marked(write("O\tto\nB-geo\tOslo\n", "a.bio")) == ["to [Oslo](geo)"]
    assert "line 21" in refusal(write("to O\nOslo B-geo\n" * 10 + "broken\n", "a.conll"))


@pytest.mark.parametrize(
    ("column", "span"),
    [
        ("entities", {"start": 6, "end": 10, "label": "city"}),
        ("label", [8, 12, "city"]),  # doccano counts an emoji twice,
        ("entities", {"id": 1, "start_offset": 8, "end_offset": 12, "label": "city"}),
        ("entities", [6, 10, "city"]),  # and spaCy once.
        ("label", {"start": 6, "end": 10, "text": "Oslo", "labels": ["city"]}),  # So does Label Studio,
        ("label", {"start": 8, "end": 12, "text": "Oslo", "labels": ["city"]}),  # but not its early versions.
    ],
)
def test_offsets_past_an_emoji_are_read_as_each_tool_counts_them(column, span):
    assert marked([{"text": "😀😀 to Oslo today", column: [span]}]) == ["😀😀 to [Oslo](city) today"]


def test_a_quote_settles_line_ends_and_exposes_wrong_offsets():
    def quoted(start):
        return [
            {
                "text": "Hi\r\nto Oslo now",
                "label": [{"start": start, "end": start + 4, "text": "Oslo", "labels": ["c"]}],
            }
        ]

    assert marked(quoted(6)) == marked(quoted(7)) == ["Hi\r\nto [Oslo](c) now"]
    assert "is not at 1 to 5" in refusal(quoted(1))


def test_spans_are_sorted_and_trimmed_and_overlaps_are_named():
    assert marked([{"text": "a b c", "entities": [[3, 5, "y"], [0, 2, " x"], [0, 1, " x"]]}]) == ["[a](x) b [c](y)"]
    assert "'a b' (x) and 'b c' (y) overlap" in refusal([{"text": "a b c", "entities": [[0, 3, "x"], [2, 5, "y"]]}])
    assert "has no label" in refusal([{"text": "a b c", "entities": [[0, 3, ""]]}])
    assert "not a list of spans" in refusal([{"text": "a b c", "entities": ["a", "b"]}])


def test_a_missing_list_means_no_entity_only_where_the_tool_writes_no_empty_one():
    table = [row("to [Oslo](city)"), {"text": "thanks"}]
    assert marked(table) == ["to [Oslo](city)", "thanks"]
    assert "entities are missing" in refusal([*table, row("hello")])
    assert "entities are missing" in refusal([table[0], *({"text": f"unfinished {n}"} for n in range(30))])


def test_a_file_with_intents_gives_its_entities_only_when_asked(write):
    nlu = write(
        "nlu:\n- intent: fly\n  examples: |\n"
        '    - to [LA](city:Los Angeles) [now]{"entity": "time", "role": "x"}\n    - anywhere\n'
        "- intent: stay\n  examples: |\n    - in [Oslo](city)\n",
        "nlu.yml",
    )
    assert rows(nlu)[0] == ("to LA now", "fly")
    assert marked(nlu, entities="entities") == ["to [LA](city) [now](time)", "anywhere", "in [Oslo](city)"]
    both = [
        {"text": "to Oslo", "intent": "fly", "entities": [{"start": 3, "end": 7, "value": "OSL", "entity": "city"}]}
    ]
    assert (rows(both), marked(both, entities="entities")) == ([("to Oslo", "fly")], ["to [Oslo](city)"])
    assert "only one of" in refusal(both, entities="entities", label="intent")


def test_label_studio_gives_choices_unless_spans_are_asked_for_and_prodigy_no_partial_rows():
    span = {"from_name": "ner", "value": {"start": 3, "end": 7, "text": "Oslo", "labels": ["city"]}}
    choice = {"from_name": "topic", "value": {"choices": ["trip"]}}
    tasks = [{"data": {"text": "to Oslo"}, "annotations": [{"result": [span, choice]}]}]
    assert (rows(tasks), marked(tasks, entities="ner")) == ([("to Oslo", "trip")], ["to [Oslo](city)"])
    binary = [
        {"text": "to Oslo", "spans": [{"start": 3, "end": 7, "label": "c"}], "answer": "accept", "_view_id": "ner"}
    ]
    assert "a yes or no on one span" in refusal(binary)


@pytest.mark.parametrize("suffix", ["csv", "xlsx", "jsonl", "parquet"])
def test_any_rows_come_back_from_a_file_as_they_were(tmp_path, suffix):
    draw, table = random.Random(0), []
    for number in range(60):
        words = draw.choices(["=1", "-5", "[a]", "(b)", "\\", "é", "😀", "'", '"', "[x](y)", "[]", "w"], k=4)
        text = " ".join([*words, str(number)])
        start = draw.choice([0, len(words[0]) + 1])
        entity = {"start": start, "end": text.index(" ", start), "label": draw.choice(["a (b)", "=c"])}
        table.append({"text": text, "entities": [entity][: number % 3]})
    write_rows(path := tmp_path / f"rows.{suffix}", [pa.Table.from_pylist(table)])
    assert read_additions(path, APPENDING, None)[0].train.to_pylist() == table


def test_a_correction_reaches_the_same_words_of_a_text_in_another_spacing(write):
    task = read_task({"train": [row("to  [Straße](x)  in Oslo"), row("[a](x)")], "test": [row("[b](x)")]})
    fix = write("text,entities\nTO STRASSE IN OSLO,to Strasse [in Oslo](y)\nnot yet,\nnothing,nothing\n")
    more, unanswered = read_additions(fix, APPENDING, task)
    version, changes = appended(task, more, 0)
    assert version.train.to_pylist() == [row("to  Straße  [in Oslo](y)"), row("[a](x)"), row("nothing")]
    assert (changes.corrected, changes.added, unanswered) == (1, 1, 1)
    assert moved(row("[cafe\u0301](x) b")["entities"], "cafe\u0301 b", " café  b") == row(" [café](x)  b")["entities"]
    assert "another text than its own" in refusal(write("text,entities\nto Oslo,to [Olso](city)\n"))


def test_a_target_may_be_empty_where_that_is_not_an_unfinished_row(write):
    assert rows(write("text,target\none,a\ntwo,\nthree,b\n")) == [("one", "a"), ("two", ""), ("three", "b")]
    assert rows([{"text": "one", "target": ""}, {"text": "two", "target": "b"}])[0] == ("one", "")
    assert "target is empty" in refusal([{"text": "one", "target": None}, {"text": "two", "target": "b"}])
    assert "target is empty" in refusal(write("text,target\none,a\n" + "".join(f"t{n},\n" for n in range(30))))
    assert rows(write("text,target\none,a\ntwo,\n"), skip_bad_rows=True) == [("one", "a")]
    more, unanswered = read_additions(write('text,target\none,\ntwo,""""""\n'), Inherited(appending=True), None)
    assert (more.train.to_pylist(), unanswered) == ([{"text": "two", "target": ""}], 1)


def test_entities_can_be_turned_off_and_take_no_pair():
    table = [{"text": "to Oslo", "text_pair": "x", "entities": [[3, 7, "city"]]}]
    assert "one text" in refusal(table, text_pair="text_pair")
    assert read_task([*table, {"text": "b", "entities": []}], ReadOptions(label="", text_pair="")).kind == "text"
