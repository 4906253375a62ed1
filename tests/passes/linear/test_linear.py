"""Linear layers in a row and side by side: where they merge, and what keeps them apart."""

import tracemalloc

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from harness import case
from harness.models import model_of
from onnxfold import Reason
from oracle import assert_same, keeps_promises, op_types, optimized, parse, random_feeds, reasons, run, sketch

SIGNAL, IMAGE, TOKENS = "float[n,2,6] x", "float[n,2,4,4] x", "float[n,2,4] x"
BASE = "a = MatMul(x, float[4,4]?)"
ADAPTER = "d = MatMul(x, float[4,1]?); u = MatMul(d, float[1,4]?); b = Mul(u, 0.5)"
PADDED = "Conv<pads=[1,1]>({}, float[2,2,3]?)"
NORM = "BatchNormalization({}, float[2]?, float[2]?, float[2]?, float[2]?)"
PAD = "t = Pad(x, [0,0,1,0,0,1])"
HALVED = "AveragePool<kernel_shape=[2], strides=[2]>"
DOUBLED = 'Resize<mode="linear">({}, "", float[4]{{1,1,2,2}})'
DENSE = "y = MatMul(t, float[4,2]?)"
EVEN = "float[4]{1, 1.1, 0.9, 1}"
QUANTIZED = "q = QuantizeLinear(x, 0.1); d = DequantizeLinear(q, 0.1)"
PHASES = "a = Slice(x, [0], [9], [2], [2]); b = Slice(x, [1], [9], [2], [2])"

# For each rule: inputs, nodes as the harness spells them, and the ops that are left or None where it must not fire.
CASES = {
    "layers_in_a_row": [
        ("float[n,16,4] x", "a = MatMul(x, float[4,8]?); t = Transpose<perm=[0,2,1]>(a); r = Reshape(t, [0,8,4,4]); y = Conv(r, float[6,8,1,1]?)", "MatMul Transpose Reshape"),
        (TOKENS, "a = MatMul(x, float[4,8]?); t = Add(a, float[8]?); b = MatMul(t, float[8,4]?); y = Add(b, float[4]?)", "MatMul Add"),
        ("float[n,4] x", "t = Gemm(x, float[4,4]?, float[4]?); y = Gemm<transB=1>(t, float[2,4]?)", "Gemm"),
        (SIGNAL, f"t = {PADDED.format('x')}; y = Conv(t, float[2,2,1]?, float[2]?)", "Conv"),
        (SIGNAL, f"t = Conv(x, float[2,2,1]?); y = {PADDED.format('t')}", "Conv"),
        (SIGNAL, f"t = Conv(x, float[2,2,1]?, float[2]?); y = {PADDED.format('t')}", None),
        ("float[n,16,6] x", "t = Conv<group=16>(x, float[16,1,3]?); y = Conv(t, float[32,16,1]?)", None),
        ("float[n,2,32] x", "t = MatMul(x, float[32,2]?); y = MatMul(t, float[2,32]?)", None),
        (TOKENS, "y1 = MatMul(x, float[4,4]?); y2 = MatMul(y1, float[4,2]?)", None),
        (TOKENS, f"{QUANTIZED}; t = MatMul(d, float[4,4]?); {DENSE}", None),
    ],
    "layer_before_resize": [
        (IMAGE, f"r = {DOUBLED.format('x')}; y = Conv(r, float[2,2,1,1]?, float[2]?)", "Conv Resize"),
        (IMAGE, f"r = {DOUBLED.format('x')}; y = Conv(r, float[2,2,3,3]?)", None),
        (IMAGE, f"r = {DOUBLED.format('x')}; y = Conv(r, float[16,2,1,1]?)", None),
    ],
    "layer_after_average": [
        (IMAGE, "a = Conv(x, float[8,2,1,1]?, float[8]?); y = GlobalAveragePool(a)", "GlobalAveragePool Conv"),
        (TOKENS, f"{BASE}; b = Add(a, float[4]?); y = ReduceMean<keepdims=0>(b, [1])", "ReduceMean Gemm"),
        (TOKENS, f"{BASE}; b = Add(a, float[4]?); y = ReduceMean(b, [0])", None),  # there may be nothing to average
        (TOKENS, f"{BASE}; y = ReduceMean(a, [2])", None),
        ("float[3,2,3] x", "a = Conv(x, float[2,2,1]?); y = AveragePool<kernel_shape=[4]>(a)", None),  # no window fits
        (SIGNAL, "a = Conv(x, float[8,2,1]?, float[8]?); y = AveragePool<kernel_shape=[3], strides=[3], pads=[1,1], count_include_pad=1>(a)", None),
    ],
    "layer_along_concat": [
        ("float[n,32,4,4] x, float[n,8,8,8] z", f"r = {DOUBLED.format('x')}; c = Concat<axis=1>(r, z); y = Conv(c, float[8,40,1,1]?, float[8]?)", "Conv Resize Conv Add"),
        ("float[n,32,8] x, float[n,1,64] z", "e = Expand(z, [1,32,1]); c = Concat<axis=2>(x, e); y = MatMul(c, float[72,16]?)", "MatMul MatMul Add"),
        ("float[n,32,4,4] x, float[n,8,8,8] z", f"r = {DOUBLED.format('x')}; c = Concat<axis=1>(r, z); y = Conv(c, float[8,40,3,3]?)", None),
    ],
    "layers_joined": [
        (SIGNAL, f"a = {PADDED.format('x')}; b = {PADDED.format('x')}; y = Concat<axis=1>(a, b)", "Conv"),
        (SIGNAL, f"a = {PADDED.format('x')}; b = {PADDED.format('x')}; y = Concat<axis=1>(x, a, b)", "Conv Concat"),
        (SIGNAL, f"a = {PADDED.format('x')}; b = {PADDED.format('x')}; y = Concat<axis=2>(a, b)", None),
        (SIGNAL, f"a = {PADDED.format('x')}; b = Conv(x, float[2,2,1]?); y = Concat<axis=1>(a, b)", None),
    ],
    "einsum_with_weights": [
        (TOKENS, 'a = Einsum<equation="hd,bsd->bsh">(float[8,4]?, x); y = Mul(a, 0.5)', "MatMul"),
        ("float[3,2,4] x", 'y = Einsum<equation="bsd,btd->bst">(x, x)', None),
    ],
    "constants_in_a_row": [
        (TOKENS, "a = Mul(x, 0.3); b = Div(a, float[4]?); c = Add(b, 1.5); y = Sub(c, 0.25)", "Mul Add"),
        (TOKENS, "a = Mul(x, 0.3); b = Add(a, 1.5); y = Mul(b, 2.0)", "Mul Add"),
        (TOKENS, "a = Mul(x, 0.3); b = Add(a, 0.7); y = Mul(b, 0.1)", None),
        (TOKENS, "a = Add(x, 1.0); b = Sub(a, 0.5); y = Sqrt(b)", None),
        (TOKENS, "a = Sub(x, 1.0); y = Add(a, 1e-8)", None),
        (TOKENS, "a = Add(x, 12582912.0); y = Sub(a, 12582912.0)", None),
        (TOKENS, "a = Mul(x, 1e-30); y = Mul(a, 1e-30)", None),
        (TOKENS, "a = Mul(x, float[2,1]?); y = Mul(a, float[4]?)", None),
    ],
    "layers_side_by_side": [
        (TOKENS, f"{BASE}; h = Add(a, {EVEN}); c = Sub(h, {EVEN}); g = Mul(c, float[4]{{0.1, -0.1, 0, 0.05}}); {ADAPTER}; t = Add(g, b); y = Add(h, t)", "MatMul Add"),
        (TOKENS, f"{BASE}; {ADAPTER}; s = Add(a, b); p = MatMul(s, float[4,4]?); q = MatMul(a, float[4,4]?); y = Sub(p, q)", "MatMul"),
        (TOKENS, f"{BASE}; g = Mul(a, float[4]{{0, 0, 0, 50}}); y = Add(a, g)", None),
        (TOKENS, f"{BASE}; c = Add(a, float[4]?); {ADAPTER}; y = Add(c, b)", "MatMul Add"),
        (f"{TOKENS}, float[4] z", f"{BASE}; c = Sub(z, a); {ADAPTER}; y = Add(c, b)", "MatMul Add"),
        (SIGNAL, f"a = {PADDED.format('x')}; b = Conv(x, float[2,2,1]?); c = {NORM.format('x')}; y = Sum(a, b, c)", "Conv"),
        (IMAGE, "a = Conv<pads=[0,1,0,1]>(x, float[2,2,1,3]?); b = Conv<pads=[1,0,1,0]>(x, float[2,2,3,1]?); t = Add(a, b); c = Conv<pads=[1,1,1,1]>(x, float[2,2,3,3]?); y = Add(t, c)", "Conv"),
        (SIGNAL, "a = Conv<group=2, pads=[2,2], dilations=[2]>(x, float[2,1,3]?); y = Add(x, a)", "Conv"),
        (IMAGE, "a = Conv<pads=[0,1,0,1]>(x, float[2,2,1,3]?); b = Conv<pads=[1,0,1,0]>(x, float[2,2,3,1]?); y = Add(a, b)", None),
        (SIGNAL, "a = Conv(x, float[2,2,6]?); b = Conv(x, float[2,2,1]?); y = Add(a, b)", None),
        (TOKENS, f"{BASE}; {ADAPTER}; y1 = Add(a, b); y2 = Neg(a)", None),
        (TOKENS, f"{BASE}; y = Add(a, x)", None),
        ("float[n,2,7] x", f"p = {HALVED}(x); a = {PADDED.format('p')}; b = Conv<pads=[2,2], strides=[2]>(x, float[2,2,6]?); y = Add(a, b)", None),
        ("float[2,1,n] x", f"p = Conv(x, float[1,1,1]{{2}}); q = Conv(x, float[1,1,1]{{3}}); a = {HALVED}(p); b = {HALVED}(q); y = Add(a, b)", None),
        (TOKENS, f"{BASE}; i = Cast<to=10>(x); f = Cast<to=1>(i); b = MatMul(f, float[4,4]?); y = Add(a, b)", None),
    ],
    "input_into_weights": [
        (SIGNAL, "g = Gather<axis=1>(x, [1,0]); s = Sub(g, float[2,1]?); t = Div(s, float[2,1]?); y = Conv(t, float[2,2,3]?)", "Conv"),
        (SIGNAL, f"t = {NORM.format('x')}; y = {PADDED.format('t')}", "Add Conv"),
        (SIGNAL, f"g = Gather<axis=1>(x, [1,0]); t = {NORM.format('g')}; y = {PADDED.format('t')}", "Add Conv"),
        ("float[n,6,2] x", "s = Sub(x, float[2]?); t = Transpose<perm=[0,2,1]>(s); y = Conv(t, float[2,2,3]?)", "Transpose Conv"),
        (SIGNAL, f"{PHASES}; t = Concat<axis=1>(b, a); y = Conv<pads=[1,1]>(t, float[2,4,3]?)", "Conv"),
        (IMAGE, "t = SpaceToDepth<blocksize=2>(x); y = Conv(t, float[2,8,1,1]?)", "Conv"),
        (TOKENS, f"t = Mul(x, {EVEN}); {DENSE}", "MatMul"),
        (IMAGE, "s = SpaceToDepth<blocksize=2>(x); t = Transpose<perm=[0,1,3,2]>(s); y = Conv(t, float[2,8,1,1]?)", None),
        (SIGNAL, f"t = Add(x, 0.5); y = {PADDED.format('t')}", None),
        (SIGNAL, f"{PHASES}; t = Concat<axis=1>(a, a); y = Conv(t, float[2,4,1]?)", None),
        ("float[n,2,1] x", f"t = Mul(x, {EVEN}); {DENSE}", None),
        (TOKENS, f"{QUANTIZED}; t = Mul(d, 2.0); {DENSE}", None),
        # Runtimes fuse a normalisation with its gain and bias, and a Gelu with its half.
        (TOKENS, f"s = LayerNormalization(x, float[4]?); t = Mul(s, {EVEN}); {DENSE}", None),
        (f"{TOKENS}, float v", f"p = Mul(v, v); r = Sqrt(p); s = Div(x, r); g = Mul(s, {EVEN}); t = Add(g, float[4]?); {DENSE}", None),
        (f"{TOKENS}, float v", f"p = Mul(v, v); r = Sqrt(p); i = Div(1.0, r); s = Mul(x, i); t = Mul({EVEN}, s); {DENSE}", None),
        (TOKENS, f"d = Div(x, 1.4142135); e = Erf(d); a = Add(e, 1.0); s = Mul(x, a); t = Mul(s, 0.5); {DENSE}", None),
    ],
    "pad_into_pool": [
        (SIGNAL, f"{PAD}; y = AveragePool<kernel_shape=[3], strides=[2]>(t)", "AveragePool"),
        (SIGNAL, f"{PAD}; y1 = AveragePool<kernel_shape=[3]>(t); y2 = Conv(t, float[2,2,3]?); y3 = Conv(t, float[2,2,2]?)", "AveragePool Conv Conv"),
        (SIGNAL, f"{PAD}; y = AveragePool<kernel_shape=[3], pads=[1,1]>(t)", None),
        (SIGNAL, f"{PAD}; y = AveragePool<kernel_shape=[1]>(t)", None),
        ("float[1,2,n] x", f"{PAD}; y = AveragePool<kernel_shape=[2]>(t)", None),  # n may be 0
        (SIGNAL, f"{PAD}; y1 = AveragePool<kernel_shape=[3]>(t); y2 = Neg(t)", None),
    ],
}  # fmt: skip


def model_for(inputs, body, **arrays):
    model = model_of(case(inputs, body), body)
    model.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in arrays.items())
    for info, array in zip(model.graph.output, run(model, random_feeds(model, 2))):
        info.type.CopyFrom(
            helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(array.dtype), [None] * array.ndim)
        )
    return model


def fired(result):
    return {remark.rule for remark in result.report.remarks}


def normal(*shape, dtype="f4"):
    return np.random.default_rng(sum(shape)).standard_normal(shape).astype(dtype)


@pytest.mark.parametrize(
    ("rule", "case"), [pytest.param(r, case, id=f"{r}-{i}") for r in CASES for i, case in enumerate(CASES[r])]
)
def test_rule(rule, case):
    inputs, body, left = case
    model = model_for(inputs, body)
    result = keeps_promises(model, avoid_ops=["Pad"] if rule == "pad_into_pool" else [])
    assert (rule in fired(result)) == (left is not None)
    if left is not None:
        assert op_types(result.model) == left.split()
        assert rule not in fired(optimized(model, skip_passes=[rule])) | fired(optimized(model, exact=True))


def test_a_step_may_lie_behind_a_reshape_that_keeps_the_channels():
    norm = f"BatchNormalization(f, {EVEN}, float[4]?, float[4]?, {EVEN})"
    model = model_for(TOKENS, f"{BASE}; f = Flatten<axis=2>(a); b = {norm}; y = Reshape(b, [-1,2,4])")
    assert op_types(keeps_promises(model, sizes=[1, 3]).model) == ["MatMul", "Add"]


def test_branches_that_stay_apart_have_a_remark():
    body = "a = Conv<pads=[0,1,0,1]>(x, float[2,2,1,3]?); b = Conv<pads=[1,0,1,0]>(x, float[2,2,3,1]?); y = Add(a, b)"
    assert "its linear branches are not merged: the merged layer" in optimized(model_for(IMAGE, body)).explain("y")


@pytest.mark.parametrize("skipped", ["batch_norm_into_weights", "scale_into_weights", "bias_into_weights"])
def test_each_name_turns_off_its_part_of_a_chain(skipped):
    body = f"a = Conv(x, float[2,2,3]?); b = Mul(a, 2.0); c = {NORM.format('b')}; y = Add(c, 1.0)"
    model = model_for(SIGNAL, body)
    assert skipped in fired(optimized(model))
    kept = {"batch": "BatchNormalization", "scale": "Mul", "bias": "Add"}[skipped.partition("_")[0]]
    assert kept in op_types(optimized(model, skip_passes=[skipped]).model)


@pytest.mark.parametrize(("dtype", "code", "tolerance"), [("float", 1, 1e-4), ("float16", 10, 2e-2)])
def test_adapters_merge_inside_an_attention_block(dtype, code, tolerance):
    def adapted(x, n):
        base = f"{n}0 = MatMul({x}, {dtype}[4,4]?); {n}w = Cast<to=1>({n}0)"
        low = f"{n}x = Cast<to=1>({x}); {n}1 = MatMul({n}x, float[4,1]?); {n}2 = MatMul({n}1, float[1,4]?)"
        return f"{base}; {low}; {n}s = Add({n}w, {n}2); {n}3 = Cast<to={code}>({n}s)"

    heads = [
        f"{adapted('x', name)}; {name}4 = Reshape({name}3, [0,0,2,2]); {name} = Transpose<perm={perm}>({name}4)"
        for name, perm in (("q", [0, 2, 1, 3]), ("k", [0, 2, 3, 1]), ("v", [0, 2, 1, 3]))
    ]
    mixing = "s = MatMul(q, k); p = Softmax(s); c = MatMul(p, v); t = Transpose<perm=[0,2,1,3]>(c)"
    rest = f"r = Reshape(t, [0,0,4]); {adapted('r', 'o')}; u = Add(o3, x); y = LayerNormalization(u, {dtype}[4]?)"
    model = model_for(f"{dtype}[n,2,4] x", "; ".join([*heads, mixing, rest]))
    left = op_types(keeps_promises(model, sizes=[2], tolerance=tolerance).model)
    assert (left.count("MatMul"), left.count("Cast")) == (6, 0)


@pytest.mark.parametrize(
    ("total", "merges"),
    [
        ("c = Cast<to=1>(a); t = Add(c, b); y = Cast<to=10>(t)", True),
        ("c = Cast<to=10>(b); y = Add(a, c)", True),
        ("c = Cast<to=10>(b); y1 = Add(a, c); y2 = Neg(f)", True),
        ("c = Cast<to=1>(a); y = Add(c, b)", False),  # the sum may be too large for float16
    ],
)
def test_a_float_adapter_merges_into_a_float16_layer(total, merges):
    body = f"a = MatMul(x, w); f = Cast<to=1>(x); {ADAPTER.replace('(x', '(f')}; {total}"
    model = model_for("float16[n,2,4] x", body, w=normal(4, 4, dtype="f2"))
    assert (op_types(keeps_promises(model, tolerance=2e-3).model).count("MatMul") == 1) == merges


def test_a_sum_that_cannot_broadcast_gets_no_bias():
    body = "p = MatMul(x, w); q = MatMul(x, v); r = Add(q, b); y = Sum(p, r)"
    keeps_promises(sketch(TOKENS, "float[4,4] w = ?, float[4,4] v = ?, float[4] b = ?", body, opset=7))


def test_weights_that_can_be_overridden_stay():
    model = model_for(TOKENS, f"a = MatMul(x, w); {ADAPTER}; y = Add(a, b)", w=normal(4, 4))
    model.graph.input.append(helper.make_tensor_value_info("w", 1, [4, 4]))
    assert keeps_promises(model).model.graph.node[0].input == ["x", "w"]
    assert op_types(optimized(model, freeze_initializers=True).model) == ["MatMul"]


@pytest.mark.parametrize(
    ("dtype", "body"),
    [
        ("float16", "t = Conv(x, T[2,2,1]{1, 1, 0.001, 0.001}); y = Mul(t, T[2,1]{1, 0.0001})"),
        ("float16", "t = Mul(x, T[2,1]{1, 0.0001}); y = Conv(t, T[2,2,1]{1, 0.001, 1, 0.001})"),
        ("float16", "t = Conv<group=2>(x, T[2,1,1]{1, 300}); y = Mul(t, T{300})"),
        ("float16", "t = Conv(x, T[2,2,1]{1}, T[2]{1, 300}); y = Mul(t, T{300})"),
        ("float16", "t = MatMul(x, T[2,2]{300}); y = MatMul(t, T[2,1]{300})"),
        ("float16", "a = MatMul(x, T[2,2]{40000}); b = MatMul(x, T[2,2]{50000}); y = Add(a, b)"),
        ("float16", "t = Sub(x, T{120}); y = Conv(t, T[2,2,1]?)"),
        ("float", "t = Conv(x, T[2,2,1]{1, 1, 1e-25, 1e-25}); y = Mul(t, T[2,1]{1, 1e-25})"),
        ("float", "s = Sub(x, T{1}); t = Div(s, T{1e-5}); y = Conv(t, T[2,2,1]?)"),
        ("double", "t = MatMul(x, T[2,2]{1e-200}); y = Mul(t, T{1e-200})"),
    ],
)
def test_what_would_overflow_vanish_or_cancel_stays(dtype, body):
    model = model_for(f"{dtype}[n,2,2] x", body.replace("T[", f"{dtype}[").replace("T{", f"{dtype}{{"))
    result = optimized(model)
    assert op_types(result.model) == op_types(model)
    assert list(reasons(result).values()) == [Reason.PRECISION]


def test_a_channel_that_is_dead_already_keeps_no_scale_out():
    model = model_for(SIGNAL, "t = Conv(x, float[2,2,1]{1, 1, 1e-40, 1e-40}); y = Mul(t, 0.5)")
    assert op_types(keeps_promises(model).model) == ["Conv"]


@pytest.mark.parametrize(
    "body",
    [
        "t = MatMul(x, w); y = Mul(t, s)",
        "t = Mul(x, s); y = MatMul(t, w)",
        "t = MatMul(x, w); y = BatchNormalization(t, s, float[64]{0}, float[64]{0}, float[64]{1})",
    ],
)
@pytest.mark.parametrize("largest", [1.25, 8])
def test_the_quantizer_does_as_well_on_the_result(body, largest, tmp_path):
    quantization = pytest.importorskip("onnxruntime.quantization")
    scale = np.where(np.arange(64) < 4, largest, 1).astype("f4")
    model = model_for("float[n,64] x", body, w=normal(64, 64), s=scale)
    feeds = {"x": normal(128, 64) / (scale if body.startswith("t = Mul") else 1)}
    (want,) = run(model, feeds)

    def error(subject):
        onnx.save(subject, tmp_path / "float.onnx")
        quantization.quantize_dynamic(tmp_path / "float.onnx", tmp_path / "int8.onnx", reduce_range=True)
        (got,) = run(tmp_path / "int8.onnx", feeds)
        return np.median(np.linalg.norm(got - want, axis=0) / np.linalg.norm(want, axis=0))

    result, forced = optimized(model), optimized(model, skip_passes=["scale_limit"])
    assert error(result.model) < 1.25 * error(model)
    assert len(op_types(forced.model)) == 1
    if largest > 2:
        assert error(forced.model) > 2 * error(model)
        assert list(reasons(result).values()) == [Reason.UNEVEN_SCALE]
    else:
        assert result.model == forced.model


def test_weights_that_are_read_twice_at_each_step_are_not_computed_twice():
    steps = "; ".join(f"s{i} = Sum(t{i}, t{i}); t{i + 1} = Mul(s{i}, 0.5)" for i in range(40)).replace("t40", "y")
    assert op_types(keeps_promises(model_for(SIGNAL, f"t0 = Conv(x, float[2,2,3]?); {steps}")).model) == ["Conv"]


def test_a_long_chain_rounds_once():
    turns = {f"w{i}": np.array([[np.cos(i), np.sin(i)], [-np.sin(i), np.cos(i)]], "f2") for i in range(1, 41)}
    steps = [f"s{i} = Mul(t{i - 1}, k); t{i} = MatMul(s{i}, w{i})" for i in range(1, 41)]
    scale = np.array(1.01, "f2")
    result = optimized(model_for("float16[n,2] t0", "; ".join(steps).replace("t40", "y"), k=scale, **turns))
    want = np.linalg.multi_dot([turn.astype("f8") * float(scale) for turn in turns.values()])
    (weights,) = result.model.graph.initializer
    assert_same(numpy_helper.to_array(weights), want.astype("f2"))


@pytest.mark.parametrize(
    ("inputs", "body", "shapes"),
    [
        ("float[n,96] x", "t = MatMul(x, w); d = MatMul(x, a); u = MatMul(d, b)", [(96, 80), (96, 4), (4, 80)]),
        (
            "float[n,96] x",
            "t = Gemm<transB=1>(x, w); d = MatMul(x, a); u = MatMul(d, b)",
            [(80, 96), (96, 90), (90, 80)],
        ),
        (
            "float[n,32,3] x",
            "t = Conv<pads=[1,1]>(x, w); d = Conv<pads=[1,1], group=2>(x, a); u = Conv(d, b)",
            [(48, 32, 3), (4, 16, 3), (48, 4, 1)],
        ),
    ],
)
def test_weights_of_many_blocks_merge_alike(inputs, body, shapes, monkeypatch):
    for module in ("folding.storage.tensors", "passes.linear.weights"):
        monkeypatch.setattr(f"{module}.BLOCK_BYTES", 2048)
    weights = {name: normal(*shape) for name, shape in zip("wab", shapes)}
    model = model_for(inputs, f"{body}; s = Mul(u, 0.5); y = Add(t, s)", **weights)
    assert len(op_types(keeps_promises(model).model)) == 1


def test_an_adapter_merges_without_holding_the_weights(tmp_path, monkeypatch):
    for module in ("folding.storage.tensors", "passes.linear.weights"):
        monkeypatch.setattr(f"{module}.BLOCK_BYTES", 1 << 18)
    body = "t = MatMul(x, w); d = MatMul(x, a); u = MatMul(d, b); s = Mul(u, 0.5); y = Add(t, s)"
    model = model_for("float[n,2048] x", body, w=normal(2048, 1024), a=normal(2048, 4), b=normal(4, 1024))
    onnx.save(model, tmp_path / "in.onnx")
    tracemalloc.start()
    result = optimized(tmp_path / "in.onnx")
    result.save(tmp_path / "out.onnx")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert result.report.ops_after == {"MatMul": 1}
    assert peak < 4 << 20  # half of the weights


def test_a_pad_stays_before_a_pool_since_opencv_would_not_count_it():
    result = keeps_promises(model_for(SIGNAL, f"{PAD}; y = AveragePool<kernel_shape=[3]>(t)"))
    assert (op_types(result.model), reasons(result)) == (["Pad", "AveragePool"], {"AveragePool": "runtimes_disagree"})


@pytest.mark.parametrize(
    "body",
    [
        "a = Conv<pads=[1,2,1,2]>(x, float[6,6,3,5]?); b = Conv<pads=[2,1,2,1]>(x, float[6,6,5,3]?); y = Add(a, b)",
        "a = Conv<pads=[1,1,1,1]>(x, float[6,6,3,3]?); b = Conv<pads=[0,2,0,2]>(x, float[6,6,1,5]?); y = Add(a, b)",
        "a = Conv<group=2>(x, float[60,3,1,1]?); y = Conv<group=3>(a, float[6,20,1,1]?)",
        "a = Gather<axis=1>(x, [0,3,1,4,2,5]); y = Conv<group=2>(a, float[2,3,1,1]?)",
    ],
)
def test_a_merged_layer_reads_no_element_that_the_original_did_not(body):
    model = model_for("float[1,6,7,7] x", body)
    x = np.ones((1, 6, 7, 7), "f")
    x[0, 0, 3, 3] = np.nan
    keeps_promises(model, [{"x": x}])


@pytest.mark.parametrize("then", ["y = Div(t, 1e-28)", "y = Conv(t, float[1,1,1]{1e28})"])
def test_a_huge_scale_stays_out_of_weights_whose_terms_may_cancel(then):
    model = model_for("float[1,2,1] x", f"t = Conv(x, float[1,2,1]{{2, -2}}); {then}")
    result = keeps_promises(model, [{"x": np.full((1, 2, 1), 1e12, "f")}])
    assert list(reasons(result).values()) == ["precision"]


@pytest.mark.parametrize("window", ['auto_pad="SAME_UPPER"', 'auto_pad="SAME_UPPER", output_shape=[10,10]'])
def test_transposed_convolutions_that_are_added_keep_their_window(window):
    layer = f"ConvTranspose<{window}, dilations=[2,1], strides=[2,2]>(x, float[2,2,1,3]?)"
    other = layer.replace("float[2,2,1,3]?", "w")
    keeps_promises(model_for("float[1,2,5,5] x", f"a = {layer}; b = {other}; y = Add(a, b)", w=normal(2, 2, 1, 3)))


def test_constants_in_a_function_stay_apart_where_the_type_of_its_input_is_unknown():
    text = """g (float[2] x) => (float[2] y) { y = local.f(x) }
        <domain: "local", opset_import: ["": 18]> f (x) => (y) {
            c = Constant<value_float=3.0>() a = Mul(x, c) y = Mul(a, c) }"""
    assert op_types(keeps_promises(parse(text, imports='"local": 1')).model) == ["f", "Mul", "Mul"]
