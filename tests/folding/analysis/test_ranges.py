"""A fill is found through data movement, and only where every element is that one number."""

import numpy as np
import pytest

from folding.analysis.numbering import SweepSettings
from folding.analysis.ranges import fill_of
from folding.analysis.sweep import Sweep
from folding.graph.indexing import Indexer
from folding.storage.reading import adopt_model
from oracle import run, sketch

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
        ("a = Expand(half, s); y = Cast<to=7>(a)", False),
        ("y = Expand(near, s)", False),
        ("a = Expand(half, s); y = Neg(a)", False),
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
