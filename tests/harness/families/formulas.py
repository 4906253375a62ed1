"""The elementwise lowerings of `--avoid-ops`, at each opset that has their op, on extreme values."""

import re
from functools import cache
from itertools import product
from math import inf, nan

import numpy as np
from onnx import defs

from folding import limits
from harness import case, family

FLOATS = ("float", "float16", "double")
INTEGERS = ("int64", "int32", "int8", "uint8", "uint32")
_ORDINARY = [0.0, -0.0, -1e-3, 0.5, -0.5, -1.0, 1.0, 1.5, 2.5, -3.1, 4.0, -8.0, 12.0, -20.0, 89.0, -95.0, 6e4, -6e4]
_TINY_AND_HUGE = {"float16": [6e-8, 65504], "float": [1e-20, 0.49999997, 2**23 + 1, 3e38], "double": [1e-300, 1e308]}


@cache
def opsets_of(op_type):
    return [opset for opset in range(limits.OLDEST_OPSET, defs.onnx_opset_version() + 1) if defs.has(op_type, opset)]


def extremes(dtype):
    if dtype in FLOATS:
        return [*_ORDINARY, *(sign * number for number in _TINY_AND_HUGE[dtype] for sign in (1, -1)), inf, -inf, nan]
    if dtype == "bool":
        return [0, 1, 1]
    whole = np.iinfo(dtype)
    return [number for number in (0, 1, -1, 2, -2, 7, -7, 100, whole.min, whole.max) if number >= whole.min]


def avoided(inputs, node, *more, before="", **keywords):
    """Give a member for each opset that has the op of this node, which is avoided."""
    op_type = re.match(r"\w+", node)[0]
    for opset in opsets_of(op_type):
        yield case(inputs, f"{before}y = {node}", opset=opset, avoid_ops=[op_type, *more], **keywords)


def _unary(rule, nodes, dtypes=FLOATS, also=()):
    """Register members that take one element at a time, so that a large one does not hide the error of a small one.

    Others take a vector, for which runtimes have other code, and avoid the ops of `also` too.
    """

    @family(rule)
    def members():
        for text, dtype in product(nodes, dtypes):
            node, values = (text if "(" in text else f"{text}(x)").replace("#", dtype), {"x": extremes(dtype)}
            yield from avoided(f"{dtype} x", node, values=values)
            yield from avoided(f"{dtype}[n] x", node, *also, values=values, sizes=(0, 37))


def _binary(rule, nodes, dtypes, also=()):
    """Register members that broadcast each extreme value against each other."""

    @family(rule)
    def members():
        for text, dtype in product(nodes, dtypes):
            node, numbers = text if "(" in text else f"{text}(x, z)", extremes(dtype)
            inputs = f"{dtype}[n, 1] x, {dtype}[{len(numbers)}] z"
            for more in {(), also}:
                yield from avoided(inputs, node, *more, values={"x": numbers, "z": numbers}, sizes=(0, 1, len(numbers)))


_NUMBERS = FLOATS + INTEGERS
_ALPHAS = ("", "<alpha = 0.3>", "<alpha = -1.5>", "<alpha = 0.0>")
_BOUNDS = ("#{-1}, #{2}", "#{2}, #{-1}", '"", #{2}', "#{1}")
_EXPONENTS = (0.5, 1, 2, 3, 4, 8, -1, -2, 0, 2.5)

_unary("div_formula", [f"Div(x, #{{{number}}})" for number in (3, -0.001, 0, 6e4)], _NUMBERS[:3])
_unary("relu_formula", ["Relu"], _NUMBERS, ("Max",))
_unary("clip_formula", ["Clip", "Clip<min = -1.1>", "Clip<min = 0.0, max = 6.0>"])
_unary("clip_formula", [f"Clip(x, {bounds})" for bounds in _BOUNDS], (*FLOATS, "int64", "int8"), ("Max", "Min"))
_unary("leaky_relu_formula", [*(f"LeakyRelu{alpha}" for alpha in _ALPHAS), "PRelu(x, #{-2})"], also=("Relu",))
_unary("elu_formula", [op + alpha for op in ("Elu", "Selu", "Celu") for alpha in _ALPHAS], also=("Sub", "Less"))
_unary("elu_formula", ["Selu<alpha = 0.3, gamma = -0.5>"])
_unary("thresholded_relu_formula", [f"ThresholdedRelu{alpha}" for alpha in _ALPHAS], also=("Greater", "Not"))
_unary(
    "shrink_formula",
    ["Shrink", "Shrink<lambd = 1.5, bias = 2.0>", "Shrink<lambd = -1.5>"],
    ("float", "float16", "int8"),
)
_unary("hard_sigmoid_formula", [f"HardSigmoid{alpha}" for alpha in _ALPHAS], also=("Clip",))
_unary("hard_swish_formula", ["HardSwish"], also=("HardSigmoid",))
_unary("sigmoid_formula", ["Sigmoid"], also=("Neg",))
_unary("swish_formula", [f"Swish{alpha}" for alpha in _ALPHAS], also=("Sigmoid",))
_unary("gelu_formula", ["Gelu", 'Gelu<approximate = "tanh">'])
_unary("softplus_formula", ["Softplus"], ["float"], ("Relu", "Abs"))
_unary("mish_formula", ["Mish"], also=("Softplus",))
_unary("softsign_formula", ["Softsign"], also=("Abs",))
_unary("neg_formula", ["Neg"], _NUMBERS)
_unary("reciprocal_formula", ["Reciprocal"])
_unary("abs_formula", ["Abs"], _NUMBERS, ("Sub", "Neg"))
_unary("sign_formula", ["Sign"], _NUMBERS, ("Less",))
_unary("mirrored_rounding", ["Ceil", "Floor"], also=("Neg",))
_unary("round_formula", ["Round"], also=("Ceil",))
_unary("pow_formula", [f"Pow(x, #{{{power}}})" for power in _EXPONENTS])
_unary("pow_formula", ["Pow(x, 2)", "Pow(x, 3.0)", "Pow(x, -1)", "Pow(x, [2])", "Pow(x, [2, 2])"], ("float", "int64"))
_unary("mod_formula", [f"Mod<fmod = 1>(x, #{{{step}}})" for step in (1, -2, 8, 3, 0.5)], also=("Abs",))
_unary("mod_formula", [f"Mod<fmod = {fmod}>(x, #{{{step}}})" for fmod in (0, 1) for step in (1, 7)], INTEGERS)
_unary("tan_formula", ["Tan"])
_unary("hyperbolic_formula", ["Cosh", "Sinh"])
_unary("logic_as_arithmetic", ["Not"], ["bool"], ("Sub",))
_unary("is_nan_formula", ["IsNaN"], also=("Not", "Or"))
_unary("is_inf_formula", [f"IsInf<detect_negative = {a}, detect_positive = {b}>" for a in (0, 1) for b in (0, 1)])

_binary("leaky_relu_formula", ["PRelu(z, z)"], ("float", "int32"))
_binary("sub_formula", ["Sub"], _NUMBERS, ("Neg",))
_binary("sum_formula", ["Sum", "Mean", "Sum(x)", "Sum(x, z, x)", "Mean(z, z, z)"], FLOATS)
_binary("logic_as_arithmetic", ["And", "Or", "Xor"], ["bool"], ("Sub",))
_binary("mirrored_comparison", ["Less", "Greater"], _NUMBERS, ("Less", "Greater"))
_binary("weak_comparison", ["LessOrEqual", "GreaterOrEqual"], _NUMBERS, ("Or", "Equal"))
_binary("equal_formula", ["Equal"], (*_NUMBERS, "bool"), ("Not", "Xor"))
_binary("extreme_as_where", ["Max", "Min", "Max(x, z, x)"], _NUMBERS)


@family("mod_formula")
def remainders():
    for dtype, fmod, before in product(INTEGERS, (0, 1), ("a = Identity(x); ", "a = Abs(x); ")):
        values = {"x": extremes(dtype), "z": extremes(dtype)[1:]}
        inputs = f"{dtype}[n, 1] x, {dtype}[{len(values['z'])}] z"
        yield from avoided(inputs, f"Mod<fmod = {fmod}>(a, z)", before=before, values=values, sizes=(0, 10))


@family("clip_formula")
def bounds_at_run_time():
    values = dict.fromkeys("xab", (-1.0, 2.0, inf, -inf, nan))
    yield from avoided("float[5] x, float a, float b", "Clip(x, a, b)", values=values)


@family("where_as_arithmetic")
def choices():
    for dtype, sides in product(_NUMBERS, ("x, #{3}", "#{1}, #[2, 1]?", "x, x")):
        node, values = f"Where(c, {sides})".replace("#", dtype), {"x": extremes(dtype)}
        yield from avoided(f"bool[n] c, {dtype}[n] x", node, values=values, sizes=(0, 1, 12))


@family("softplus_formula", "shrink_formula")
def moderate_values():
    for op_type, dtype in product(("Softplus", "Shrink"), FLOATS):  # onnxruntime's overflow on large doubles
        yield from avoided(f"{dtype}[7] x", f"{op_type}(x)")


@family("swish_formula")
def quick_gelu():
    for dtype, alpha in product(FLOATS, ("", "<alpha = 1.0>", "<alpha = 0.4>")):
        body = f"y = com.microsoft.QuickGelu{alpha}(x)"
        yield case(f"{dtype} x", body, opset=17, values={"x": extremes(dtype)}, avoid_ops=["QuickGelu"])
