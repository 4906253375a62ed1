"""Every inferred dim and symbolic value against the real one, at sizes that include 0 and 1."""

from itertools import product

import numpy as np
import pytest

from fuzzing.soundness import assert_sound
from oracle import keeps_promises, op_types, random_feeds, sketch

INTS = "int64[1] i0 = {0}, int64[1] i1 = {1}, int64[1] i2 = {2}, int64[1] i3 = {3}, int64[1] m1 = {-1}, int64[1] m2 = {-2}, int64[1] m9 = {-9}"
SIZES = "s = Shape(x); n = Gather(s, i0); m = Gather(s, m1)"

GRAPHS = [
    ("float[n,2,m] x", "float[4,2,3] w = ?", "y1 = Conv<strides=[2], pads=[1,1]>(x, w); y2 = Conv<dilations=[2], pads=[2,2]>(x, w)"),
    ("float[n,2,m] x", "float[4,2,3] w = ?", 'y1 = Conv<strides=[2], auto_pad="SAME_UPPER">(x, w); y2 = ConvTranspose<strides=[3], pads=[1,0], output_padding=[1]>(y1, w)'),
    ("float[n,2,m] x", "", "y1, y2 = MaxPool<kernel_shape=[2], strides=[2], ceil_mode=1, pads=[0,1]>(x); y3 = AveragePool<kernel_shape=[3], strides=[2]>(x); y4 = GlobalMaxPool(x)"),
    ("float[1,1,4] x", "", "y = MaxPool<kernel_shape=[2], strides=[2], ceil_mode=1, pads=[0,1]>(x)"),
    ("float[1,1,n,m] x", "float[4] k = {1,1,0.5,2}, float[4] odd = {1,1,1.3,0.7}", 'y1 = Resize(x, "", k); y2 = Resize(x, "", odd); s = Shape(y1); y3 = Resize(x, "", "", s)'),
    ("float[n,m,3] x", "float[1,8,3] w = ?, float[1,8,2] r = ?", "y1, y2, y3 = LSTM<hidden_size=2>(x, w, r)"),
    ("float[n,2,m,4] x", "", "y1, y2, y3 = Attention(x, x, x, , x, x)"),
    ("float[1,m,3] x, float[n,3,2] z", "", 'y1 = Einsum<equation="bij,bjk->bik">(x, z); y2 = Einsum<equation="...ij,...jk">(x, z); y3 = MatMul(x, z)'),
    ("float[n,m] x", INTS, f"{SIZES}; y1, y2 = TopK(x, m); y3 = NonZero(x); y4, y5 = Unique(x); y6 = ArgMax<axis=-1, keepdims=0>(x)"),
    ("float[n,m] x", INTS, f"{SIZES}; d = Sub(m, n); y1 = Slice(x, d, m, i1); y2 = Slice(x, m2, m9, i0, m1); y3 = Slice(x, n, m1, i1, i2); k = Neg(n); y4 = Slice(x, k, m, i1)"),
    ("float[n,m] x", INTS, f"{SIZES}; t = Concat<axis=0>(m, n); y1 = Reshape(x, t); u = Concat<axis=0>(m1, n); y2 = Reshape<allowzero=1>(x, u)"),
    ("float[n,m] x", INTS, f"{SIZES}; d = Sub(n, m); y1 = Div(d, i2); y2 = Mod(d, i3); y3 = Mod<fmod=1>(d, i3); y4 = Div(d, m2); y5 = Mod(d, m2); y6 = Abs(d)"),
    ("float[n,m] x", f"{INTS}, int64[1] big = {{4611686018427387904}}", f"{SIZES}; a = Mul(n, big); y1 = Less(a, i0); b = Div(big, i2); c = Mul(m, b); y2 = Cast<to=6>(c)"),
    ("float[n,m] x", INTS, f"{SIZES}; y1, y2, y3 = Split<axis=1, num_outputs=3>(x); p = Concat<axis=0>(n, m1, i0, i2); y4 = Pad(x, p); y5 = Tile(x, s)"),
    ("float[n,4,m,2] x", "int64[1,2] at = {0,1}", "y1 = DepthToSpace<blocksize=2>(x); y2 = SpaceToDepth<blocksize=2>(y1); y3 = GatherND(x, at); y4 = Squeeze(x)"),
    ("float[n,m] x, float[m,n] z", "", "y = Concat<axis=0>(x, z)"),
]  # fmt: skip


@pytest.mark.parametrize("parts", GRAPHS, ids=range(len(GRAPHS)))
def test_facts_are_true(parts):
    model = sketch(*parts, opset=23)
    lowest = int("LSTM" in parts[2] or "Attention" in parts[2])  # onnxruntime may die on empty inputs to these
    feeds = [
        random_feeds(model, {"n": n, "m": m}) for n, m in product([0, 1, 2, 5][lowest:], [0, 1, 2, 3, 6, 7][lowest:])
    ]
    assert assert_sound(model, feeds)


def test_pytorchs_expand_idiom_is_decided():
    idiom = "l = Shape(t); ones = ConstantOfShape<value=int64[1] {1}>(l); k = Mul(ones, m1); e = Equal(t, k); w = Where(e, ones, t)"
    model = sketch("float[n,1,m] x", INTS, f"{SIZES}; t = Concat<axis=0>(n, i3, m1); {idiom}; y = Expand(x, w)")
    assert op_types(keeps_promises(model).model) == ["Expand"]


def test_a_known_element_of_a_dynamic_shape_releases_the_chain_behind_it():
    model = sketch("float[n,3] x", f"{INTS}, float[5] w = ?", f"{SIZES}; c = Slice(w, i0, m); y = Add(x, c)")
    assert op_types(keeps_promises(model).model) == ["Add"]


def test_a_deep_stack_needs_no_more_glue_than_one_layer():
    def glue(depth):
        layer = "a{j} = Add(h{i}, z); s{j} = Shape(a{j}); r{j} = Flatten<axis=2>(a{j}); t{j} = Softmax(r{j}); h{j} = Reshape<allowzero=1>(t{j}, s{j})"
        body = "; ".join(layer.format(i=i, j=i + 1) for i in range(depth))
        model = sketch("float[n,m,2] h0, float[k,1,2] z", "", f"{body}; y = Neg(h{depth})")
        return op_types(keeps_promises(model).model).count("Shape")

    assert glue(12) == glue(1) == 1


def test_a_product_or_extreme_of_one_element_is_that_element():
    body = "a = ReduceProd(x, i1); b = ReduceMax(a, i1); c = ReduceSum(b, i1); y = ReduceMin(c, i0)"
    assert op_types(keeps_promises(sketch("float[n,1] x", INTS, body)).model) == ["ReduceSum", "ReduceMin"]


def test_a_size_that_wraps_in_a_narrow_type_is_not_taken_for_itself():
    model = sketch("float[n] x", "", "s = Shape(x); a = Cast<to=3>(s); y = Cast<to=7>(a)")
    assert op_types(keeps_promises(model, [{"x": np.zeros(300, "f")}]).model) == ["Shape", "Cast", "Cast"]
