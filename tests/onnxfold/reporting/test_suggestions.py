"""The summary in the user's words, and its suggestions, each tested by pasting it."""

import json
import shlex

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import onnxfold
from onnxfold.reporting.changes import KINDS
from oracle import optimized, parse, sketch
from passes.rules import RULES


def with_weights(graph, **shapes):
    model, rng = parse(graph), np.random.default_rng(0)
    model.graph.initializer.extend(numpy_helper.from_array(rng.standard_normal(s, "f"), n) for n, s in shapes.items())
    return model


LOGITS = with_weights(
    "g (float[batch,seq,64] x) => (float[batch,seq,2000] logits) { h = Tanh(x) logits = MatMul(h, w) }", w=(64, 2000)
)
MASK = parse(
    """g (float[n,n] x) => (float[n,n] y) { s = Shape(x) a = ConstantOfShape<value=float[1] {2}>(s) t = Trilu(a)
    e = Tanh(t) y = Mul(x, e) }"""
)
DEFAULTS = with_weights(
    "g (float[1,256] x, float[256,256] w) => (float[1,256] y) { t = Tanh(w) y = MatMul(x, t) }", w=(256, 256)
)
PROMPTS = with_weights(
    """g (float[b,256,64] image, float[p,1,64] prompts) => (float[?,256,64] y)
    <int64[1] one = {1}, int64[3] flat = {-1, 256, 64}> {
    n = Shape<end=1>(prompts) r = Concat<axis=0>(one, n, one, one) u = Unsqueeze(image, one) t = Tile(u, r)
    f = Reshape(t, flat) k = MatMul(f, w) a = Add(k, prompts) y = MatMul(a, w) }""",
    w=(64, 64),
)


@pytest.mark.parametrize(
    ("model", "option"),
    [
        (LOGITS, "--output-slice 'logits[:, -1:]'"),
        (MASK, "--dim n=128"),
        (DEFAULTS, "--freeze-initializers"),
        (PROMPTS, "--precompute image --dim p=1"),
    ],
    ids=["logits", "mask", "defaults", "prompts"],
)
def test_a_pasted_suggestion_saves_work(model, option, command, tmp_path):
    onnx.save(model, path := tmp_path / "m.onnx")
    sizes = ["--check-dim", "n=128"] if model is MASK else []
    summary = command(path, "--report", tmp_path / "a.json", *sizes).out
    assert summary.splitlines()[-2] == f"try next     {option}"
    assert command(path, tmp_path / "out.onnx", "--report", tmp_path / "b.json", *shlex.split(option)).code == 0
    before, after = (json.loads((tmp_path / name).read_text()) for name in ("a.json", "b.json"))
    assert (before["suggestions"][0]["option"], after["suggestions"]) == (option, [])
    assert after["arithmetic"]["after"] < 0.6 * before["arithmetic"]["after"]


def test_a_split_that_a_dynamic_count_prevents_names_the_option():
    options = {"precompute": ["image"], "skip_passes": ["repeats"]}
    assert [each.option for each in optimized(PROMPTS, **options).report.suggestions] == ["--dim p=1"]
    with pytest.raises(onnxfold.OnnxFoldError, match="try --dim p=N"):
        optimized(PROMPTS, **options | {"inputs": ["u", "prompts"], "precompute": ["u"]})


def test_with_one_image_the_split_comes_before_the_repeat():
    result = optimized(PROMPTS, precompute=["image"], dim={"b": 1})
    assert [node.op_type for node in result.once.graph.node] == ["MatMul"]


def test_every_rule_has_a_phrase():
    assert {rule.name for rule in RULES} <= {rule for kind in KINDS for rule in kind.rules.split()}


def test_the_summary_has_no_rule_names_and_the_json_has_them(command, root, tmp_path):
    out = command(root / "models/conv_batch_norm.onnxtxt", "--report", tmp_path / "r.json", "--dim", "batch=2").out
    assert ("1 BatchNormalization merged into weights" in out, "_" in out) == (True, False)
    report = json.loads((tmp_path / "r.json").read_text())
    assert (report["version"], report["options"]) == (onnxfold.__version__, {"dim": {"batch": 2}})
    assert {"text": "1 Pad merged into the next layer", "count": 1, "rules": ["pad_into_conv"]} in report["changes"]


def test_arithmetic_on_sizes_that_depend_on_data_is_not_printed(command, tmp_path):
    model = sketch("float[n] x", "", "k = NonZero(x); f = Cast<to=1>(k); t = Transpose(f); y = MatMul(t, f)")
    onnx.save(model, tmp_path / "m.onnx")
    assert "arithmetic" not in command(tmp_path / "m.onnx").out


def test_arithmetic_follows_strides_on_dynamic_axes():
    model = sketch("float[1,1,h,w] x", "float[1,1,3,3] k = ?", "y = Conv<strides=[4,4]>(x, k)")
    assert optimized(model, check_dim={"h": 400, "w": 800}).report.arithmetic.after == 100 * 200 * 9


def test_an_axis_that_has_only_a_number_is_shown_with_its_input(command, tmp_path):
    onnx.save(parse("g (float[s0,4] x) => (float[s0,4] y) { y = Tanh(x) }"), tmp_path / "m.onnx")
    assert "s0=1 (axis 0 of x)" in command(tmp_path / "m.onnx").out


def test_a_rewrite_that_a_dynamic_axis_prevents_names_that_axis():
    model = sketch("float[n,4] x", "int64[1,1] at = {0}", "y = GatherND(x, at)")
    assert [(cause.reason, cause.way_out) for cause in optimized(model).report.causes] == [
        ("dynamic_axis", "--dim n=N")
    ]
    assert " would fold" not in optimized(model).explain()
