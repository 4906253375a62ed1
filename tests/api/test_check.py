import os

import numpy as np
import onnx
import pytest

import onnxfold
from onnxfold.checking import runtime
from oracle import parse, sketch

CUT = (
    "float[n,2] x",
    "float[4] w = {1, 2, 3, 4}, int64[1] i0 = {0}, int64[1] i2 = {2}",
    "[cut] a = Slice(w, i0, i2); b = Add(x, a); y = Relu(b)",
)


@pytest.fixture
def wrong_slice(monkeypatch):
    monkeypatch.setattr("folding.kernels.slicing.take", lambda data, window: data[1:3])


def test_a_wrong_fold_is_caught_and_named_and_nothing_is_written(wrong_slice, command, tmp_path):
    onnx.save(sketch(*CUT), tmp_path / "in.onnx")
    ran = command(tmp_path / "in.onnx", tmp_path / "out.onnx", "--check")
    assert (ran.code, os.listdir(tmp_path)) == (1, ["in.onnx"])
    assert '"a" is the first value to diverge, after the fold of Slice "cut"' in ran.err
    assert "DIFFERS" in ran.out
    assert command(tmp_path / "in.onnx", "--check", "--atol", "1.5").code == 0


def test_a_wrong_rule_is_named(monkeypatch):
    monkeypatch.setattr("passes.rules.algebra.is_all", lambda value, number: value.fact.constant)
    model = sketch("float[n] x", "float two = {2}", "[double] a = Mul(x, two); b = Neg(a); y = Abs(b)")
    verdict = onnxfold.check(model, onnxfold.optimize(model))
    assert (bool(verdict), verdict.differs, verdict.first_divergence) == (False, True, "b")
    assert 'the rule times_one on Mul "double"' in verdict.summary


def test_generated_inputs_suit_a_decoder_with_a_cache():
    inputs = "int64[batch,seq] input_ids, float[batch,total] attention_mask, float[batch,past,2] past_key"
    body = "e = Gather(table, input_ids); k = Concat<axis=1>(past_key, e); m = Unsqueeze(attention_mask, i2); y = Concat<axis=2>(k, m)"
    model = parse(
        f"g ({inputs}) => (float[batch,total,3] y) <float[3,2] table = {{1,2,3,4,5,6}}, int64[1] i2 = {{2}}> {{ {body.replace(';', '')} }}"
    )
    assert onnxfold.check(model, onnxfold.optimize(model)).summary == "passed on 4 sets of generated inputs"


def test_the_users_inputs(wrong_slice, tmp_path):
    model = sketch(*CUT)
    result = onnxfold.optimize(model)
    np.savez(tmp_path / "low.npz", x=np.full((1, 2), -9.0))
    assert onnxfold.check(model, result, tmp_path / "low.npz")
    assert onnxfold.check(model, result.model, [{"x": [[-9, -9]]}, {"x": [[0, 0]]}]).outputs[0].largest_difference == 1
    with pytest.raises(onnxfold.OnnxFoldError, match='no input "xx"'):
        onnxfold.check(model, result, {"xx": 1})


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("y = com.example.Unknown(x)", "the original does not run"),
        (
            "a = Neg(x) y = RandomNormalLike(a)",
            "the original is random, so only its outputs' types and ranks and 1 value",
        ),
    ],
)
def test_a_check_that_compared_no_output_is_no_pass(body, words):
    model = parse(f"g (float[4] x) => (float[4] y) {{ {body} }}", imports='"com.example": 1')
    reseeded = onnx.ModelProto.FromString(model.SerializeToString())
    reseeded.graph.node[-1].attribute.append(onnx.helper.make_attribute("seed", 1.0))
    verdict = onnxfold.check(model, reseeded)
    assert (verdict.ok, verdict.differs) == (False, False)
    assert verdict.summary.startswith(f"NOT VERIFIED: {words}")


def test_a_runtime_that_dies_does_not_take_the_caller_with_it(monkeypatch, tmp_path):
    (tmp_path / "onnxruntime.py").write_text("import os; os._exit(7)")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    assert "onnxruntime died (exit code 7)" in onnxfold.check(sketch(*CUT), sketch(*CUT)).summary


def test_without_onnxruntime_it_says_how_to_get_it(command, monkeypatch, root):
    monkeypatch.setattr(runtime, "find_spec", lambda name: None)
    ran = command(root / "models/demo.onnxtxt", "--check")
    assert (ran.code, "pip install onnxruntime" in ran.err) == (2, True)


def test_a_result_that_lacks_an_output_fails():
    both = parse("g (float[3] x) => (float[3] y, float[3] z) { y = Relu(x) z = Neg(x) }")
    assert onnxfold.check(both, parse("g (float[3] x) => (float[3] y) { y = Relu(x) }")).differs
    assert onnxfold.check(both, onnxfold.optimize(both, outputs=["y"])).ok


def test_outputs_that_are_all_nan_verify_nothing():
    model = parse("g (float[3] x) => (float[3] y) { e = Exp(x) n = Neg(e) y = Log(n) }")
    verdict = onnxfold.check(model, model)
    assert (verdict.ok, verdict.differs, "only NaN" in verdict.summary) == (False, False, True)


def test_inputs_are_not_advised_for_a_model_that_does_not_load(root):
    path = root / "models/sharded_mlp.onnxtxt"
    summary = onnxfold.check(path, onnxfold.optimize(path, rank=0)).summary
    assert "does not load" in summary and "--check-inputs" not in summary
