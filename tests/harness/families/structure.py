"""Joins, casts, broadcasts, sequences and Dropout."""

from itertools import permutations, product

from onnx import TensorProto

from harness import SIZES, case, family, shapes, typed


@family("concat_chain")
def nested_concats():
    joins = ("a, t", "t, a", "t, t", "t, a, b")
    for a, b, inner, outer, join in product(SIZES, SIZES, (0, 1, -2), (0, -1), joins):
        body = f"t = Concat<axis = {inner}>(b, b); y = Concat<axis = {outer}>({join})"
        yield case(f"float[{a}, 2] a, float[{b}, 2] b", body, sizes=(1, 2, 3))
    for a, b, c in product(SIZES, repeat=3):
        yield case(
            f"float[{a}] a, float[{b}] b, float[{c}] c", "t = Concat<axis = 0>(a, b); y = Concat<axis = 0>(t, c)"
        )
    for inner, outer in product((0, 1), repeat=2):
        body = f"t = Concat<axis = {inner}>(a, b); u = Concat<axis = {inner}>(b, a); y = Concat<axis = {outer}>(t, u)"
        yield case("float[n, m] a, float[n, m] b", body)


@family("concat_of_split")
def rejoined():
    orders = [*permutations("abc"), "ab", "abcc"]
    for sizes, split, join, order, opset in product(([1, 1, 1], [0, 1, 2]), (0, 1, -1), (0, 1, -2), orders, (11, 18)):
        body = f"a, b, c = Split<axis = {split}>(x, {sizes}); y = Concat<axis = {join}>({', '.join(order)})"
        if split % 2 == join % 2 or 0 not in sizes:
            yield case("float[n, 3] x", body, opset=opset)


@family("cast_chain")
def two_casts():
    dtypes = ["bool", "int8", "uint8", "int16", "int32", "uint32", "int64", "uint64", "float16", "float", "double"]
    integers = [0, 1, -1, 127, -128, 255, 2049, -32768, 2**24 + 1, 2**31 - 1, -(2**31), 2**53 + 1, 2**60 + 2**36 + 1]
    for first, second, third in product(dtypes, repeat=3):
        if not first.startswith(("float", "double")):
            values = integers
        elif "int" in second + third:
            values = [0.0, 0.5, 1.0, 1.75, 100.25, 1e-7]  # out of range, the result is not defined
        else:
            values = [0.0, -0.0, 1 + 2**-11 + 2**-30, 1e-7, 1e-42, 1e-60, 65504.0, float("inf"), float("nan"), -0.1]
        a, b = (TensorProto.DataType.Value(name.upper()) for name in (second, third))
        yield case(f"{first}[13] x", f"t = Cast<to = {a}>(x); y = Cast<to = {b}>(t)", values={"x": values})


@family("needless_expand")
def expands_before_broadcasts():
    data = shapes([0, 1], (1, 2, "n")) + shapes([2], (1, "n"))
    for x, other, target, op in product(data, data, ([1], [2], [0], [2, 1], [1, 2]), ("Sub(t, z)", "Max(z, t, z)")):
        yield case(f"{typed(x)} x, {typed(other)} z", f"t = Expand(x, {target}); y = {op}")
    for x, other, op in product(data, data, ("Add(t, z)", "Pow(t, z)", "Less(z, t)", "Where(bool[2]{0, 1}, t, z)")):
        yield case(f"{typed(x)} x, {typed(other)} z", f"s = Shape(z); t = Expand(x, s); y = {op}")
    for opset, op in product((7, 8, 18), ("Pow(z, t)", "Sum(z, t)", "PRelu(t, z)", "PRelu(z, t)", "Mean(t, z, t)")):
        yield case("float[1] x, float[40] z", f"t = Expand(x, [40]); y = {op}", opset=opset, values={"x": [2, 3]})


@family("sequence_to_split")
def pieces_of_a_sequence():
    splits = ("", ", 1", ", 2", ", [1, 2]", ", [1, 0, 2]")
    picks = [(0,), (-1,), (1,), (3,), (0, 1), (2, 0), (1, 1), (-1, 2)]
    for size, split, keepdims, axis, own in product((1, 3, "n"), splits, (0, 1), (0, -1), picks):
        reads = "; ".join(f"y{i} = SequenceAt(s, {pick})" for i, pick in enumerate(own))
        body = f"s = SplitToSequence<axis = {axis}, keepdims = {keepdims}>(x{split}); {reads}"
        for opset in (11, 18):
            yield case(f"float[{size}, 3] x", body, opset=opset)
    for other in ("y2 = SequenceLength(s)", "y2 = SequenceAt(s, i)", "y2 = Identity(s)"):
        yield case("float[3] x, int64 i", f"s = SplitToSequence(x); y = SequenceAt(s, 0); {other}", values={"i": [1]})


@family("sequence_to_concat")
def joined_sequences():
    for a, b, axis, new, items in product(SIZES, SIZES, (0, -1), (0, 1), ("a", "a, b", "b, a, b")):
        body = f"s = SequenceConstruct({items}); y = ConcatFromSequence<axis = {axis}, new_axis = {new}>(s)"
        if a == b or (axis, new) == (0, 0):
            yield case(f"float[{a}, 2] a, float[{b}, 2] b", body)


@family("inference_dropout")
def dropouts():
    arguments = ("", ", 0.5", ", 0.5, bool{0}", ", 0.5, bool{1}", ", 0.5, training")
    for opset, outputs, given in product((7, 10, 12, 13, 22), ("t", "t, mask", "t, y2"), arguments):
        body = f"{outputs} = Dropout{'<seed = 1>' if opset >= 12 else ''}(x{given}); y = Neg(t)"
        yield case("float[n, 4] x, bool training", body, opset=opset, values={"training": [0, 1]})
