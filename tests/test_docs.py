"""The manual says what the product does."""

import re
import subprocess
import sys
from dataclasses import fields

import pytest

import manual
import onnxfold
from folding.errors import required
from onnxfold.command.arguments import make_parser
from oracle import keeps_promises, op_types, sketch
from passes.options import Options
from passes.peephole import algebra
from passes.pipeline import FOLDING_PASSES, rewriting_passes

PAGES = {page.name: page.read_text(encoding="utf-8") for page in manual.PAGES}
BLOCKS = {name: re.findall(r"(?s)```python\n(.*?)```", text) for name, text in PAGES.items()}


@pytest.mark.parametrize("name", PAGES)
def test_tables_and_transcripts_are_current(name):
    assert PAGES[name] == manual.current(PAGES[name]), "run `make docs`"


@pytest.mark.parametrize("name", [name for name in PAGES if BLOCKS[name]])
def test_python_examples_run(name, root):
    """In a process of their own, since one registers a kernel. PyTorch is too large to install for this."""
    program = "\n".join(block for block in BLOCKS[name] if "import torch" not in block)
    with manual.like_a_checkout():
        done = subprocess.run(
            [sys.executable, "-c", program], env={"PYTHONPATH": str(root)}, capture_output=True, text=True
        )
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("page", manual.PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", PAGES[page.name]):
        file = page.parent / (target or page.name)
        assert file.exists()
        if anchor:
            assert anchor in [
                title.lower().replace(" ", "-") for title in re.findall(r"(?m)^#+ (.*)", PAGES[file.name])
            ]


@pytest.mark.parametrize(
    ("names", "text"),
    [
        (list(onnxfold.Reason), PAGES["reasons.md"]),
        (list(make_parser()._option_string_actions.keys() - {"-h"}), PAGES["command-line.md"] + PAGES["switching.md"]),
        ([field.name for field in fields(Options)], PAGES["library.md"]),
        ([*FOLDING_PASSES, *rewriting_passes()], PAGES["rewrites.md"]),
        ([name for name in PAGES if name != "README.md"], PAGES["README.md"].replace("(docs/", "`")),
    ],
    ids=["reasons", "flags", "keywords", "passes", "pages"],
)
def test_everything_is_documented(names, text):
    assert [name for name in names if not re.search(f"`{re.escape(name)}[` )]", text)] == []


@pytest.mark.parametrize("path", sorted(manual.ROOT.glob("models/*")), ids=lambda path: path.stem)
def test_each_example_model_is_read_without_a_fault(path):
    assert onnxfold.Reason.INTERNAL_ERROR not in [remark.reason for remark in onnxfold.optimize(path).report.remarks]


def test_the_example_rules_work(monkeypatch):
    scope = vars(algebra) | {"required": required}
    exec(re.search(r"(?s)```py\n(@rule.*?)```", PAGES["architecture.md"])[1], scope)
    monkeypatch.setattr("passes.pipeline.RULES", (scope["double_negation"], scope["add_of_negation"]))
    model = sketch("float[n] x", "", "a = Neg(x); b = Neg(a); c = Neg(b); y = Add(x, c)")
    assert op_types(keeps_promises(model).model) == ["Sub"]
