"""Which column holds the text, its pair, and the label or the target."""

import re
import unicodedata
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

from qtuning.errors import DataError
from qtuning.tasks.options import ANSWERS, ROLES, Inherited, ReadOptions


def fold(name: str) -> str:
    """A column's name without case, spaces, underscores and hyphens."""
    return re.sub(r"[\s_\-\ufeff]+", "", unicodedata.normalize("NFKC", name).casefold())


def _folded(names: str) -> frozenset[str]:
    return frozenset(map(fold, names.split()))


TEXTS = _folded("""
    text texts sentence utterance content body message review review_text review_body comment comment_text tweet
    tweet_text document article description query question prompt input inputs input_text source_text instruction
    sms phrase headline dialogue feedback
""")
LABELS = _folded("""
    label labels label_text label_name gold_label class class_name class_label category intent sentiment topic
    emotion tag choice is_duplicate
""")
PLURAL_LABELS = _folded("tags categories intents topics classes emotions cats")
"""Names of a label column that are used only if no column has one of `LABELS` or `TARGETS`."""
TARGETS = _folded("target targets target_text output output_text completion response answer summary translation")
PAIRS = (
    ("text", "textpair"),
    ("text1", "text2"),
    ("texta", "textb"),
    ("sentence1", "sentence2"),
    ("sentencea", "sentenceb"),
    ("question1", "question2"),
    ("premise", "hypothesis"),
    ("question", "passage"),
    ("question", "sentence"),
    ("question", "context"),
    ("query", "passage"),
    ("instruction", "input"),
)
ROW_IDS = _folded("id idx index uid uuid guid row row_id # __index_level_0__") | {"unnamed:0"}
_INPUTS = TEXTS | {name for pair in PAIRS for name in pair}
_MAYBE_DATA = "If it is, pass --no-header. If not, choose the columns by name."

Roles = dict[str, str]
"""The column for each of `text`, `text_pair`, `label`, `labels`, `target` and `entities` that the table has."""


def options_for(columns: Sequence[str], options: ReadOptions) -> ReadOptions:
    """Fills the task's own columns into the options if this table has them all. Columns that the user names win."""
    if not isinstance(options, Inherited):
        return options
    named = {role for role in ROLES if getattr(options, role) is not None}
    named.update(ANSWERS if named.intersection(ANSWERS) else ())
    inherited: dict[str, Any] = {role: column for role, column in options.columns.items() if role not in named}
    has_all = {fold(column) for column in inherited.values() if column} <= set(map(fold, columns))
    return replace(options, **inherited) if has_all else options


def roles_named(cells: Sequence[str], options: ReadOptions) -> int:
    """How much a row looks like a header: 0 if it names no text, 1 if only that, 2 with a label or a target."""
    names = {fold(cell) for cell in cells if len(cell) < 1000}
    options = options_for(list(names), options)
    if not names & ({fold(options.text)} if options.text else _INPUTS):
        return 0
    chosen = options.label or options.target or options.entities
    return 2 if names & ({fold(chosen)} if chosen else LABELS | TARGETS | {"entities"}) else 1


def unclear(name: str, columns: Sequence[str], cause: str, advice: str = "") -> DataError:
    """An error that lists the columns and the options that choose among them."""
    listed = ", ".join(repr(column[:60]) for column in columns[:30]) + (", ..." if len(columns) > 30 else "")
    return DataError(
        f"{name}: {cause}. Its columns are {listed}. "
        f"Choose with --text, --text-pair, and --label or --target.{advice and ' '}{advice}"
    )


def choose_inputs(name: str, columns: Sequence[str], options: ReadOptions) -> Roles:
    """Chooses the columns of the text and of its pair."""
    roles = _chosen(name, columns, options, ("text", "text_pair"))
    answers = (_numbered(columns, column) for column in (options.label, options.target) if column)
    taken = {fold(column) for column in (*answers, *roles.values())}
    free = [column for column in columns if fold(column) not in taken]
    names = {fold(column) for column in free}
    if "text" not in roles:
        pairs = [pair for pair in PAIRS if pair[0] in names and (pair[1] in names or pair[1] in taken)]
        candidates = (names & TEXTS) - {second for _, second in pairs} | {first for first, _ in pairs}
        text = _only(name, columns, _among(free, {"text"}) or _among(free, candidates), "text")
        if text is None:
            raise unclear(name, columns, "no column has a usual name for the text", _headless(options))
        roles = {"text": text, **roles}
    if options.text_pair is None:
        partners = {second for first, second in PAIRS if first == fold(roles["text"])}
        others = [column for column in free if column != roles["text"]]
        if pair := _only(name, columns, _among(others, {"textpair"}) or _among(others, partners), "text pair"):
            roles["text_pair"] = pair
    return roles


def choose_roles(name: str, columns: Sequence[str], options: ReadOptions) -> Roles:
    """Chooses the columns of the text, of its pair, and of the label or the target if there is one."""
    if options.label and options.target:
        raise DataError("A task has a label or a target, not both. Pass only one of --label and --target.")
    roles = choose_inputs(name, columns, options)
    if answer := _chosen(name, columns, options, ("label", "target")):
        roles |= answer
    elif options.label is None and options.target is None:
        free = [column for column in columns if column not in roles.values()]
        found = _among(free, {"label", "target"}) or _among(free, LABELS | TARGETS) or _among(free, PLURAL_LABELS)
        if column := _only(name, columns, found, "label or the target"):
            roles["label" if fold(column) in LABELS | PLURAL_LABELS else "target"] = column
    if len(set(roles.values())) < len(roles):
        raise unclear(name, columns, "one column was chosen for two roles")
    return roles


def names_an_answer(columns: Sequence[str]) -> bool:
    return bool(_among(columns, LABELS | TARGETS | PLURAL_LABELS))


def passed_over(columns: Sequence[str], roles: Roles) -> list[str]:
    """Unused columns whose names suggest that they matter."""
    unused = [column for column in columns if column not in roles.values()]
    return _among(unused, _INPUTS | LABELS | TARGETS | {"split", "title", "subject"})


def _chosen(name: str, columns: Sequence[str], options: ReadOptions, roles: Sequence[str]) -> Roles:
    chosen = {}
    for role in roles:
        if wanted := getattr(options, role):
            if wanted.isdecimal() and wanted not in columns and not options.no_header and not _named(columns):
                raise unclear(name, columns, "no column has a usual name, so its first row may be data", _MAYBE_DATA)
            chosen[role] = column_named(name, columns, wanted, role)
    return chosen


def column_named(name: str, columns: Sequence[str], wanted: str, role: str) -> str:
    """The column that the user chose for a role, by its name or its number."""
    wanted = _numbered(columns, wanted)
    column = wanted if wanted in columns else _only(name, columns, _among(columns, {fold(wanted)}), role)
    if column is None:
        raise unclear(name, columns, f"there is no column {wanted!r} for --{role.replace('_', '-')}")
    return column


def _numbered(columns: Sequence[str], wanted: str) -> str:
    """The column that the user means by `wanted`. A number counts from 1, unless a column has it as its name."""
    places = {str(place): column for place, column in enumerate(columns, 1)}
    return wanted if wanted in columns else places.get(wanted, wanted)


def _named(columns: Sequence[str]) -> bool:
    """Whether a header looks like names and not like data: one is a usual name, or none has more than two words."""
    return bool(_among(columns, _INPUTS | LABELS | TARGETS)) or all(len(column.split()) <= 2 for column in columns)


def _headless(options: ReadOptions) -> str:
    return "" if options.no_header else "If those are values, pass --no-header and numbers, as in --text 2 --label 1."


def _among(columns: Sequence[str], names: Collection[str]) -> list[str]:
    """The columns with one of these names, counting the copies that a repeated name in a header gives."""
    return [column for column in columns if fold(re.sub(r" \(column \d+\)$", "", column)) in names]


def _only(name: str, columns: Sequence[str], candidates: Sequence[str], role: str) -> str | None:
    if len(candidates) > 1:
        raise unclear(name, columns, f"{' or '.join(map(repr, candidates))} could be the {role}")
    return candidates[0] if candidates else None
