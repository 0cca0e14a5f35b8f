"""The package's layers. Imports inside functions and for type checkers count too."""

import ast
from collections import defaultdict
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

SOURCES = Path(__file__).parents[2] / "python"


def name_of(file):
    return ".".join(file.relative_to(SOURCES).with_suffix("").parts).removesuffix(".__init__")


@pytest.fixture(scope="module")
def imports():
    """The modules that each of the package's modules imports."""
    files = {name_of(file): file for file in (SOURCES / "tensortap").rglob("*.py")}
    known = {*files, *map(name_of, (SOURCES / "tensortap").glob("*.pyi"))}
    found = {name: set() for name in files}
    for name, file in files.items():
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Import):
                found[name] |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                assert node.level == 0, f"{name} has a relative import"
                members = [f"{node.module}.{alias.name}" for alias in node.names]
                found[name] |= {each if each in known else node.module for each in members}
    return found


def test_no_modules_import_each_other_in_a_circle(imports):
    order = list(TopologicalSorter(imports).static_order())
    assert order.index("tensortap._capture.recording") < order.index("tensortap._torch.attachment")


def test_no_folders_import_each_other_in_a_circle(imports):
    def folder(name):
        return ".".join(name.split(".")[:2])

    graph = defaultdict(set)
    for name, imported in imports.items():
        graph[folder(name)] |= set(map(folder, imported)) - {folder(name)}
    order = list(TopologicalSorter(graph).static_order())
    assert order.index("tensortap._capture") < order.index("tensortap._torch")
