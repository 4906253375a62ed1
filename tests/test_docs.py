"""The manual says what the product does."""

import os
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
def test_tables_transcripts_and_pictures_are_current(name, monkeypatch, root):
    monkeypatch.setattr("onnxfold.checking.timing._SECONDS", 0)
    assert manual.MEASURED.sub("", PAGES[name]) == manual.MEASURED.sub("", manual.current(PAGES[name])), (
        "run `make docs`"
    )
    for picture in manual.pictures_in(PAGES[name]):
        assert (root / f"docs/pictures/{picture}.svg").read_text("utf-8") == manual.picture(picture), "run `make docs`"


@pytest.mark.parametrize("name", [name for name in PAGES if BLOCKS[name]])
def test_python_examples_run(name, root):
    """In a process of their own, since one registers a kernel. PyTorch and Optimum are too large to install."""
    program = "\n".join(block for block in BLOCKS[name] if not re.search("import torch|from optimum", block))
    with manual.like_a_checkout():
        done = subprocess.run(
            [sys.executable, "-c", program], env=os.environ | {"PYTHONPATH": str(root)}, capture_output=True, text=True
        )
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("page", manual.PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", PAGES[page.name]):
        file = page.parent / (target or page.name)
        assert file.exists()
        if anchor:
            assert anchor in [
                re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-")
                for title in re.findall(r"(?m)^#+ (.*)", PAGES[file.name])
            ]


@pytest.mark.parametrize(
    ("names", "text"),
    [
        (list(onnxfold.Reason), PAGES["reasons.md"]),
        (list(make_parser()._option_string_actions.keys() - {"-h"}), PAGES["options.md"] + PAGES["switching.md"]),
        ([field.name for field in fields(Options)], PAGES["python.md"]),
        ([*FOLDING_PASSES, *rewriting_passes()], PAGES["rewrites.md"]),
        ([name for name in PAGES if name != "README.md"], re.sub(r"\(docs/(reference/)?", "`", PAGES["README.md"])),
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


def test_the_example_kernel_is_the_real_one(root):
    example = re.search(r"(?s)```py\n(@kernel.*?)```", PAGES["architecture.md"])[1]
    assert example in (root / "folding/kernels/movement.py").read_text("utf-8")
