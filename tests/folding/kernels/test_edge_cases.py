"""Where the spec, onnxruntime and NumPy part ways: what folds, to which value, and what is refused."""

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto as T

from onnxfold import Reason
from oracle import assert_same, folded, one_node, run

inf, nan, MIN, MAX = np.inf, np.nan, -(2**63), 2**63 - 1
UNDEFINED, DISAGREE = Reason.UNDEFINED_RESULT, Reason.RUNTIMES_DISAGREE


def typed(dtype):
    return lambda values: np.array(values, dtype)


f2, f4, f8, i4, u1, text = map(typed, ("f2", "f4", "f8", "i4", "u1", object))
EMPTY, NO_AXES, FOUR = f4([]), np.zeros(0, "i8"), f4([1, 2, 3, 4])

LIKE_THE_RUNTIME = [
    ("Div", [[-7, 7, MAX], [2, -2, 1]], {}),
    ("Div", [f4([1, 0]), f4([0, 0])], {}),
    ("Sqrt", [f4([-1, 2])], {}),
    ("Log", [f4([0, 1])], {}),
    ("Mod", [[-7, MIN], [3, 5]], {}),
    ("Mod", [f4([-7.5]), f4([3])], {"fmod": 1}),
    ("Add", [[MAX], [1]], {}),
    ("Mul", [i4([2**30]), i4([4])], {}),
    ("Abs", [[MIN]], {}),
    ("MatMul", [i4([[2**30, 2**30]]), i4([[2], [3]])], {}),
    ("Pow", [[3], [33]], {}),
    ("Pow", [f4([2, 3]), [2, 3]], {}),
    ("Cast", [f4([-1.9, 1.9])], {"to": T.INT32}),
    ("Cast", [[200, -200]], {"to": T.INT8}),
    ("Cast", [f4([nan, -0.0, 1e-45])], {"to": T.BOOL}),
    ("Cast", [[-12, 7]], {"to": T.STRING}),
    ("Cast", [text(["1.5", "-2e3", "INF"])], {"to": T.FLOAT}),
    ("Cast", [f4([65520, 2049, 2051])], {"to": T.FLOAT16}),
    ("Range", [0, 2**60 + 1, 2**59], {}),
    ("Range", [f4(1), f4(-2), f4(-0.5)], {}),
    ("Round", [f4([0.5, 2.5, -0.5, 1.5])], {}),
    ("Clip", [FOUR, f4(3), f4(2)], {}),
    ("Clip", [f4([inf, -inf]), f4(0)], {}),
    ("Min", [f4([0.0, 1]), f4([-0.0, 2]), f4(1.5)], {}),
    *((f"Reduce{name}", [EMPTY], {}) for name in ("Sum", "Prod", "Max", "Min", "L1", "L2", "LogSum", "LogSumExp")),
    *((f"Reduce{name}", [f4([-2, 3]), NO_AXES], {"noop_with_empty_axes": 1}) for name in ("SumSquare", "L1", "L2")),
    ("ReduceSum", [f4([[1, 2], [3, 4]]), NO_AXES], {}),
    ("ReduceSum", [f4(3)], {}),
    ("ReduceMean", [i4([-3, -5])], {}),
    ("ReduceSum", [f2([2048, 1, 1])], {}),
    ("ArgMax", [f4([1, 2, 2])], {}),
    ("ArgMax", [f4([1, 2, 2])], {"select_last_index": 1}),
    ("TopK", [[MIN, 1, 1, MAX], [4]], {"outputs": 2}),
    ("Gather", [FOUR, -1], {"opset": 9}),
    ("Gather", [FOUR, NO_AXES], {}),
    ("Reshape", [np.zeros((2, 3, 4)), [0, -1]], {}),
    ("Reshape", [np.zeros((0, 3)), [3, 0]], {"allowzero": 1}),
    ("Expand", [f4([[1], [2]]), [3]], {}),
    ("Expand", [f4([1]), [0]], {}),
    ("Split", [np.arange(7)], {"outputs": 3, "num_outputs": 3}),
    ("Split", [FOUR], {"outputs": 3, "num_outputs": 3}),
    ("Unsqueeze", [f4([1, 2, 3])], {"opset": 11, "axes": [2, 0]}),
    ("Pad", [FOUR, [-1, 2]], {"opset": 19, "mode": "wrap"}),
    ("OneHot", [[-1, 5], 3, f4([0, 1])], {}),
    ("OneHot", [f4([1.7]), f4(3), f4([0, 1])], {}),
    ("CumSum", [f4([0.1, 0.2, 0.3]), 0], {"exclusive": 1, "reverse": 1}),
    ("CumSum", [i4([2**30] * 3), 0], {}),
    ("Trilu", [f4([[nan, inf], [nan, inf]])], {}),
    ("Trilu", [f4([[1, 2], [3, 4]]), MAX], {}),
    ("Sign", [f4([-0.0, -3])], {}),
    ("Softmax", [f4([0, -inf])], {}),
    ("LRN", [np.ones((1, 1, 1, 1), "f4")], {"size": 999_999, "alpha": 1e-20}),
    ("Unique", [np.arange(600).reshape(2, 300)[::-1]], {"axis": 0}),
    (
        "MaxPool",
        [f4([[[1, 2, 3, 4]]])],
        {"opset": 22, "kernel_shape": [2], "strides": [2], "pads": [0, 1], "ceil_mode": 1},
    ),
]

BY_THE_SPEC = [
    ("Cast", [f4([1e6, -inf])], {"opset": 19, "to": T.FLOAT8E4M3FN}, np.array([448, -448], ml_dtypes.float8_e4m3fn)),
    ("Cast", [f4([inf])], {"opset": 24, "to": T.FLOAT8E4M3FNUZ}, np.array([240], ml_dtypes.float8_e4m3fnuz)),
    ("Cast", [[9, -9]], {"opset": 21, "to": T.INT4}, np.array([-7, 7], ml_dtypes.int4)),
    ("Cast", [f4([2, -8])], {"opset": 21, "to": T.INT4}, np.array([2, -8], ml_dtypes.int4)),
    ("Mod", [[MIN], [-1]], {}, np.array([0])),
    ("Mod", [f4([-7]), f4([3])], {"opset": 28}, f4([2])),
    ("BitShift", [u1([255]), u1([8])], {"opset": 28, "direction": "LEFT"}, u1([0])),
    ("Trilu", [f4([[1, 2], [3, 4]]), MIN], {}, f4([[1, 2], [3, 4]])),
]

REFUSED = [
    ("Div", [[1], [0]], {}, UNDEFINED),
    ("Mod", [[1], [0]], {}, UNDEFINED),
    ("Div", [[MIN], [-1]], {}, UNDEFINED),
    ("Mod", [f4([-7]), f4([3])], {}, Reason.BAD_ATTRIBUTE),
    ("Pow", [[3], [39]], {}, DISAGREE),
    ("Pow", [i4([3]), i4([40])], {}, DISAGREE),
    ("Pow", [[2], [-1]], {}, UNDEFINED),
    ("Pow", [f4([-0.0, -inf]), f4(0.5)], {}, DISAGREE),
    *(("Cast", [f4([value])], {"to": T.UINT32}, UNDEFINED) for value in (nan, inf, -1, 2**32)),
    ("Cast", [f4([1])], {"to": T.STRING}, UNDEFINED),
    ("Cast", [[True]], {"to": T.STRING}, UNDEFINED),
    ("Cast", [text(["2.7"])], {"to": T.INT64}, UNDEFINED),
    ("Cast", [text(["0"])], {"to": T.BOOL}, UNDEFINED),
    ("Cast", [f8([1 + 2**-11 + 2**-30])], {"to": T.FLOAT16}, DISAGREE),
    ("Cast", [f4([inf])], {"opset": 19, "to": T.FLOAT8E4M3FNUZ}, DISAGREE),
    ("Cast", [f4([480])], {"opset": 19, "to": T.FLOAT8E4M3FN, "saturate": 0}, DISAGREE),
    ("Cast", [f4([1.5])], {"opset": 21, "to": T.INT4}, DISAGREE),
    ("Range", [f4(0), f4(1000), f4(0.1)], {}, DISAGREE),
    ("Range", [f4(0), f4(0.3), f4(0.1)], {}, DISAGREE),
    ("Range", [0, 1, 0], {}, Reason.BAD_ARGUMENT),
    ("Range", [f4(0), f4(nan), f4(1)], {}, Reason.BAD_ARGUMENT),
    ("Clip", [FOUR], {"opset": 9, "min": 3.0, "max": 2.0}, UNDEFINED),
    ("Clip", [FOUR, f4(nan)], {}, UNDEFINED),
    ("Max", [f4([nan]), f4([1])], {}, UNDEFINED),
    ("ReduceMean", [EMPTY], {}, UNDEFINED),
    ("ReduceMax", [np.zeros(0, bool)], {"opset": 20}, DISAGREE),
    ("ReduceSum", [FOUR, [0, 0]], {}, Reason.BAD_AXIS),
    ("ReduceMean", [i4([-3, -4])], {}, UNDEFINED),
    ("ReduceSum", [i4([2**30] * 3)], {}, DISAGREE),
    ("ReduceProd", [i4([2**20] * 2)], {}, DISAGREE),
    ("ReduceSum", [[2**53, 1]], {}, DISAGREE),
    ("ReduceMax", [f4([1, nan, 2])], {}, UNDEFINED),
    ("ArgMax", [f4([1, nan, 2])], {}, UNDEFINED),
    ("ArgMax", [EMPTY], {}, UNDEFINED),
    ("TopK", [f4([1, nan]), [1]], {"outputs": 2}, UNDEFINED),
    ("TopK", [FOUR, [2]], {"outputs": 2, "sorted": 0}, UNDEFINED),
    *(("TopK", [FOUR, [k]], {"outputs": 2}, Reason.BAD_ARGUMENT) for k in (0, 5)),
    ("Gather", [FOUR, [4]], {}, Reason.OUT_OF_BOUNDS),
    ("Reshape", [FOUR, [-2]], {}, Reason.BAD_ARGUMENT),
    ("Reshape", [EMPTY, [0, -1]], {"allowzero": 1}, UNDEFINED),
    ("Expand", [FOUR, [-1]], {}, Reason.BAD_ARGUMENT),
    ("Split", [np.arange(5)], {"outputs": 4, "num_outputs": 4}, Reason.SHAPE_MISMATCH),
    ("Split", [np.arange(5)], {"opset": 13, "outputs": 2}, Reason.SHAPE_MISMATCH),
    ("Split", [FOUR, [1, 2]], {"outputs": 2}, Reason.SHAPE_MISMATCH),
    ("Squeeze", [f4([[1]]), NO_AXES], {}, DISAGREE),
    ("Squeeze", [f4([[1]]), [0, 0]], {}, Reason.BAD_AXIS),
    ("Squeeze", [FOUR, [0]], {}, Reason.SHAPE_MISMATCH),
    ("Pad", [FOUR, [-5, 2]], {}, UNDEFINED),
    ("Pad", [FOUR, [4, 0]], {"mode": "reflect"}, UNDEFINED),
    ("OneHot", [[-1], 3, f4([0, 1])], {"opset": 9}, DISAGREE),
    ("NonZero", [f4(1)], {}, DISAGREE),
    ("CumSum", [FOUR, [0]], {}, Reason.RANK_MISMATCH),
    ("Trilu", [FOUR], {}, Reason.RANK_MISMATCH),
    ("BitShift", [u1([1]), u1([8])], {"direction": "LEFT"}, UNDEFINED),
    ("Sign", [f4([nan])], {}, UNDEFINED),
    ("Mul", [f2([300]), f2([300])], {}, DISAGREE),
    ("Softmax", [f4([-inf, -inf])], {}, DISAGREE),
    (
        "MaxPool",
        [f4([[[1, 2, 3, 4]]])],
        {"kernel_shape": [2], "strides": [2], "pads": [0, 1], "ceil_mode": 1},
        DISAGREE,
    ),
    ("Resize", [FOUR, None, f4([1.2])], {}, DISAGREE),
    ("Resize", [i4([1, 2]), None, f4([2])], {"mode": "linear"}, UNDEFINED),
    ("Resize", [FOUR, None, f4([2**30])], {}, Reason.TOO_LARGE),
    ("Conv", [np.ones((1, 1, 600, 600), "f4"), np.ones((1, 1, 200, 200), "f4")], {}, Reason.TOO_MUCH_WORK),
    ("MaxPool", [f4([[[1]]])], {"kernel_shape": [2**40], "pads": [2**40, 2**40]}, Reason.TOO_LARGE),
    ("Einsum", [np.ones((300, 300), "f4")] * 2, {"equation": "ab,cd->"}, Reason.TOO_MUCH_WORK),
    ("GridSample", [np.ones((1, 64, 2, 2), "f4"), np.zeros((1, 64, 64, 2), "f4")], {"opset": 20}, Reason.TOO_MUCH_WORK),
    ("AveragePool", [f4([[[1]]])], {"kernel_shape": [10**6], "pads": [10**6 - 1, 0]}, Reason.TOO_MUCH_WORK),
    ("LpNormalization", [f4([1e20, 1e20])], {}, DISAGREE),
    (
        "Attention",
        [np.ones((1, 1, 2, 1), "f4"), *[np.ones((3, 1, 2, 1), "f4")] * 2],
        {"opset": 23},
        Reason.SHAPE_MISMATCH,
    ),
    *(
        ("QuantizeLinear", [FOUR, f4(1)], {"opset": 23, "output_dtype": code}, Reason.BAD_ATTRIBUTE)
        for code in (T.STRING, 99, 2**32)
    ),
    ("HannWindow", [2**40], {}, Reason.TOO_LARGE),
    ("AffineGrid", [np.ones((1, 2, 3), "f4"), [1, 1, 2**20, 2**20]], {"opset": 20}, Reason.TOO_LARGE),
    ("Add", [FOUR, FOUR], {"opset": 6}, Reason.UNSUPPORTED_OPSET),
]

ROUNDED = [
    *((op_type, [f4([0.3, 0.7])]) for op_type in ("Sin", "Cos", "Exp", "Erf", "Log", "Tanh", "Sigmoid", "ReduceSum")),
    ("Pow", [f4([0.3]), f4([1.7])]),
    ("MatMul", [f4([[0.1, 0.2]]), f4([[0.3], [0.7]])]),
    ("Mean", [f4([0.1]), f4([0.2]), f4([0.4])]),
    ("Add", [f2([2048]), f2([1])]),
]


@pytest.mark.parametrize(("op_type", "inputs", "keywords"), LIKE_THE_RUNTIME)
def test_folds_like_the_runtime(op_type, inputs, keywords):
    model = one_node(op_type, inputs, **keywords)
    assert_same(folded(model), run(model))


@pytest.mark.parametrize(("op_type", "inputs", "keywords", "want"), BY_THE_SPEC)
def test_folds_by_the_spec(op_type, inputs, keywords, want):
    assert_same(folded(one_node(op_type, inputs, **keywords)), [want])


@pytest.mark.parametrize(("op_type", "inputs", "keywords", "reason"), REFUSED)
def test_is_refused(op_type, inputs, keywords, reason):
    assert folded(one_node(op_type, inputs, **keywords), fold_quantized=True) == reason


@pytest.mark.parametrize(("op_type", "inputs"), ROUNDED)
def test_folds_within_a_tolerance_but_not_under_exact(op_type, inputs):
    model = one_node(op_type, inputs)
    assert_same(folded(model), run(model), 1e-6)
    assert folded(model, exact=True) == Reason.INEXACT


@pytest.mark.parametrize("op_type", ["Add", "Sub", "Mul", "Div"])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_ieee_arithmetic_has_the_runtimes_bits(op_type, dtype):
    model = one_node(op_type, np.random.default_rng(0).standard_normal((2, 5000)).astype(dtype))
    assert folded(model, exact=True)[0].tobytes() == run(model)[0].tobytes()


def test_the_sign_of_a_zero_follows_the_spec():
    for op_type, inputs in [("Where", [[True], f4([-0.0]), f4([1])]), ("Neg", [f4([0])]), ("Round", [f4([-0.5])])]:
        assert np.signbit(folded(one_node(op_type, inputs))[0]).all()


@pytest.mark.parametrize(
    "transformation", ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"]
)
@pytest.mark.parametrize("mode", ["floor", "ceil", "round_prefer_floor", "round_prefer_ceil"])
def test_a_nearest_resize_is_folded_only_where_it_breaks_ties_as_the_runtime_does(transformation, mode):
    count = 0
    for size, resized in ((5, 3), (7, 2), (7, 4), (7, 8), (4, 8), (6, 3), (3, 9)):
        inputs = [np.arange(size, dtype="f"), None, None, np.array([resized])]
        model = one_node("Resize", inputs, 19, coordinate_transformation_mode=transformation, nearest_mode=mode)
        if isinstance(answer := folded(model), list):
            assert_same(answer, run(model))
            count += 1
    assert count >= 2
