"""What the cost model accepts and refuses. `benchmarks/harm.py` has timed each of these kinds."""

import numpy as np
import pytest
from onnx import numpy_helper

from oracle import keeps_promises, op_types, optimized, reasons, sketch

CUT = "int64[1] z = {0}, int64[1] one = {1}"


def weight_shapes(model):
    return sorted(tuple(tensor.dims) for tensor in model.graph.initializer if len(tensor.dims) == 4)


def depthwise(picker, constants):
    body = f"a = Conv(x, w); b = Conv<group=32>(a, v); c = Relu(b); y = {picker}"
    return sketch("float[1,8,24,24] x", f"float[32,8,1,1] w = ?, float[32,1,3,3] v = ?, {constants}", body)


@pytest.mark.parametrize(("start", "end", "kept"), [(0, 16, 16), (0, 13, 16), (19, 32, 16), (5, 6, 4), (0, 30, 32)])
def test_a_depthwise_conv_is_cut_to_a_count_that_runs_fast(start, end, kept):
    model = depthwise("Slice(c, s, e, one)", f"{CUT}, int64[1] s = {{{start}}}, int64[1] e = {{{end}}}")
    after = keeps_promises(model).model
    assert weight_shapes(after) == [(kept, 1, 3, 3), (kept, 8, 1, 1)]
    assert op_types(after) == ["Conv", "Conv", "Relu"] + ["Slice"] * (kept != end - start)


def test_gathered_channels_are_filled_up_too():
    after = keeps_promises(depthwise("Gather<axis=1>(c, i)", "int64[5] i = {9, 0, 9, 31, 2}")).model
    assert weight_shapes(after) == [(8, 1, 3, 3), (8, 8, 1, 1)]


@pytest.mark.parametrize(("channels", "merges"), [(3, True), (12, False), (13, False), (24, False), (32, True)])
def test_space_to_depth_goes_only_into_a_conv_that_stays_fast(channels, merges):
    body = "a = SpaceToDepth<blocksize=2>(x); y = Conv(a, w)"
    model = sketch(f"float[1,{channels},32,32] x", f"float[32,{4 * channels},3,3] w = ?", body)
    assert (op_types(keeps_promises(model).model) == ["Conv"]) == merges


@pytest.mark.parametrize(("middle", "merges"), [(32, False), (48, True)])
def test_a_merge_that_saves_no_arithmetic_is_in_doubt(middle, merges):
    constants = f"float[64,{middle}] a = ?, float[{middle},64] b = ?"
    model = sketch("float[n,64] x", constants, "t = MatMul(x, a); y = MatMul(t, b)")
    assert (op_types(optimized(model).model) == ["MatMul"]) == merges


def test_writes_stay_if_each_read_would_join_all_earlier_ones():
    rows = range(1, 40)
    constants = ", ".join([CUT, *(f"int64[1] e{i} = {{{i}}}, int64[1,1] k{i} = {{{i}}}" for i in rows)])
    steps = (f"p{i} = Slice(m{i - 1}, z, e{i}); r{i} = ReduceMean(p{i}, z); m{i} = ScatterND(m{i - 1}, k{i}, r{i})" for i in rows)  # fmt: skip
    result = keeps_promises(sketch("float[40,8] m0", constants, f"{'; '.join(steps)}; y = Neg(m39)"))
    assert max(len(node.input) for node in result.model.graph.node) < 8
    assert reasons(result)["ScatterND"] == "slower"


@pytest.mark.parametrize(("layers", "stays"), [(0, True), (1, False)])
def test_a_small_scatter_goes_only_if_the_model_can_spare_the_time(layers, stays):
    body = "s = ScatterND(x, i, u); y = Tanh(s)" + "; y2 = MatMul(big, big)" * layers
    model = sketch("float[8,8] x, float[1,8] u, float[256,256] big", "int64[1,1] i = {3}", body)
    assert ("ScatterND" in op_types(keeps_promises(model).model)) == stays


@pytest.mark.parametrize(("width", "stays"), [(2, True), (512, False)])
def test_an_expand_stays_if_broadcasting_would_go_in_short_runs(width, stays):
    model = sketch(f"float[n,{width}] x, float[1,{width}] b", "", "s = Shape(x); e = Expand(b, s); y = Mul(x, e)")
    assert ("Expand" in op_types(keeps_promises(model).model)) == stays


def test_a_cut_that_would_keep_nearly_all_of_a_long_axis_does_not_move():
    constants = f"{CUT}, int64[1] ten = {{10}}, int64[1] end = {{{2**63 - 1}}}"
    body = "c = Mul(a, b); d = Tanh(c); e = MatMul(d, w); y = Slice(e, ten, end, z)"
    model = sketch("float[n,64] a, float[n,64] b", constants, body)
    model.graph.initializer.append(numpy_helper.from_array(np.ones((64, 4), "f4"), "w"))
    assert op_types(optimized(model, trust_dim_names=True).model)[-1] == "Slice"


@pytest.mark.parametrize(("block", "moves_blocks"), [(2, False), (4, True)])
def test_a_transpose_of_rows_of_one_word_is_faster_than_a_depth_to_space(block, moves_blocks):
    targets = f"int64[6] s = {{0,32,32,{block},{block},1}}, int64[4] t = {{0,{32 * block},{32 * block},1}}"
    body = """a = Transpose<perm=[0,2,3,1]>(x); b = Reshape(a, s); c = Transpose<perm=[0,1,3,2,4,5]>(b);
        d = Reshape(c, t); y = Transpose<perm=[0,3,1,2]>(d)"""
    model = sketch(f"float[n,{block * block},32,32] x", targets, body)
    assert ("DepthToSpace" in op_types(keeps_promises(model).model)) == moves_blocks


def test_regrouping_a_growing_cache_takes_few_enough_nodes_to_pay():
    constants = "int64[1] two = {2}, int64[5] four = {1,1,4,1,1}, int64[4] s = {0,8,-1,64}"
    constants += ", int64[4] all = {0,0,8,64}, int64[4] few = {0,0,2,64}"
    body = """a = MatMul(x, wq); b = Reshape(a, all); q = Transpose<perm=[0,2,1,3]>(b);
        d = MatMul(x, wk); f = Reshape(d, few); k = Transpose<perm=[0,2,1,3]>(f);
        c = Concat<axis=2>(past, k); u = Unsqueeze(c, two); e = Expand(u, four); r = Reshape(e, s);
        w = Transpose<perm=[0,1,3,2]>(r); y = MatMul(q, w)"""
    model = sketch("float[n,l,512] x, float[n,2,t,64] past, float[512,512] wq, float[512,128] wk", constants, body)
    sizes = [dict(zip("ntl", each)) for each in ((2, 3, 2), (1, 0, 1), (2, 3, 0))]
    assert "Expand" not in op_types(keeps_promises(model, sizes=sizes).model)
