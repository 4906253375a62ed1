"""For conditions in the rules, the graph that goes wrong without each. The harness's share might pass them over."""

import pytest

from harness import MAX, MIN, case
from harness.models import model_of
from harness.promises import expectations, hold
from oracle import op_types, optimized

AXES = "n = Shape<end = 1>(z); m = Shape<start = 1>(z)"
ABC, JOINED = "float[1] a, float[2] b, float[n] c", "t = Concat<axis = 0>(a, b, c)"
LONGER = "t = Concat<axis = 0>(x, float[2]?); u = Neg(t)"  # of at least 2 elements


def projection(weights, bias, first="Unsqueeze(x, [0])"):
    return case("float[2, 2] x", f"t = {first}; u = MatMul(t, {weights}); v = Add(u, {bias}); y = Reshape(v, [-1])")


# fmt: off
SAME_ANSWERS = {
    "a one that adds axes to data of unknown rank": case("float[n] x", "t = Squeeze(x); u = Mul(t, float[1, 1]{1}); y = Shape(u)"),
    "a negative zero through Where": case("bool[2] c, float[2] x", "t = Not(c); y = Where(t, x, x)", values={"x": [-0.0], "c": [0, 1]}),
    "a bias that adds axes": case("float[2, 3] a, float[3, 2] b", "t = MatMul(a, b); y = Add(float[1, 1, 1]?, t)"),
    "a batch of weights": projection("float[2, 2, 2]?", "float[2, 2]?"),
    "a bias for each row of a batch": projection("float[2, 2]?", "float[2, 1]?", "Unsqueeze(x, [1])"),
    "a Transpose that moves nothing": case("float[2, 2] x", "t = Transpose<perm = [0, 1]>(x); y = Gemm(t, x)", skip_passes=["merge", "movement"]),
    "an axis that is no 1": case("float[n, m] x", "t = Reshape<allowzero = 1>(x, [0, 2]); y = Reshape<allowzero = 1>(t, [0, 2, 3])"),
    "axes that are no ones": case("float[0, 2] x", "t = Unsqueeze(x, [0]); y = Reshape<allowzero = 1>(t, [0, 2, 3])"),
    "an Unsqueeze has no target": case("float[n, 1, m] x", "t = Flatten(x); y = Unsqueeze(t, [-1])"),
    "a real 0 in a target": case("float[n, m] x", "t = Reshape<allowzero = 1>(x, [0, 2]); y = Unsqueeze(t, [-1])"),
    "empty axes that look merged": case("float[0, 2, 3] x", "t = Reshape<allowzero = 1>(x, [0, 2]); u = Transpose(t); y = Reshape<allowzero = 1>(u, [2, 3, 0])"),
    "a target with sizes of another tensor": case("float[n, k] x, float[n, m] z", f"{AXES}; s = Concat<axis = 0>(n, m, n); y = Reshape(x, s)"),
    "a target with a real 0": case("float[n, m, 2] x, float[n, m] z", f"{AXES}; s = Concat<axis = 0>(n, [0]); y = Reshape<allowzero = 1>(x, s)"),
    "a Slice without bounds as inputs": case("float[3] x", "y = Slice(x, [1], [2])", opset=9),
    "a backward Slice from past the end": case("float[n, m] z", f"{AXES}; a = Add(n, [1]); y = Slice(z, [-1], a, [0], [-1])"),
    "a Slice of a strided Slice": case("float[n] x", f"t = Slice(x, [0], [{MAX}], [0], [2]); y = Slice(t, [1], [{MAX}])", sizes=range(6)),
    "ends that count from either side": case("float[n] x", "t = Slice(x, [1], [-1]); y = Slice(t, [0], [2])", sizes=range(6)),
    "steps whose product leaves int64": case("float[3] x", f"t = Slice(x, [0], [3], [0], [2]); y = Slice(t, [0], [3], [0], [{MAX}])"),
    "a backward Slice of a Concat": case(ABC, f"{JOINED}; y = Slice(t, [0], [{MIN}], [0], [-1])"),
    "a Slice that ends within a part": case(ABC, f"{JOINED}; y = Slice(t, [1], [2])"),
    "a Slice that ends before it starts": case(ABC, f"{JOINED}; y = Slice(t, [1], [0])"),
    "a strided Slice of whole parts": case(ABC, f"{JOINED}; y = Slice(t, [0], [3], [0], [2])"),
    "a Slice that starts within a part": case(ABC, f"{JOINED}; y = Slice(t, [-1], [{MAX}])"),
    "Slices on different axes": case("float[2, 2] x", "y1 = Slice(x, [0], [1], [0]); y2 = Slice(x, [1], [2], [1])"),
    "Slices that cut a second axis": case("float[2, 2] x", "y1 = Slice(x, [0, 0], [1, 1]); y2 = Slice(x, [1], [2])"),
    "Slices that leave a rest": case("float[n] x", f"{LONGER}; y1 = Slice(u, [0], [1]); y2 = Slice(u, [1], [2])"),
    "Slices that overlap": case("float[3] x", "y1 = Slice(x, [0], [2]); y2 = Slice(x, [2], [1]); y3 = Slice(x, [1], [3])"),
    "Concats on different axes": case("float[2, 2] a, float[n, 2] b", "t = Concat<axis = 0>(b, b); y = Concat<axis = 1>(t, a)"),
    "a part that is joined twice": case("float[2] a", "t = Concat<axis = 0>(a, a); y = Concat<axis = 0>(t, t)"),
    "an exponent of one element": case("float[40] x, float[1] e", "t = Expand(e, [40]); y = Pow(x, t)", values={"e": [3]}),
}

# Valid or not, these keep their nodes.
LEFT_ALONE = {
    "a quantized projection": case("int8[n, 2] q", "x = DequantizeLinear(q, 0.5); t = Unsqueeze(x, [0]); u = MatMul(t, float[2, 2]?); v = Add(u, float[2]?); y = Reshape(v, [-1])"),
    "a position past the pieces": case("float[n] x", "s = SplitToSequence(x, [1, 2]); y = SequenceAt(s, 2)"),
    "two positions at once": case("float[n] x", "s = SplitToSequence(x, [1, 2]); y = SequenceAt(s, [0, 1])"),
}
# fmt: on


@pytest.mark.parametrize("name", SAME_ANSWERS)
def test_the_answers_stay(name):
    hold(SAME_ANSWERS[name], *expectations(SAME_ANSWERS[name]))


@pytest.mark.parametrize("name", LEFT_ALONE)
def test_the_nodes_stay(name):
    model = model_of(LEFT_ALONE[name], LEFT_ALONE[name].body)
    assert op_types(optimized(model).model) == op_types(model)
