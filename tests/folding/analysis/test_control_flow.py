"""If, Loop, Scan and local functions."""

import numpy as np
import onnx
import pytest

from onnxfold import Reason
from oracle import assert_same, folded, keeps_promises, op_types, optimized, parse, random_feeds, reasons, run, sketch


def branch(condition, then, otherwise, output="y"):
    graphs = [f"g () => (float[?] r) {{ {body} }}" for body in (then, otherwise)]
    return f"{output} = If<then_branch = {graphs[0]}, else_branch = {graphs[1]}>({condition})"


def loop(inputs, body, outputs="y", scans=""):
    return f"{outputs} = Loop<body = g (int64 i, bool going, float[?] v) => (bool go, float[?] next{scans}) {{ {body} }}>({inputs})"


def test_outer_constants_fold_inside_both_branches():
    model = sketch("bool c, float[2] x", "float[2] w = {1, 2}", branch("c", "r = Neg(w)", "a = Abs(w) r = Add(a, x)"))
    assert op_types(
        keeps_promises(model, [{"c": np.array(c), "x": np.float32([3, 4])} for c in (True, False)]).model
    ) == ["If", "Add"]


def test_inlined_branches_may_use_the_same_names():
    first, second = (
        branch("yes", f"[step] t = {op}(x) r = Relu(t)", "r = Neg(x)", y) for op, y in (("Sin", "y1"), ("Cos", "y2"))
    )
    model = sketch("float[n] x", "bool yes = {1}", f"{first}; {second}; t = Abs(x); y3 = Exp(t)")
    assert op_types(keeps_promises(model).model) == ["Sin", "Relu", "Cos", "Relu", "Abs", "Exp"]


def test_a_condition_on_shapes_is_decided_only_where_it_holds_for_every_size():
    def ops(bound):
        test = f"s = Shape(x); c = GreaterOrEqual(s, k); {branch('c', 'r = Neg(x)', 'r = Abs(x)')}"
        return op_types(keeps_promises(sketch("float[n] x", f"int64 k = {{{bound}}}", test)).model)

    assert ops(0) == ["Neg"]
    assert "If" in ops(1)


def test_an_inner_name_may_hide_an_outer_one():
    body = "go = Identity(going) next = Add(v, alias)"
    model = sketch(
        "float[2] v, float[2] z", "int64 k = {2}, bool yes = {1}", f"alias = Identity(v); {loop('k, yes, z', body)}"
    )
    assert op_types(keeps_promises(model, skip_passes=["unroll"]).model) == ["Loop", "Identity", "Add"]


def test_what_a_branch_needs_is_not_assumed_outside_it():
    inner = "t = Reshape(x, target) r = Reshape(t, flat)"  # fails for n = 0
    body = f"{branch('c', inner, 'r = Neg(z)')}; s = Shape<end=1>(x); y2 = Greater(s, zero)"
    constants = "int64[3] target = {0, -1, 2}, int64[1] flat = {-1}, int64 zero = {0}"
    feeds = [{"c": np.array(False), "x": np.zeros((0, 4), "f"), "z": np.ones(1, "f")}]
    assert "Greater" in op_types(
        keeps_promises(sketch("bool c, float[n,4] x, float[1] z", constants, body), feeds).model
    )


def test_a_failing_constant_in_a_branch_that_may_not_run_stays():
    model = sketch("bool c", "float[2] w = {1, 2}, int64[1] far = {5}", branch("c", "r = Gather(w, far)", "r = Neg(w)"))
    assert reasons(keeps_promises(model, [{"c": np.array(False)}]))["Gather"] == "out_of_bounds"


@pytest.mark.parametrize(("step", "left"), [("Neg(v)", []), ("Concat<axis=0>(v, v)", ["Shape"])])
def test_a_carried_shape_is_known_only_if_every_step_keeps_it(step, left):
    model = sketch(
        "int64 k, float[2] x",
        "bool yes = {1}",
        f"{loop('k, yes, x', f'go = Identity(going) next = {step}', 'a')}; y = Shape(a)",
    )
    feeds = [{"k": np.array(k), "x": np.ones(2, "f")} for k in (0, 1, 3)]
    assert [op for op in op_types(keeps_promises(model, feeds).model) if op == "Shape"] == left


def test_a_constant_loop_is_run():
    body = "next = Add(v, v) s = ReduceSum<keepdims=0>(next) go = Less(s, limit) row = Neg(next)"
    model = sketch(
        "",
        "float[2] w = {1, 2}, float limit = {20}, bool yes = {1}",
        loop('"", yes, w', body, "y1, y2", ", float[2] row"),
    )
    assert_same(folded(model), run(model))
    assert folded(model)[1].shape == (3, 2)


def test_a_constant_scan_is_run():
    body = (
        "g (float[2] total, float[2] row) => (float[2] next, float[2] out) { next = Add(total, row) out = Neg(next) }"
    )
    settings = "num_scan_inputs=1, scan_input_axes=[1], scan_input_directions=[1], scan_output_axes=[-1]"
    model = sketch(
        "", "float[2] zero = {0, 0}, float[2,3] rows = ?", f"y1, y2 = Scan<{settings}, body = {body}>(zero, rows)"
    )
    assert_same(folded(model), run(model))


@pytest.mark.parametrize(
    ("inputs", "body", "reason"),
    [
        ("many, yes, w", "go = Identity(going) next = Neg(v)", Reason.TOO_MUCH_WORK),
        ("two, yes, w", "go = Identity(going) next = RandomNormalLike(v)", Reason.RANDOM),
        ('two, "", w', "go = Not(yes) next = Neg(v)", Reason.RUNTIMES_DISAGREE),
    ],
)
def test_a_constant_loop_that_must_stay(inputs, body, reason):
    constants = "int64 many = {2000000000}, int64 two = {2}, bool yes = {1}, float[1] w = {1}"
    assert reasons(optimized(parse(f"g () => (float[1] y) <{constants}> {{ {loop(inputs, body)} }}")))["Loop"] == reason


def test_equal_loops_are_merged():
    first, second = (loop("k, yes, x", "go = Identity(going) next = Sin(v)", name) for name in "ab")
    model = sketch("float[n] x", "int64 k = {2}, bool yes = {1}", f"{first}; {second}; y = Add(a, b)")
    assert op_types(keeps_promises(model, skip_passes=["unroll"]).model).count("Loop") == 1


FUNCTIONS = """
<domain: "local", opset_import: ["": 18]>
Leaky <slope: float = 0.25> (x) => (y) {
    one = Constant<value_float=1.0>() two = Add(one, one) a = Mul(x, two) y = LeakyRelu<alpha: float = @slope>(a)
}
<domain: "local", opset_import: ["": 18]>
Noise (x) => (y) { y = RandomNormalLike(x) }
<domain: "local", opset_import: ["": 18]>
Limit (x, low) => (y) { y = Clip(x, low) }
"""


def with_functions(body):
    return parse(
        f"g (float[2] x) => (float[2] y) <float[2] w = {{-4, 4}}> {{ {body} }} {FUNCTIONS}", imports='"local": 1'
    )


def test_folding_inside_a_function_gives_constant_nodes_and_unused_functions_go():
    after = keeps_promises(with_functions("y = local.Leaky<slope=0.5>(x)")).model
    assert [[node.op_type for node in function.node] for function in after.functions] == [
        ["Constant", "Mul", "LeakyRelu"]
    ]


def test_a_call_with_constant_inputs_folds_with_its_attributes_and_omitted_inputs():
    model = with_functions("a = local.Leaky(w) b = local.Leaky<slope=0.5>(w) c = local.Limit(w) y = Sum(a, b, c)")
    assert folded(model)[0].tolist() == [-10, 20]
    assert not optimized(model).model.functions


def test_a_call_of_a_random_function_stays():
    result = optimized(with_functions("a = local.Noise(w) b = local.Noise(w) y = Sub(a, b)"))
    assert (op_types(result.model).count("Noise"), reasons(result)["Noise"]) == (2, "random")


def test_inlining_functions():
    model = with_functions("y = local.Leaky(x)")
    after = optimized(model, inline_functions=True).model
    onnx.checker.check_model(after, full_check=True)
    assert (op_types(after), len(after.functions)) == (["Mul", "LeakyRelu"], 0)
    assert_same(run(after, random_feeds(model, 1)), run(model, random_feeds(model, 1)))


def test_a_function_that_calls_itself_is_left_alone():
    text = 'g () => (float y) <float w = {1}> { y = local.F(w) } <domain: "local", opset_import: ["local": 1]> F (x) => (y) { y = local.F(x) }'
    model = parse(text, imports='"local": 1')
    assert optimized(model).model == model
