"""The HTML report, in headless Chromium."""

import base64
import getpass
import html
import os
import re
import shutil
import subprocess
from xml.etree import ElementTree

import onnx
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
    flags = [
        *FLAGS.split(),
        f"--user-data-dir={path.parent / 'profile'}",
        *["--no-sandbox"] * (getpass.getuser() == "root"),
    ]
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
    assert all(source.startswith("data:image/svg") for source in re.findall(r'<img src="([^"]*)', page))
    assert "<img src=x" not in page
    assert f"<small>{html.escape(HOSTILE, quote=False)}</small>" in page  # the end of the drawn path
    assert "10,002 → 2" in page
    assert "10,002 of 10,002 remarks" in page
    assert page.count("<tr") < 300
    assert "11 of 10,002 remarks" in rendered(tmp_path / "r.html", "#search=STEP999")


def test_a_folder_has_a_page_for_each_model_with_its_verdict_times_and_pictures(command, monkeypatch, root, tmp_path):
    monkeypatch.setattr("onnxfold.checking.timing._SECONDS", 0)
    model = onnx.load(root / "models/conv_batch_norm.onnxtxt")
    model.graph.node[-1].output[0] = model.graph.output[0].name = "<b>&y"
    (tmp_path / "export").mkdir()
    onnx.save(model, tmp_path / "export/conv.onnx")
    (tmp_path / "export/empty.onnx").touch()
    command(tmp_path / "export", "--time", "--rtol", "0", "--atol", "0", "--report", tmp_path / "r.html")

    overview, page = rendered(tmp_path / "r.html"), rendered(tmp_path / "r.html", "#model=0")
    assert ("export: 2 models" in overview, "is empty" in overview) == (True, True)
    titles = [
        "Do not use this result",
        "time of one run, measured",
        "Inputs",
        "What changed",
        "Time by op",
        "its own time",
    ]
    assert sorted(titles, key=page.index) == titles
    pictures = [ElementTree.fromstring(base64.b64decode(data)) for data in re.findall(r'base64,([^"]*)', page)]
    before, after = (list(picture.itertext()) for picture in pictures[:2])
    assert [("BatchNormalization" in texts, "<b>&y" in texts) for texts in (before, after)] == [
        (True, True),
        (False, True),
    ]


def test_a_check_that_passes_is_shown_with_its_largest_difference(command, root, tmp_path):
    command(root / "models/conv_batch_norm.onnxtxt", "--check", "--report", tmp_path / "r.html")
    assert re.search(r"Passed\..*The largest difference is \d", rendered(tmp_path / "r.html"))
