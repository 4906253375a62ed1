"""Scatters and gathers whose indices are known: what they become, and why some stay. All run against onnxruntime."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import onnxfold
from oracle import in_large_model, keeps_promises, op_types, optimized, reasons, run, sketch
from passes.scatters import pieces

INTS = "int64 n0 = {0}, int64 n1 = {1}, int64[1] i0 = {0}, int64[1] i1 = {1}, int64[1] i2 = {2}, int64[1] m1 = {-1}, int64[1] end = {9223372036854775807}"  # fmt: skip
ROWS = "s = Shape(x); n = Gather(s, n0); r = Range(n0, n, n1)"
WRITE = "y = ScatterND(x, i, u)"
TWICE = "a = ScatterND(x, i, u); y = ScatterND(a, j, v)"
SIZES = [2, 4, 1, 0, {"n": 0, "m": 3}, {"n": 3, "m": 0}, {"n": 5, "m": 2}]


def rows(*indices, name="i"):
    return f"int64[{len(indices)},1] {name} = {{{', '.join(map(str, indices))}}}"


# As in test_rules.py: inputs, constants, nodes, and the ops that are left, or None where the rule must not fire.
CASES = {
    "scatter_to_concat": [
        ("float[5,n] x, float[2,n] u", rows(1, 2), WRITE, None),  # the rest would be copied twice
        ("float[5,3] x, float[2,3] u", rows(1, 2), WRITE, "Slice Slice Concat"),
        ("float[5,3] x, float[2,3] u", rows(-2, -1), WRITE, "Slice Concat"),
        ("float[5,3] x, float[2,3] u", rows(4, 3), WRITE, "Slice Slice Concat"),
        ("float[5,3] x, float[2,3] u", rows(0, 1), 'y = ScatterND<reduction="add">(x, i, u)', "Split Add Concat"),
        ("int32[5,3] x, int32[2,3] u", rows(0, 1), 'y = ScatterND<reduction="max">(x, i, u)', "Split Max Concat"),
        ("float[4,3] x, float[2,3] u, float[2,3] v", f"{rows(2, 3)}, {rows(0, 1, name='j')}", TWICE, "Concat"),
        ("float[6,3] x, float[3,3] u, float[3,3] v", f"{rows(0, 2, 4)}, {rows(1, 3, 5, name='j')}", TWICE, "Unsqueeze Unsqueeze Concat Reshape"),
        ("float[4,3] x, float[1,3] u, float[3,3] v", f"{rows(2)}, {rows(1, 2, 3, name='j')}", TWICE, "Slice Concat"),
        ("float[n,m] x, float[n,m] u", INTS, f"{ROWS}; i = Unsqueeze(r, m1); w = ScatterND(x, i, u); y = Relu(w)", "Relu"),
        ("float[n,3] x", INTS, f"{ROWS}; c = Slice(r, i1, end); i = Unsqueeze(c, m1); u = Slice(x, i0, m1); {WRITE}", "Slice Slice Concat"),
        ("float[n,6] x, float[n,2] u", "int64[2] c = {4, 5}", "s = Shape(u); i = Expand(c, s); y = ScatterElements<axis=1>(x, i, u)", "Slice Concat"),
        ("float[n,6] x, float[m,2] u", "int64[2] c = {4, 5}", "s = Shape(u); i = Expand(c, s); y = ScatterElements<axis=1>(x, i, u)", "Slice Shape Concat Slice Concat Concat"),
        ("float[2,2] u", "int64[2] s = {4, 5}, int64[2,2,2] i = {1,2, 1,3, 2,2, 2,3}", f"x = ConstantOfShape(s); {WRITE}", "Pad"),
        ("float[n,3] x", INTS, f"{ROWS}; z = ConstantOfShape(s); c = Slice(r, i1, end); i = Unsqueeze(c, m1); u = Slice(x, i0, m1); y = ScatterND(z, i, u)", "Shape ConstantOfShape Slice Slice Concat"),
        # A Range that turns out to have one element is repeated by the Expand.
        ("float[n,2] x, float[m,2] u", INTS, f'{ROWS}; c = Unsqueeze(r, m1); t = Shape(u); i = Expand(c, t); y = ScatterElements<reduction="add">(x, i, u)', None),
    ],
    "scatter_chain": [
        ("float[5,3] x, float[3,3] u, float[3,3] v", f"{rows(4, 0, 3)}, {rows(4, 0, 3, name='j')}", TWICE, "ScatterND"),
        ("float[5,3] x, float[3,3] u, float[3,3] v", f"{rows(4, 0, 3)}, {rows(4, 0, 1, name='j')}", TWICE, None),
        ("float[5,3] x, float[3,3] u", rows(4, 0, 3), 'a = ScatterND(x, i, u); y = ScatterND<reduction="add">(a, i, u)', None),
    ],
    "gather_to_slice": [
        ("float[n,6] x", "int64[3] i = {1, 3, 5}", "y = Gather<axis=1>(x, i)", "Slice"),
        ("float[n,6] x", "int64[3] i = {1, 3, 4}", "y = Gather<axis=1>(x, i)", None),
        ("float[n,6] x", "int64[2] i = {0, 1}", "y = Gather(x, i)", None),
        ("float[n,6] x", INTS, f"{ROWS}; g = Gather(x, r); y = Relu(g)", "Relu"),
        ("float[n,6] x", INTS, "y = Gather<axis=1>(x, n1)", None),
        ("float[n,6] x", INTS, "g = Gather<axis=1>(x, n1); y = Unsqueeze(g, i1)", "Slice"),
        ("float[n,1] x, float[n,1] u", INTS, "c = Concat<axis=1>(x, u); y = Gather<axis=1>(c, n1)", "Squeeze"),
        ("float[4,8] x", rows(1, 2), "y = GatherND(x, i)", "Slice"),
        ("float[4,n] x", rows(1, 2), "y = GatherND(x, i)", None),  # long rows are gathered on all cores
        ("float[2,6] x", "int64[2,2] i = {3, 4, 3, 4}", "y = GatherElements<axis=1>(x, i)", "Slice"),
        ("float[2,6] x", "int64[2,2] i = {3, 3, 4, 4}", "y = GatherElements<axis=1>(x, i)", None),
    ],
}  # fmt: skip


@pytest.mark.parametrize(
    ("rule", "case"), [pytest.param(r, case, id=f"{r}-{i}") for r in CASES for i, case in enumerate(CASES[r])]
)
def test_rule(rule, case):
    *parts, left = case
    result = keeps_promises(in_large_model(sketch(*parts)), sizes=SIZES, exact=True, trust_dim_names=True)
    assert (rule in {remark.rule for remark in result.report.remarks}) == (left is not None)
    if left is not None:
        assert op_types(result.model) == left.split()


@pytest.mark.parametrize(
    ("data", "indices", "how", "reason"),
    [
        ("5,3", (1, 1), "", "duplicate_indices"),
        ("5,3", (0, 3, 0), "", "duplicate_indices"),
        ("5,3", (4, 5), "", "out_of_bounds"),
        ("5,3", (0, 7, 1), "", "out_of_bounds"),
        ("n,3", (0, 1), "", "dynamic_axis"),
        ("5,3", (0, 3, 1), "", "irregular_indices"),
        ("5,3", (-1, 0), "", "irregular_indices"),
        ("5,3", (1, 1), '<reduction="add">', "irregular_indices"),
        ("5,3", (1, 2), '<reduction="max">', "runtimes_disagree"),
        ("100000,3", (7,), "", "slower"),
    ],
)
def test_a_scatter_that_stays_says_why(data, indices, how, reason):
    model = sketch(f"float[{data}] x, float[{len(indices)},3] u", rows(*indices), f"y = ScatterND{how}(x, i, u)")
    assert reasons(optimized(model)) == {"ScatterND": reason}


@pytest.mark.parametrize(("start", "left"), [(1, {}), (5, {}), (3, {"TensorScatter": "irregular_indices"})])
def test_a_circular_cache_stays_only_where_the_write_wraps(start, left):
    body = 'y = TensorScatter<mode="circular">(x, u, i)'
    model = sketch("float[1,4,3] x, float[1,2,3] u", f"int64[1] i = {{{start}}}", body, opset=24)
    result = keeps_promises(in_large_model(model))
    assert {op: reason for op, reason in reasons(result).items() if op != "Slice"} == left


def test_a_scatter_that_is_avoided_goes_even_if_that_is_slower():
    model = sketch("float[5,n] x, float[2,n] u", rows(1, 2), WRITE)
    assert op_types(keeps_promises(model, avoid_ops=["ScatterND"]).model) == ["Slice", "Slice", "Concat"]


def test_the_example_becomes_split_and_concat(root):
    model = onnx.parser.parse_model((root / "models/assignments.onnxtxt").read_text())
    assert op_types(keeps_promises(model, exact=True).model) == ["Split", "Mul", "Exp", "Concat"]
    assert op_types(onnxfold.fold_constants(model).model) == op_types(model)


def test_no_pad_goes_before_a_pool_that_would_take_it_for_its_own():
    constants = "int64[3] s = {1, 1, 4}, int64[1,1,2] i = {1, 2}"
    body = "x = ConstantOfShape(s); w = ScatterElements<axis=2>(x, i, u); y = MaxPool<kernel_shape=[3]>(w)"
    assert op_types(keeps_promises(sketch("float[1,1,2] u", constants, body)).model) == ["Concat", "MaxPool"]


def test_a_size_that_went_through_a_float_still_broadcasts():
    body = (
        "s = Shape(x); n = Gather(s, n0); f = Cast<to=1>(n); r = Range(zero, f, one); a = Add(x, r); y = Reshape(a, s)"
    )
    model = sketch("float[n] x", f"{INTS}, float zero = {{0}}, float one = {{1}}", body)
    assert "Reshape" not in op_types(keeps_promises(model).model)


@pytest.mark.parametrize(("batch", "left"), [("2", False), ("k", True)])
def test_a_0_that_could_only_copy_a_0_keeps_its_size(batch, left):
    """Where n is 0 the Reshape takes m for it. If the result has no other axis to be empty on, m is 0 too."""
    sizes = "s = Shape(x); b = Gather(s, i0); n = Gather(s, i1); m = Gather(s, i2)"
    body = f"{sizes}; t = Concat<axis=0>(b, i1, n, m); r = Reshape(x, t); y = Shape<start=2, end=3>(r)"
    model = sketch(f"float[{batch},n,m] x", INTS, body)
    result = keeps_promises(model, sizes=[2, 0, {"n": 0, "m": 3, "k": 0}, {"n": 3, "m": 0, "k": 0}])
    assert ("Reshape" in op_types(result.model)) == left


def row_writes(order):
    nodes = [helper.make_node("ScatterND", [f"x{i}", f"i{row}", "u"], [f"x{i + 1}"]) for i, row in enumerate(order)]
    x, u, y = (
        helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [size, 2])
        for name, size in (("x0", len(order) + 1), ("u", 1), (f"x{len(order)}", len(order) + 1))
    )
    indices = [numpy_helper.from_array(np.array([[row]]), f"i{row}") for row in order]
    graph = helper.make_graph(nodes, "rows", [x, u], [y], indices)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=10)


def test_a_long_run_takes_a_few_cuts_for_each_write(monkeypatch):
    cuts, cut = [], pieces._cut
    monkeypatch.setattr(pieces, "_cut", lambda *arguments: cuts.append(1) or cut(*arguments))
    model = row_writes(range(2000))
    after = optimized(model).model
    assert op_types(after) == ["Slice", "Concat"]
    assert len(cuts) < 4 * 2000
    feeds = {"x0": np.arange(4002, dtype="f4").reshape(-1, 2), "u": np.array([[-1, -2]], "f4")}
    np.testing.assert_array_equal(run(after, feeds), run(model, feeds))
