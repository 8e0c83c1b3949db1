"""Imports point one way."""

import ast
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
ABOVE = ("qtuning.cli", "qtuning.flows", "qtuning.stream", "prefect")
BELOW = (*ABOVE, "qtuning.operations")
FORBIDDEN = {
    "learning": (*BELOW, "qtuning.store", "qtuning.lineage", "qtuning.tasks", "qtuning.backbones"),
    "backbones": (*BELOW, "qtuning.store", "qtuning.lineage"),
    "tasks": (*BELOW, "qtuning.backbones", "qtuning.learning", "torch"),
    "store": (*BELOW, "qtuning.backbones", "qtuning.learning", "torch"),
    "lineage": (*BELOW, "qtuning.backbones", "qtuning.learning", "torch"),
    "operations": ABOVE,
    "report": ABOVE,
    "serving": ABOVE,
    "exports": ABOVE,
    "cli": ("prefect",),
}


@pytest.mark.parametrize("package", FORBIDDEN)
def test_a_package_imports_nothing_above_it(package):
    modules = list((ROOT / "qtuning" / package).rglob("*.py"))
    assert modules
    for path in modules:
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                parent = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                for name in node.names:
                    assert not (parent + name.name).startswith(FORBIDDEN[package]), f"{path}: {parent}{name.name}"
