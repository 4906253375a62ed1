"""`--avoid-ops com.microsoft`, and formulas that become one op. The harness holds each lowering to onnxruntime."""

import numpy as np
import pytest
from onnx import numpy_helper

import onnxfold
from onnxfold import Reason
from oracle import assert_same, op_types, optimized, parse, reasons, run

MICROSOFT = '"com.microsoft": 1'


def fused(graph, opset=17, **arrays):
    model = parse(graph, opset, imports=MICROSOFT)
    model.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in arrays.items())
    return model


def lowered(model, feeds, tolerance, avoided="com.microsoft"):
    result = optimized(model, avoid_ops=[avoided]).model
    assert_same(run(result, feeds), run(model, feeds), tolerance)
    return result


@pytest.mark.parametrize("avoided", ["com.microsoft", "Gelu"])
def test_the_import_is_removed_with_the_last_fused_op(avoided):
    model = fused("g (float[4] x) => (float[4] y) { y = com.microsoft.Gelu(x) }")
    result = lowered(model, {"x": np.arange(4, dtype="f")}, 1e-5, avoided)
    assert [entry.domain for entry in result.opset_import] == [""]


@pytest.mark.parametrize(
    ("op_type", "opset"), [("SkipLayerNormalization", 17), ("SkipSimplifiedLayerNormalization", 23)]
)
def test_a_sum_that_is_too_large_for_float16_is_still_normalized(op_type, opset):
    graph = f"g (float16[1,1,4] x) => (float16[1,1,4] y) {{ y = com.microsoft.{op_type}<epsilon=1e-5>(x, x, g) }}"
    lowered(fused(graph, opset, g=np.ones(4, "f2")), {"x": np.array([[[4e4, 1, 2, 3]]], "f2")}, 1e-2)


def test_a_mask_of_one_column_hides_nothing():
    node = "y = com.microsoft.Attention<num_heads=2, mask_filter_value=-3e38>(x, w, b, m)"
    rng = np.random.default_rng(0)
    arrays = {"w": rng.standard_normal((8, 24), "f"), "b": np.zeros(24, "f")}
    model = fused(f"g (float[2,3,8] x, int32[2,1] m) => (float[2,3,8] y) {{ {node} }}", **arrays)
    lowered(model, {"x": rng.standard_normal((2, 3, 8), "f"), "m": np.zeros((2, 1), "i4")}, 1e-4)


@pytest.mark.parametrize(
    ("node", "reason"),
    [
        ("y = com.microsoft.MultiHeadAttention<num_heads=2>(x, x, x, , , , k, k)", Reason.RUNTIMES_DISAGREE),
        ("y, a, b = com.microsoft.MultiHeadAttention<num_heads=2>(x, x, x, , , , k, k, n)", Reason.NO_LOWERING),
        ('y = com.microsoft.Gelu<approximate="new">(x)', Reason.BAD_ATTRIBUTE),
    ],
    ids=["a past without a present", "a shared buffer", "an unknown attribute"],
)
def test_a_form_that_is_not_modelled_is_kept(node, reason):
    model = fused(f"g (float[1,1,8] x, float[1,2,p,4] k, int32[1] n) => (float[1,1,8] y) {{ {node} }}")
    result = optimized(model, avoid_ops=["com.microsoft"])
    assert (list(reasons(result).values()), "avoided ops are left" in result.report.warnings[0]) == ([reason], True)


def test_the_check_runs_the_original_without_the_rounding_that_accuracy_level_allows():
    node = "y = com.microsoft.MatMulNBits<K=32, N=8, bits=4, block_size=32, accuracy_level=4>(x, w, s)"
    weights = np.random.default_rng(0).integers(0, 256, (8, 1, 16), np.uint8)
    model = fused(f"g (float[n,32] x) => (float[n,8] y) {{ {node} }}", w=weights, s=np.ones(8, "f"))
    verdict = onnxfold.check(model, optimized(model, avoid_ops=["com.microsoft"]))
    assert (verdict.ok, "in full precision" in verdict.summary) == (True, True)


@pytest.mark.parametrize(("shape", "fuses"), [("int64[2] s", True), ("int64[k] s", False)])
def test_a_formula_becomes_one_op_only_if_it_is_known_to_keep_the_shape(shape, fuses):
    body = "v = Reshape(x, s) d = Div(v, root) e = Erf(d) a = Add(e, one) m = Mul(v, a) y = Mul(m, half)"
    constants = "float root = {1.4142135}, float[1,1] one = {1}, float half = {0.5}"
    model = parse(f"g (float[4] x, {shape}) => (float[?,?] y) <{constants}> {{ {body} }}", 20)
    assert ("Gelu" in op_types(optimized(model, avoid_ops=["Erf"]).model)) == fuses
