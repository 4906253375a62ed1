"""Nothing rounds anew where a step or a quantizer reads the last bits."""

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


def test_a_choice_among_numbers_is_lowered_before_a_step_but_a_formula_is_not():
    model = sketch("float[n] x", "", "a = Relu(x); b = Softsign(a); y = Round(b)")
    result = keeps_promises(model, avoid_ops=["Relu", "Softsign"])
    assert (op_types(result.model), reasons(result)) == (["Max", "Softsign", "Round"], {"Softsign": "last_bits"})


def test_a_constant_that_is_one_rounding_away_from_an_equality_stays():
    near = np.nextafter(np.exp(np.float32(1)), np.float32(3))
    model = with_arrays("g () => (bool y) { e = Exp(one) y = Equal(e, near) }", one=np.float32(1), near=near)
    assert op_types(keeps_promises(model, [{}]).model) == ["Exp", "Equal"]
