"""Axes are equal where the graph proves it, whatever they are called."""

import numpy as np
import onnx
import pytest

from fuzzing.soundness import assert_sound
from oracle import in_large_model, keeps_promises, op_types, optimized, parse, run, sketch

SIZES = "a = Shape<end=1>(x); b = Shape<end=1>(z); y = Equal(a, b)"
CONSTANTS = "int64[1] first = {0}, int64[2] rest = {0, -1}"
FILLED = "p = Reshape(x, rest); q = Reshape(z, rest)"  # which fails on a first axis of 0
BRANCH = "b () => (float[?,?] r) { r = MatMul(t, z) }"


def feeds(*pairs):
    return [{"x": np.ones((n, 2), "f"), "z": np.ones((m, 2), "f")} for n, m in pairs]


@pytest.mark.parametrize(
    ("body", "is_proved"),
    [
        ("y1 = Neg(x); y2 = Neg(z)", False),
        ("y1 = Add(x, z)", False),
        ("t = Transpose(x); y1 = MatMul(t, z)", True),
        ("y1 = Gemm<transA=1>(x, z)", True),
        ("y1 = Concat<axis=1>(x, z)", False),  # onnxruntime does not look at an empty input
        (f"{FILLED}; y1 = Concat<axis=1>(p, q)", True),
        ("s = Shape(z); y1 = Reshape<allowzero=1>(x, s)", True),
        ("i = Cast<to=7>(x); k = Sub(i, i); y1 = ScatterElements(x, k, z)", True),
        ("s = Add(x, z); t = Transpose(s); y1 = MatMul(t, x)", False),  # z may still be 1
        ("s = Add(x, z); t = Transpose(s); y1 = MatMul(t, x); y2 = MatMul(t, z)", True),
        (f"t = Transpose(x); c = Equal(first, a); y1 = If<then_branch = {BRANCH}, else_branch = e () => (float[?,?] u) {{ u = Neg(t) }}>(c)", False),
    ],
)  # fmt: skip
def test_sizes_are_equal_if_a_node_that_always_runs_needs_that(body, is_proved):
    model = sketch("float[n,2] x, float[n,2] z", CONSTANTS, f"{SIZES}; {body}")
    for info, name in zip(model.graph.input, "nm"):  # onnxruntime plans its buffers by the names
        info.type.tensor_type.shape.dim[0].dim_param = name
    sets = feeds((2, 2), (3, 1), (1, 3), (2, 3), (0, 0))
    sets += [] if "Concat" in body else feeds((0, 2), (2, 0))  # it would leave a part of its result unwritten
    assert assert_sound(model, sets)
    result = keeps_promises(model, sets)
    assert ("y" not in [node.output[0] for node in result.model.graph.node if node.op_type == "Equal"]) == is_proved


TOWERS = """g (float[n,2] x, float[n,2] z) => (float[1] y) <int64[1] first = {0}> {
    a = Shape<end=1>(x) b = Shape<end=1>(z) d = Sub(a, b) y = Cast<to=1>(d) }"""


def test_a_name_is_believed_only_on_request_and_explain_says_what_that_gains():
    result = keeps_promises(parse(TOWERS), feeds((2, 5)))
    assert "--trust-dim-names would remove 4 more nodes, such as Shape" in result.explain()
    trusting = optimized(parse(TOWERS), trust_dim_names=True)
    assert (op_types(trusting.model), "--trust-dim-names" in trusting.explain()) == ([], False)


def test_the_summary_names_the_inputs_that_an_option_reached_by_a_name(command, tmp_path):
    onnx.save(parse(TOWERS), path := tmp_path / "m.onnx")
    assert "of the same names were also fixed in z\n" in command(path, "--input-shape", "x:3,2").out
    assert "takes its sizes from x\n" in command(path, "--input-value", "z=1", "--trust-dim-names").out
    assert "also fixed" not in command(path, "--input-shape", "x:3,2", "--distinct-dims").out
    assert command(path, "--trust-dim-names", "--distinct-dims").code == 2


@pytest.mark.parametrize(("body", "name"), [("y1 = Neg(z)", ""), ("y1 = Gemm<transA=1>(x, z)", "n")])
def test_no_name_is_written_that_is_not_proved(body, name):
    model = sketch("float[n,2] x, float[n,2] z", "", f"t = Abs(z); y = Exp(t); {body}")
    [info] = optimized(model, write_shapes=True).model.graph.value_info
    assert info.type.tensor_type.shape.dim[0].dim_param == name


def test_each_layer_of_a_deep_model_proves_its_own_cache_in_one_run():
    caches = ", ".join(f"float[k{i},2] k{i}, float[v{i},2] v{i}" for i in range(80))
    layer = "s{0} = Gemm<transB=1>(h{0}, k{0}); h{1} = MatMul(s{0}, v{0}); a{0} = Shape(k{0}); b{0} = Shape(v{0}); y{0} = Sub(a{0}, b{0})"
    body = "; ".join(layer.format(i, i + 1) for i in range(80))
    result = keeps_promises(sketch(f"float[1,2] h0, {caches}", "", f"{body}; y = Neg(h80)"), sizes=(1,))
    assert "Shape" not in op_types(result.model)


def moved(body):
    """Two loops whose bodies call different sizes `k`."""
    names = "<float[k,3] a, float[k,3] b, float[k,3] c, float[k,3] d>"
    steps = "a = Tanh(SOURCE) b = Cos(a) c = Sin(b) d = Softmax(c) m = ReduceMax<keepdims=0>(d, first) t = Add(s, m)"
    loop = f"l (int64 i, bool on, float[3] s) => (bool go, float[3] t) {names} {{ {steps} go = Identity(on) }}"
    branch = f"l () => (float[3] t) {names} {{ {steps} }}"
    node = {
        "Loop": f"Loop<body = {loop}>(count, yes, START)",
        "If": f"If<then_branch = {branch}, else_branch = {branch}>(yes)",
    }
    first, second = (
        node[body].replace("SOURCE", source).replace("START", start).replace("Add(s,", "Add(s," if body == "Loop" else f"Add({start},")
        for source, start in (("x", "state"), ("z", "u"))
    )  # fmt: skip
    constants = "int64 count = {100}, bool yes = {1}, int64[1] first = {0}"
    return parse(
        f"g (float[3] state, float[?,3] x, float[?,3] z) => (float[3] y) <{constants}> {{ u = {first} y = {second} }}"
    )


@pytest.mark.parametrize("body", ["Loop", "If"])
def test_a_name_of_a_size_goes_when_its_value_leaves_its_graph(body):
    model, given = moved(body), {"state": np.ones(3, "f"), "x": np.ones((2, 3), "f"), "z": np.ones((5, 3), "f")}
    after = optimized(model).model
    assert op_types(after)[0] == "Tanh"
    np.testing.assert_allclose(run(after, given), run(model, given), rtol=1e-6)


def test_onnxruntime_gets_no_chance_to_reuse_a_buffer_by_a_name_that_folding_has_uncovered():
    text = """g (float[n,4] x, float[n,4] z) => (float[?,4] y) <int64[2] any = {-1, 4}> {
        r = Reshape(x, any) a = Exp(z) b = Cos(a) s = Add(r, b) c = Cos(s) d = Exp(c) e = Cos(d) y = Add(e, s) }"""
    given = {"x": np.ones((5, 4), "f"), "z": np.ones((1, 4), "f")}
    assert "Reshape" not in op_types(keeps_promises(parse(text), [given]).model)


def test_a_scatter_proves_that_its_indices_are_no_longer_than_its_data():
    model = sketch(
        "float[n,6] x, float[m,2] z",
        "int64[2] c = {4, 5}",
        "s = Shape(z); i = Expand(c, s); y = ScatterElements<axis=1>(x, i, z)",
    )
    sets = [{"x": np.zeros((n, 6), "f"), "z": np.ones((m, 2), "f")} for n, m in ((3, 3), (3, 1), (3, 0), (1, 3))]
    assert "ScatterElements" not in op_types(keeps_promises(in_large_model(model), sets).model)


def test_a_slice_of_opset_10_does_not_pass_on_the_name_of_the_axis_that_it_cuts():
    cuts = (
        "i = Identity(x) b = Slice(i, first, one, one) c = Neg(b) s = ReduceSum(c) d = Mul(x, s) e = Neg(d) y = Abs(e)"
    )
    model = parse(f"g (float[n,m] x) => (float[n,m] y) <int64[1] first = {{0}}, int64[1] one = {{1}}> {{ {cuts} }}", 10)
    assert run(optimized(model).model, {"x": np.ones((2, 9), "f")})[0].tolist() == [[2] * 9] * 2


def test_a_slice_of_opset_10_is_annotated_also_where_the_graph_has_proved_the_size_of_its_axis():
    text = """g (float[n] x) => (float[?] a, float[?] b, float[?] y) <int64[1] two = {2}, int64[1] end = {9}> {
        a, b = Split<split=[1,3]>(x)  s = Slice(x, two, end)  t = Identity(s)  y = Tanh(t) }"""
    [info] = keeps_promises(parse(text, 10), [{"x": np.arange(4, dtype="f")}]).model.graph.value_info
    assert (info.name, info.type.tensor_type.shape.dim[0].dim_value) == ("s", 2)


def test_an_if_of_opset_10_is_not_shown_a_fixed_size_in_one_branch_alone():
    text = """g (float[n] x, bool c) => (float[?] y) <int64[1] one = {1}, float[1] k = {2}> {
        two = Add(one, one)
        first = If(c) <then_branch = t () => (float[?] p) { p = Expand(k, two) },
                       else_branch = f () => (float[?] q) { q = Neg(x) }>
        y = If(c) <then_branch = t2 () => (float[?] r) { r = Abs(first) },
                   else_branch = f2 () => (float[?] s) { s = Neg(first) }> }"""
    keeps_promises(parse(text, 10), [{"x": np.ones(3, "f"), "c": np.array(flag)} for flag in (True, False)])


def test_a_loop_around_such_an_if_stays_whole():
    text = """g (float[n] x, bool c) => (float[?] y) <int64 steps = {2}, bool go = {1}, float[2] k = {2, 3}> {
        y = Loop(steps, go, x) <body = b (int64 i, bool on, float[?] s) => (bool more, float[?] next) {
            more = Identity(on)
            next = If(c) <then_branch = t () => (float[?] p) { p = Identity(k) },
                          else_branch = f () => (float[?] q) { q = Neg(s) }> }> }"""
    feeds = [{"x": np.ones(3, "f"), "c": np.array(flag)} for flag in (True, False)]
    assert keeps_promises(parse(text, 10), feeds).model.graph.node[-1].op_type == "Loop"


def test_a_second_run_finds_nothing_to_do_although_the_first_took_away_a_proof():
    model = sketch(
        "float[n,64] x", "float[64,256] w = ?, int64[2] parts = {1, 1}", "p = MatMul(x, w); a, y = Split(p, parts)"
    )
    assert op_types(keeps_promises(model).model) == ["Slice", "MatMul"]
