"""`--avoid-ops`. The harness holds each lowering to onnxruntime; here is what goes, what stays, and what is said."""

import numpy as np
import onnx
import pytest

import cli
import onnxfold
from folding import limits
from onnxfold import OnnxFoldError, Reason, Status
from oracle import assert_same, keeps_promises, op_types, optimized, parse, reasons, run, sketch


@pytest.mark.parametrize(
    ("body", "avoided", "left"),
    [
        ("y = Gemm<transB = 1>(x, w, b)", "Gemm", "MatMul Add"),
        ("t = MatMul(x, w); y = Add(t, b)", "Gemm", "MatMul Add"),
        ("y1, y2 = Split<axis = 1, num_outputs = 2>(x)", "Split", "Slice Slice"),
        ("t, y = Split<axis = 1, num_outputs = 2>(x)", "Split", "Slice"),
        ("y = Gather<axis = 1>(x, one)", "Gather Squeeze", "Slice Reshape"),
        ("y = Gelu(x)", "Gelu", "Mul Div Erf Add Mul"),
        ("y = HardSwish(x)", "HardSwish", "HardSigmoid Mul"),
        ("y = HardSwish(x)", "HardSwish HardSigmoid", "Mul Add Clip Mul"),
        ("y = LayerNormalization(x, b, b)", "LayerNormalization", "ReduceMean Sub Mul ReduceMean Add Sqrt Div Mul Add"),
        ("y = Identity(x)", "Identity", "Cast"),
        ("y = Selu<gamma = 1.0>(x)", "Selu", "Less Exp Sub Mul Where"),
        ("i = Cast<to = 7>(x); y = CumSum(i, one)", "CumSum", "Cast MatMul"),
        ("y = CumSum(x, one)", "CumSum", "Slice Pad Add Slice Pad Add"),
        ("t = Transpose(x); y = Transpose(t)", "Identity", "Cast"),
    ],
)
def test_an_avoided_op_is_spelled_as_a_person_would(body, avoided, left):
    model = sketch("float[n, 4] x", "float[4, 4] w = ?, float[4] b = ?, int64 one = {1}", body, opset=20)
    assert op_types(keeps_promises(model, avoid_ops=avoided.split()).model) == left.split()


@pytest.mark.parametrize(
    ("body", "options", "reason"),
    [
        ("y = Sin(x)", {"avoid_ops": ["Sin"]}, Reason.NO_LOWERING),
        ("y = Gather(x, i)", {"avoid_ops": ["Gather"]}, Reason.RUNTIME_INPUT),
        ("y = Gelu(x)", {"avoid_ops": ["Gelu", "Erf"]}, Reason.NO_LOWERING),
        ("y = Gelu(x)", {"avoid_ops": ["Gelu"], "exact": True}, Reason.INEXACT),
        ("y = Gelu(x)", {"avoid_ops": ["Gelu"], "max_growth": 0}, Reason.GROWTH),
        ("y = Gelu(x)", {"avoid_ops": ["Gelu"], "only_ops": ["Add"]}, Reason.EXCLUDED),
        ("y = Gelu(x)", {"avoid_ops": ["Gelu"], "skip_passes": ["gelu_formula"]}, Reason.EXCLUDED),
        ("y = Gelu(x)", {"avoid_ops": ["Gelu"], "skip_passes": ["avoid"]}, Reason.EXCLUDED),
    ],
)
def test_one_that_stays_has_a_remark(body, options, reason):
    result = optimized(sketch("float[4, 4] x, int64 i", "", body, opset=20), **options)
    assert (result.status, reasons(result)) == (Status.NOT_CHANGED, {options["avoid_ops"][0]: reason})


def test_the_summary_counts_those_that_stay(tmp_path, capsys):
    onnx.save(sketch("float[4] x", "", "t = Sin(x); u = Relu(t); y = Sin(u)"), tmp_path / "m.onnx")
    assert cli.main([str(tmp_path / "m.onnx"), "--avoid-ops", "Sin,Relu,QuickGelu"]) == 0
    assert "avoided ops are left: Sin 2\n" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("options", "message"),
    [({"avoid_ops": ["gelu"]}, 'did you mean "Gelu"'), ({"avoid_ops": "Add", "skip_ops": "Add"}, "Add is in --avoid")],
)
def test_a_bad_list_is_an_error(options, message):
    with pytest.raises(OnnxFoldError, match=message):
        onnxfold.optimize(sketch("float[4] x", "", "y = Sin(x)"), **options)


def test_a_constant_one_folds_whatever_it_costs_within_the_limit(monkeypatch):
    body = "c = Tile(b, many); d = Expand(b, wide); y1 = Add(x, c); y2 = Sub(x, d)"
    model = sketch("float[4] x", "float[1, 4] b = ?, int64[2] many = {4096, 1}, int64[2] wide = {200, 4}", body)
    result = optimized(model, avoid_ops=["Tile"])
    assert "Tile" not in op_types(result.model)
    assert_same(*(run(each, {"x": np.ones(4, "f")}) for each in (result.model, model)))
    assert optimized(result.model, avoid_ops=["Tile"]).status == Status.NOT_CHANGED
    assert reasons(optimized(model, avoid_ops=["Tile"], max_growth=1000))["Tile"] == Reason.GROWTH
    monkeypatch.setattr(limits, "AVOIDING_BYTES", 60_000)
    assert reasons(optimized(model, avoid_ops=["Tile"]))["Tile"] == Reason.GROWTH


def test_an_avoided_quantizer_of_a_weight_folds():
    model = sketch("float[2] x", "int8[2] q = {1, 2}, float s = {0.5}", "w = DequantizeLinear(q, s); y = Add(x, w)")
    assert op_types(keeps_promises(model, avoid_ops=["DequantizeLinear"]).model) == ["Add"]


def test_an_avoided_constant_node_becomes_an_initializer():
    model = parse("g (float[1] x) => (float[1] y) { c = Constant<value = float[1] {2}>() y = Add(x, c) }")
    assert [node.op_type for node in keeps_promises(model, avoid_ops=["Constant"]).model.graph.node] == ["Add"]


def test_an_avoided_loop_is_unrolled_past_the_default():
    model = parse("""g (float[2] x) => (float[2] y, float[200, 2] rows) <int64 n = {200}> {
        y, rows = Loop<body = step (int64 i, bool on, float[2] h) => (bool go, float[2] next, float[2] row) {
            go = Identity(on) next = Sin(h) row = Neg(h) }>(n, "", x) }""")
    assert "Loop" in op_types(optimized(model).model)
    result = optimized(model, avoid_ops=["Loop", "Unsqueeze"])
    assert set(op_types(result.model)) == {"Sin", "Neg", "Reshape", "Concat"}
    assert_same(*(run(each, {"x": np.ones(2, "f")}) for each in (result.model, model)))
    refused = optimized(model, avoid_ops=["Loop", "Concat"])
    assert reasons(refused)["Loop"] == Reason.NO_LOWERING


def test_a_normalization_survives_a_large_mean():
    model = sketch("float[1, 4] x", "float[4] s = ?", "y = LayerNormalization(x, s)")
    feeds = [{"x": np.array([[30000, 30001, 30002, 30001]], "f")}]
    keeps_promises(model, feeds, tolerance=1e-2, avoid_ops=["LayerNormalization"])


def test_softplus_does_not_vanish():
    model = sketch("float[1] x", "", "y = Softplus(x)")
    (y,) = run(optimized(model, avoid_ops=["Softplus"]).model, {"x": np.array([-40], "f")})
    np.testing.assert_allclose(y, np.exp(-40), rtol=1e-5)


def test_the_pass_of_onnx_ir_takes_it():
    ir = pytest.importorskip("onnx_ir")
    from onnxfold.ir import FoldPass

    model, fold = ir.from_proto(sketch("float[4] x", "", "y = HardSwish(x)")), FoldPass(avoid_ops=["HardSwish"])
    assert [fold(model).modified, fold(model).modified] == [True, False]
    assert [node.op_type for node in model.graph] == ["HardSigmoid", "Mul"]
