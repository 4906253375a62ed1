"""The HTML report, in headless Chromium."""

import html
import os
import re
import shutil
import subprocess

import pytest
from onnx import helper

import onnxfold
from oracle import sketch

HOSTILE = '</script><img src=x onerror="document.body.remove()"><!--/*DATA*/'
FLAGS = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update --disable-sync"

pytestmark = pytest.mark.skipif(
    not shutil.which("chromium") and not os.environ.get("CI"), reason="needs chromium on PATH"
)


def rendered(path, fragment=""):
    """The page's markup after its script has run, without the script and its data."""
    flags = [*FLAGS.split(), f"--user-data-dir={path.parent / 'profile'}", *["--no-sandbox"] * (os.geteuid() == 0)]
    done = subprocess.run(
        ["chromium", *flags, "--dump-dom", path.as_uri() + fragment], capture_output=True, text=True, timeout=90
    )
    return re.sub(r"(?s)<script.*?</script>", "", done.stdout)


def test_a_page_for_ten_thousand_nodes_with_a_hostile_name(tmp_path):
    model = sketch("float[n] x", "float v0 = {1}", "s = Shape(x); y = Neg(s)")
    model.graph.node[1].name = model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = HOSTILE
    model.graph.node.extend(helper.make_node("Neg", [f"v{i}"], [f"v{i + 1}"], name=f"step{i}") for i in range(10_000))
    model.graph.output.append(helper.make_tensor_value_info("v10000", 1, []))
    onnxfold.optimize(model).save_report(tmp_path / "r.html")
    assert not re.search(r"https?:|<link|src=\"", (tmp_path / "r.html").read_text())

    page = rendered(tmp_path / "r.html")
    assert "<img" not in page
    assert f'<small class="">{html.escape(HOSTILE, quote=False)}</small>' in page  # the end of the drawn path
    assert "10,002 → 2" in page
    assert "10,002 of 10,002 remarks" in page
    assert page.count("<tr") < 300
    assert "11 of 10,002 remarks" in rendered(tmp_path / "r.html", "#search=STEP999")
