"""Scores written outputs against their targets. Each measure is a mean over rows, from 0 to 1."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence

from qtuning.records import Scores

_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"
"""Thai, kana and Han have no spaces between words, so each character counts as one."""
_PUNCTUATION = r"!-/:-@\[-`{-~\u00a1\u00ab\u00bb\u00bf\u0964\u2010-\u205e\u3001-\u303f"
_WORD = re.compile(rf"[{_UNSPACED}]|[^\s{_UNSPACED}{_PUNCTUATION}]+")


def score_outputs(targets: Sequence[str], outputs: Iterable[str], metric: str) -> Scores:
    totals: Counter[str] = Counter()
    for target, output in zip(targets, outputs, strict=True):
        totals.update(overlap(target, output))
    metrics = {name: total / len(targets) for name, total in totals.items()}
    return Scores(score=metrics[metric], metric=metric, rows=len(targets), metrics=metrics)


def overlap(target: str, output: str) -> dict[str, float]:
    """Exact match forgives only white space. The two F-measures also forgive case and punctuation."""
    exact = float(target.split() == output.split())
    wanted, written = words_of(target), words_of(output)
    if not (size := len(wanted) + len(written)):
        return dict.fromkeys(("exact_match", "token_f1", "rouge_l"), exact)
    return {
        "exact_match": exact,
        "token_f1": 2 * (Counter(wanted) & Counter(written)).total() / size,
        "rouge_l": 2 * _longest_common_subsequence(wanted, written) / size,
    }


def words_of(text: str) -> list[str]:
    return _WORD.findall(text.casefold())


def _longest_common_subsequence(first: Sequence[str], second: Sequence[str]) -> int:
    lengths = [0] * (len(second) + 1)
    for word in first:
        above = lengths.copy()
        for place, other in enumerate(second):
            lengths[place + 1] = above[place] + 1 if word == other else max(above[place + 1], lengths[place])
    return lengths[-1]
