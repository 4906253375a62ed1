import sys

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from folding.kernels.scatter import scatter_elements
from onnxfold import Reason
from oracle import assert_same, folded, one_node, run

f32, i64 = np.float32, np.int64
FIRST_OPSET = {"none": 0, "add": 16, "mul": 16, "min": 18, "max": 18, "mean": 29, "median": 99}


def values(rng, shape, dtype):
    numbers = rng.integers(0, 2 if dtype == "?" else 4, shape)
    return np.asarray(numbers).astype(str).astype(object) if dtype == "O" else np.asarray(numbers).astype(dtype)


def expected_refusal(op_type, opset, dtype, reduction, fault, targets):
    if FIRST_OPSET[reduction] > opset:
        return Reason.BAD_ATTRIBUTE
    if fault:
        return fault
    if reduction == "none":
        return Reason.DUPLICATE_INDICES if len(set(targets)) < len(targets) else None
    if dtype in "?O":
        return Reason.UNDEFINED_RESULT
    return (
        Reason.RUNTIMES_DISAGREE if dtype == "f2" and (reduction in ("add", "mul") or op_type == "ScatterND") else None
    )


@settings(max_examples=350)
@given(st.data())
def test_scatters_match_the_runtime_or_are_refused_for_their_reason(data):
    op_type, opset = data.draw(
        st.sampled_from(
            [("Scatter", 9), ("Scatter", 10)]
            + [(op, v) for op in ("ScatterElements", "ScatterND") for v in (11, 13, 16, 18, 18, 21)]
        )
    )
    dtype = data.draw(st.sampled_from(["f4", "f8", "i8", "i4", "u1", "i1", "f2", "?", "O"]))
    reduction = data.draw(st.sampled_from(list(FIRST_OPSET) if opset >= 16 else ["none"] * 9 + ["add"]))
    shape = data.draw(st.lists(st.integers(1, 4), min_size=1, max_size=3))
    rng = np.random.default_rng(data.draw(st.integers(0, 999)))
    attributes = {} if reduction == "none" else {"reduction": reduction}
    if op_type == "ScatterND":
        depth, outer = data.draw(st.integers(1, len(shape))), data.draw(st.lists(st.integers(0, 3), max_size=2))
        indices = rng.integers(-np.array(shape[:depth]), shape[:depth], (*outer, depth))
        update_shape = [*outer, *shape[depth:]]
        targets = [tuple(row) for row in indices.reshape(-1, depth) % shape[:depth]]
    else:
        axis = attributes["axis"] = data.draw(st.integers(-len(shape), len(shape) - 1))
        update_shape = [
            data.draw(st.integers(0, size + 1 if i == axis % len(shape) else size)) for i, size in enumerate(shape)
        ]
        indices = rng.integers(-shape[axis], shape[axis], update_shape).astype(data.draw(st.sampled_from(["i4", "i8"])))
        targets = [(*np.delete(place, axis), indices[place] % shape[axis]) for place in np.ndindex(*update_shape)]
    fault = data.draw(
        st.sampled_from([None] * 8 + [Reason.OUT_OF_BOUNDS if indices.size else None, Reason.SHAPE_MISMATCH])
    )
    if fault == Reason.OUT_OF_BOUNDS:
        indices.flat[0] = data.draw(st.sampled_from([4, -5, 2**30]))
    elif fault:
        update_shape = [*update_shape, 2]
    model = one_node(
        op_type, [values(rng, shape, dtype), indices, values(rng, update_shape, dtype)], opset, **attributes
    )
    if reason := expected_refusal(op_type, opset, dtype, reduction, fault, targets):
        assert folded(model) == reason
    else:
        assert_same(folded(model), run(model))


@pytest.mark.parametrize(
    ("op_type", "opset", "inputs", "attributes", "want"),
    [
        ("ScatterElements", 18, [f32([0, 0, 0]), i64([2, -1]), f32([1, 2])], {}, Reason.DUPLICATE_INDICES),
        ("ScatterElements", 18, [f32([[1], [2]]), i64([[0, 1]]), f32([[3, 4]])], {}, Reason.SHAPE_MISMATCH),
        ("ScatterElements", 18, [f32(1), i64(0), f32(2)], {}, Reason.RANK_MISMATCH),
        ("ScatterElements", 18, [f32([1]), i64([0]), f32([2])], {"axis": 1}, Reason.BAD_AXIS),
        ("ScatterElements", 18, [f32([1]), i64([0]), i64([2])], {}, Reason.DTYPE_MISMATCH),
        ("ScatterElements", 18, [f32([0]), i64([0, 0, 0]), f32([1e8, 1, -1e8])], {"reduction": "add"}, [0]),
        ("ScatterElements", 18, [f32([1]), i64([0]), f32([np.nan])], {"reduction": "mul"}, [np.nan]),
        (
            "ScatterElements",
            18,
            [f32([np.nan, 1]), i64([0, 1]), f32([1, np.nan])],
            {"reduction": "max"},
            Reason.UNDEFINED_RESULT,
        ),
        ("ScatterElements", 18, [f32([[]]), i64([[]]), f32([[]])], {}, [[]]),
        # The spec's example of a mean, and its rule that integers round down.
        (
            "ScatterElements",
            29,
            [f32([1, 2, 3, 4]), i64([0, 1, 0, 1, 2, 1]), f32([1, 2, 3, 4, 5, 6])],
            {"reduction": "mean"},
            [5 / 3, 3.5, 4, 4],
        ),
        (
            "ScatterND",
            29,
            [i64([[-1, 1], [5, 5]]), np.int32([[0]]), i64([[-2, 2]])],
            {"reduction": "mean"},
            [[-2, 1], [5, 5]],
        ),
        ("ScatterND", 18, [f32([1, 2]), np.int32([[0]]), f32([3])], {}, Reason.DTYPE_MISMATCH),
        ("ScatterND", 18, [f32([1, 2]), np.zeros((1, 0), i64), f32([[3, 4]])], {}, [3, 4]),
        ("ScatterND", 18, [f32([1, 2]), i64([[0, 0]]), f32([3])], {}, Reason.RANK_MISMATCH),
        ("ScatterND", 13, [np.ones(2, ml_dtypes.bfloat16), i64([[1]]), np.zeros(1, ml_dtypes.bfloat16)], {}, [1, 0]),
        ("Scatter", 11, [f32([1]), i64([0]), f32([2])], {}, Reason.UNSUPPORTED_OPSET),
    ],
)
def test_edge_cases(op_type, opset, inputs, attributes, want):
    answer = folded(one_node(op_type, inputs, opset, **attributes))
    if isinstance(want, Reason):
        assert answer == want
    else:
        assert_same(answer, [np.array(want, inputs[0].dtype)])


def test_exact_refuses_only_float_sums_whose_order_matters():
    def add(dtype, indices):
        return folded(
            one_node("ScatterElements", [dtype([1, 2]), i64(indices), dtype([3, 4])], reduction="add"), exact=True
        )

    assert add(f32, [0, 0]) == Reason.INEXACT
    assert add(f32, [1, 0])[0].tolist() == [5, 5]
    assert add(i64, [0, 0])[0].tolist() == [8, 2]


def test_ten_million_updates_take_no_python_loop():
    count, lines = 10_000_000, []

    def trace(frame, event, argument):
        lines.append(event)
        return trace

    indices, before = np.arange(count, dtype=np.int32) % 1000, sys.gettrace()
    sys.settrace(trace)
    try:
        result = scatter_elements(
            np.zeros(1000, np.int32), indices, np.ones(count, np.int32), axis=0, reduction="add", version=18
        )
    finally:
        sys.settrace(before)
    assert (result == count // 1000).all()
    assert len(lines) < 1000
