"""Settings by dotted key, as people type them."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from copy import deepcopy
from difflib import get_close_matches
from functools import reduce
from typing import Annotated, Any, TypeVar

from pydantic import BeforeValidator, ValidationError
from pydantic.fields import FieldInfo

from qtuning.errors import SettingError
from qtuning.records import Record
from qtuning.settings.scope import Absent, Obsolete, Scope
from qtuning.settings.stream import Machine, Settings

R = TypeVar("R", bound=Record)

_HOW_TO_SET = {
    Scope.INIT: "is fixed when a stream starts. Give it to `qtuning init --set` for a new stream",
    Scope.STREAM: "belongs to the whole stream. Change it with `qtuning config`",
    Scope.TASK: "belongs to a task. Give it to `qtuning add --set`",
    Scope.MACHINE: "belongs to this machine. Change it with `qtuning config`",
}


def _fields(group: type[Record], prefix: str = "") -> Iterator[tuple[str, FieldInfo]]:
    for name, field in group.model_fields.items():
        if isinstance(field.default, Record):
            yield from _fields(type(field.default), f"{prefix}{name}.")
        elif Obsolete() not in field.metadata:
            yield prefix + name, field


FIELDS = dict([*_fields(Settings), *_fields(Machine)])


def _as_written(fields: Any) -> Any:
    """Fills in each setting that the stored ones lack with its `Absent` value, and not with today's default."""
    if isinstance(fields, dict):
        fields = deepcopy(fields)
        for key, field in FIELDS.items():
            for absent in (item for item in field.metadata if isinstance(item, Absent)):
                _group_of(fields, key).setdefault(key.rpartition(".")[2], absent.value)
    return fields


StoredSettings = Annotated[Settings, BeforeValidator(_as_written)]


def _group_of(fields: dict[str, Any], key: str) -> dict[str, Any]:
    return reduce(lambda group, name: group.setdefault(name, {}), key.split(".")[:-1], fields)


def scope_of(key: str) -> Scope:
    if key == "model":
        raise SettingError("model is fixed when a stream starts. Choose it with `qtuning init --model`.")
    if key == "recipe":
        raise SettingError("There is no setting 'recipe' any more: every stream trains by one method. Leave it out.")
    if key not in FIELDS:
        same_end = [known for known in FIELDS if known.endswith(f".{key}")]
        nearest = (same_end or get_close_matches(key, FIELDS, n=1, cutoff=0))[0]
        raise SettingError(f"There is no setting {key!r}. Did you mean {nearest}? `qtuning config` lists them all.")
    return next(item for item in FIELDS[key].metadata if isinstance(item, Scope))


def require_scope(keys: Iterable[str], allowed: Collection[Scope]) -> None:
    for key in keys:
        if (scope := scope_of(key)) not in allowed:
            raise SettingError(f"{key} {_HOW_TO_SET[scope]}.")


def split_local(changes: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The changes to the stream's settings, and those to this machine's."""
    local = {key: value for key, value in changes.items() if scope_of(key) is Scope.MACHINE}
    return {key: value for key, value in changes.items() if key not in local}, local


def flatten(group: Record) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for name, value in group:
        if isinstance(value, Record):
            values |= {f"{name}.{key}": inner for key, inner in flatten(value).items()}
        elif Obsolete() not in type(group).model_fields[name].metadata:
            values[name] = value
    return values


def changed(group: R, changes: Mapping[str, Any]) -> R:
    """A copy with the changes. Values may be text; `none` turns an optional setting off."""
    for key, value in changes.items():
        scope_of(key)
        fields = group.model_dump()
        turned_off = FIELDS[key].default is None and str(value).lower() in ("none", "null", "off", "")
        _group_of(fields, key)[key.rpartition(".")[2]] = None if turned_off else value
        try:
            group = type(group).model_validate(fields)
        except ValidationError as error:
            causes = dict.fromkeys(problem["msg"].removeprefix("Input should be ") for problem in error.errors())
            raise SettingError(f"{key} cannot be {value!r}. Expected: {'; or '.join(causes)}.") from error
    return group


def parse_assignments(assignments: Iterable[str]) -> dict[str, str]:
    changes = {}
    for assignment in assignments:
        key, equals, value = assignment.partition("=")
        if not equals:
            raise SettingError(f"{assignment!r} has no value. Write KEY=VALUE, as in queue.size=5.")
        changes[key.strip()] = value.strip()
    return changes


def differences(before: Record, after: Record) -> dict[str, tuple[Any, Any]]:
    old, new = flatten(before), flatten(after)
    return {key: (old[key], new[key]) for key in old if old[key] != new[key]}
