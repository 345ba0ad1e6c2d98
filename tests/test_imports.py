"""Data and imports flow one way."""

import ast
import subprocess
import sys
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

import skbacon

ROOT = Path(skbacon.__file__).parent
# Each part may import itself and those of earlier rows.
LAYERS = [
    {"_core", "_stored"},
    {"_network", "_metrics"},
    {"_calibration"},
    {"_shift", "_decisions"},
    {"_storage"},
    {"_monitoring", "__init__"},
    {"_plots"},
    {"_report"},
    {"_command"},
    {"__main__"},
]
ALLOWED = {part: set().union(*LAYERS[:row]) for row, parts in enumerate(LAYERS) for part in parts}


def imports(path):
    """Every name that a file imports, inside functions too."""
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (node.module, *(f"{node.module}.{alias.name}" for alias in node.names))


GRAPH = {
    ".".join(path.relative_to(ROOT.parent).with_suffix("").parts): set(imports(path))
    for path in ROOT.rglob("*.py")
}
# An estimator imports the migrations when it is loaded from an earlier release's file.
GRAPH["skbacon._core.estimator"].remove("skbacon._storage.migrations")


@pytest.mark.parametrize("part", sorted(ALLOWED))
def test_each_part_imports_only_those_below_it(part):
    assert {module.split(".")[1] for module in GRAPH} == set(ALLOWED)
    names = {name for module in GRAPH if module.split(".")[1] == part for name in GRAPH[module]}
    assert {name.split(".")[1] for name in names & set(GRAPH)} <= ALLOWED[part] | {part}


def test_there_is_no_cycle():
    graph = {module: names & set(GRAPH) for module, names in GRAPH.items()}
    assert len(list(TopologicalSorter(graph).static_order())) == len(GRAPH)


def test_the_metrics_load_no_calibrator():
    script = """
import sys
from skbacon import calibration_table, expected_calibration_error, neg_ece_scorer
parts = "skbacon._calibration", "torch", "matplotlib"
print([name for name in sys.modules if name.startswith(parts)])
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[]"
