"""The sizes of generated inputs: the usual ones, and those of `--check-dim`."""

import numpy as np
import onnx
import pytest

import onnxfold
from onnxfold import OnnxFoldError
from onnxfold.checking import timing
from oracle import optimized, parse, sketch

STEP = """g (int64[batch,seq] ids, float[batch,2,past,4] keys, int64[batch,total] attention_mask) => (float[?,?,?,?] y)
    <float[9,4] table = {ONES}, int64[1] one = {1}, int64[4] heads = {1,2,1,1}, int64[2] at = {1,3}> {
    e = Gather(table, ids) u = Unsqueeze(e, one) k = Tile(u, heads) c = Concat<axis=2>(keys, k)
    f = Cast<to=1>(attention_mask) m = Unsqueeze(f, at) y = Mul(c, m) }""".replace("ONES", ",".join(["1"] * 36))


@pytest.mark.parametrize(
    ("inputs", "sizes"),
    [
        ("int64[batch,seq] x", {"batch": 1, "seq": 128}),
        ("float[n,num_channels,h,w] x", {"n": 1, "num_channels": 3, "h": 224, "w": 224}),
        ("float[?,?] x", {"x[0]": 1, "x[1]": 16000}),
    ],
)
def test_the_usual_sizes_go_by_the_kind_of_input(inputs, sizes):
    assert optimized(sketch(inputs, "", "y = Neg(x)")).report.arithmetic.sizes == sizes


@pytest.mark.parametrize(("given", "past", "tokens"), [({}, 256, 1), ({"past": 9, "seq": 3}, 9, 3)])
def test_a_decoder_is_timed_on_a_step_and_stays_dynamic(given, past, tokens, monkeypatch):
    monkeypatch.setattr(timing, "_SECONDS", 0)
    result = optimized(model := parse(STEP), time=True, check_dim=given)
    latency = result.report.latency
    assert latency.shapes == {"ids": [1, tokens], "keys": [1, 2, past, 4], "attention_mask": [1, past + tokens]}
    assert (result.report.arithmetic.sizes["past"], result.model.graph.input) == (past, model.graph.input)
    assert {"Concat", "Mul"} <= latency.ops_before.keys() & latency.ops_after.keys()


def test_the_check_runs_at_the_given_sizes():
    """The original accepts only a length of 77, which no guess finds."""
    model = sketch(
        "float[n] x",
        "int64[1] at = {76}, int64[1] rest = {-77}",
        "a = Gather(x, at); b = Gather(x, rest); c = Sub(a, b); y = Identity(c)",
    )
    model.graph.output[0].type.CopyFrom(onnx.helper.make_tensor_type_proto(1, [1]))
    assert onnxfold.check(model, optimized(model, check_dim={"n": 77})).summary.startswith("passed on 2 sets")


def test_a_size_that_the_graph_requires_is_found():
    model = sketch("float[n,width] x", "float[77,2] w = ?", "y = MatMul(x, w)")
    assert onnxfold.check(model, optimized(model)).ok


def test_the_sizes_of_given_inputs_count_for_the_estimates(command, tmp_path):
    onnx.save(sketch("float[n] x", "", "y = Neg(x)"), tmp_path / "m.onnx")
    np.savez(tmp_path / "x.npz", x=np.ones(7, "f"))
    assert "the arithmetic is for n=7" in command(tmp_path / "m.onnx", "--check-inputs", tmp_path / "x.npz").out
    ran = command(tmp_path / "m.onnx", "--check-inputs", tmp_path / "x.npz", "--check-dim", "n=3")
    assert (ran.code, "only one of them" in ran.err) == (2, True)


def test_a_mistyped_axis_is_an_error():
    with pytest.raises(OnnxFoldError, match='did you mean "past"'):
        optimized(parse(STEP), check_dim={"pst": 3})


def test_a_mask_covers_the_cache_and_a_fixed_number_of_tokens():
    model = sketch(
        "int64[1,4] input_ids, float[1,2,past,4] past_keys, int64[1,total] attention_mask", "", "y = Neg(past_keys)"
    )
    assert optimized(model, check_dim={"past": 9}).report.arithmetic.sizes == {"past": 9, "total": 13}
