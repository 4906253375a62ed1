"""The options that the manual's recipes give do what it says."""

import numpy as np
from onnx import TensorProto

from oracle import assert_same, keeps_promises, op_types, optimized, parse, run, sketch


def test_fake_quantized_weights_become_int8():
    body = "q = QuantizeLinear(w, s, z); d = DequantizeLinear(q, s, z); y = MatMul(x, d)"
    model = sketch("float[n,8] x", "float[8,8] w = ?, float s = {0.02}, int8 z = {0}", body)
    after = keeps_promises(model, fold_quantized=True, skip_ops=["DequantizeLinear"]).model
    assert op_types(after) == ["DequantizeLinear", "MatMul"]
    assert [tensor.data_type for tensor in after.graph.initializer if tensor.dims] == [TensorProto.INT8]


def test_a_matmul_stays_one_for_its_quantizer():
    model = sketch("float[n,8] x", "float[8,8] w = ?, float[8] b = ?", "m = MatMul(x, w); y = Add(m, b)")
    assert op_types(optimized(model).model) == ["Gemm"]
    assert op_types(keeps_promises(model, avoid_ops=["Gemm"]).model) == ["MatMul", "Add"]


def test_one_branch_of_a_merged_decoder():
    model = parse("""g (float[n] x, float[m] past, bool[1] use_cache_branch) => (float[?] y) {
        y = If(use_cache_branch) <then_branch = t () => (float[?] a) { a = Concat<axis=0>(past, x) },
                                  else_branch = e () => (float[?] b) { b = Neg(x) }> }""")
    after = optimized(model, input_value={"use_cache_branch": False}, drop_unread_inputs=True).model
    assert (op_types(after), [info.name for info in after.graph.input]) == (["Neg"], ["x"])
    x = np.arange(3, dtype=np.float32)
    assert_same(run(after, {"x": x}), run(model, {"x": x, "past": x, "use_cache_branch": np.array([False])}))
