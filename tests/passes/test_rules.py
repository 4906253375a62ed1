"""Each rule where it fires, and under each condition where it must not. All run against onnxruntime."""

from pathlib import Path
from runpy import run_path

import numpy as np
import pytest

from oracle import keeps_promises, op_types, optimized, sketch
from passes.pipeline import rewriting_passes
from passes.rules import RULES

INTS = "int64[1] i0 = {0}, int64[1] i1 = {1}, int64[1] i2 = {2}, int64[1] i3 = {3}, int64[1] i4 = {4}, int64[1] m1 = {-1}, int64[1] end = {9223372036854775807}"
N = "s = Shape(x); n = Gather(s, i0); m = Gather(s, i1)"
CONV = "float[2,2,3] w = ?, float[2] b = ?, float[2] g = ?, float[2] v = ?, float[2,1] c = ?"
NORM = "y = BatchNormalization(a, g, b, b, v)"
DENSE = "float[3,2] w = ?, float[2] b = ?, float[2] g = ?, float[2] v = ?, float two = {2}"
GUARD = "t = IsNaN(p); g = Where(t, z, p); y = MatMul(g, v)"
QUANTIZED = "q = QuantizeLinear(x, step); d = DequantizeLinear(q, step)"
UNSHUFFLE = "int64[6] t = {0,3,4,2,4,2}, int64[4] u = {0,12,4,4}"
UNSHUFFLED = "a = Reshape(x, t); b = Transpose<perm=[0,1,3,5,2,4]>(a); c = Reshape(b, u)"
GELU = "float root = {1.4142135}, float one = {1}, float half = {0.5}"
FLAT = "int64[2] t = {-1,8}, int64[3] u = {-1,3,8}"
SIZES = "s = Shape(x); c = Cast<to=1>(s); p = Mul(c, by); f = Floor(p); t = Cast<to=7>(f)"

# For each rule: inputs, constants, nodes, and the ops that are left, or None where the rule must not fire.
CASES = {
    "reshape_target": [
        ("float[n,m,4] x", INTS, f"{N}; t = Concat<axis=0>(n, m, i2, i2); y = Reshape(x, t)", "Reshape"),
        ("float[n,m,4] x", INTS, f"{N}; p = Mul(n, m); t = Concat<axis=0>(p, i4); y = Reshape(x, t)", "Reshape"),
        ("float[n,m,4] x", INTS, f"{N}; t = Concat<axis=0>(n, m, m1, i2); y = Reshape<allowzero=1>(x, t)", "Reshape"),
        ("float[n,m,4] x", INTS, f"{N}; t = Concat<axis=0>(m, n, i4); y = Reshape<allowzero=1>(x, t)", None),
        # [0, 4, -1] would fail for n = 0.
        ("float[n,m,4] x", INTS, f"{N}; t = Concat<axis=0>(n, i4, m); y = Reshape<allowzero=1>(x, t)", None),
    ],
    "expand_target": [
        ("float[n,1] x", INTS, f"{N}; t = Concat<axis=0>(n, i3); y = Expand(x, t)", "Expand"),
        ("float[n,1] x", INTS, f"{N}; t = Concat<axis=0>(n, n); y = Expand(x, t)", None),
    ],
    "expand_to_nothing": [
        ("float[1,2] x", "int64[2] none = {0,1}", "e = Expand(x, none); y = Abs(e)", ""),
        ("float[1,n] x", "int64[2] none = {0,1}", "y = Expand(x, none)", None),
    ],
    "slice_bounds": [
        ("float[n,m] x", INTS, f"{N}; y = Slice(x, i1, n)", "Slice"),
        ("float[n,m] x", INTS, f"{N}; y = Slice(x, i1, m)", None),
        ("float[n,m] x", INTS, f"{N}; e = Sub(n, i2); y = Slice(x, e, end)", None),  # n - 2 may be negative
        ("float[n,m] x", INTS, f"{N}; y = Slice(x, m1, n, i0, m1)", None),
    ],
    "cast_like": [
        ("float[n] x, int32[n] k", "", "y = CastLike(x, k)", "Cast"),
        ("float[n] x, int64[n] k", "", "s = SequenceConstruct(x, x, x, x); j = ReduceSum<keepdims=0>(k); l = Sign(j); e = SequenceAt(s, l); y = CastLike(k, e)", None),
    ],
    "reshape_chain": [
        ("float[n,4] x", f"{INTS}, int64[3] t = {{0,2,2}}", "a = Reshape(x, t); b = Unsqueeze(a, i3); y = Flatten(b)", "Identity"),
        ("float[n,3] x", INTS, "a = Unsqueeze(x, i0); y = Unsqueeze(a, i2)", "Reshape"),
        ("float[n,m] x", INTS, "a = Unsqueeze(x, i1); y = Unsqueeze(a, i2)", None),  # OpenCV 4 takes one axis at a time
        ("float[n,m,k] x", "int64[3] t = {0,0,1}", "a = Flatten<axis=2>(x); y = Reshape(a, t)", None),
    ],
    "transpose_chain": [
        ("float[n,2,3] x", "", "a = Transpose<perm=[1,2,0]>(x); y = Transpose<perm=[0,2,1]>(a)", "Transpose"),
        ("float[n,3] x", "", "y1 = Transpose(x); a = Transpose(y1); y2 = Neg(a)", "Transpose Neg"),
        ("float[n,2,3] x", "", "y1 = Transpose<perm=[1,2,0]>(x); y2 = Transpose<perm=[0,2,1]>(y1)", None),
    ],
    "transpose_of_ones": [
        ("float[n,1,3] x", "", "y = Transpose<perm=[1,0,2]>(x)", "Reshape"),
        ("float[n,2,3] x", "", "y = Transpose<perm=[1,0,2]>(x)", None),
        ("float[1,n,m] x", "", "y = Transpose<perm=[1,2,0]>(x)", None),  # no constant target fits every size
    ],
    "transpose_after_split": [
        ("float[n,32,2,3,4] x", INTS, "t = Transpose<perm=[2,0,3,4,1]>(x); a, b = Split<num_outputs=2>(t); y1 = Squeeze(a, i0); y2 = Squeeze(b, i0)", "Split Squeeze Transpose Squeeze Transpose"),
        ("float[n,32,2,3,4] x", INTS, "t = Transpose<perm=[2,0,3,1,4]>(x); a, b = Split<num_outputs=2>(t); y1 = Squeeze(a, i0); y2 = Squeeze(b, i0)", None),
        ("float[n,32,2,3,4] x", INTS, "t = Transpose<perm=[2,0,3,4,1]>(x); a, y2 = Split<num_outputs=2>(t); y1 = Squeeze(a, i0)", None),
    ],
    "transpose_between_reshapes": [
        ("float[n,12,4,4] x", "int64[6] t = {0,4,4,2,2,3}, int64[4] u = {0,8,8,3}", "p = Transpose<perm=[0,2,3,1]>(x); a = Reshape(p, t); b = Transpose<perm=[0,1,3,2,4,5]>(a); c = Reshape(b, u); y = Transpose<perm=[0,3,1,2]>(c)", "DepthToSpace"),
        ("float[n,3,8,8] x", UNSHUFFLE, f"{UNSHUFFLED.replace('0,1,3,5,2,4', '0,3,5,1,2,4')}; y = Neg(c)", "SpaceToDepth Neg"),
        ("float[2,3,4] x", "int64[2] t = {4,6}", "a = Transpose<perm=[2,0,1]>(x); b = Reshape(a, t); y = Transpose(b)", "Reshape"),
        ("float[2,3,4,5] x", "int64[3] t = {6,4,5}, int64[4] u = {2,3,5,4}", "a = Reshape(x, t); b = Transpose<perm=[0,2,1]>(a); y = Reshape(b, u)", "Transpose"),
        ("float[2,3,4,5] x", "int64[3] t = {6,4,5}, int64[4] u = {3,2,5,4}", "a = Reshape(x, t); b = Transpose<perm=[0,2,1]>(a); y = Reshape(b, u)", "Reshape Transpose"),
        ("float[2,3,4,5] x", "int64[3] t = {6,5,4}, int64[4] u = {2,3,2,10}", "a = Reshape(x, t); b = Transpose<perm=[0,2,1]>(a); y = Reshape(b, u)", None),
        ("float[2,3,4,5] x", "int64[3] t = {6,4,5}, int64[4] u = {2,3,5,4}", "a = Reshape(x, t); y1 = Transpose<perm=[0,2,1]>(a); y = Reshape(y1, u)", None),
    ],
    "unshuffle_before_conv": [
        ("float[n,3,8,8] x", f"{UNSHUFFLE}, float[4,12,1,1] w = ?", f"{UNSHUFFLED}; y1 = Conv(c, w); y2 = Neg(c)", None),
        ("float[n,13,32,32] x", "int64[6] t = {0,13,16,2,16,2}, int64[4] u = {0,52,16,16}, float[32,52,3,3] w = ?", f"{UNSHUFFLED}; y = Conv(c, w)", "SpaceToDepth Conv"),
        ("float[n,3,8,8] x, float[4,12,1,1] w", UNSHUFFLE, f"{UNSHUFFLED}; y = Conv(c, w)", None),
    ],
    "reshapes_cancel": [
        ("float[2,3] x, float[1,1,3] z", "int64[4] s = {1, 1, 2, 3}", "b = Add(x, z); y = Reshape(b, s)", None),
        ("float[n,3,8] x", f"{FLAT}, float[8] b = ?", "a = Reshape(x, t); s = Sigmoid(a); m = Mul(a, s); c = Add(m, b); y = Reshape(c, u)", "Sigmoid Mul Add"),
        ("float[2,3,8] x", f"{FLAT}, float[6,1] b = ?", "a = Reshape(x, t); c = Add(a, b); y = Reshape(c, u)", None),
        ("float[2,3,8] x, float[6,8] z", FLAT, "a = Reshape(x, t); c = Add(a, z); y = Reshape(c, u)", None),
        ("float[n,3,8] x", FLAT, "a = Reshape(x, t); y1 = Tanh(a); y2 = Reshape(y1, u)", None),
    ],
    "resize_scales": [
        ("float[n,1,m,k] x", "float[4] by = {1,1,2,3}", f'{SIZES}; y = Resize(x, "", "", t)', "Resize"),
        ("float[n,1,m,k] x", "float[4] by = {1,1,1,3}", f'{SIZES}; y = Resize(x, "", "", t)', None),
        ("float[n,1,m,k] x", "float[4] by = {1,1,2,1.5}", f'{SIZES}; y = Resize(x, "", "", t)', None),
        ("float[n,1,m,k] x, float[n,1,k,m] z", "float[4] by = {1,1,2,2}", f'{SIZES}; y = Resize(z, "", "", t)', None),
    ],
    "gelu_halves_first": [
        ("float[n] x", GELU, "d = Div(x, root); e = Erf(d); a = Add(e, one); h = Mul(half, a); y = Mul(x, h)", "Div Erf Add Mul Mul"),
        ("float[n] x", GELU, "d = Div(x, root); e = Erf(d); a = Add(e, one); h = Mul(x, a); y = Mul(h, half)", None),
        ("float[n] x", GELU, "d = Div(x, root); e = Erf(d); a = Add(e, one); h = Mul(half, a); y = Mul(d, h)", None),
    ],
    "slice_chain": [
        ("float[n,5] x", INTS, "a = Slice(x, i1, end, i0); y = Slice(a, i1, i3, i1)", "Slice"),
        ("float[n,9] x", INTS, "a = Slice(x, i1, end, i1, i2); y = Slice(a, i1, m1, i1)", "Slice"),
        ("float[n] x", INTS, "a = Slice(x, i1, end); y = Slice(a, i0, m1)", "Slice"),
        ("float[n] x", INTS, "a = Slice(x, i0, i2); y = Slice(a, i0, m1)", None),
        ("float[n] x", INTS, "a = Slice(x, m1, end); y = Slice(a, i1, end)", None),
        ("float[5] x", INTS, "a = Slice(x, i3, i0, i0, m1); y = Slice(a, i1, end)", None),
        ("float[5] x", INTS, "y1 = Slice(x, i1, end); y2 = Slice(y1, i1, end)", None),
    ],
    "slice_of_concat": [
        ("float[2] x, float[n] z", INTS, "a = Concat<axis=0>(x, z); b = Slice(a, i2, end); y = Neg(b)", "Neg"),
        ("float[3] x, float[n] z", INTS, "a = Concat<axis=0>(x, z); y = Slice(a, i1, i3)", "Slice"),
        ("float[1] x, float[2] z", INTS, "a = Concat<axis=0>(x, z, x); y = Slice(a, i1, end)", "Concat"),
        ("float[2] x, float[2] z", INTS, "a = Concat<axis=0>(x, z); y = Slice(a, i1, i3)", None),
        ("float[n] x, float[2] z", INTS, "a = Concat<axis=0>(x, z); y = Slice(a, i0, i2)", None),
        ("float[3] x, float[2] z", INTS, "a = Concat<axis=0>(x, z); y = Slice(a, i2, i0, i0, m1)", None),
        ("float[2,3] x", INTS, "a = Concat<axis=0>(x, x); y = Slice(a, i0, i2, i1)", None),
    ],
    "slices_to_split": [
        ("float[n,4] x", INTS, "y2 = Slice(x, i1, end, i1); y3 = Neg(y2); y1 = Slice(x, i0, i1, m1)", "Split Neg"),
        ("float[n,4] x", INTS, "y1 = Slice(x, i0, i1, i1); y2 = Slice(x, i2, end, i1)", None),
        ("float[n,4] x", INTS, "y1 = Slice(x, i0, i2, i1); y2 = Slice(x, i1, end, i1)", None),
        ("float[n,4] x", INTS, "y1 = Slice(x, i0, i2, i1); y2 = Slice(x, i2, i3, i1)", None),
        ("float[n,4] x", INTS, "y1 = Slice(x, i0, i2, i1, i2); y2 = Slice(x, i2, end, i1)", None),
        ("float[n,4] x", INTS, "y1 = Slice(x, i0, i2, i0); y2 = Slice(x, i2, end, i0)", None),
    ],
    "scatter_of_nothing": [
        ("float[n] x", "int64[0] at = {}, float[0] u = {}", "a = ScatterElements(x, at, u); y = Neg(a)", "Neg"),
        ("float[4] x, int64[n] at, float[n] u", "", 'y = ScatterElements<reduction="add">(x, at, u)', None),
    ],
    "scatter_of_everything": [
        ("float[2,n] x, float[2,n] u", "int64[2,1] at = {0,-1}", "a = ScatterND(x, at, u); y = Neg(a)", "Neg"),
        ("float[1,2] x, float[1,2] u", "int64[1,2] at = {0,1}", "a = ScatterElements<axis=1>(x, at, u); y = Neg(a)", "Neg"),
        ("float[2,n] x, float[2,n] u", "int64[2,1] at = {1,0}", "y = ScatterND(x, at, u)", None),
        ("float[3,n] x, float[2,n] u", "int64[2,1] at = {0,1}", "y = ScatterND(x, at, u)", None),
        ("float[n] x, float[2] u", "int64[2,1] at = {0,1}", "y = ScatterND(x, at, u)", None),
        ("float[2] x, float[2] u", "int64[2,1] at = {0,1}", 'y = ScatterND<reduction="add">(x, at, u)', None),
    ],
    "concat_chain": [
        ("float[n,2] x", "float[0,2] e = {}", "a = Concat<axis=0>(x, e, x); y = Concat<axis=-2>(x, a)", "Concat"),
        ("float[2,2] x, float[4,1] z", "", "a = Concat<axis=0>(x, x); y = Concat<axis=1>(a, z)", None),
        ("float[n] x", "", "y1 = Concat<axis=0>(x, x); y2 = Concat<axis=0>(y1, x)", None),
    ],
    "concat_of_split": [
        ("float[4] x", "", "a, b = Split<num_outputs=2>(x); c = Concat<axis=0>(a, b); y = Neg(c)", "Neg"),
        ("float[4] x", "", "a, b = Split<num_outputs=2>(x); y = Concat<axis=0>(b, a)", None),
        ("float[4,1] x", "", "a, b = Split<num_outputs=2>(x); y = Concat<axis=1>(a, b)", None),
    ],
    "cast_chain": [
        ("float[n] x", "", "a = Cast<to=11>(x); b = Cast<to=1>(a); y = Neg(b)", "Neg"),
        ("bool[n] x", "", "a = Cast<to=7>(x); y = Cast<to=1>(a)", "Cast"),
        ("float[n] x", "", "a = Cast<to=6>(x); y = Cast<to=1>(a)", None),
        ("int32[n] x", "", "a = Cast<to=1>(x); y = Cast<to=6>(a)", None),
        ("int32[n] x", "", "a = Cast<to=11>(x); y = Cast<to=3>(a)", None),
        ("int32[n] x", "", "a = Cast<to=11>(x); y = Cast<to=8>(a)", None),
    ],
    "needless_expand": [
        ("float[1,3] x, float[2,3] z", "int64[2] t = {2,3}", "a = Expand(x, t); y = Add(a, z)", "Add"),
        ("float[1,3] x, float[3] z", "int64[2] t = {2,3}", "a = Expand(x, t); y = Add(a, z)", None),
        ("float[1,3] x, float[n,3] z", "int64[2] t = {2,3}", "a = Expand(x, t); y = Add(a, z)", None),
    ],
    "sequence_to_split": [
        ("float[9] x", "int64 k = {4}, int64 a = {0}, int64 b = {-1}", "s = SplitToSequence(x, k); y1 = SequenceAt(s, a); y2 = SequenceAt(s, b)", "Split"),
        ("float[n,2] x", "int64 a = {1}", "s = SplitToSequence<keepdims=0>(x); y = SequenceAt(s, a)", "Gather"),
        ("float[n] x", "int64 k = {2}, int64 a = {0}", "s = SplitToSequence(x, k); y = SequenceAt(s, a)", None),
        ("float[4] x, int64 a", "", "s = SplitToSequence(x); y = SequenceAt(s, a)", None),
        ("float[4] x", "int64 a = {0}", "s = SplitToSequence(x); y1 = SequenceAt(s, a); y2 = ConcatFromSequence<axis=0>(s)", None),
    ],
    "sequence_to_concat": [
        ("float[n] x", "", "s = SequenceConstruct(x, x); y = ConcatFromSequence<axis=0>(s)", "Concat"),
        ("float[n] x", "", "s = SequenceConstruct(x, x); y = ConcatFromSequence<axis=0, new_axis=1>(s)", "Unsqueeze Concat"),
        ("float[n] x", "", "e = SequenceEmpty(); s = SequenceInsert(e, x); t = SequenceInsert(s, x); y = ConcatFromSequence<axis=0>(t)", "Concat"),
        ("float[n] x, int64 i", "", "e = SequenceConstruct(x, x, x); s = SequenceInsert(e, x, i); y = ConcatFromSequence<axis=0>(s)", None),
    ],
    "sequence_to_gather": [
        ("float[4,n] x, int64 i", "", "s = SplitToSequence<keepdims=0>(x); y = SequenceAt(s, i)", "Gather"),
        ("float[4,n] x, int64 i", "", "s = SplitToSequence(x); y = SequenceAt(s, i)", None),
    ],
    "split_of_known_count": [
        ("float[n] x", "int64 i = {1}", "j = Concat<axis=0>(x, x); k = Size(x); s = SplitToSequence(j, k); y = SequenceAt(s, i)", "Concat Split"),
        ("float[n] x", "int64 i = {1}", "s = SplitToSequence(x, i); y = SequenceAt(s, i)", None),
    ],
    "default_state": [
        ("float[n,1,1] x", "float[1,1,1] w = ?, float[1,1,1] h = {0}", "y = RNN<hidden_size=1>(x, w, w, , , h)", "RNN"),
        ("float[n,1,1] x", "float[1,1,1] w = ?, float[1,1,1] h = {-0.0}", "y = RNN<hidden_size=1>(x, w, w, , , h)", None),
    ],
    "zero_bias": [
        ("float[n,1,3] x", "float[1,1,1] w = ?, float[1] b = {0}", "y = Conv(x, w, b)", "Conv"),
        ("float[n,2] x", "float[2,2] w = ?, float[2] b = {0, 0}", "y = Gemm(x, w, b)", None),
    ],
    "inference_dropout": [
        ("float[n] x", "float r = {0.5}, bool t = {0}", "a = Dropout(x, r, t); y = Neg(a)", "Neg"),
        ("float[n] x", "float r = {0}, bool t = {1}", "y = Dropout(x, r, t)", None),
        ("float[n] x, bool t", "float r = {0}", "y = Dropout(x, r, t)", None),
        ("float[n] x", "", "y1, y2 = Dropout(x)", None),
    ],
    "times_one": [
        ("float[n,2] x", "float[2] one = {1,1}", "a = Mul(one, x); b = Div(a, one); y = Neg(b)", "Neg"),
        ("float[n] x", "float[2] one = {1,1}", "y = Mul(x, one)", None),
        ("float[n] x", "float one = {1}", "y = Div(one, x)", None),
        ("float[n] x", "float near = {0.999995}", "y = Mul(x, near)", None),
    ],
    "plus_zero": [
        ("int32[n] x", "int32 zero = {0}", "a = Add(zero, x); b = Sub(a, zero); y = Neg(b)", "Neg"),
        ("float[n] x", "float zero = {0}", "y = Add(x, zero)", None),
        ("int32[n] x", "int32 zero = {0}", "y = Sub(zero, x)", None),
        ("int32[n] x", "int32[1,1] zero = {0}", "y = Add(x, zero)", None),
    ],
    "constant_logic": [
        ("bool[n] x", "bool t = {1}, bool f = {0}", "a = And(x, t); b = Or(f, a); y = Not(b)", "Not"),
        ("bool[3] x, float[n,1] z", "bool t = {1}", "s = Shape(z); m = Expand(t, s); y = And(x, m)", "Shape Expand"),
        ("bool[n] x", "bool f = {0}", "y = And(x, f)", None),
        ("bool[n] x", "bool[2] t = {1,1}", "y = And(x, t)", None),
        ("bool[2] x", "bool[2] t = {1,0}", "y = And(x, t)", None),
    ],
    "resize_to_same_size": [
        ("float[1,2,3,3] x", "int64[4] s = {1,2,3,3}", 'r = Resize<mode="linear">(x, "", "", s); y = Neg(r)', "Neg"),
        ("float[1,2,3,3] x", "float[4] s = {1,1,1.2,1.2}", 'r = Resize<mode="linear">(x, "", s); y = Neg(r)', None),
    ],
    "known_fill": [
        ("bool[3] x", "bool f = {0}", "y = And(x, f)", ""),
        ("bool[3] x", "", "a = Cast<to=1>(x); y = IsNaN(a)", ""),
        ("float[3] x", "float k = {-1}", "a = Sigmoid(x); y = Less(a, k)", ""),
        ("float[3] x", "float k = {-1}", "a = Sigmoid(x); y = Greater(a, k)", None),  # x may be NaN
        ("float[3] x", "float k = {0}", "y = Mul(x, k)", None),
    ],
    "sum_of_ones": [
        ("float[3,m] x", f"{INTS}, int64 one = {{1}}", "s = Shape(x); a = Expand(one, s); y = ReduceSum(a, i1)", "Shape Expand"),
        ("float[3,m] x", f"{INTS}, int64 two = {{2}}", "s = Shape(x); a = Expand(two, s); y = ReduceSum(a, i1)", None),
    ],
    "idempotent": [
        ("float[n] x", "", "a = Floor(x); b = Round(a); c = Abs(b); y = Abs(c)", "Floor Abs"),
        ("float[n] x", "", "a = Relu(x); y = Abs(a)", None),  # Relu keeps -0.0
    ],
    "needless_clamp": [
        ("float[n] x", "", "a = Sigmoid(x); y = Relu(a)", "Sigmoid"),
        ("float[n] x", "float one = {1}", "a = Sigmoid(x); y = Min(a, one)", None),  # it passes 1 by a last bit
        ("float[n] x", "float zero = {0}", "a = Exp(x); y = Clip(a, zero)", None),  # that makes inf finite
    ],
    "clamp_chain": [
        ("float[n] x", "float a = {-1}, float b = {0.5}", "t = Max(x, a); u = Min(b, t); y = Clip(u, a)", "Clip"),
        ("float[n] x", "float a = {-1}, float[2,1] b = {1,1}", "t = Max(x, a); y = Min(t, b)", None),
        ("float[n] x", "float a = {-1}, float b = {0.5}", "y1 = Max(x, a); y2 = Min(y1, b)", None),
    ],
    "shift_before_softmax": [
        ("float[n,3] x", INTS, "m = ReduceMax(x, m1); d = Sub(x, m); y = Softmax(d)", "Softmax"),
        ("float[n,3] x", INTS, "m = ReduceMax(x, i0); d = Sub(x, m); y = Softmax(d)", None),
    ],
    "guard_after_product": [
        ("float[n,8,256] x, float[256,4] v", "float z = {0}", f"p = Softmax(x); {GUARD}", "Softmax Slice MatMul IsNaN Where"),
        ("float[n,8,4] x, float[4,256] v", "float z = {0}", f"p = Softmax(x); {GUARD}", None),
        ("float[n,8,256] x, float[256,4] v", "float z = {0}", f"p = Softmax<axis=1>(x); {GUARD}", None),
        ("float[n,8,256] x, float[256,4] v", "float z = {1}", f"p = Softmax(x); {GUARD}", None),
    ],
    "cast_into_table": [
        ("int64[n] x", "double[4,2] w = ?", "a = Gather(w, x); y = Cast<to=1>(a)", "Gather"),
        ("int64[n] x", "float[400,2] w = ?", "a = Gather(w, x); y = Cast<to=11>(a)", None),
    ],
    "constant_where": [
        ("int32[n] x, int32 z", "bool f = {0}", "a = Where(f, z, x); y = Neg(a)", "Neg"),
        ("float[n] x, float z", "bool t = {1}", "y = Where(t, z, x)", None),
        ("float[2] x, float[2] z", "bool[2] t = {1,0}", "y = Where(t, z, x)", None),
    ],
    "where_not": [
        ("bool[n] c, int32[n] x, int32 z", "", "a = Not(c); y = Where(a, x, z)", "Where"),
        ("bool[n] c, float[n] x, float z", "", "y1 = Not(c); y2 = Where(y1, x, z)", None),
    ],
    "batch_norm_into_weights": [
        ("float[n,2,5] x", CONV, f"a = Conv(x, w); {NORM}", "Conv"),
        ("float[n,2,5] x", CONV.replace("2,2,3", "2,1,3"), f"a = ConvTranspose<group=2>(x, w, b); {NORM}", "ConvTranspose"),
        ("float[n,3] x", DENSE, f"a = MatMul(x, w); {NORM}", "Gemm"),
        ("float[n,2,3] x", DENSE, f"a = MatMul(x, w); {NORM}", None),
        ("float[n,2,5] x", CONV, f"a = Conv(x, w); {NORM}; y2 = Neg(a)", None),
        ("float[n,2,5] x", CONV, f"a = Conv(x, w); {NORM}; y2 = Conv(x, w, b)", None),
        ("float[n,2,5] x, float[2,2,3] u", CONV, f"a = Conv(x, u); {NORM}", None),
        ("float[n,2,5] x", f"{CONV}, float step = {{0.1}}", f"{QUANTIZED}; a = Conv(d, w); {NORM}", None),
        ("float[3,2,5] x", CONV, "a = Conv(x, w); y, y2, y3 = BatchNormalization<training_mode=1>(a, g, b, b, v)", None),
    ],
    "scale_into_weights": [
        ("float[n,2,5] x", CONV, "a = Conv(x, w, b); y = Mul(c, a)", "Conv"),
        ("float[n,3] x", DENSE.replace("3,2", "2,3"), "a = Gemm<transB=1, alpha=2.0, beta=0.5>(x, w, b); y = Div(a, g)", "Gemm"),
        ("float[n,4,3] x", DENSE, "a = MatMul(x, w); c = Add(b, a); t = Transpose(c); y = Mul(t, two)", "MatMul Add Transpose"),
        ("float[2,4,3] x", DENSE, "a = MatMul(x, w); t = Transpose(a); y = Mul(t, g)", None),
        ("float[n,2,4] x", CONV, "a = Conv(x, w); y = Mul(a, g)", None),
        ("float[n,3] x", DENSE, "a = MatMul(x, w); y = Div(g, a)", None),
        ("float[n,3] x", f"{DENSE}, float[1,1,2] deep = ?", "a = MatMul(x, w); y = Mul(a, deep)", None),
        ("float[n,3] x", f"{DENSE}, float zero = {{0}}", "a = MatMul(x, w); y = Div(a, zero)", None),
        ("float[n,1] x", "float[1,1] w = {1e30}, float c = {1e30}", "a = MatMul(x, w); y = Mul(a, c)", None),
        ("float16[n,1] x", "float16[1,1] w = {23552}, float16 c = {23552}", "a = MatMul(x, w); y = Mul(a, c)", None),  # 256
        ("float16[n,1] x", "float16[1,1] w = {5120}, float16 c = {5120}", "a = MatMul(x, w); y = Mul(a, c)", None),  # 2^-10
        ("int32[n,1] x", "int32[1,1] w = {3}, int32 c = {2}", "a = MatMul(x, w); y = Div(a, c)", None),
    ],
    "bias_into_weights": [
        ("float[n,2,5] x", CONV, "a = Conv(x, w); d = Add(a, c); y = Sub(d, c)", "Conv"),
        ("float[n,2,5] x", CONV, "a = Conv(x, w); y = Sub(c, a)", None),
        ("float[n,2,4] x", CONV, "a = Conv(x, w); y = Add(a, b)", None),
        ("float[n,2,5] x, float[2] u", CONV, "a = Conv(x, w, u); y = Add(a, c)", None),
    ],
    "pad_into_conv": [
        ("float[n,2,5] x", f"{CONV}, int64[6] p = {{0,0,1,0,0,2}}", "a = Pad(x, p); y = Conv<pads=[1,0]>(a, w)", "Conv"),
        ("float[n,2,5] x", f"{CONV}, int64[6] p = {{0,0,1,0,0,2}}", 'a = Pad<mode="edge">(x, p); y = Conv(a, w)', None),
        ("float[n,2,5] x", f"{CONV}, int64[6] p = {{0,0,1,0,0,2}}, float k = {{1}}", "a = Pad(x, p, k); y = Conv(a, w)", None),
        ("float[n,1,5] x", f"{CONV}, int64[6] p = {{0,1,0,0,0,0}}", "a = Pad(x, p); y = Conv(a, w)", None),
        ("float[n,2,5] x", f"{CONV}, int64[6] p = {{0,0,-1,0,0,2}}", "a = Pad(x, p); y = Conv(a, w)", None),
        ("float[n,2,5] x", f"{CONV}, int64[6] p = {{0,0,1,0,0,2}}", 'a = Pad(x, p); y = Conv<auto_pad="SAME_UPPER">(a, w)', None),
        ("float[n,2,5] x", f"{CONV}, int64[6] p = {{0,0,1,0,0,2}}, float step = {{0.1}}", f"{QUANTIZED}; a = Pad(d, p); y = Conv(a, w)", None),
    ],
    "matmul_add_to_gemm": [
        ("float[n,3] x", DENSE, "a = MatMul(x, w); y = Add(b, a)", "Gemm"),
        ("float[n,4,3] x", DENSE, "a = MatMul(x, w); y = Add(b, a)", None),
        ("float[n,3] x", f"{DENSE}, float[2,2] c = ?", "a = MatMul(x, w); y = Add(a, c)", None),
        ("float[n,3] x", DENSE, "y1 = MatMul(x, w); y2 = Add(b, y1)", None),
        ("int32[n,1] x", "int32[1,1] w = {3}, int32 c = {2}", "a = MatMul(x, w); y = Add(a, c)", None),
        ("float[n,3] x", f"{DENSE}, float step = {{0.1}}", f"{QUANTIZED}; a = MatMul(d, w); y = Add(a, b)", None),
    ],
    "gemm_between_reshapes": [
        ("float[24] x", f"{DENSE}, int64[3] t = {{2,4,3}}, int64[2] u = {{4,4}}", "r = Reshape(x, t); a = MatMul(r, w); c = Add(a, b); y = Reshape(c, u)", "Reshape Gemm Reshape"),
        ("float[24] x", f"{DENSE}, int64[3] t = {{2,4,3}}", "r = Reshape(x, t); a = MatMul(r, w); y = Add(a, b)", None),
        ("float[24] x", f"{DENSE}, int64[3] t = {{2,4,3}}, int64[2] u = {{4,4}}", "y1 = Reshape(x, t); a = MatMul(y1, w); c = Add(a, b); y = Reshape(c, u)", None),
        ("float[n,m,3,1] x", f"{DENSE}, {INTS}", "r = Squeeze(x, i3); a = MatMul(r, w); c = Add(a, b); y = Unsqueeze(c, i0)", None),
    ],
    "transpose_into_gemm": [
        ("float[3,n] x", DENSE, "t = Transpose(x); y = Gemm(t, w, b)", None),
        ("float[n,3] x", DENSE, "t = Transpose(x); y = Gemm<transA=1>(t, w, b)", "Gemm"),
        ("float[n,3] x, float[2,3] z", DENSE, "t = Transpose(z); y = Gemm(x, t, b)", "Gemm"),
        ("float[3,n] x", DENSE, "y1 = Transpose(x); y2 = Gemm(y1, w, b)", None),
    ],
    "transposes_cancel": [
        ("float[n,2,3] x", "float[2] c = ?", "a = Transpose<perm=[0,2,1]>(x); b = Mul(a, c); y = Transpose<perm=[0,2,1]>(b)", "Mul"),
        ("float[n,2,3] x, float[n,2,3] z", "", "a = Transpose<perm=[0,2,1]>(x); b = Transpose<perm=[0,2,1]>(z); y = Concat<axis=0>(a, b)", "Concat Transpose"),
        ("float[n,2,3] x", "", "a = Transpose(x); y = Neg(a)", None),
        ("float[n,n] x, float[n,n] z, float[n,n] w", "", "a = Transpose(x); b = Sum(a, z, w); y = Transpose(b)", None),
        ("float[n,2,3] x", "", "a = Transpose<perm=[0,2,1]>(x); y1 = Softmax(a); y2 = Transpose<perm=[0,2,1]>(y1); y3 = MatMul(a, x)", None),
    ],
    "transpose_into_weights": [
        ("uint8[n,2] x", "int8[3,2] w = {1,2,3,4,5,6}, float[3] s = ?, float k = {2}", "a = DequantizeLinear(x, k); d = DequantizeLinear<axis=0>(w, s); t = Transpose(d); y = MatMul(a, t)", "DequantizeLinear DequantizeLinear MatMul"),
        ("float[n,2] x", "int8[3,2] w = {1,2,3,4,5,6}, float[3] s = ?", "d = DequantizeLinear<axis=0>(w, s); t = Transpose(d); y = MatMul(x, t)", None),
        ("float[n,2] x, int8[3,2] w", "float s = {0.5}", "d = DequantizeLinear(w, s); t = Transpose(d); y = MatMul(x, t)", None),
    ],
    "requantized_weight": [
        ("float[3] x", "uint8[3] w = {0,7,255}, float s = {0.1}", "d = DequantizeLinear(w, s); q = QuantizeLinear(d, s); e = DequantizeLinear(q, s); y = Add(x, e)", "DequantizeLinear Add"),
        ("float[3] x", "uint8[3] w = {0,7,255}, float s = {0.1}, float t = {0.3}", "d = DequantizeLinear(w, s); q = QuantizeLinear(d, t); e = DequantizeLinear(q, t); y = Add(x, e)", None),
        ("float[3] x", "uint8[3] w = {0,7,255}, float s = {1e38}", "d = DequantizeLinear(w, s); y = QuantizeLinear(d, s)", None),
    ],
    "reduce_keeps_axes": [
        ("int32[n,3] x", INTS, "a = ReduceSum<keepdims=0>(x, i1); y = Unsqueeze(a, i1)", "ReduceSum"),
        ("int32[n,3] x", INTS, "a = ReduceSum<keepdims=0>(x, i1); y = Unsqueeze(a, i0)", None),
    ],
    "nonzero_of_ones": [
        ("float[n] x", "", "s = Shape(x); a = ConstantOfShape<value=int64[1] {1}>(s); y = NonZero(a)", "Shape Squeeze Range Unsqueeze"),
        ("float[n] x", "", "y = NonZero(x)", None),
    ],
    "threshold_in_float": [
        ("float[n] x", "double k = {0.1}", "d = Cast<to=11>(x); y = Greater(d, k)", "Greater"),
        ("float[n] x", "double k = {0.1}", "y1 = Cast<to=11>(x); y2 = Greater(y1, k)", None),
    ],
    "scale_into_batch_norm": [
        ("float[n,2,5] x", CONV, "a = BatchNormalization(x, g, b, b, v); m = Mul(a, c); y = Add(m, c)", "BatchNormalization"),
        ("float[n,2,2] x", CONV, "a = BatchNormalization(x, g, b, b, v); y = Mul(a, g)", None),
    ],
    "pad_into_max_pool": [
        ("float[n,2,5] x", "int64[6] p = {0,0,1,0,0,1}, float k = {-inf}", "a = Pad(x, p, k); y = MaxPool<kernel_shape=[3]>(a)", "MaxPool"),
        ("float[n,2,5] x", "int64[6] p = {0,0,1,0,0,1}", "a = Pad(x, p); y = MaxPool<kernel_shape=[3]>(a)", None),
    ],
    "einsum_of_values": [
        ("float[2,32,4,16] x, float[2,32,4,16] z", "", 'y = Einsum<equation="blhd,bshd->bhls">(x, z)', "Transpose Transpose MatMul"),
        ("float[64,64] x, float[64,64] z", "", 'y = Einsum<equation="bi,bj->bij">(x, z)', None),
    ],
    "sum_of_products": [
        ("float[n,32,16,1] x, float[n,1,16,32] z", INTS, "p = Mul(x, z); y = ReduceSum<keepdims=0>(p, i2)", "Squeeze Squeeze MatMul"),
        ("float[n,32,16] x, float[n,32,16] z", INTS, "p = Mul(x, z); y = ReduceSum(p, i2)", None),
        ("float[32,1,1] x, float[1,32,64] z", INTS, "p = Mul(x, z); y = ReduceSum(p, i2)", None),  # the sum of z may overflow
        ("float[n,32,16,1] x, float[n,1,16,32] z", INTS, "y1 = Mul(x, z); y2 = ReduceSum(y1, i2)", None),
    ],
    "sources": [
        ("float[n,m,4] x", INTS, f"{N}; y = Concat<axis=0>(m, n)", "Shape Gather"),
        ("float[n,m] x", INTS, f"{N}; p = Add(n, m); y = Concat<axis=0>(p, n)", "Shape Shape Add Concat"),
        ("float[n,m] x", "", "s = Shape(x); p = Add(s, s); y = Concat<axis=0>(p, s)", None),
    ],
    "no_op": [
        ("float[n,2] x", f"{INTS}, int64[4] p = {{0,0,0,0}}", "s = Shape(x); a = Cast<to=1>(x); b = Reshape(a, s); c = Expand(b, s); d = Slice(c, i0, end); e = Pad(d, p); f = Concat<axis=0>(e); g = CastLike(f, x); h = Identity(g); y = Neg(h)", "Neg"),
        ("float[n] x", INTS, "y = Expand(x, i2)", None),
        ("float[3] x", f"{INTS}, int64[1] far = {{-9}}", "y = Slice(x, m1, far, i0, m1)", None),
    ],
    "repeat": [
        ("float[n] x", "", "a = Softmax(x); b = Softmax<axis=-1>(x); y = Add(a, b)", "Softmax Add"),
        ("float[n] x", "", "a = LeakyRelu(x); b = LeakyRelu<alpha=0.5>(x); y = Add(a, b)", None),
        ("float[9] x", "", "a = RandomUniformLike(x); b = RandomUniformLike(x); y = Equal(a, b)", None),
    ],
}  # fmt: skip


def fired(result):
    return {remark.rule for remark in result.report.remarks}


@pytest.mark.parametrize(
    ("rule", "case"), [pytest.param(r, case, id=f"{r}-{i}") for r in CASES for i, case in enumerate(CASES[r])]
)
def test_rule(rule, case):
    *parts, left = case
    model = sketch(*parts, opset=19 if rule == "slices_to_split" else 18)
    sizes = [2, 4, 1, 0, {"n": 0, "m": 3, "k": 2}, {"n": 3, "m": 0, "k": 1}, {"n": 3, "m": 5, "k": 2}]
    result = keeps_promises(model, sizes=sizes)
    assert (rule in fired(result)) == (left is not None)
    if left is not None:
        assert op_types(result.model) == left.split()
        assert rule not in fired(optimized(model, skip_passes=[rule]))
        is_exact = all(each.exact for each in RULES if each.name == rule)
        assert (rule in fired(keeps_promises(model, sizes=sizes, exact=True))) == is_exact


def test_every_rule_has_cases_of_both_kinds():
    names = {name for family, rules in rewriting_passes().items() if family not in ("lower", "avoid") for name in rules}
    names.remove("clamp_before_quantize")  # it needs an option, and has a test below
    tables = dict(CASES)
    for name in ("linear/test_linear.py", "scatters/test_indices.py"):
        tables |= run_path(str(Path(__file__).parent / name))["CASES"]
    assert names <= tables.keys()
    assert all({case[-1] is None for case in cases} == {True, False} for cases in tables.values())


def test_old_opsets_get_attributes_instead_of_inputs():
    body = "a = Slice<starts=[0], ends=[2], axes=[1]>(x); y2 = Slice<starts=[2], ends=[9], axes=[1]>(x)"
    model = sketch("float[n,4] x", "", f"{body}; b = Unsqueeze<axes=[0]>(a); y1 = Unsqueeze<axes=[0]>(b)", opset=9)
    assert op_types(keeps_promises(model).model) == ["Split", "Reshape"]


def test_work_does_not_move_into_a_loop():
    body = "turned = Transpose<perm=[0,2,1]>(outer); go = Identity(going)"
    loop = f"y = Loop<body = g(int64 i, bool going) => (bool go, float[?,?,?] turned) {{ {body} }}>(count, yes)"
    model = sketch("float[2,3,4] x", "int64 count = {2}, bool yes = {1}", f"outer = Transpose<perm=[1,0,2]>(x); {loop}")
    assert op_types(keeps_promises(model, skip_passes=["unroll"]).model).count("Transpose") == 2


def test_the_parts_of_a_sequence_that_nothing_reads_stay_together():
    model = sketch("float[100] x", "int64 k = {40}", "s = SplitToSequence(x); y = SequenceAt(s, k)")
    [split] = keeps_promises(model, skip_passes=["unread"]).model.graph.node
    assert (split.op_type, len(split.output)) == ("Split", 3)


@pytest.mark.parametrize(
    ("body", "left"),
    [
        ("r = Relu(x); y = QuantizeLinear(r, step)", "QuantizeLinear"),
        ("r = Relu(x); y = QuantizeLinear(r, step, nine)", "Relu QuantizeLinear"),
        (f"{QUANTIZED}; t = Transpose(d); y = QuantizeLinear(t, step)", "QuantizeLinear Transpose"),
        (f"{QUANTIZED}; y = QuantizeLinear(d, step, nine)", "QuantizeLinear DequantizeLinear QuantizeLinear"),
    ],
)
def test_quantizers_are_touched_only_if_asked(body, left):
    model = sketch("float[n,3] x", "float step = {0.1}, uint8 nine = {9}", body)
    assert op_types(keeps_promises(model, fold_quantized=True).model) == left.split()
    assert op_types(keeps_promises(model).model) == op_types(model)


@pytest.mark.parametrize(("reader", "goes"), [("Softmax(a)", True), ("Exp(a)", True), ("Reciprocal(a)", False)])
def test_adding_zeros_goes_where_no_reader_can_tell(reader, goes):
    model = sketch("float[n,3] x", "", f"s = Shape(x); z = ConstantOfShape(s); a = Add(x, z); y = {reader}")
    result = keeps_promises(model, [{"x": np.array([[-0.0, 0, 1]], "f")}], exact=True)
    assert ("Add" not in op_types(result.model)) == goes
