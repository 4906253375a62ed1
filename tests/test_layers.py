"""Imports run one way and in no circle, wherever in a file they stand."""

import ast
import subprocess
import sys
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

from manual import RULES

ROOT = Path(__file__).parents[1]
PACKAGES = ("folding", "passes", "onnxfold")

# Each may import those before it. "folding" stands for the files at its root.
LAYERS = [
    "folding",
    *(f"folding.{name}" for name in ("storage", "ops", "kernels", "shapes", "graph", "analysis")),
    "passes",
    "onnxfold",
    "cli",
]

TREES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): ast.parse(path.read_bytes())
    for path in (ROOT / "cli.py", *(path for package in PACKAGES for path in (ROOT / package).rglob("*.py")))
}


def imports_of(tree):
    """Our own modules."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names if alias.name in TREES)
        elif isinstance(node, ast.ImportFrom) and node.module in TREES:
            names = (f"{node.module}.{alias.name}" for alias in node.names)
            yield from (name if name in TREES else node.module for name in names)


IMPORTS = {module: set(imports_of(tree)) for module, tree in TREES.items()}


def layer_of(module):
    parts = module.split(".")
    is_below_root = parts[0] == "folding" and ROOT.joinpath(*parts[:2]).is_dir()
    return LAYERS.index(".".join(parts[:2]) if is_below_root else parts[0])


def test_imports_run_one_way():
    assert "onnxfold.command.main" in IMPORTS["cli"]
    assert [(module, used) for module in IMPORTS for used in IMPORTS[module] if layer_of(used) > layer_of(module)] == []


def test_there_is_no_circle():
    TopologicalSorter(IMPORTS).prepare()  # its CycleError names the circle


@pytest.mark.parametrize("package", PACKAGES)
def test_imports_have_the_form_that_the_wheel_rewrites(package):
    """`from folding.x import y`, with no dots before it; and by name only through `__package__`."""
    for module, tree in TREES.items():
        for node in ast.walk(tree) if module.startswith(package) else ():
            if isinstance(node, ast.Import):
                assert not [a.name for a in node.names if a.name.partition(".")[0] in PACKAGES], module
            elif isinstance(node, ast.ImportFrom):
                assert node.level == 0, module
            elif isinstance(node, ast.Call) and ast.unparse(node.func).endswith("import_module"):
                assert "__package__" in ast.unparse(node), module


def test_no_module_of_rules_imports_another():
    with_rules = {rule.function.__module__ for rule in RULES}
    assert len(with_rules) > 10
    assert [(module, used) for module in with_rules for used in IMPORTS[module] & with_rules] == []


def test_a_plain_run_imports_no_pass_that_it_does_not_need(tmp_path):
    script = "import sys, cli; cli.main(sys.argv[1:]); print(*sys.modules)"
    command = [sys.executable, "-c", script, ROOT / "models/demo.onnxtxt", tmp_path / "out.onnx", "--quiet"]
    loaded = set(subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True).stdout.split())
    rare = {"passes.lowering.removal", "passes.layout.ranks", "passes.loops", "passes.precompute", "threadpoolctl"}
    assert "passes.constants.frontier" in loaded
    assert loaded & rare == set()
