"""Imports go one way, as docs/development.md lays out."""

import ast
import graphlib
from pathlib import Path

ROOT = Path(__file__).parents[1]
ROWS = [
    *("errors", "checks", "runtime", "bases", "priors", "likelihoods", "samplers", "inputs", "results"),
    *("regression", "series", "diffusion", "studies", "batch", "datasets", "cli", "__main__"),
]


def imports():
    """Each module's imports from the package, those inside functions included."""
    files = {
        ".".join(file.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): file
        for file in (ROOT / "bhsplines").rglob("*.py")
    }
    return {
        name: {
            full if (full := f"{node.module}.{alias.name}") in files else node.module
            for node in ast.walk(ast.parse(file.read_text(encoding="utf-8")))
            if isinstance(node, ast.ImportFrom) and node.module in files
            for alias in node.names
        }
        - {"bhsplines"}
        for name, file in files.items()
    }


def test_a_folder_imports_only_from_those_above_it():
    def row(name):
        return ROWS.index(name.split(".")[1]) if "." in name else len(ROWS)

    assert [(a, b) for a, used in imports().items() for b in used if row(b) > row(a)] == []


def test_no_import_goes_in_a_circle():
    graph = imports()
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) == len(graph)
