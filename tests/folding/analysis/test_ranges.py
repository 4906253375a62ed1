"""Each range holds all that onnxruntime computes, and a fill is found only where every element is that one number."""

import random
import re
from contextlib import suppress

import numpy as np
import pytest
from onnx import TensorProto

from folding.analysis.numbering import SweepSettings
from folding.analysis.ranges import fill_of
from folding.analysis.sweep import Sweep
from folding.dtypes import NUMPY
from folding.graph.indexing import Indexer
from folding.storage.reading import adopt_model
from fuzzing.soundness import assert_sound
from harness import case
from harness.models import model_of
from oracle import RUNTIME_ERRORS, run, sketch, with_checked_sizes

CONSTANTS = (
    "float half = {0.5}, float zero = {0}, float minus = {-0.0}, float[3] near = {0.5, 0.5, 1}, int64[1] last = {-1}"
)


@pytest.mark.parametrize(
    ("body", "is_filled"),
    [
        ("y = ConstantOfShape(s)", True),
        ("a = Expand(half, s); b = Transpose(a); y = Gather(b, last)", True),
        ("a = Expand(zero, s); b = ConstantOfShape(s); c = Concat<axis=0>(a, b); y = Cast<to=7>(c)", True),
        ("a = Expand(minus, s); b = ConstantOfShape(s); y = Concat<axis=0>(a, b)", False),
        ("a = Expand(half, s); y = Cast<to=7>(a)", True),
        ("y = Expand(near, s)", False),
        ("a = Expand(half, s); y = Neg(a)", True),
        ("a = Expand(zero, s); y = Neg(a)", False),
        ("a = Relu(x); b = Neg(half); y = Less(a, b)", True),
        ("a = Relu(x); b = Neg(half); y = Greater(a, b)", False),  # x may be NaN
        ("a = Cast<to=9>(x); b = Cast<to=1>(a); y = IsNaN(b)", True),
    ],
)
def test_a_fill_is_what_onnxruntime_computes(body, is_filled):
    model = sketch("float[n,3] x", CONSTANTS, f"s = Shape(x); {body}")
    indexer = Indexer(adopt_model(model))
    [value] = indexer.index().graph.sink.inputs
    Sweep(indexer, SweepSettings()).run()
    fill, [real] = fill_of(value), run(model, {"x": np.ones((2, 3), "f")})
    assert (fill is not None) == is_filled
    assert fill is None or real.tobytes() == fill.tobytes() * real.size


INF, NAN = float("inf"), float("nan")
EDGES = {
    "float": [0.0, -0.0, 1, -1, 0.1, 1e-45, -1e-45, 3e38, -3e38, 20, -9, INF, -INF, NAN],
    "float16": [0.0, -0.0, 1, -1, 0.1, 6e-8, 65504, -65504, 9, INF, -INF, NAN],
    "double": [0.0, -0.0, 1, -1, 1e-320, 1e308, -1e308, 1e-60, INF, -INF, NAN],
    "int64": [0, 1, -1, 3, 2**31, 2**53 + 1, 2**63 - 1, -(2**63)],
    "int32": [0, 1, -1, 3, 2**24 + 1, 2**31 - 1, -(2**31)],
    "uint8": [0, 1, 3, 128, 255],
    "int8": [0, 1, -1, 127, -128],
}
STEPS = [
    *(f"{op}(A)" for op in ["Neg", "Abs", "Relu", "Sigmoid", "HardSigmoid", "Tanh", "Erf", "Sin", "Cos", "Softsign", "Exp", "Softplus", "Softmax"]),
    *(f"{op}(A, B)" for op in ["Add", "Sub", "Mul", "Div", "Min", "Max", "Add", "Sub", "Mul"]),
    *("Clip(A, K)", "Clip(A, K, K)", 'Clip(A, "", K)', "Concat<axis=0>(A, B)", "CumSum(A, 0)", "Trilu(A)"),
    *("Pad(A, [0,1,0,0], K)", "Pad(A, [1,0,0,0])", 'Pad<mode="edge">(A, [1,0,0,0])', "Slice(A, [1], [9])"),
    *(f"{op}(A, [1])" for op in ("ReduceSum", "ReduceMax", "ReduceMin")),
    *(f"Cast<to={to}>(A) Cast<to=TYPE>(_)" for to in (1, 2, 3, 6, 7, 9, 10, 11)),
    *(f"{op}(A, B) Not(_) Cast<to=TYPE>(_)" for op in ["Less", "LessOrEqual", "Greater", "GreaterOrEqual", "Equal"]),
    *(f"Less(A, K) {op}(_, c) Where(_, A, B)" for op in ("And", "Or", "Xor")),
    *(f"{op}(A) Cast<to=TYPE>(_)" for op in ("IsNaN", "IsInf")),
    *(f"Clip(k, TINY, TINY) Range({arguments}) Mul(_, K)" for arguments in ("_, TINY, TINY", "TINY, _, TINY")),
]  # fmt: skip


def chain(rng, dtype):
    """Two values with narrow ranges that hold the edges of the dtype, and a few steps on them."""

    def scalar(numbers):
        return f"{dtype}{{{rng.choice(numbers)}}}"

    edges, code = EDGES[dtype], TensorProto.DataType.Value(dtype.upper())
    lines = [f"v0 = Where(c, {scalar(edges)}, {scalar(edges)})", rng.choice(["v1 = Max(x, K)", "v1 = Where(d, K, K)"])]
    readable = ["v0", "v1"]
    for step in rng.choices(STEPS, k=2):
        step = re.sub(r"\b[AB]\b", lambda _, names=readable: rng.choice(names), step).replace("TYPE", str(code))
        for node in re.split(r"(?<=\)) ", step):
            lines.append(
                f"v{len(lines)} = {node.replace('(_', f'(v{len(lines) - 1}').replace(' _', f' v{len(lines) - 1}')}"
            )
        readable += [f"v{len(lines) - 1}"] * 2
    body = re.sub(r"\b(K|TINY)\b", lambda word: scalar(edges if word[0] == "K" else [1, 3, 0, 5]), "; ".join(lines))
    return f"{body}; y = Identity({readable[-1]})"


@pytest.mark.parametrize("dtype", EDGES)
def test_each_range_holds_what_onnxruntime_computes(dtype, count=250):
    rng, held = random.Random(0), 0
    numbers = np.array(EDGES[dtype], NUMPY[TensorProto.DataType.Value(dtype.upper())])
    grid = np.indices((2, len(numbers)))
    feeds = {"x": numbers[grid[1]], "c": grid[0] == 0, "d": grid[1] % 2 == 0, "k": numbers[3, ...]}
    feed_sets = [feeds, {name: array[:, :0] if array.ndim else array for name, array in feeds.items()}]
    for _ in range(count):
        body = chain(rng, dtype)
        member = case(f"{dtype}[2,n] x, bool[2,n] c, bool[2,n] d, {dtype} k", body, opset=20)
        if not (re.search(r"Div\(", body) and "int" in dtype):  # the process would die of the smallest integer over -1
            with suppress(*RUNTIME_ERRORS):
                held += assert_sound(with_checked_sizes(model_of(member, body)), feed_sets) > 0
    assert held > count / 25
