"""For each condition in the shape rules, a graph whose facts would be false without it."""

import pytest

from fuzzing.soundness import assert_sound
from harness import case
from harness.models import model_of
from harness.promises import expectations, hold
from oracle import op_types, optimized

XZ = "float[n] x, float[m] z"
SIZES = "n = Shape(x); m = Shape(z)"
IMAGE = "float[1, 1, n] x"
UNRANKED = "u = Unsqueeze(z, [0]); v = Squeeze(u)"  # of rank 0 or 1


def sized(body, inputs="", **keywords):
    """With the sizes `n` and `m` as vectors of length 1."""
    return case(f"{XZ}{inputs and ', '}{inputs}", f"{SIZES}; {body}", **{"sizes": range(6), **keywords})


def broadcast(a, b):
    return sized(f"{a}; {b}; p = ConstantOfShape(a); q = ConstantOfShape(b); y = Add(p, q)")


def reshape_needing(size):
    """A Reshape that fails unless this size is at least 1, and what may be 0 all the same."""
    fails = (
        "p = ConstantOfShape(a); s = Shape(p); t = Concat<axis = 0>(s, [-1]); q = Unsqueeze(p, [1]); y = Reshape(q, t)"
    )
    return sized(f"{size}; {fails}; y1 = Greater(n, [0]); y2 = Greater(m, [0]); y3 = Greater(a, n)")


# fmt: off
VALID = {
    "a size of at least 1 may be the larger": broadcast("a = Add(n, [1])", "b = Identity(m)"),
    "a smaller size may be 0": broadcast("a = Div(n, [2])", "b = Identity(n)"),
    "a maximum does not give way": broadcast("a = Max(n, [2])", "b = Identity(n)"),
    "a minimum of another size": broadcast("k = Add(m, [2]); a = Min(k, [3])", "b = Identity(n)"),
    "a minimum of another axis": broadcast("j = Add(m, [2]); k = Add(n, [3]); a = Min(j, k)", "b = Identity(n)"),
    "a minimum with 1": broadcast("a = Min(n, m)", "b = Identity(n)"),
    "a minimum is no quotient": sized("a = Min(n, [2]); b = Mul(n, m); y = Slice(z, b, a, [0], [2])"),
    "multiples and products are no atoms": sized("a = Min(n, m); b = Mul(a, [2]); c = Mul(a, m); y1 = Min(b, [3]); y2 = Min(c, [3])"),
    "a coefficient that does not divide": sized("a = Mul(n, [3]); b = Add(n, [1]); c = Mul(b, [2]); d = Add(a, [3]); y = Div(d, c)"),
    "a quotient of many terms": sized("a = Mul(n, n); b = Mul(a, a); c = Mul(b, b); d = Add(n, [1]); y = Div(c, d)"),
    "a constant that does not divide": sized("a = Concat<axis = 0>(n, [-7]); y = Div(a, [2])"),
    "a dividend that is not positive": sized("a = Neg(n); y1 = Div(a, [2]); y2 = Div(a, [-2]); y3 = Div(n, [-2])"),
    "a divisor that is negative": sized("a = Sub([-1], m); y = Div(n, a)"),
    "a dividend of either sign": sized("a = Sub(n, [4]); b = Add(m, [1]); y = Div(a, b)"),
    "a remainder by a negative number": sized("y = Mod(n, [-3])"),
    "a quotient by a multiple": sized("a = Add(n, [1]); b = Mul(a, [2]); c = Mul(a, [3]); y = Div(c, b)"),
    "a product of sizes is no atom": sized("a = Mul(n, m); b = Add(a, [-1]); p = ConstantOfShape(a); d = Div(a, [2]); e = Mul(d, m); y = Div(e, [2])"),
    "a positive product of negatives": reshape_needing("b = Min(n, [2]); c = Sub(b, [3]); d = Min(c, m); e = Min(c, n); f = Min(d, [-2]); a = Mul(f, e)"),
    "a positive sum": reshape_needing("a = Add(n, m)"),
    "a positive maximum": reshape_needing("a = Max(n, m)"),
    "a wrap downwards": sized("a = Sub([-2147483646], n); b = Cast<to = 6>(a); y = Cast<to = 7>(b)"),
    "a count of elements in int32": sized("a = Mul(n, [8000000]); b = Cast<to = 6>(a); y = Cast<to = 7>(b)", sizes=(1, 300)),
    "a sum along one axis": sized("a = Concat<axis = 0>(n, m); y = ReduceSum<noop_with_empty_axes = 1>(a)"),
    "a sum that leaves int32": sized("a = Cast<to = 6>(n); b = Concat<axis = 0>(a, int32[1]{2147483646}); y = ReduceSum(b)"),
    "an entry of 0 copies a size": sized("e = Unsqueeze(z, [1]); t = Concat<axis = 0>(n, [1]); y = Reshape(e, t)"),
    "an entry of 0 beside -1": sized("e = Unsqueeze(z, [1]); t = Concat<axis = 0>(n, [-1]); y = Reshape(e, t)"),
    "an entry that may be -1": case("float[n, m] x", "n = Shape<end = 1>(x); a = Sub(n, [1]); t = Concat<axis = 0>(n, a); y = Reshape<allowzero = 1>(x, t)"),
    "-1 beside a real 0": case("float[n, 2] x", "t = Concat<axis = 0>([-1], [0]); y = Reshape<allowzero = 1>(x, t)"),
    "-1 beside what may be 0": case("float[n, 2] x, float[m] z", "m = Shape(z); t = Concat<axis = 0>([-1], m); y = Reshape<allowzero = 1>(x, t)"),
    "a backward Slice from before the front": case("float[n] x", "y = Slice(x, [-3], [-9], [0], [-1])", opset=11),
    "a Slice by bounds of unknown length": case("float[n] x, int64[k] s", "y = Slice(x, s, [2])", values={"s": [1]}, sizes=(1, 3)),
    "a part of unknown rank": case(XZ, f"{UNRANKED}; y = Concat<axis = 0>(x, v)"),
    "an empty part of another width": case("float[0, n] x, float[m, 2] z", "t = Concat<axis = 0>(x, z); y = Shape(t)", opset=8, sizes=(1, 2)),
    "an empty part beside one of unknown rank": case("float[0, n] x, float[2, m] z", "v = Squeeze(z); y = Concat<axis = 0>(x, v)", opset=8, sizes=(2, 3)),
    "a Pad that removes more than there is": case("float[n] x", "y = Pad(x, [-2, 2])", sizes=range(5)),
    "a Range that runs backwards": sized("a = Squeeze(n, [0]); y = Range(a, 1, -1)"),
    "a sequence joined on an old axis": sized("s = SequenceConstruct(x, z); y = ConcatFromSequence<axis = 0>(s)"),
    "a float is no symbol": case("float[2] x, float[n] z", "s = Shape(z); c = Cast<to = 7>(x); y = Add(c, s)"),
    "an old Dropout's mask": case("float[n] x", "y1, y2 = Dropout(x)", opset=9),
    "a dilated window that keeps the size": case(IMAGE, 'y = MaxPool<kernel_shape = [2], dilations = [2], auto_pad = "SAME_UPPER">(x)', sizes=range(3, 7)),
    "a last window in the padding": case("float[1, 1, n] x", "t = Concat<axis = 2>(x, float[1, 1, 2]?); y = MaxPool<kernel_shape = [2], strides = [2], pads = [0, 1], ceil_mode = 1>(t)"),
    "an old DequantizeLinear": case("int8[n] x", "y = DequantizeLinear(x, 0.5)", opset=13),
    "a ConvTranspose that keeps the size": case(IMAGE, 'y = ConvTranspose<strides = [2], auto_pad = "SAME_UPPER">(x, float[1, 1, 3]?)', sizes=(1, 2)),
    "a Resize that keeps the aspect": case("float[2, 4] x", 'y = Resize<keep_aspect_ratio_policy = "not_larger">(x, , , [4, 4])'),
    "a Resize of a region": case("float[1, 1, 4, 4] x", 'y = Resize<coordinate_transformation_mode = "tf_crop_and_resize">(x, float[8]{0, 0, 0, 0, 1, 1, 0.5, 0.5}, float[4]{1, 1, 2, 2})'),
    "a scale that is no power of two": case("float[n] x", "y = Resize(x, , float[1]{0.25}); y2 = Resize(x, , float[1]{0.2})", sizes=range(4, 60)),
}

INVALID = {
    "sizes that do not broadcast": "t = Add(x, float[2]?)",
    "a negative size": "t = Expand(x, [-2, 3])",
    "bounds that are no vector": "t = Slice(x, int64[1, 1]{0}, int64[1, 1]{1})",
    "too few sizes to split by": "t, u, v = Split(w, [1, 2])",
    "a negative size to split by": "t, u = Split(w, [4, -1])",
    "too few repeats": "t = Tile(image, [2])",
    "two sizes left open": "t = Reshape(x, [-1, -1])",
    "a Gemm of a vector": "t = Gemm(x, float[3, 2]?)",
    "a window of another rank": "t = MaxPool<kernel_shape = [1]>(image)",
    "filters of another rank": "t = Conv<kernel_shape = [1, 1]>(image, float[1, 4, 1]?)",
    "output padding of another rank": "t = ConvTranspose<output_padding = [0]>(image, float[4, 1, 1, 1]?)",
    "a scale of 0": "t = Resize(x, , float[1]{0})",
    "too many scales": "t = Resize(x, , float[2]{2, 2})",
    "too many sizes": "t = Resize(x, , , [2, 2])",
    "blocks in a vector": "t = DepthToSpace<blocksize = 2>(x)",
    "blocks of size 0": "t = SpaceToDepth<blocksize = 0>(image)",
    "a position past the sequence": "s = SequenceConstruct(x); t = SequenceAt(s, -2)",
    "two positions": "s = SequenceConstruct(x); t = SequenceAt(s, [0, 0])",
    "a size past int64": "t = Tile(x, [4611686018427387904])",
    "samples of rank 4": "t = ai.onnx.ml.LinearRegressor<coefficients = [1.0]>(image)",
    "a query of rank 1": "t = com.microsoft.MultiHeadAttention<num_heads = 1>(x, x, x)",
    "values of rank 1": "q = Squeeze(image, [0]); t = com.microsoft.MultiHeadAttention<num_heads = 1>(q, q, x)",
    "no number of heads": "q = Squeeze(image, [0]); t = com.microsoft.Attention(q, float[2, 6]?, float[6]?)",
    "a batch axis in a vector": "t = com.microsoft.FusedMatMul<transBatchA = 1>(x, float[3, 2]?)",
    "an image of rank 1": "t = com.microsoft.nchwc.ReorderOutput<channels = 1>(x)",
}
# fmt: on


@pytest.mark.parametrize("name", VALID)
def test_facts_are_true(name):
    model, runs = expectations(VALID[name])
    assert_sound(model, [feeds for feeds, _ in runs])
    hold(VALID[name], model, runs)


@pytest.mark.parametrize("name", INVALID)
def test_an_invalid_node_has_no_shape_to_fold(name):
    member = case("float[3] x, float[n] w, float[1, 4, 2, 2] image", f"{INVALID[name]}; y = Shape(t)")
    assert op_types(optimized(model_of(member, member.body)).model)[-1:] == ["Shape"]
