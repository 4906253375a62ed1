"""No rewrite rounds differently before an op that could magnify the difference."""

import numpy as np
import pytest
from onnx import numpy_helper

from onnxfold import Reason
from oracle import keeps_promises, op_types, optimized, parse, reasons, sketch

ONES = f"float[1,1,5,5] w = {{{', '.join('1' * 25)}}}, float count = {{25}}, float one = {{1}}"
MEAN = "c = Conv(x, w); m = Div(c, count)"
MASKS = [{"x": np.ones((1, 1, 6, 6), "f")}]
BRANCH = (
    "then_branch = t () => (float[1,1,2,2] a) { a = Floor(m) }, else_branch = e () => (float[1,1,2,2] b) { b = Neg(m) }"
)


def with_arrays(text, opset=18, **arrays):
    model = parse(text, opset, imports='"f": 1' if "f." in text else "")
    model.graph.initializer.extend(numpy_helper.from_array(np.asarray(a), name) for name, a in arrays.items())
    return model


def trained(*shape):
    return np.random.default_rng(0).standard_normal(shape).astype("f") / 8


@pytest.mark.parametrize(
    "step",
    [
        "y = Equal(m, one)",
        "y = Less(m, one)",
        "y = Floor(m)",
        "y = Cast<to=7>(m)",
        "n = Sub(m, one); t = Transpose(n); y = Cast<to=9>(t)",
        "y = ArgMax<axis=3>(m)",
        "y1, y2, y3 = DynamicQuantizeLinear(m)",
        f"s = ReduceMax<keepdims=0>(x); p = Cast<to=9>(s); y = If<{BRANCH}>(p)",
    ],
)
def test_exact_arithmetic_before_a_step_stays_as_it_is(step):
    model = sketch("float[1,1,6,6] x", ONES, f"{MEAN}; {step}")
    assert reasons(keeps_promises(model, MASKS, tolerance=0))["Div"] == Reason.LAST_BITS
    assert "Div" not in op_types(optimized(model, skip_passes=["last_bits"]).model)


def test_a_step_in_a_function_counts_for_its_callers():
    function = '<domain: "f", opset_import: ["": 18]> F (a, b) => (c, d) { c = Floor(a) d = Neg(b) }'
    text = f"g (float[1,1,6,6] x) => (float[1,1,2,2] y, float[?,?,?,?] z) <{ONES}> {{ {MEAN.replace(';', '')} CALL }} {function}"
    for call, stays in (("y, z = f.F(m, x)", True), ("z, y = f.F(x, m)", False)):
        assert ("Div" in op_types(keeps_promises(with_arrays(text.replace("CALL", call)), MASKS).model)) == stays


@pytest.mark.parametrize(
    ("step", "merges"),
    [
        ("int64[n,1] y) { STEM s = Softmax(m) y = ArgMax<axis=1>(s) }", True),
        ("bool[n,16] y) { STEM y = Greater(m, k) }", True),
        ("float[n,16] y) { STEM y = Sin(m) }", True),
        ("float[n,16] y) { STEM y = Round(m) }", False),
        ("uint8[n,16] y) { STEM r = Relu(m) y, s, z = DynamicQuantizeLinear(r) }", False),
    ],
)
def test_trained_layers_merge_before_a_threshold_but_not_before_a_quantizer(step, merges):
    text = "g (float[n,16] x) => (" + step.replace("STEM", "p = MatMul(x, w) m = Mul(p, k)")
    result = keeps_promises(with_arrays(text, w=trained(16, 16), k=np.float32(0.3)))
    assert ("Mul" not in op_types(result.model)) == merges


def test_a_cut_stops_below_a_layer_that_a_quantizer_reads():
    body = "p = MatMul(x, w) s = Slice(p, zero, one) y = STEP(s)"
    for step, first in (("Neg", "Slice"), ("Round", "MatMul")):
        text = f"g (float[9,16] x) => (float[1,16] y) {{ {body.replace('STEP', step)} }}"
        assert op_types(keeps_promises(with_arrays(text, w=trained(16, 16), zero=[0], one=[1])).model)[0] == first


@pytest.mark.parametrize(
    ("numbers", "logs"), [([3, 5, 1000], 0), ([3, 8192], 2), (range(1, 900), 2)], ids=["far", "at a power", "all"]
)
@pytest.mark.parametrize("is_called", [False, True])
def test_a_constant_folds_unless_its_last_bit_decides_a_step(numbers, logs, is_called):
    body = "a = Log(c) b = Log(two) q = Div(a, b) k = Floor(q)"
    function = f'<domain: "f", opset_import: ["": 18]> F (c, two) => (k) {{ {body} }}' if is_called else ""
    text = f"g (float x) => (float[?] y) {{ {'k = f.F(c, two)' if is_called else body} y = Add(x, k) }} {function}"
    result = keeps_promises(with_arrays(text, c=np.array(numbers, "f"), two=np.float32(2)), tolerance=0)
    assert op_types(result.model).count("Log") == (2 if is_called else logs)


def test_a_constant_that_meets_data_before_a_step_stays_and_its_repeats_merge():
    body = "a = Log(two); b = Log(two); p = Div(x, a); q = Div(x, b); y1 = Ceil(p); y2 = Floor(q); y3 = Exp(two)"
    result = keeps_promises(sketch("float[n] x", "float two = {2}", body), tolerance=1e-7)
    assert op_types(result.model) == ["Log", "Div", "Ceil", "Floor"]
    assert "--skip-passes last_bits" in result.explain("a")


def test_a_sum_that_is_exact_folds_before_a_step():
    model = sketch("float[n] x", "float[3] c = {1, 2.5, 3}", "s = ReduceSum(c); q = Div(x, s); y = Floor(q)")
    assert op_types(keeps_promises(model, tolerance=0).model) == ["Div", "Floor"]


@pytest.mark.parametrize(("dtype", "largest", "folds"), [("f4", 8, True), ("f4", 30000, False), ("f2", 900, False)])
def test_a_table_of_sines_folds_unless_its_angles_magnify_rounding(dtype, largest, folds):
    name = {"f4": "float", "f2": "float16"}[dtype]
    text = f"g ({name} x) => ({name}[5,8] y) {{ f = Exp(e) a = Mul(t, f) s = Sin(a) y = Add(x, s) }}"
    model = with_arrays(text, e=-np.arange(8).astype(dtype) / 3, t=np.linspace(0, largest, 5)[:, None].astype(dtype))
    assert ("Exp" not in op_types(keeps_promises(model).model)) == folds


def test_an_interpolation_of_integers_is_not_narrowed():
    text = """g (uint8[1,3,32,32] x) => (uint8[1,3,1,97] y) {
        r = Resize<mode="MODE">(x, , , sizes) y = Slice(r, start, end, axis) }"""
    feeds = [{"x": np.random.default_rng(0).integers(0, 256, (1, 3, 32, 32), "u1")}]
    for mode, first in (("linear", "Resize"), ("nearest", "Slice")):
        model = with_arrays(text.replace("MODE", mode), sizes=[1, 3, 32, 97], start=[3], end=[4], axis=[2])
        assert op_types(keeps_promises(model, feeds).model)[0] == first


def test_an_avoided_op_is_lowered_before_a_sensitive_op_with_a_warning_if_it_rounds_differently():
    model = sketch("float[n] x", "", "a = Relu(x); b = Softsign(a); y = Round(b)")
    assert keeps_promises(model, avoid_ops=["Relu"]).report.warnings == ()
    result = keeps_promises(model, avoid_ops=["Softsign"])
    assert result.report.warnings == (
        'the ops that replace Softsign round differently, and Round "y" could magnify that',
    )
    assert reasons(keeps_promises(model, avoid_ops=["Softsign"], exact=True)) == {"Softsign": "inexact"}


def test_a_constant_that_is_one_rounding_away_from_an_equality_stays():
    near = np.nextafter(np.exp(np.float32(1)), np.float32(3))
    model = with_arrays("g () => (bool y) { e = Exp(one) y = Equal(e, near) }", one=np.float32(1), near=near)
    assert op_types(keeps_promises(model, [{}]).model) == ["Exp", "Equal"]


BLUR = np.random.default_rng(1).random((1, 1, 5, 5)).astype("f")
FLAT = [{"x": np.full((1, 1, 6, 6), value, "f")} for value in (0, 1)]


@pytest.mark.parametrize(
    "edge", ["y = Sqrt(c)", "e = Add(c, tiny); y = Log(e)", "e = Add(c, tiny); y = Div(one, e)", "y = Pow(c, half)"]
)
def test_terms_that_cancel_stay_as_they_are_before_the_edge_of_a_domain(edge):
    constants = "float one = {1}, float half = {0.5}, float tiny = {1e-8}"
    body = f"r = Sub(one, x) c = Conv(r, w) {edge.replace(';', '')}"
    model = with_arrays(f"g (float[1,1,6,6] x) => (float[1,1,2,2] y) <{constants}> {{ {body} }}", w=BLUR)
    assert op_types(keeps_promises(model, FLAT).model)[:2] == ["Sub", "Conv"]
    assert "Sub" not in op_types(optimized(model, skip_passes=["last_bits"]).model)


def test_a_value_that_is_clear_of_the_edge_may_round_differently():
    body = "r = Sub(one, x) c = Conv(r, w) a = Abs(c) e = Add(a, one) y = Log(e)"
    model = with_arrays(f"g (float[1,1,6,6] x) => (float[1,1,2,2] y) <float one = {{1}}> {{ {body} }}", w=BLUR)
    assert "Sub" not in op_types(keeps_promises(model, FLAT).model)


@pytest.mark.parametrize(
    "ending",
    [
        "y = Softmax(m)",
        "a = ReduceMean(m, last) d = Sub(m, a) q = Mul(d, d) v = ReduceMean(q, last) e = Add(v, tiny) s = Sqrt(e) y = Div(d, s)",
        "q = Pow(m, two) v = ReduceMean(q, last) e = Add(v, tiny) s = Sqrt(e) y = Div(m, s)",
        "s = ReduceL2(m, last) e = Max(s, tiny) y = Div(m, e)",
    ],
)
def test_trained_layers_merge_before_a_normalisation(ending):
    text = f"g (float[n,16] x) => (float[n,16] y) {{ p = MatMul(x, w) m = Mul(p, k) {ending} }}"
    numbers = {"k": np.float32(0.3), "tiny": np.float32(1e-6), "two": np.float32(2), "last": [-1]}
    result = keeps_promises(with_arrays(text, w=trained(16, 16), **numbers))
    assert "p" not in [name for node in result.model.graph.node for name in node.input]


@pytest.mark.parametrize(
    ("reader", "merges"),
    [
        ('y = GridSample<mode="nearest">(image, m)', False),
        ('y = GridSample<mode="linear">(image, m)', True),
        ('y = GridSample<mode="nearest">(m, image)', True),
        ("f = Cast<to=17>(m) y = Cast<to=1>(f)", False),
        ("y = f.Unknown(m)", False),
    ],
)
def test_each_input_of_an_op_is_sensitive_unless_it_is_known_not_to_be(reader, merges):
    text = (
        f"g (float[1,4,4,2] x, float[1,4,4,2] image) => (float[?,?,?,?] y) {{ p = Mul(x, a) m = Div(p, b) {reader} }}"
    )
    model = with_arrays(text, 20, a=np.float32(2.2), b=np.float32(159))
    assert (len({"Mul", "Div"}.intersection(op_types(optimized(model).model))) == 1) == merges


@pytest.mark.parametrize(("middle", "ops"), [("Mul(c, k)", ["Conv", "Conv"]), ("RESIZE", ["Conv", "Resize", "Conv"])])
def test_before_a_search_for_peaks_a_rewrite_must_treat_every_position_alike(middle, ops):
    middle = middle.replace("RESIZE", 'Resize<mode="linear">(c, , scales)')
    text = f"""g (float[1,3,16,16] x) => (bool[1,2,?,?] y) {{ b = Conv<pads=[1,1,1,1]>(x, v) c = Relu(b) m = {middle}
        h = Conv(m, w) p = MaxPool<kernel_shape=[3,3], pads=[1,1,1,1]>(h) y = Equal(p, h) }}"""
    arrays = {"v": trained(32, 3, 3, 3), "w": trained(2, 32, 1, 1), "scales": np.array([1, 1, 4, 4], "f")}
    result = keeps_promises(with_arrays(text, k=np.float32(0.7), **arrays), [{"x": np.ones((1, 3, 16, 16), "f")}])
    assert [op for op in op_types(result.model) if op in ("Conv", "Resize", "Mul")] == ops


def test_copies_that_a_quantizer_keeps_name_the_option_that_removes_them():
    body = "e = Expand(x, shape) p = MatMul(e, w) a = Add(p, z) y = Round(a)"
    text = f"g (float[1,64,16] x, float[32,64,16] z) => (float[32,64,16] y) {{ {body} }}"
    model = with_arrays(text, w=trained(16, 16), shape=[32, 64, 16])
    assert "--skip-passes last_bits" in optimized(model).explain("e")
    assert "Expand" not in op_types(optimized(model, skip_passes=["last_bits"]).model)
