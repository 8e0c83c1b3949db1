"""Exact match, token F1 and ROUGE-L."""

from itertools import combinations, product

import pytest

from qtuning.metrics.overlap import overlap, score_outputs


@pytest.mark.parametrize(
    ("target", "output", "expected"),
    [
        ("New York", " New  York\n", (1, 1, 1)),
        ("New York", "new york.", (0, 1, 1)),
        ("police killed the gunman", "the gunman killed police", (0, 1, 0.5)),
        ("a a b", "a", (0, 0.5, 0.5)),
        ("Laos", "", (0, 0, 0)),
        ("?", "?", (1, 1, 1)),
        ("?", "!", (0, 0, 0)),
        ("配送です", "配送", (0, 2 / 3, 2 / 3)),
        ("नमस्ते दुनिया", "नमस्ते", (0, 2 / 3, 2 / 3)),
    ],
)
def test_known_values(target, output, expected):
    assert tuple(overlap(target, output).values()) == pytest.approx(expected)


def test_rouge_l_agrees_with_trying_every_subsequence():
    def subsequences(words):
        return {chosen for size in range(len(words) + 1) for chosen in combinations(words, size)}

    for target, output in product(product("abc", repeat=3), product("ab", repeat=4)):
        longest = max(map(len, subsequences(target) & subsequences(output)))
        assert overlap(" ".join(target), " ".join(output))["rouge_l"] == pytest.approx(2 * longest / 7)


def test_scores_are_means_over_rows():
    scores = score_outputs(["a b", "c"], iter(["b a", "c"]), "exact_match")
    assert (scores.score, scores.rows) == (0.5, 2)
    assert scores.metrics == {"exact_match": 0.5, "token_f1": 1, "rouge_l": 0.75}
