"""What happens to a Loop or Scan, and what must not. The harness compares many more with onnxruntime."""

import numpy as np
import pytest

from fuzzing.soundness import assert_sound
from oracle import keeps_promises, op_types, optimized, parse, reasons, sketch

FEEDS = [{"x": np.float32([1, 2]), "k": np.array(k)} for k in (0, 1, 3)]


def looping(trips, body, after="y = Identity(last)", row="float[2]", result="float[?] y"):
    constants = f"bool yes = {{1}}, float[2] w = {{1, 2}}, int64 far = {{5}}, int64 count = {{{trips or 0}}}"
    head = (
        f"step (int64 i, bool going, float[2] h, float[2] kept) => (bool go, float[2] next, float[2] kept, {row} row)"
    )
    loop = f"Loop<body = {head} {{ go = Identity(going) row = Abs(h) {body} }}>"
    nodes = f"last, same, rows = {loop}({'k' if trips is None else 'count'}, yes, x, w) {after}"
    return parse(f"g (float[2] x, int64 k) => ({result}) <{constants}> {{ {nodes} }}")


def outside(model):
    return [node.op_type for node in model.graph.node]


def test_a_weight_that_is_carried_folds_and_leaves_the_state():
    after = keeps_promises(looping(None, "e = Neg(kept) next = Mul(h, e)"), FEEDS).model
    assert op_types(after) == ["Loop", "Identity", "Mul"]
    assert (len(after.graph.node[0].input), len(after.graph.node[0].output)) == (3, 1)


@pytest.mark.parametrize(
    ("trips", "work", "moved"),
    [
        (None, "Sin(x)", ["Sin"]),
        (None, "Gather(x, k)", []),  # it fails for k = 3, and would then also with no step
        (100, "Softmax(x)", ["Softmax"]),
        (None, "Sin(h)", []),
    ],
)
def test_work_moves_out_only_if_it_ran_before_or_cannot_fail(trips, work, moved):
    after = keeps_promises(looping(trips, f"e = {work} next = Add(h, e)"), FEEDS).model
    assert outside(after) == [*moved, "Loop"]


def test_a_random_body_is_neither_copied_nor_moved():
    model = looping(3, "e = RandomNormalLike<seed = 1.0>(x) next = Add(h, e)")
    assert outside(optimized(model).model) == ["Loop"]


def test_a_kept_node_keeps_its_loop():
    assert outside(keeps_promises(looping(2, "[mine] next = Sin(h)"), FEEDS, keep=["mine"]).model) == ["Loop"]


@pytest.mark.parametrize(("trips", "left"), [(0, ["Identity"]), (1, ["Sin"]), (3, ["Sin"] * 3)])
def test_a_short_loop_is_unrolled(trips, left):
    assert op_types(keeps_promises(looping(trips, "next = Sin(h)"), FEEDS).model) == left


def test_one_step_is_unrolled_without_any_allowance():
    assert op_types(optimized(looping(1, "next = Sin(h)"), max_growth=0).model) == ["Sin"]


@pytest.mark.parametrize(
    ("trips", "length", "why"), [(100, 1, "more than 32 iterations"), (30, 20, "left of the allowed growth")]
)
def test_a_long_loop_needs_max_growth(trips, length, why):
    chain = " ".join(f"a{i + 1} = Sin(a{i})" for i in range(length))
    model = looping(trips, f"a0 = Cos(h) {chain} next = Neg(a{length})")
    result = keeps_promises(model, FEEDS)
    assert reasons(result)["Loop"] == "growth"
    assert [(why in cause.subject, cause.way_out) for cause in result.report.causes] == [(True, "--max-growth SIZE")]
    assert "Loop" not in op_types(keeps_promises(model, FEEDS, max_growth=1 << 20).model)


def test_the_limit_on_steps_holds_for_any_allowance():
    result = optimized(looping(10**6, "next = Sin(h)"), max_growth=1 << 30)
    assert (outside(result.model), reasons(result)["Loop"]) == (["Loop"], "too_much_work")


def test_the_passes_can_be_skipped():
    model = looping(2, "next = Sin(h)", after="y = Add(last, same)")
    model = optimized(model, skip_passes=["hoist", "unroll"]).model
    assert (outside(model), len(model.graph.node[0].output)) == (["Loop", "Add"], 3)


@pytest.mark.parametrize(
    ("trips", "row", "known"), [(100, "float[?]", True), (None, "float[2]", True), (None, "float[?]", False)]
)
def test_the_shape_of_a_scan_output(trips, row, known):
    model = looping(trips, "next = Sin(h)", "y = Shape<start = 1>(rows)", row, "int64[1] y")
    assert assert_sound(model, FEEDS)
    assert (op_types(keeps_promises(model, FEEDS).model) == []) == known


CHAIN = ["Shape", "Concat", "ConstantOfShape"]


@pytest.mark.parametrize(
    ("direction", "also", "left"),
    [
        ("bidirectional", "", []),
        ("bidirectional", "y2 = Neg(b)", [*CHAIN, "Neg"]),
        ("forward", "", ["Shape", "Gather", "ConstantOfShape"]),
    ],
)
def test_a_dynamic_state_of_zeros_stays_where_tract_needs_it(direction, also, left):
    ways = 2 if direction == "bidirectional" else 1
    state = "b = Shape<start=1, end=2>(x); size = Concat<axis=0>(ways, b, one); h = ConstantOfShape(size)"
    layer = f'y = LSTM<hidden_size=1, direction="{direction}">(x, w, w, , , h, h)'
    constants = f"float[{ways},4,1] w = ?, int64[1] one = {{1}}, int64[1] ways = {{{ways}}}"
    model = sketch("float[n,m,1] x", constants, f"{state}; {layer}; {also}")
    assert [op for op in op_types(keeps_promises(model, sizes=(2, 1)).model) if op != "LSTM"] == left


def test_a_size_that_a_body_names_is_not_the_outer_one():
    step = "(int64 i, bool c, float[n] s) => (bool c, float[n] o) <float[n] u, float[n] w>"
    step += " { u = Concat<axis=0>(s, s) w = Sin(u) o = Cos(w) }"
    body = f"a = Abs(x); e = Exp(a); y = Loop<body = step {step}>(count, yes, e); y2 = Add(a, e)"
    after = keeps_promises(sketch("float[n] x", "int64 count = {3}, bool yes = {1}", body)).model
    assert "Loop" not in op_types(after)
