"""A program written against a release keeps working in every later one."""

import json
from pathlib import Path

import pytest

from tests.golden.surface import describe

RECORDS = sorted((Path(__file__).parent / "surfaces").glob("*.json"))
GONE = object()
NOW_A_NAME = ".started_from/is NoneType"
"""It was always a task's name or null. In the recorded run it was null, since no decoder had starts then."""
OF_RECIPES = ("/.recipe", "/.newest_recipe", "/scopes/recipe")
"""The keys for choosing a recipe. There is one method now, so they are gone on purpose."""
NOW_OPTIONAL = "/add/arguments/source/default"
"""It had no default, so no program relies on one."""
NOW_AUTO = ("/.evaluation/.budget/is int", "/.evaluation.budget/is int")
"""It was always a number or `all`. A new stream's is now `auto`, as the changelog says."""


def breaks(found, promised, path=""):
    """What was removed or changed. Additions pass."""
    if path.endswith((NOW_A_NAME, NOW_OPTIONAL, *OF_RECIPES, *NOW_AUTO)):
        return []
    if found is GONE:
        return [f"{path} is gone"]
    if path.endswith("/question/required"):  # A request may leave out more than before.
        return [] if all({*now} <= {*then} for now, then in zip(found, promised, strict=True)) else [f"{path} grew"]
    if path.endswith("/required"):  # So may a call or a command.
        return [] if {*found} <= {*promised} else [f"{path} grew"]
    if path.endswith("/required arguments"):
        return [] if found <= promised else [f"{path} grew"]
    if not (isinstance(found, dict) and isinstance(promised, dict)):
        return [] if found == promised else [f"{path} was {promised!r} and is {found!r}"]
    return [one for key in promised for one in breaks(found.get(key, GONE), promised[key], f"{path}/{key}")]


def test_every_releases_surface_is_still_there():
    found = json.loads(json.dumps(describe()))
    assert RECORDS
    assert [one for record in RECORDS for one in breaks(found, json.loads(record.read_text()), record.stem)] == []


@pytest.mark.parametrize(
    ("found", "expected"),
    [
        ({"add": {"--json": True, "--new": True}, "new": {}}, []),
        ({"add": {}}, ["/add/--json is gone"]),
        ({"add": {"--json": False}}, ["/add/--json was True and is False"]),
    ],
)
def test_only_additions_pass(found, expected):
    assert breaks(found, {"add": {"--json": True}}) == expected
