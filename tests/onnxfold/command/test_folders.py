"""A folder as IN."""

import json
import os
from pathlib import Path

import numpy as np
import onnx
import pytest

from oracle import assert_same, op_types, random_feeds, run, sketch

ENCODER = sketch("float[batch,512] x", "float[512] w = ?", "a = Identity(x); y = Add(a, w)")
DECODER = sketch("float[batch,seq] z", "", "s = Shape(z); y = Neg(s)")


def files(folder):
    return {
        path.relative_to(folder).as_posix(): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()
    }


@pytest.fixture(autouse=True)
def export(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    Path("export/decoder").mkdir(parents=True)
    encoder = onnx.ModelProto.FromString(ENCODER.SerializeToString())
    encoder.graph.initializer[0].CopyFrom(
        onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(encoder.graph.initializer[0]), "w")
    )
    onnx.save(encoder, "export/encoder.onnx", save_as_external_data=True, location="encoder.onnx_data")
    onnx.save(DECODER, "export/decoder/model.onnx")
    Path("export/config.json").write_text("{}")
    Path("export/decoder/empty.txt").touch()


def test_models_are_optimized_and_other_files_copied_without_the_old_data(command):
    before, ran = files("export"), command("export", "new/fast", "--check")
    after = files("new/fast")
    assert (ran.code, ran.err, ran.out.count("passed"), files("export")) == (0, "", 2, before)
    assert sorted(after) == sorted(before.keys() - {"encoder.onnx_data"} | {"encoder.onnx.data"})
    assert (after["config.json"], op_types(onnx.load("new/fast/encoder.onnx"))) == (b"{}", ["Add"])
    feeds = random_feeds(ENCODER, 2)
    assert_same(run("new/fast/encoder.onnx", feeds), run(ENCODER, feeds))
    assert (command("export", "new/fast").code, files("new/fast")) == (0, after)


def test_without_out_nothing_is_written(command):
    before = files(".")
    assert (command("export").code, files(".")) == (0, before)


def test_an_option_applies_to_the_models_that_have_its_name(command):
    assert command("export", "out", "--dim", "seq=3", "--input-shape", "x:2,512", "--check-dim", "batch=2").code == 0
    shapes = [
        onnx.load(f"out/{name}.onnx").graph.input[0].type.tensor_type.shape.dim for name in ("encoder", "decoder/model")
    ]
    assert [[dim.dim_param or dim.dim_value for dim in dims] for dims in shapes] == [[2, 512], ["batch", 3]]
    ran = command("export", "other", "--dim", "sq=3")
    assert (ran.code, 'did you mean "seq"' in ran.err, os.path.exists("other")) == (2, True, False)


def test_given_inputs_serve_the_models_that_they_fit(command):
    np.savez("x.npz", x=np.ones((5, 512), "f"))
    command("export", "--check-inputs", "x.npz", "--report", "r.json")
    checks = [model["check"]["summary"] for model in json.loads(Path("r.json").read_text())["models"]]
    assert ["generated" in summary for summary in checks] == [True, False]


def test_a_bad_model_stops_no_other_and_the_report_covers_all(command):
    Path("export/bad.onnx").write_text("version https://git-lfs.example")
    ran = command("export", "out", "--report", "r.json")
    assert (ran.code, "Git LFS pointer" in ran.err, "bad.onnx" in files("out"), "encoder.onnx" in files("out")) == (
        2,
        True,
        False,
        True,
    )
    models = json.loads(Path("r.json").read_text())["models"]
    assert [(model["name"], bool(model["error"]), model.get("status")) for model in models] == [
        ("bad.onnx", True, None),
        ("decoder/model.onnx", False, "NOT_CHANGED"),
        ("encoder.onnx", False, "SUCCESS"),
    ]


def test_a_difference_is_the_worst_exit_code(command, root):
    Path("export/bad.onnx").touch()
    onnx.save(onnx.load(root / "models/conv_batch_norm.onnxtxt"), "export/conv.onnx")
    assert (command("export", "out", "--rtol", "0", "--atol", "0").code, "conv.onnx" in files("out")) == (1, False)


def test_out_may_lie_inside_in(command):
    assert [command("export", "export/fast").code for _ in range(2)] == [0, 0]
    assert not os.path.exists("export/fast/fast")


@pytest.mark.parametrize(
    "words",
    [
        "export export",
        "export .",
        "export export/config.json",
        "export export2",
        "export out --report export/config.json",
    ],
)
def test_no_file_is_lost(words, command):
    Path("export2").mkdir()
    Path("export2/config.json").write_text('{"other": 1}')
    before = files(".")
    assert (command(*words.split()).code, files(".")) == (2, before)


def test_a_subfolder_of_in_with_its_own_models_is_no_out(command):
    onnx.save(ENCODER, "export/model.onnx")
    before = files(".")
    assert command("export", "export/decoder").code == 2
    assert before.items() <= files(".").items()


@pytest.mark.posix
def test_links_are_followed_as_in_a_model_cache(command):
    Path("export/config.json").rename("blob")
    Path("export/config.json").symlink_to("../blob")
    Path("export/decoder/circle").symlink_to("..")
    assert command("export", "out").code == 0
    assert (Path("out/config.json").is_symlink(), Path("out/config.json").read_text()) == (False, "{}")


def test_a_model_in_text_form_is_optimized_too(command, root, tmp_path):
    (tmp_path / "in").mkdir()
    (tmp_path / "in/m.onnxtxt").write_bytes((root / "models/adapter.onnxtxt").read_bytes())
    assert "1 of 1 models and 0 other files" in command(tmp_path / "in", tmp_path / "out").out
    assert "MatMul" not in (tmp_path / "out/m.onnxtxt").read_text()
