"""Imports point one way, and each table is the only owner of its names."""

import ast
import graphlib
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path
from typing import get_args

import pytest

from qtuning.models.families import FAMILIES
from qtuning.records import FamilyName, TaskKind
from qtuning.tasks.kinds import KINDS
from qtuning.training.hyperparameters import ATTENDING, STARTING

ROOT = Path(__file__).parent.parent
PATHS = {
    ".".join(("qtuning", *path.relative_to(base).with_suffix("").parts)).removesuffix(".__init__"): path
    for folder, base in (("qtuning", ROOT / "qtuning"), ("flows", ROOT))
    for path in (ROOT / folder).rglob("*.py")
}
TREES = {module: ast.parse(path.read_text()) for module, path in PATHS.items()}
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
ORDER = [
    *[
        "errors",
        "records",
        "results",
        "environment",
        "atomic",
        "scratch",
        "s3",
        "settings",
        "store",
        "lineage",
        "tasks",
        "prompts",
        "heads",
        "metrics",
        "models",
    ],
    *[
        "readouts",
        "training",
        "inference",
        "workspace",
        "operations",
        "report",
        "serving",
        "exports",
        "flows",
        "stream",
        "cli",
    ],
    "sklearn",
    "__main__",
]
"""A package imports only those before it."""
UNKNOWN_TO = {
    "qtuning.store": ("prompts", "heads", "metrics", "models", "readouts", "training", "inference", "tasks"),
    "qtuning.tasks": ("prompts", "heads", "metrics"),
    "qtuning.settings": ("prompts", "heads", "metrics"),
    "torch": ("settings", "store", "lineage", "tasks", "metrics", "workspace"),
    "prefect": tuple(package for package in ORDER if package != "flows"),
}


def imports(module):
    """Those inside functions and for type checkers too."""
    for node in ast.walk(TREES[module]):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (name if (name := f"{node.module}.{one.name}") in PATHS else node.module for one in node.names)


def own_imports(module):
    return {name for name in imports(module) if name in PATHS}


def package(module, depth=1):
    return ".".join(module.split(".")[1 : depth + 1])


@pytest.mark.parametrize("depth", [2, 9], ids=["packages", "modules"])
def test_nothing_imports_itself_in_a_circle(depth):
    graph = {}
    for module in PATHS:
        node = package(module, depth)
        graph.setdefault(node, set()).update({package(name, depth) for name in own_imports(module)} - {node})
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) > 50


def test_a_package_imports_nothing_above_it():
    for module in PATHS.keys() - {"qtuning"}:
        for name in own_imports(module):
            assert ORDER.index(package(name)) <= ORDER.index(package(module)), f"{module} imports {name}"
        for name in imports(module):
            for unknown, packages in UNKNOWN_TO.items():
                assert not (name.startswith(unknown) and package(module) in packages), f"{module} imports {name}"


def test_every_library_that_is_imported_is_declared():
    def plain(name):
        return name.lower().replace("_", "-").split("[")[0].split(">")[0]

    needed = PROJECT["project"]["dependencies"] + PROJECT["project"]["optional-dependencies"]["sklearn"]
    declared, owners = set(map(plain, needed)), packages_distributions()
    imported = {name.split(".")[0] for module in PATHS for name in imports(module)}
    libraries = imported - sys.stdlib_module_names - {"qtuning"}
    assert [name for name in libraries if declared.isdisjoint(map(plain, owners[name]))] == []


def test_every_package_goes_into_the_wheel():
    packages = {module for module, path in PATHS.items() if path.name == "__init__.py"}
    assert set(PROJECT["tool"]["setuptools"]["packages"]) == packages
    assert {module.rpartition(".")[0] for module in PATHS.keys() - packages} <= packages


def test_the_tables_cover_what_a_store_can_name():
    assert set(KINDS) == set(get_args(TaskKind))
    assert set(FAMILIES) == set(get_args(FamilyName)) == set(STARTING) == set(ATTENDING)


def test_no_code_tests_for_a_kind_or_a_family():
    for module, tree in TREES.items():
        for node in (node for node in ast.walk(tree) if isinstance(node, ast.Compare)):
            parts = list(ast.walk(node))
            asked = {getattr(part, "attr", getattr(part, "id", None)) for part in parts}
            values = {part.value for part in parts if isinstance(part, ast.Constant)}
            assert not (asked & {"kind", "family"} and values & {*KINDS, *FAMILIES}), (module, node.lineno)
