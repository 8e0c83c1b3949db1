"""From a caller's texts to answers, whichever engine runs the model. Nothing here imports torch."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple, Protocol

from qtuning.errors import InputError, ModelError
from qtuning.models.tokens.text import Text
from qtuning.models.tokens.tokenizer import CHARACTERS_PER_TOKEN
from qtuning.prompts.header import Header
from qtuning.records import Answer, ModelPin
from qtuning.tasks.kinds import KINDS


class Model(Protocol):
    pin: ModelPin
    attention: str

    def answer(self, rows: Sequence[tuple[Any, Any, Any]]) -> list[Answer]:
        """Answers the rows in order. Each is a readout, a prepared prompt and an example."""


class Question(NamedTuple):
    """One text or pair, as tokens."""

    responder: "Responder"
    example: Any
    tokens: int
    """How many tokens the model reads for it, and may write."""
    blank: bool
    cut: bool
    """Whether it passes the task's limit, beyond which nothing is read."""


class Responder:
    """One snapshot, ready on its model. It never changes, so threads may share it."""

    readout: Any
    prepared: Any

    def __init__(self, model: Model, header: Header) -> None:
        if (header.commit, header.attention) != (model.pin.commit, model.attention):
            raise ModelError(
                f"This snapshot needs model commit {header.commit[:12]} with attention={header.attention}, not "
                f"{model.pin.commit[:12]} with attention={model.attention}. Load its own stream's backbone."
            )
        self.model = model
        self.kind = KINDS[header.kind]
        self.paired = header.paired
        self.labels: tuple[str, ...] = tuple(header.readout.get("labels", ()))
        self.max_tokens: int = header.readout["max_tokens"]
        self.answer_tokens: int = header.readout.get("max_output") or len(header.readout.get("spellings", ()))

    def encode(self, columns: Sequence[Sequence[str]]) -> Sequence[tuple[Any, int]]:
        """From the texts, and the second texts of pairs, to each row's example and the tokens that are read of it."""
        raise NotImplementedError

    def is_cut(self, example: Any, texts: Sequence[str], read: int) -> bool:
        """An encoder's example knows. A generative model's counts as cut if it fills the limit."""
        if isinstance(example, Text):
            return example.cut
        return read >= self.max_tokens or max(map(len, texts)) > self.max_tokens * CHARACTERS_PER_TOKEN

    def faults(self) -> AbstractContextManager[None]:
        """Turns the device's errors into ours."""
        return nullcontext()

    def answer(self, texts: Iterable[str], pairs: Iterable[str] | None = None) -> list[Answer]:
        firsts = checked_texts(texts, "text")
        seconds = [None] * len(firsts) if pairs is None else checked_texts(pairs, "second text")
        if len(seconds) != len(firsts):
            raise InputError(f"There are {len(firsts)} texts and {len(seconds)} second texts. Give one for each.")
        return answer_mixed([(self, text, pair) for text, pair in zip(firsts, seconds, strict=True)])

    def check_pairing(self, paired: bool) -> None:
        if self.paired and not paired:
            raise InputError("This task was learned on pairs of texts. Give a text_pair with each text.")
        if paired and not self.paired:
            raise InputError("This task was learned on single texts. Leave the text_pair out.")


Row = tuple[Responder, str, str | None]


def checked_texts(given: Iterable[str], what: str) -> list[str]:
    """The texts as a list. It refuses a table, a mapping or a string, whose items would be names or characters."""
    if isinstance(given, str | bytes) or not isinstance(given, Iterable):
        raise InputError("Give the texts as a list, even a single one.")
    if isinstance(given, Mapping) or hasattr(given, "columns"):
        raise InputError(f"Give one column of texts, not a whole {type(given).__name__}.")
    texts = given.to_pylist() if hasattr(given, "to_pylist") else list(given)
    for place, text in enumerate(texts):
        if not isinstance(text, str):
            raise InputError(f"The {what} at position {place} is {text!r:.60}, not a string. Fill it in, or drop it.")
        try:
            text.encode()
        except UnicodeEncodeError as error:
            raise InputError(f"The {what} at position {place} is not valid Unicode ({error.reason}).") from error
    return texts


def answer_mixed(rows: Sequence[Row]) -> list[Answer]:
    """Answers the rows in order. Rows of different tasks on one model share forward passes."""
    return answer_questions(questions_for(rows))


def questions_for(rows: Sequence[Row]) -> list[Question]:
    places: dict[Responder, list[int]] = {}
    for place, (responder, _, pair) in enumerate(rows):
        responder.check_pairing(pair is not None)
        places.setdefault(responder, []).append(place)
    questions = {}
    for responder, own in places.items():
        texts = [[text for text in rows[place][1:] if text is not None] for place in own]
        encoded = responder.encode([*zip(*texts, strict=True)])
        for place, row, (example, read) in zip(own, texts, encoded, strict=True):
            blank, cut = all(map(_is_blank, row)), responder.is_cut(example, row, read)
            questions[place] = Question(responder, example, read + responder.answer_tokens, blank, cut)
    return [questions[place] for place in range(len(rows))]


def answer_questions(questions: Sequence[Question]) -> list[Answer]:
    models = {question.responder.model for question in questions}
    if len(models) > 1:
        raise ValueError("Rows that share a forward pass must share a backbone.")
    rows = [(question.responder.readout, question.responder.prepared, question.example) for question in questions]
    if not rows:
        return []
    with questions[0].responder.faults():
        answers = models.pop().answer(rows)
    for question, answer in zip(questions, answers, strict=True):
        if question.blank and "unsure" in answer:
            answer["unsure"] = True
        answer["cut"] = question.cut
    return answers


def _is_blank(text: str) -> bool:
    return not any(character.isprintable() and not character.isspace() for character in text)
