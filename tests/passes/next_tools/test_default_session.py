"""A result is right in onnxruntime with its optimizations on, wherever the original is."""

import numpy as np
import pytest
from onnx import numpy_helper

from onnxfold import OnnxFoldError, Reason
from oracle import keeps_promises, op_types, optimized, parse, random_feeds, reasons, sketch


def test_a_transpose_stays_where_the_runtime_would_quantize_the_activations():
    body = "d = DequantizeLinear<axis=0>(w, scales) t = Transpose(d) y = MatMul(x, t)"
    model = parse(f"g (float[4,128] x) => (float[4,64] y) {{ {body} }}", 21)
    rng = np.random.default_rng(0)
    arrays = {"w": rng.integers(-127, 127, (64, 128), "i1"), "scales": rng.random(64, "f") / 100}
    model.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in arrays.items())
    result = keeps_promises(model)
    assert (op_types(result.model), reasons(result)["Transpose"]) == (op_types(model), Reason.QUANTIZED)


@pytest.mark.parametrize(
    ("opset", "dtype", "last"), [(21, "int8", "Gather"), (21, "uint8", "Squeeze"), (19, "int8", "Squeeze")]
)
def test_no_squeeze_is_made_after_a_dequantizer_where_the_result_would_not_load(opset, dtype, last):
    constants = f"int64 first = {{0}}, float scale = {{0.1}}, {dtype} zero = {{0}}"
    body = "t = Transpose<perm=[0,2,3,1]>(x); q = QuantizeLinear(t, scale, zero); d = DequantizeLinear(q, scale, zero); y = Gather<axis=1>(d, first)"
    result = keeps_promises(sketch("float[1,4,1,4] x", constants, body, opset))
    assert (op_types(result.model)[-1] == "Gather") == (last == "Gather")


def test_two_quantizations_are_not_brought_together():
    constants = "float fine = {0.01}, float coarse = {0.3}, uint8 zero = {128}, float one = {1}"
    body = """p = QuantizeLinear(x, coarse, zero); d = DequantizeLinear(p, coarse, zero); m = Mul(d, one);
        q = QuantizeLinear(m, fine, zero); y = DequantizeLinear(q, fine, zero)"""
    assert "Mul" in op_types(keeps_promises(sketch("float[64] x", constants, body)).model)


@pytest.mark.parametrize("opset", [13, 18])
def test_regrouped_attention_runs_on_an_empty_axis(opset):
    constants = "int64[1] two = {2}, int64[5] times = {1,1,4,1,1}, int64[4] heads = {1,8,-1,32}"
    body = "u = Unsqueeze(k, two); c = Tile(u, times); r = Reshape(c, heads); t = Transpose<perm=[0,1,3,2]>(r); y = MatMul(q, t)"
    model = sketch("float[1,8,l,32] q, float[1,2,t,32] k", constants, body, opset)
    feeds = [random_feeds(model, {"l": length, "t": 5}) for length in (0, 1, 3)]
    assert "Tile" not in op_types(keeps_promises(model, feeds).model)


def test_a_second_reader_that_keeps_a_weight_from_being_fused_is_kept():
    constants = "uint8[3,4] w = {7,6,6,6,8,6,7,7,0,8,8,2}, float s = {0.5}, uint8 z = {3}"
    body = "d = DequantizeLinear(w, s, z); t = Transpose(d); a = MatMul(x, t); b = MatMul(x, t); y = Add(a, b)"
    assert op_types(keeps_promises(sketch("float[n,m,4] x", constants, body)).model).count("MatMul") == 2


def test_such_a_weight_is_not_parted_from_its_other_readers_by_a_split():
    constants = "int8[2,4] w = {8,1,1,1,2,1,4,7}, float s = {0.5}, int8 zero = {3}"
    body = "y1 = DequantizeLinear(w, s, zero); t = Transpose(y1); m = MatMul(x, t); y2 = Add(m, z)"
    model = sketch("float[n,1,4] x, float[2] z", constants, body, 11)
    with pytest.raises(OnnxFoldError, match="--fold-quantized"):
        optimized(model, precompute=["x"])
    assert op_types(optimized(model, precompute=["x"], fold_quantized=True).once) == ["MatMul"]


def test_a_reshape_that_does_nothing_still_keeps_two_quantizations_apart():
    constants = "float one = {1}, float half = {0.5}, int8 zero = {0}, int64[1] all = {-1}"
    body = """p = QuantizeLinear(x, one, zero); d = DequantizeLinear(p, one, zero); r = Reshape<allowzero=1>(d, all);
        q = QuantizeLinear(r, half, zero); y = DequantizeLinear(q, half, zero)"""
    assert "Reshape" in op_types(keeps_promises(sketch("float[n] x", constants, body, 21), sizes=[64]).model)


def test_no_slice_is_moved_before_a_quantizer_whose_scale_has_another_type():
    constants = "float16 s = {15872}, uint8 z = {4}, int64[1] zero = {0}, int64[1] one = {1}"
    model = sketch("float[64,64] x", constants, "q = QuantizeLinear(x, s, z); y = Slice(q, zero, one)", 23)
    assert op_types(keeps_promises(model).model) == ["QuantizeLinear", "Slice"]


def test_a_pool_that_onnxruntime_sizes_in_two_ways_keeps_the_model_as_it_is():
    body = 'p = MaxPool<auto_pad="SAME_UPPER", dilations=[2], kernel_shape=[3]>(x); i = Identity(p); y = Abs(i)'
    assert keeps_promises(sketch("float[1,1,7] x", "", body)).status == "NOT_CHANGED"


def test_such_a_weight_is_removed_with_its_product():
    constants = "uint8[3,4] w = {7,6,6,6,8,6,7,7,0,8,8,2}, float s = {0.5}"
    model = sketch(
        "float[2,4] x", constants, "d = DequantizeLinear(w, s); t = Transpose(d); m = MatMul(x, t); y = Shape(m)"
    )
    assert op_types(keeps_promises(model).model) == []


def test_no_reshape_comes_between_an_input_and_its_quantizer_if_its_axis_names_may_be_false():
    body = "; ".join(f"q{x} = QuantizeLinear({x}, s, zero); y{x} = DequantizeLinear(q{x}, s, zero)" for x in "ab")
    model = sketch("float[n,2,k,7] a, float[n,2,k,7] b", "float s = {1}, int8 zero = {3}", body, 16)
    options = {"max_rank": 2, "max_growth": 1 << 20}
    assert "Reshape" not in op_types(keeps_promises(model, **options).model)
    assert "Reshape" in op_types(keeps_promises(model, trust_dim_names=True, **options).model)
