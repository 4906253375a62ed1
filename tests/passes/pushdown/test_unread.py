"""Where a Slice moves to, where it stops, and what the user is told."""

import numpy as np
import pytest

from oracle import keeps_promises, op_types, optimized, parse, sketch

INTS = "int64[1] i0 = {0}, int64[1] i1 = {1}, int64[1] i2 = {2}, int64 first = {0}, int64 last = {-1}"
LAYER = f"{INTS}, float[4,4] w = ?, float[4] b = ?, float[4,300] head = ?"
TOKENS = "float[n,m,4] x"


@pytest.mark.parametrize(
    ("body", "left"),
    [
        ("a = MatMul(x, w); r = Add(a, x); y = Gather<axis=1>(r, first)", "Gather MatMul Add Squeeze"),
        ("u = ReduceMean(x, i2); d = Sub(x, u); s = ReduceSumSquare(d, i2); v = Exp(s); r = Div(d, v); y = Slice(r, i0, i1, i1)", "Slice ReduceMean Sub ReduceSumSquare Exp Div"),
        ("s = Softmax<axis=1>(x); a = MatMul(s, w); y = Gather<axis=1>(a, last)", "Softmax Gather MatMul Squeeze"),
        ("a = MatMul(x, head); y = Slice(a, i1, i2, i2)", "MatMul"),
        ("a = MatMul(x, head); p, y, q = Split<axis=2, num_outputs=3>(a)", "MatMul"),
        ("a = MatMul(x, w); y1 = Slice(a, i0, i1, i1); y2 = Neg(a)", "MatMul Slice Neg"),
        ("r = RandomUniformLike<seed=1.0>(x); y = Slice(r, i0, i1, i1)", "RandomUniformLike Slice"),
    ],
)  # fmt: skip
def test_where_it_ends(body, left):
    model = sketch(TOKENS, LAYER, body)
    assert op_types(keeps_promises(model).model) == left.split()


def test_a_reader_of_the_shape_does_not_hold_it_back():
    model = sketch(TOKENS, LAYER, "a = MatMul(x, head); y1 = Shape(a); y2 = Gather<axis=1>(a, last)")
    ops = op_types(keeps_promises(model).model)
    assert ops[-1] == "Squeeze" and "Shape" in ops


def test_unread_weights_go_unless_they_are_shared():
    body = "a = MatMul(x, head); y = Gather<axis=2>(a, classes)"
    constants = f"{LAYER}, int64[2] classes = {{290, 3}}"
    alone = keeps_promises(sketch(TOKENS, constants, body))
    assert [list(tensor.dims) for tensor in alone.model.graph.initializer] == [[4, 2]]
    shared = keeps_promises(sketch(TOKENS, constants, f"{body}; z = Neg(x); y2 = MatMul(z, head)"))
    assert [4, 300] in [list(tensor.dims) for tensor in shared.model.graph.initializer]


def test_it_passes_a_layer_that_merges_the_axes():
    body = "f = Flatten<axis=2>(x); g = Gemm(f, w, b); s = Shape(x); r = Reshape<allowzero=1>(g, s); y = Gather<axis=1>(r, last)"
    assert op_types(keeps_promises(sketch(TOKENS, LAYER, body)).model)[:1] == ["Gather"]


def test_exact_moves_it_only_through_what_is_rounded_once():
    model = sketch(TOKENS, LAYER, "a = MatMul(x, w); r = Add(a, b); y = Slice(r, i0, i1, i1)")
    result = keeps_promises(model, exact=True)
    assert op_types(result.model) == ["MatMul", "Slice", "Add"]
    assert 'cannot move above MatMul "a"' in result.explain()


def test_a_quantized_layer_stays_between_its_quantization_nodes():
    constants = "int64[1] i0 = {0}, int64[1] i1 = {1}, int64[1] i2 = {2}, float s = {0.1}, float[2,2,1] w = ?"
    body = "d = DequantizeLinear(x, s); c = Conv(d, w); q = QuantizeLinear(c, s); e = DequantizeLinear(q, s); y = Slice(e, i0, i1, i2)"
    ops = op_types(keeps_promises(sketch("uint8[n,2,9] x", constants, body)).model)
    assert ops == ["DequantizeLinear", "Conv", "QuantizeLinear", "Slice", "DequantizeLinear"]


def test_the_gain_and_the_stop_are_reported():
    result = optimized(
        sketch(TOKENS, LAYER, "s = Softmax<axis=1>(x); a = MatMul(s, head); y = Gather<axis=1>(a, last)"),
        check_dim={"n": 64, "m": 64},
    )
    softmax, token = 64 * 64 * 4, 64 * 4 * 300
    assert result.report.to_dict()["arithmetic"] == {
        "before": softmax + 64 * token,
        "after": softmax + token,
        "sizes": {"n": 64, "m": 64},
        "is_known": True,
    }
    assert 'cannot move above Softmax "s": axis 1 does not pass through it' in result.report.remarks[-1].detail


@pytest.mark.parametrize(
    "body",
    [
        "c = Conv(x, filters); r = Relu(c)",
        "q, s, z = DynamicQuantizeLinear(x); p = MatMulInteger(q, bytes, z); c = Cast<to=1>(p); r = Mul(c, s)",
        "u = ReduceMean(x, i2); d = Sub(x, u); p = Mul(d, d); v = ReduceMean(p, i2); e = Add(v, tiny); s = Sqrt(e); n = Div(d, s); m = Mul(n, b); r = Add(m, b)",
    ],
)  # fmt: skip
def test_it_does_not_enter_what_runtimes_make_one_kernel_of(body):
    constants = (
        f"{LAYER}, float[3,3,1] filters = ?, uint8[4,2] bytes = {{1, 2, 3, 4, 5, 6, 7, 8}}, float tiny = {{0.1}}"
    )
    model = sketch("float[n,3,4] x", constants, f"{body}; y = Slice(r, i0, i1, i2)")
    result = keeps_promises(model, sizes=(1, 2))
    assert op_types(result.model) == op_types(model)
    assert "runtimes fuse it with" in result.explain()


def test_a_cut_of_rows_passes_a_conv_with_its_activation():
    model = sketch("float[n,3,4] x", f"{INTS}, float[3,3,1] w = ?", "c = Conv(x, w); r = Relu(c); y = Slice(r, i0, i1)")
    assert op_types(keeps_promises(model).model) == ["Slice", "Conv", "Relu"]


def test_onnxruntimes_own_dequantizer_stays_beside_its_layer():
    graph = f"""g (uint8[8,4] x) => (float[1,1] y) <{INTS}, float[4,1] w = {{1, 2, 3, 4}}, float s = {{0.1}}> {{
        d = com.microsoft.DequantizeLinear(x, s) a = MatMul(d, w) y = Slice(a, i0, i1) }}"""
    model = parse(graph, imports='"com.microsoft": 1')
    assert op_types(keeps_promises(model).model) == op_types(model)


def test_an_omitted_result_stays_omitted():
    model = sketch(TOKENS, INTS, 'a, "" = MaxPool<kernel_shape=[2]>(x); y = Slice(a, i0, i1)')
    pool = keeps_promises(model).model.graph.node[-1]
    assert (pool.op_type, list(filter(None, pool.output))) == ("MaxPool", ["y"])


@pytest.mark.parametrize(
    "body",
    [
        "t = Transpose(x); g = Gather<axis=1>(t, rows); y = Transpose(g)",
        "t = Transpose(x); y = Gather<axis=1>(t, rows)",
    ],
)
def test_no_gather_takes_blocks_of_strings(body):
    words = np.array([str(i) for i in range(24)], object).reshape(8, 3)
    keeps_promises(sketch("string[8,3] x", "int64[2] rows = {2, 0}", body), [{"x": words}])


def test_transposes_do_not_part_a_dequantized_bias_from_its_sum():
    body = "t = Transpose(x); d = DequantizeLinear(t, s); e = DequantizeLinear(b, s); a = Add(d, e); q = QuantizeLinear(a, s); y = Transpose(q)"
    model = sketch("uint8[2,3] x", "float s = {0.1}, uint8[2] b = {1, 2}", body)
    assert op_types(keeps_promises(model).model) == op_types(model)


def test_transposes_cancel_across_a_dequantizer_that_has_no_axis():
    model = sketch("uint8[2,3] x, float s", "", "t = Transpose(x); d = DequantizeLinear(t, s); y = Transpose(d)", 10)
    assert op_types(keeps_promises(model, sizes=[1]).model) == ["DequantizeLinear"]


@pytest.mark.parametrize(
    "body",
    [
        "t = Transpose(x); g = Gather(t, ids); y = Transpose(g)",
        "r = Relu(x); t = Transpose(r); y = Gather(t, picked)",
        "t = Add(x, z); y = Gather<axis=1>(t, picked)",
    ],
)
def test_no_move_adds_gathers_of_single_elements(body):
    picked = f"int64[200] picked = {{{', '.join(str(7 * i % 512) for i in range(200))}}}"
    model = sketch("float[64,512] x, float[64,512] z, int64[512] ids", picked, body)
    assert op_types(keeps_promises(model).model) == op_types(model)


def test_a_gather_that_repeats_rows_stays_below_the_work():
    model = sketch(TOKENS, f"{LAYER}, int64[4] zeros = {{0, 0, 0, 0}}", "a = MatMul(x, head); y = Gather(a, zeros)")
    assert op_types(keeps_promises(model).model) == ["MatMul", "Gather"]


def test_a_prelu_that_stretches_its_input_does_not_make_the_result_invalid():
    body = "p = PRelu(b, x); s = Shape(x); e = Expand(one, s); a = Add(p, e); y = Slice(a, i1, i2, i1)"
    keeps_promises(sketch("float[n,3,4] x", f"{LAYER}, float[1] one = {{1}}", body))
