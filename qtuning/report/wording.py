"""The report's words for measures and kinds of task, so that each is spelled and explained in one way."""

import html
import re
from typing import NamedTuple


class Term(NamedTuple):
    name: str
    meaning: str


MEASURES = {
    "accuracy": Term("accuracy", "The share of the test rows that get the right label."),
    "micro_f1": Term(
        "micro-F1",
        "Precision and recall in one figure (their harmonic mean), over all the labels or entities of all test rows.",
    ),
    "macro_f1": Term(
        "macro-F1", "The same figure for each label on its own, averaged. A rare label counts as much as a common one."
    ),
    "exact_match": Term("exact match", "The share of the test rows whose whole answer is right."),
    "rouge_l": Term("ROUGE-L", "How many words the output and the target share in the same order, from 0 to 1."),
    "token_f1": Term("token F1", "How many words the output and the target share in any order, from 0 to 1."),
    "perplexity": Term("perplexity", "Among how many tokens the model hesitates, on average. Lower is better."),
    "inverse_perplexity": Term("1 / perplexity", "The probability of the right next token, as a geometric mean."),
}
KINDS = {
    "classification": Term("", "Each text gets exactly one label."),
    "multilabel": Term("several labels a row", "A text can get several labels, or none. Each is decided on its own."),
    "entities": Term(
        "entities", "It marks spans of a text, each with a label. Only a span with exactly the right ends counts."
    ),
    "generation": Term("writes text", "It writes an output for each text, which is compared with the row's target."),
    "text": Term("continues text", "It continues a text. Its score is far below a typical accuracy, even when good."),
}
_MEASURE_KEYS = re.compile(rf"\b({'|'.join(MEASURES)})(?= \d)")


def measure(key: str) -> str:
    return MEASURES[key].name if key in MEASURES else key.replace("_", " ")


def with_measures(summary: str) -> str:
    """A line of the log, with the report's name for the measure before each figure."""
    return _MEASURE_KEYS.sub(lambda found: measure(found[0]), summary)


def with_commands(message: str) -> str:
    """A message as HTML, with the commands that it quotes set as code. All else stays text."""
    return re.sub(r"`(qtuning [^`]*)`", r"<code>\1</code>", html.escape(message))


def figure(value: float | None, form: str = ".3f") -> str:
    return "-" if value is None else format(value, form)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def setting(value: object) -> str:
    """A setting's value as one would type it."""
    return str(value).lower() if value is None or isinstance(value, bool) else str(value) or '""'
