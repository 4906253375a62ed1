"""Imports run one way, and kernels never see the graph."""

import ast

import pytest

LAYERS = ["cli", "onnxfold", "passes", "folding"]


def imports_of(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield node.module


@pytest.mark.parametrize(
    ("folder", "forbidden"),
    [
        *((layer, LAYERS[:i]) for i, layer in enumerate(LAYERS) if i),
        ("folding/kernels", ["folding.graph", "folding.shapes.facts"]),
        ("folding/storage", ["folding.graph"]),
    ],
)
def test_imports(folder, forbidden, root):
    imported = {f"{name}." for path in (root / folder).rglob("*.py") for name in imports_of(path)}
    assert imported
    assert not [name for name in imported if name.startswith(tuple(f"{layer}." for layer in forbidden))]
