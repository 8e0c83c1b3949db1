"""Conversations for chat models. The last reply becomes the target, and the turns before it become the text."""

from typing import Any

from qtuning.tasks.options import ReadOptions
from qtuning.tasks.sheet import Fault, Sheet, spell

_COLUMNS = ("messages", "conversations", "conversation")
_SPEAKERS = {"human": "user", "gpt": "assistant", "model": "assistant", "developer": "system"}
_NO_EXCHANGE = Fault("it has no user's message with a reply to it", "Add one")


def read_chat(sheet: Sheet, options: ReadOptions) -> Sheet | None:
    column = next((name for name in sheet.columns if name in _COLUMNS), None)
    if column is None or options.text or options.target or "text" in sheet.columns or "prompt" in sheet.columns:
        return None
    if not any(_turns(row.get(column)) for row in sheet.head()):
        return None
    whole = (_turns(row.get(column)) for _, row in sheet.rows() if not isinstance(row, Fault))
    systems = {tuple(words for speaker, words in turns if speaker == "system") for turns in whole if turns}
    answered = not options.label and "label" not in sheet.columns

    def convert(row: dict[str, Any]) -> dict[str, Any] | Fault:
        turns = [turn for turn in _turns(row.get(column)) if turn[0] != "system" or len(systems) > 1]
        others = {name: value for name, value in row.items() if name != column}
        if answered:
            last = max((place for place, (speaker, _) in enumerate(turns) if speaker == "assistant"), default=0)
            if not last:
                return _NO_EXCHANGE
            turns, others = turns[:last], {"target": turns[last][1]}
        lines = [f"{speaker}: {words}" if len(turns) > 1 else words for speaker, words in turns]
        return others | {"text": "\n".join(lines)}

    shared = len(systems) == 1 and any(systems)
    notes = (f"{sheet.name}: every conversation has the same system message, which was left out.",) if shared else ()
    columns = ["text", *(["target"] if answered else (name for name in sheet.columns if name != column))]
    return sheet.converted(convert, columns=columns, notes=sheet.notes + notes)


def _turns(messages: Any) -> list[tuple[str, str]]:
    """The speaker and the words of each turn, from OpenAI's `role` and `content` or ShareGPT's `from` and `value`."""
    if not isinstance(messages, list) or not all(isinstance(message, dict) for message in messages):
        return []
    said = ((spell(one.get("role", one.get("from"))), one.get("content", one.get("value"))) for one in messages)
    return [(_SPEAKERS.get(speaker, speaker), _words(content)) for speaker, content in said if speaker and content]


def _words(content: Any) -> str:
    if not isinstance(content, list):
        return spell(content)
    return "\n".join(filter(None, (spell(part.get("text") if isinstance(part, dict) else part) for part in content)))
