"""The `onnxfold.*` operators, against their worked examples and an element-by-element reading of each convention."""

import itertools
import tracemalloc

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import helper, numpy_helper

from onnxfold import Reason, Status
from oracle import assert_same, folded, one_node, op_types, optimized, parse, run

FIVE = np.arange(10, 15, dtype="f4")
SEVEN = np.arange(10, 17, dtype="f4")
GRID = np.arange(1, 9, dtype="f4").reshape(4, 2)
PARTIAL = {"start": [1], "stop": [7], "step": [2], "mesh": [3], "x_sbp": ["S(0)"], "y_sbp": ["P"]}
MIXED = {
    "start": [1, 0],
    "stop": [3, 2],
    "step": [1, 1],
    "mesh": [2, 2],
    "x_sbp": ["S(0)", "S(1)"],
    "y_sbp": ["P", "S(1)"],
}


def node(op, inputs, opset=18, **attributes):
    system, op_type = op.split(".")
    model = one_node(op_type, inputs, opset=1, domain=f"onnxfold.{system}", **attributes)
    model.opset_import[0].version = opset
    return model


def fold(op, inputs, rank=None, **attributes):
    answer = folded(node(op, inputs, **attributes), rank=rank)
    return answer[0] if isinstance(answer, list) else answer


def lower(op, inputs, fed=(0,), dynamic=False, rank=None, **attributes):
    """What onnxruntime gives once the inputs in these positions are fed at run time, or why the node stayed."""
    model, feeds = node(op, inputs, **attributes), {}
    for tensor in [tensor for tensor in model.graph.initializer if int(tensor.name[2:]) in fed]:
        feeds[tensor.name] = numpy_helper.to_array(tensor)
        shape = [None] * len(tensor.dims) if dynamic else list(tensor.dims)
        model.graph.input.append(helper.make_tensor_value_info(tensor.name, tensor.data_type, shape))
        model.graph.initializer.remove(tensor)
    result = optimized(model, rank=rank)
    assert optimized(result.model, rank=rank).status == Status.NOT_CHANGED
    if any(each.domain for each in result.model.graph.node):
        return next(remark.reason for remark in result.report.remarks if remark.reason)
    assert [entry.domain for entry in result.model.opset_import] == [""]
    onnx.checker.check_model(result.model, full_check=True)
    return run(result.model, feeds)[0]


def assert_gives(got, want, dtype=None):
    if isinstance(want, Reason) or isinstance(got, Reason):
        assert str(got) == str(want)
    else:
        assert_same(got, np.asarray(want, dtype))


def whole(size, **attributes):
    return {"start": [0], "stop": [size], "step": [1], **attributes}


def split(mesh, size):
    return whole(size, mesh=mesh, x_sbp=["S(0)"] * len(mesh), y_sbp=["S(0)"] * len(mesh))


EXAMPLES = [
    ("oneflow.Slice", [FIVE], {"start": [1], "stop": [5], "step": [2]}, [11, 13]),
    ("ge.Slice", [FIVE, [1], [-1]], {}, [11, 12, 13, 14]),
    ("caffe2.Slice", [FIVE], {"starts": [1], "ends": [-2]}, [11, 12, 13]),
    ("caffe2.Slice", [FIVE, [1], [-2]], {}, [11, 12, 13]),
    ("paddle.Slice", [FIVE], {"axes": [-1], "starts": [1], "ends": [3]}, [11, 12]),
    ("paddle.Slice", [FIVE], {"axes": [0, -1], "starts": [0, 3], "ends": [1, 5]}, [13, 14]),
    ("caffe2.SliceGradient", [[0, 0, 0, 0], [7, 8]], {"starts": [1], "ends": [3]}, [0, 7, 8, 0]),
    ("caffe2.SliceGradient", [[0, 0, 0, 0], [1], [3], [7, 8]], {}, [0, 7, 8, 0]),
    *(
        ("oneflow.Slice", [SEVEN], split([3], 7) | {"rank": r}, want)
        for r, want in enumerate([[10, 11, 12], [13, 14], [15, 16]])
    ),
    *(("oneflow.Slice", [np.arange(8)], split([2, 2], 8) | {"rank": r}, [2 * r, 2 * r + 1]) for r in range(4)),
    *(
        ("oneflow.Slice", [SEVEN], PARTIAL | {"rank": r}, want)
        for r, want in enumerate([[11, 0, 0], [0, 13, 0], [0, 0, 15]])
    ),
    *(
        ("oneflow.Slice", [GRID], MIXED | {"rank": r}, want)
        for r, want in enumerate([[[3], [0]], [[4], [0]], [[0], [5]], [[0], [6]]])
    ),
    ("oneflow.Slice", [FIVE], whole(2, mesh=[2], x_sbp=["B"], y_sbp=["B"], rank=1), [10, 11]),
    ("oneflow.DimScatter", [[1, 2, 3], [2, 0], [7, 8, 9]], {"dim": 0}, [8, 2, 7]),
    ("oneflow.DimScatter", [[1, 2, 3], [0, 0], [4, 5]], {"dim": 0, "reduction": "add"}, [10, 2, 3]),
    ("oneflow.DimScatter", [[1, 2, 3], [0, 0], [4, 5]], {"dim": 0, "reduction": "mul"}, [20, 2, 3]),
    ("oneflow.DimScatter", [[9, 9, 9], [0, 0], [4, 5]], {"dim": 0, "reduction": "add", "like": 1}, [9, 0, 0]),
    ("oneflow.DimScatter", [[9, 9, 9], [1], [4]], {"dim": 0, "like": 1}, [0, 4, 0]),
    ("oneflow.DimScatter", [[1, 2, 3], [0, 2], 5], {"dim": 0}, [5, 2, 5]),
    ("oneflow.DimScatter", [[1, 2, 3], [0, 0], 5], {"dim": 0, "reduction": "add"}, [11, 2, 3]),
    ("oneflow.DimScatter", [[1, 2, 3], [0, 0], 5], {"dim": 0, "reduction": "mul"}, [25, 2, 3]),
    ("oneflow.DimScatter", [1, 0, 4], {"dim": 0, "reduction": "add"}, 5),
    ("oneflow.DimScatter", [1, [0], [4, 6]], {"dim": 0}, 4),
]

REFUSALS = [
    ("ge.Slice", [FIVE, [1]], {}, Reason.BAD_ARITY),
    ("ge.Slice", [FIVE, [1.0], [1]], {}, Reason.DTYPE_MISMATCH),
    ("ge.Slice", [FIVE, [0, 0], [1, 1]], {}, Reason.RANK_MISMATCH),
    ("ge.Slice", [1.0, np.zeros(0, int), np.zeros(0, int)], {}, Reason.RANK_MISMATCH),
    ("ge.Slice", [FIVE, [5], [-1]], {}, Reason.BAD_ARGUMENT),
    ("ge.Slice", [FIVE, [-1], [1]], {}, Reason.OUT_OF_BOUNDS),
    ("caffe2.Slice", [FIVE], {"starts": [3], "ends": [2]}, Reason.BAD_ARGUMENT),
    ("caffe2.Slice", [FIVE], {"starts": [-7], "ends": [2]}, Reason.OUT_OF_BOUNDS),
    ("caffe2.Slice", [GRID], {"starts": [1, 1], "ends": [2, 2]}, Reason.BAD_ARGUMENT),
    ("caffe2.Slice", [FIVE, [1], [2]], {"starts": [1], "ends": [2]}, Reason.BAD_ARITY),
    ("caffe2.Slice", [FIVE], {}, Reason.BAD_ARITY),
    ("caffe2.SliceGradient", [FIVE, FIVE], {"starts": [1], "ends": [3]}, Reason.SHAPE_MISMATCH),
    ("caffe2.SliceGradient", [FIVE, [1, 2]], {"starts": [1], "ends": [3]}, Reason.DTYPE_MISMATCH),
    ("caffe2.SliceGradient", [FIVE, [1], FIVE], {}, Reason.BAD_ARITY),
    ("paddle.Slice", [FIVE], {"axes": [0], "starts": [2], "ends": [2]}, Reason.BAD_ARGUMENT),
    ("oneflow.Slice", [FIVE], {"start": [-1], "stop": [5], "step": [1]}, Reason.OUT_OF_BOUNDS),
    ("oneflow.Slice", [FIVE], {"start": [3], "stop": [2], "step": [1]}, Reason.OUT_OF_BOUNDS),
    ("oneflow.Slice", [FIVE], {"start": [0], "stop": [2], "step": [0]}, Reason.BAD_ARGUMENT),
    ("oneflow.Slice", [SEVEN], PARTIAL, Reason.NEEDS_RANK),
    ("oneflow.Slice", [SEVEN], PARTIAL | {"rank": 3}, Reason.BAD_ARGUMENT),
    ("oneflow.Slice", [SEVEN], PARTIAL | {"rank": 0, "x_sbp": ["P"]}, Reason.PARTIAL_SUM),
    ("oneflow.Slice", [SEVEN], PARTIAL | {"rank": 0, "y_sbp": ["B"]}, Reason.BAD_ATTRIBUTE),
    ("oneflow.Slice", [SEVEN], PARTIAL | {"rank": 0, "y_sbp": ["S(0)"]}, Reason.BAD_ARGUMENT),
    ("oneflow.Slice", [SEVEN], PARTIAL | {"rank": 0, "x_sbp": ["S(1)"]}, Reason.BAD_AXIS),
    ("oneflow.Slice", [GRID], MIXED | {"rank": 0, "y_sbp": ["P", "S(0)"]}, Reason.BAD_ATTRIBUTE),
    ("oneflow.Slice", [np.arange(6)], split([2, 2], 6) | {"rank": 0}, Reason.SHAPE_MISMATCH),
    ("oneflow.Slice", [np.arange(8)], split([2, 2], 8) | {"rank": 0, "y_sbp": ["P", "S(0)"]}, Reason.BAD_ATTRIBUTE),
    ("oneflow.Slice", [np.arange(2)], split([3], 2) | {"rank": 2}, Reason.SHAPE_MISMATCH),
    ("oneflow.DimScatter", [[1, 2], [0, 0], [4, 5]], {"dim": 0}, Reason.DUPLICATE_INDICES),
    ("oneflow.DimScatter", [[1, 2], [2], [4]], {"dim": 0}, Reason.OUT_OF_BOUNDS),
    ("oneflow.DimScatter", [[1, 2], [0], [4]], {"dim": -1}, Reason.BAD_AXIS),
    ("oneflow.DimScatter", [[1, 2], [0], [4]], {"dim": 0, "reduction": "max"}, Reason.BAD_ATTRIBUTE),
    ("oneflow.DimScatter", [[[1, 2]], [[0], [0]], [[4], [5]]], {"dim": 1}, Reason.SHAPE_MISMATCH),
]

# What the systems' own kernels get wrong.
DEFECTS = {
    **{
        f"oneflow multiplies {dtype} by adding": (
            "oneflow.DimScatter",
            [np.array([2], dtype), [0], np.array([3], dtype)],
            {"dim": 0, "reduction": "mul"},
            [6],
        )
        for dtype in ("int8", "uint8", "int64")
    },
    "oneflow takes a negative index": ("oneflow.DimScatter", [[1, 2], [-1], [4]], {"dim": 0}, Reason.OUT_OF_BOUNDS),
    "oneflow takes any index into an empty axis": (
        "oneflow.DimScatter",
        [np.zeros(0, int), [0], [4]],
        {"dim": 0},
        Reason.OUT_OF_BOUNDS,
    ),
    "oneflow reads past a short src": ("oneflow.DimScatter", [[1, 2], [0, 1], [4]], {"dim": 0}, Reason.SHAPE_MISMATCH),
    "oneflow reads an axis of a 0-D result": ("oneflow.DimScatter", [1, 0, 4], {"dim": 0}, 4),
    "oneflow rounds a scalar to float32": ("oneflow.DimScatter", [[1], [0], 16777217], {"dim": 0}, [16777217]),
    "oneflow multiplies partial sums": (
        "oneflow.DimScatter",
        [[2], [0], [3]],
        {"dim": 0, "reduction": "mul", "x_sbp": ["P"]},
        Reason.BAD_ATTRIBUTE,
    ),
    "oneflow gives an empty strided slice length 1": (
        "oneflow.Slice",
        [FIVE],
        {"start": [2], "stop": [2], "step": [2]},
        [],
    ),
    "oneflow clamps the start": (
        "oneflow.Slice",
        [FIVE],
        {"start": [5], "stop": [6], "step": [1]},
        Reason.OUT_OF_BOUNDS,
    ),
    "ge spills into the next row": ("ge.Slice", [[[1, 2, 3], [4, 5, 6]], [0, 2], [1, 2]], {}, Reason.OUT_OF_BOUNDS),
    "ge misreads mixed index types": ("ge.Slice", [GRID, np.array([1, 0], "i4"), np.array([1, 2], "i8")], {}, [[3, 4]]),
    "ge does not measure size": ("ge.Slice", [GRID, [0, 0], [1]], {}, Reason.SHAPE_MISMATCH),
    "ge passes a result with one empty axis": ("ge.Slice", [GRID, [0, 0], [1, 0]], {}, Reason.BAD_ARGUMENT),
    "ge fails on bool": ("ge.Slice", [[True, False], [1], [1]], {}, [False]),
    "ge fails hard on a huge begin": ("ge.Slice", [FIVE, [-(2**40)], [-1]], {}, Reason.OUT_OF_BOUNDS),
    "caffe2 does not clamp a 64-bit end": (
        "caffe2.Slice",
        [[1, 2, 3, 4]],
        {"starts": [1], "ends": [2**32 + 2]},
        [2, 3, 4],
    ),
    "caffe2 does not measure ends": ("caffe2.Slice", [GRID], {"starts": [1], "ends": [2, 2]}, Reason.SHAPE_MISMATCH),
    "caffe2 empties trailing axes": ("caffe2.Slice", [GRID], {"starts": [1], "ends": [2]}, [[3, 4]]),
    "caffe2 leaves an empty gradient unfilled": (
        "caffe2.SliceGradient",
        [FIVE, FIVE[:0]],
        {"starts": [2], "ends": [2]},
        [0] * 5,
    ),
    "caffe2 exports a negative start as it is": ("caffe2.Slice", [[1, 2, 3, 4]], {"starts": [-2], "ends": [-1]}, [4]),
    "paddle takes any axis": ("paddle.Slice", [FIVE], {"axes": [1], "starts": [0], "ends": [1]}, Reason.BAD_AXIS),
    "paddle takes any bound": ("paddle.Slice", [FIVE], {"axes": [0], "starts": [3], "ends": [6]}, Reason.OUT_OF_BOUNDS),
    "paddle takes a negative bound": (
        "paddle.Slice",
        [FIVE],
        {"axes": [0], "starts": [-2], "ends": [3]},
        Reason.OUT_OF_BOUNDS,
    ),
}


@pytest.mark.parametrize("way", [fold, lower])
@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "want"),
    [*EXAMPLES, *REFUSALS, *(pytest.param(*case, id=name) for name, case in DEFECTS.items())],
)
def test_cases(way, op, inputs, attributes, want):
    assert_gives(way(op, inputs, **attributes), want, np.asarray(inputs[0]).dtype)


def test_a_clamped_end_flows_on_as_a_shape():
    graph = "g (float[4, n] x) => (int64[1] y) { s = onnxfold.caffe2.Slice<starts = [0], ends = [99]>(x) y = Shape<end = 1>(s) }"
    assert folded(parse(graph, imports='"onnxfold.caffe2": 1'), skip_passes=["lower"])[0].tolist() == [4]


def pick(x, positions):
    result = np.zeros([len(own) for own in positions], x.dtype)
    for place in np.ndindex(result.shape):
        result[place] = x[tuple(own[i] for own, i in zip(positions, place))]
    return result


def read_ge(x, begin, size):
    ends = [n if length < 0 else start + length for start, length, n in zip(begin, size, x.shape)]
    return (
        pick(x, list(map(range, begin, ends)))
        if all(0 <= a < b <= n for a, b, n in zip(begin, ends, x.shape))
        else None
    )


def caffe2_positions(shape, starts, ends):
    positions = list(map(range, shape))
    for axis, (start, end, n) in enumerate(zip(starts, ends, shape)):
        start, end = (min(n + 1 + v if v < 0 else v, n) for v in (start, end))
        if not 0 <= start <= end:
            return None
        positions[axis] = range(start, end)
    return positions if sum(len(own) < n for own, n in zip(positions, shape)) <= 1 else None


@st.composite
def slices(draw):
    """An op, its inputs and attributes, and what the source system gives: None where it fails."""
    shape = draw(st.lists(st.integers(1, 5), min_size=1, max_size=3))
    x = np.arange(1, np.prod(shape) + 1, dtype=draw(st.sampled_from(["f4", "i8", "u1"]))).reshape(shape)
    first = [draw(st.sampled_from([0, 0, 0, 1, 1, 2, -1, -3])) for _ in shape]
    second = [draw(st.sampled_from([n, n, n, 1, 2, -1, -2, 6, 0])) for n in shape]
    match draw(st.sampled_from(["ge", "caffe2", "paddle", "oneflow"])):
        case "ge":
            return "ge.Slice", [x, first, np.array(second, "i4")], {}, read_ge(x, first, second)
        case "caffe2":
            count = draw(st.integers(1, len(shape)))
            positions = caffe2_positions(shape, first[:count], second[:count])
            return (
                "caffe2.Slice",
                [x],
                {"starts": first[:count], "ends": second[:count]},
                positions and pick(x, positions),
            )
        case "paddle":
            axis = draw(st.integers(-len(shape), len(shape) - 1))
            positions, start, end = list(map(range, shape)), first[axis], second[axis]
            positions[axis] = range(start, end)
            want = pick(x, positions) if 0 <= start < end <= shape[axis] else None
            return "paddle.Slice", [x], {"axes": [axis], "starts": [start], "ends": [end]}, want
    steps = [draw(st.integers(1, 3)) for _ in shape]
    valid = all(0 <= a <= b <= n for a, b, n in zip(first, second, shape))
    want = pick(x, list(map(range, first, second, steps))) if valid else None
    return "oneflow.Slice", [x], {"start": first, "stop": second, "step": steps}, want


@settings(max_examples=120)
@given(slices(), st.sampled_from([10, 11, 13, 21]))
def test_slices_fold_and_lower_as_their_conventions_read(case, opset):
    op, inputs, attributes, want = case
    answers = [fold(op, inputs, **attributes), lower(op, inputs, opset=opset, **attributes)]
    if want is None:
        assert all(isinstance(answer, Reason) for answer in answers)
    else:
        assert_same([*answers, lower(op, inputs, dynamic=True, opset=opset, **attributes)], [want] * 3)


@settings(max_examples=60)
@given(st.data())
def test_the_gradient_is_the_adjoint_of_the_slice(data):
    shape = data.draw(st.lists(st.integers(1, 5), min_size=1, max_size=3))
    axis, rng = data.draw(st.integers(0, len(shape) - 1)), np.random.default_rng(data.draw(st.integers(0, 99)))
    size = shape[axis]
    start, end = sorted(data.draw(st.integers(0, size)) for _ in range(2))
    start, end = (data.draw(st.sampled_from([v, v - size - 1, v + 3 * (v == size)])) for v in (start, end))
    bounds = {"starts": [0] * axis + [start], "ends": [-1] * axis + [end]}
    x = rng.integers(-9, 9, shape).astype("f4")
    y = fold("caffe2.Slice", [x], **bounds)
    dy = rng.integers(1, 9, y.shape).astype("f4")
    dx = fold("caffe2.SliceGradient", [x, dy], **bounds)
    assert (dx.shape, np.count_nonzero(dx), np.vdot(x, dx)) == (x.shape, dy.size, np.vdot(y, dy))
    for dynamic, fed in itertools.product((False, True), [(0, 1), (0,), (1,)]):
        assert_same(lower("caffe2.SliceGradient", [x, dy], fed, dynamic, **bounds), dx)


@settings(max_examples=100)
@given(st.data())
def test_scatters_fold_and_lower_as_the_loop_reads(data):
    shape = data.draw(st.lists(st.integers(1, 4), min_size=1, max_size=3))
    dim, rng = data.draw(st.integers(0, len(shape) - 1)), np.random.default_rng(data.draw(st.integers(0, 99)))
    reduction, like = data.draw(st.sampled_from(["update", "add", "mul"])), data.draw(st.integers(0, 1))
    index = rng.integers(0, shape[dim], [data.draw(st.integers(1, n + (i == dim))) for i, n in enumerate(shape)], "i4")
    x = rng.integers(1, 9, shape)
    src = np.asarray(
        rng.integers(1, 9, data.draw(st.sampled_from([(), index.shape, tuple(n + 1 for n in index.shape)])))
    )
    want, targets = x * (not like), []
    for place in np.ndindex(index.shape):
        targets.append(target := (*place[:dim], index[place], *place[dim + 1 :]))
        value = src[place] if src.ndim else src
        want[target] = {"update": value, "add": want[target] + value, "mul": want[target] * value}[reduction]
    repeats = reduction == "update" and len(set(targets)) < len(targets)
    case = {"op": "oneflow.DimScatter", "inputs": [x, index, src], "dim": dim, "reduction": reduction, "like": like}
    assert_gives(fold(**case), Reason.DUPLICATE_INDICES if repeats and src.ndim else want)
    assert_gives(lower(**case, fed=(0, 2)), Reason.DUPLICATE_INDICES if repeats else want)
    assert_gives(lower(**case, fed=(0, 1, 2), dynamic=data.draw(st.booleans())), want)


@settings(max_examples=80)
@given(st.data())
def test_the_ranks_results_make_up_the_logical_slice(data):
    mesh = data.draw(st.lists(st.integers(1, 3), min_size=1, max_size=3).filter(lambda mesh: np.prod(mesh) <= 8))
    axes = [data.draw(st.sampled_from([0, 1, None])) for _ in mesh]
    summed = [data.draw(st.booleans()) for _ in mesh]
    summed = [any(summed[j] for j in range(i + 1) if axes[j] == axis) for i, axis in enumerate(axes)]
    x_sbp = ["B" if axis is None else f"S({axis})" for axis in axes]
    y_sbp = ["P" if partial and label != "B" else label for label, partial in zip(x_sbp, summed)]
    shape = [
        int(np.prod([n for n, a in zip(mesh, axes) if a == axis])) * data.draw(st.integers(1, 3)) for axis in (0, 1)
    ]
    shape = [n + data.draw(st.integers(0, 2)) * (len(mesh) == 1) for n in shape]
    bounds = [
        (0, n, 1)
        if f"S({axis})" in y_sbp
        else (*sorted(data.draw(st.integers(0, n)) for _ in "ab"), data.draw(st.integers(1, 3)))
        for axis, n in enumerate(shape)
    ]
    x = np.arange(1, np.prod(shape) + 1, dtype="f4").reshape(shape)
    attributes = dict(zip(("start", "stop", "step"), map(list, zip(*bounds))), mesh=mesh, x_sbp=x_sbp, y_sbp=y_sbp)
    parts = [fold("oneflow.Slice", [x], rank, **attributes) for rank in range(np.prod(mesh))]
    assert_same([lower("oneflow.Slice", [x], rank=rank, **attributes) for rank in range(len(parts))], parts)
    for n, axis, label in reversed(list(zip(mesh, axes, y_sbp))):
        groups = [parts[i : i + n] for i in range(0, len(parts), n)]
        if label == "B":
            assert all(np.array_equal(part, group[0]) for group in groups for part in group)
        parts = [g[0] if label == "B" else sum(g) if label == "P" else np.concatenate(g, axis) for g in groups]
    assert_same(parts[0], pick(x, [range(*own) for own in bounds]))


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "first"),
    [
        ("oneflow.Slice", [FIVE], {"start": [1], "stop": [5], "step": [2]}, 10),
        ("caffe2.SliceGradient", [[0, 0, 0], [7]], {"starts": [1], "ends": [2], "fed": (0, 1)}, 11),
        ("caffe2.SliceGradient", [FIVE, FIVE[:1]], {"starts": [1], "ends": [2], "fed": (0, 1), "dynamic": True}, 12),
        ("oneflow.DimScatter", [FIVE, [0], FIVE[:2]], {"dim": 0}, 9),
        ("oneflow.DimScatter", [FIVE, [0], FIVE[:1]], {"dim": 0, "reduction": "add"}, 16),
    ],
)
def test_lowering_needs_an_opset_that_can_say_it(op, inputs, attributes, first):
    assert lower(op, inputs, opset=first - 1, **attributes) == Reason.UNSUPPORTED_OPSET
    assert_same(lower(op, inputs, opset=first, **attributes), lower(op, inputs, **attributes))


def test_bounds_that_come_at_run_time_keep_the_node_and_its_import():
    assert lower("ge.Slice", [FIVE, [1], [2]], fed=(0, 1)) == Reason.RUNTIME_INPUT
    assert lower("oneflow.Slice", [SEVEN], dynamic=True, rank=0, **PARTIAL) == Reason.DYNAMIC_AXIS


def test_two_ranks_of_the_mlp_add_up_to_the_whole(root, command, tmp_path):
    source = root / "models/sharded_mlp.onnxtxt"
    weights = {t.name: numpy_helper.to_array(t) for t in onnx.parser.parse_model(source.read_text()).graph.initializer}
    x, total = np.random.default_rng(0).standard_normal((5, 3), "f4"), 0
    for rank in (0, 1):
        assert command(source, tmp_path / "shard.onnx", "--rank", rank).code == 0
        shard = onnx.load(tmp_path / "shard.onnx")
        assert (op_types(shard), len(shard.opset_import)) == (["Gemm", "Relu", "MatMul"], 1)
        assert 2 * sum(np.prod(t.dims) for t in shard.graph.initializer) == sum(w.size for w in weights.values())
        total = total + run(shard, {"x": x})[0]
    assert_same(total, np.maximum(x @ weights["W1"] + weights["B1"], 0) @ weights["W2"], 1e-6)


def test_a_shard_of_a_weight_on_disk_is_a_view_of_the_file(tmp_path):
    weight = np.arange(1 << 20, dtype="f4").reshape(1024, 1024)
    shard = {"start": [0, 0], "stop": [1024, 1024], "step": [1, 1], "mesh": [4], "x_sbp": ["S(0)"], "y_sbp": ["S(0)"]}
    onnx.save(node("oneflow.Slice", [weight], **shard), tmp_path / "in.onnx", save_as_external_data=True)
    optimized(tmp_path / "in.onnx", rank=2).save(tmp_path / "first.onnx")  # fills the caches
    tracemalloc.start()
    optimized(tmp_path / "in.onnx", rank=2).save(tmp_path / "out.onnx")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < weight.nbytes // 4
    assert_same(run(tmp_path / "out.onnx"), [weight[512:768]])


def test_a_function_without_a_standard_import_gets_the_models():
    body = "F (a) => (b) { b = onnxfold.paddle.Slice<axes = [0], starts = [1], ends = [3]>(a) }"
    model = parse(
        f'g (float[5] x) => (float[2] y) {{ y = l.F(x) }} <domain: "l", opset_import: ["onnxfold.paddle": 1]> {body}',
        imports='"l": 1',
    )
    assert run(optimized(model).model, {"x": FIVE})[0].tolist() == [11, 12]


def test_a_model_whose_only_import_goes_still_loads():
    model = node("paddle.Slice", [FIVE], axes=[0], starts=[1], ends=[3])
    del model.opset_import[0]
    assert run(optimized(model).model)[0].tolist() == [11, 12]


def test_what_lowering_adds_is_merged_in_the_same_run():
    graph = "g (uint8[n] x, int32[k] i) => (uint8[n] y, int64[1] s) <uint8 v = {3}> { y = onnxfold.oneflow.DimScatter<dim = 0, like = 1>(x, i, v) s = Shape(y) }"
    assert op_types(optimized(parse(graph, imports='"onnxfold.oneflow": 1')).model).count("Shape") == 2
