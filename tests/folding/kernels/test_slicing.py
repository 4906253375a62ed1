import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from folding.dtypes import NAMES, NUMPY
from folding.kernels.slicing import slice_
from onnxfold import Reason
from oracle import assert_same, folded, one_node, run

MAX, MIN = 2**63 - 1, -(2**63)
RAMP = np.arange(5, dtype=np.float32)
RUNTIME_DTYPES = ["f2", "f4", "f8", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "?", "O"]


def numbered(shape, dtype):
    values = np.arange(int(np.prod(shape))).reshape(shape)
    return (
        values.astype(str).astype(object)
        if dtype == "O"
        else (values % 2 if dtype == "?" else values % 100).astype(dtype)
    )


def slice_model(data, *lists, opset=13):
    return one_node("Slice", [data, *(None if each is None else np.array(each, np.int64) for each in lists)], opset)


def expected_refusal(shape, starts, ends, axes, steps, opset):
    if not shape:
        return Reason.RANK_MISMATCH
    axes = range(len(starts)) if axes is None else axes
    steps = [1] * len(starts) if steps is None else steps
    if len({len(starts), len(ends), len(axes), len(steps)}) > 1:
        return Reason.SHAPE_MISMATCH
    if any(not -len(shape) <= a < len(shape) for a in axes) or len({a % len(shape) for a in axes}) < len(axes):
        return Reason.BAD_AXIS
    for start, end, axis, step in zip(starts, ends, axes, steps):
        size = shape[axis]
        if step == 0:
            return Reason.BAD_ARGUMENT
        if step < 0 and end in (MAX, 2**31 - 1):
            return Reason.RUNTIMES_DISAGREE
        if step < 0 and opset < 13 and size and max(start, end) < -size:
            return Reason.UNDEFINED_RESULT
    return None


@settings(max_examples=350)
@given(st.data())
def test_slice_matches_the_runtime_or_is_refused_for_its_reason(data):
    opset, dtype = data.draw(st.sampled_from([1, 9, 10, 11, 13, 21])), data.draw(st.sampled_from(RUNTIME_DTYPES))
    shape = data.draw(st.lists(st.integers(0, 4), max_size=4))
    index = data.draw(st.sampled_from([np.int64, np.int32])) if opset >= 10 else np.int64
    limits = np.iinfo(index)
    count = data.draw(st.integers(1, max(len(shape), 1)))
    bound = st.integers(-6, 6) | st.sampled_from([limits.min, limits.max, limits.max - 1, 2**31 - 1])

    def several(elements):
        length = count + (data.draw(st.integers(0, 24)) == 24)
        return data.draw(st.lists(elements, min_size=length, max_size=length))

    starts, ends = several(bound), several(bound)
    valid_axes = [
        axis - len(shape) * data.draw(st.booleans()) for axis in data.draw(st.permutations(range(len(shape))))
    ]
    axes = data.draw(st.sampled_from([valid_axes[:count] or None] * 4 + [None, several(st.integers(-5, 4))]))
    steps = (
        several(st.sampled_from([1, -1, 2, -2, 3, -7, 2**30, 0])) if opset >= 10 and data.draw(st.booleans()) else None
    )
    array = numbered(shape, dtype)
    if opset >= 10:
        lists = [None if each is None else np.array(each, index) for each in (starts, ends, axes, steps)]
        model = one_node("Slice", [array, *lists], opset)
    else:
        model = one_node("Slice", [array], opset, starts=starts, ends=ends, **({} if axes is None else {"axes": axes}))
    if reason := expected_refusal(shape, starts, ends, axes, steps, opset):
        assert folded(model) == reason
    else:
        assert_same(folded(model), run(model))


@pytest.mark.parametrize(
    ("start", "end", "step", "opset", "want"),
    [
        (-10, -10, -1, 13, [0]),
        (-10, MIN, -1, 13, [0]),
        (-10, MIN, -1, 11, Reason.UNDEFINED_RESULT),
        (-1, MAX, -1, 13, Reason.RUNTIMES_DISAGREE),
        (-1, 2**31 - 1, -1, 10, Reason.RUNTIMES_DISAGREE),
        (-1, MAX - 1, -1, 13, []),
        (-1, MIN, -1, 10, [4, 3, 2, 1, 0]),
        (1, MAX, MAX, 13, [1]),
        (3, MIN, MIN, 13, [3]),
    ],
)
def test_the_ends_of_the_range(start, end, step, opset, want):
    answer = folded(slice_model(RAMP, [start], [end], None, [step], opset=opset))
    assert (answer if isinstance(want, Reason) else answer[0].tolist()) == want


@pytest.mark.parametrize(
    ("inputs", "reason"),
    [
        ([RAMP, np.int64(0), np.int64(2)], Reason.RANK_MISMATCH),
        ([RAMP, np.int32([0]), np.int64([2])], Reason.DTYPE_MISMATCH),
        ([RAMP, np.float32([0]), np.float32([2])], Reason.DTYPE_MISMATCH),
        ([RAMP, np.int64([0])], Reason.BAD_ARITY),
        ([RAMP, None, np.int64([2])], Reason.BAD_ARITY),
    ],
)
def test_malformed_nodes_stay(inputs, reason):
    assert folded(one_node("Slice", inputs)) == reason


@pytest.mark.parametrize("code", [code for code in NUMPY if NAMES[code] != "string"], ids=NAMES.get)
def test_every_dtype_folds_where_the_schema_allows_it(code):
    data = np.array([1, 0, 1, 1]).astype(NUMPY[code])
    answer = folded(slice_model(data, [1], [3]))
    if NAMES[code].startswith(("float4", "float6", "float8", "int2", "int4", "uint2", "uint4")):
        assert answer == Reason.DTYPE_MISMATCH
    else:
        assert (answer[0].dtype, answer[0].tobytes()) == (data.dtype, data[1:3].tobytes())


def test_a_slice_is_a_view():
    assert np.shares_memory(slice_(RAMP, np.int64([4]), np.int64([0]), None, np.int64([-2]), version=13), RAMP)
