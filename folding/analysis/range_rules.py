"""The range of an op's result, from the ranges of its inputs.

A rule is given the node, the dtype of the result, and a range for each input. It answers None if it knows no more than
the dtype says.
"""

from collections.abc import Callable, Iterable
from functools import cache, lru_cache, reduce
from math import inf, isinf, isnan, sqrt, trunc
from operator import add, floordiv, mul, sub, truediv

import ml_dtypes
import numpy as np
from onnx import TensorProto

from folding.analysis.arguments import operand, shape_of
from folding.analysis.axis_maps import reduced_by
from folding.dtypes import BOOL, DOUBLE, FLOAT, FLOAT16, FLOATS, INTEGERS, NUMPY, PACKED_BITS, Array, integer_range
from folding.graph.ir import Node
from folding.kernels.creation import attribute_array
from folding.ops.traits import PICKING
from folding.shapes.dims import Dim, high, low, product
from folding.shapes.facts import ValueRange

RANGED_DTYPES = (INTEGERS - PACKED_BITS.keys()) | {BOOL, FLOAT16, TensorProto.BFLOAT16, FLOAT, DOUBLE}

RangeRule = Callable[..., ValueRange | None]
RANGE_RULES: dict[str, RangeRule] = {}

_ZERO = ValueRange(0, 0)
_ABOUT_ONE = 1 + 2**-20  # onnxruntime's Sigmoid and Tanh pass 1 by a last bit or two
_SMALLEST_NORMAL = 2**-126  # in float32; some processors read anything below as 0
_EXACT_IN_DOUBLE = 2**53  # onnxruntime sums integers in doubles


def _rule(*kinds: str) -> Callable[[RangeRule], RangeRule]:
    def register(function: RangeRule) -> RangeRule:
        RANGE_RULES.update(dict.fromkeys(kinds, function))
        return function

    return register


@cache
def of_dtype(dtype: int) -> ValueRange:
    if dtype in RANGED_DTYPES and dtype not in FLOATS:
        return ValueRange(*integer_range(NUMPY[dtype]))
    return ValueRange(-inf, inf, nan=True, minus_zero=True)


def of_numbers(array: Array) -> ValueRange:
    """Give the range of an array that is not empty."""
    if array.dtype.kind in "biu":
        return ValueRange(int(array.min()), int(array.max()))
    array = array.astype(np.float64)
    least, most = float(array.min()), float(array.max())
    if isnan(least):
        return of_dtype(DOUBLE)
    return ValueRange(least, most, minus_zero=least <= 0 <= most and bool(np.signbit(array[array == 0]).any()))


def largest_finite(dtype: int) -> float:
    return float(ml_dtypes.finfo(NUMPY[dtype]).max) if dtype in FLOATS else of_dtype(dtype).high


def _hull(*ranges: ValueRange) -> ValueRange:
    """Give the range of elements that come from any of these."""
    lows, highs, nans, zeros, sizes = zip(*ranges)
    return ValueRange(min(lows), max(highs), any(nans), any(zeros), sizes[0] if len(set(sizes)) == 1 else None)


def _stored(dtype: int, numbers: Iterable[float], nan: bool = False, minus_zero: bool = False) -> ValueRange | None:
    """Give the range of results between these numbers, once they have a dtype. Integers that may wrap have none.

    A float counts both before and after its rounding, which a runtime that widens float16 skips.
    """
    return _stored_once(dtype, tuple(numbers), nan, minus_zero)


@lru_cache(maxsize=1024)
def _stored_once(dtype: int, given: tuple[float, ...], nan: bool, minus_zero: bool) -> ValueRange | None:
    numbers = list(given)
    if dtype not in FLOATS:
        least, most = min(numbers), max(numbers)
        return ValueRange(least, most) if of_dtype(dtype).holds(least) and of_dtype(dtype).holds(most) else None
    if any(map(isnan, numbers)):
        return None
    single = np.array(numbers, np.float64).astype(np.float64 if dtype == DOUBLE else np.float32)
    numbers += [*single.tolist(), *single.astype(NUMPY[dtype]).astype(np.float64).tolist()]
    numbers += np.array(numbers, np.float64).astype(NUMPY[dtype]).astype(np.float64).tolist()
    return ValueRange(min(numbers), max(numbers), nan, minus_zero)


def _is_unbounded(x: ValueRange) -> bool:
    return isinf(x.low) or isinf(x.high)


def _may_be_negative(x: ValueRange) -> bool:
    return x.low < 0 or x.minus_zero


def _truth(always: bool, never: bool) -> ValueRange:
    return ValueRange(int(always), int(not never))


@_rule(*PICKING, "DepthToSpace", "SpaceToDepth")
def _picked(node: Node, dtype: int, data: ValueRange, *_: ValueRange | None) -> ValueRange:
    return data


@_rule("Concat")
def _joined(node: Node, dtype: int, *parts: ValueRange) -> ValueRange | None:
    kept = [part for i, part in enumerate(parts) if 0 not in (operand(node, i).fact.shape or ())]
    return _hull(*kept) if kept else None


@_rule("Pad")
def _padded(node: Node, dtype: int, data: ValueRange, *others: ValueRange | None) -> ValueRange | None:
    if node.operation.attributes["mode"] != "constant":
        return data
    given = others[1] if len(others) > 1 else None
    fill = given or _stored(dtype, [node.operation.attributes.get("value", 0)], minus_zero=node.operation.version < 11)
    return fill and _hull(data, fill)


@_rule("Trilu")
def _triangle(node: Node, dtype: int, data: ValueRange, *_: ValueRange | None) -> ValueRange:
    return _hull(data, _ZERO)


@_rule("ScatterElements", "ScatterND")
def _scattered(node: Node, dtype: int, data: ValueRange, _: ValueRange, updates: ValueRange) -> ValueRange | None:
    return _hull(data, updates) if node.operation.attributes.get("reduction", "none") == "none" else None


@_rule("Where")
def _chosen(node: Node, dtype: int, condition: ValueRange, a: ValueRange, b: ValueRange) -> ValueRange:
    return a if condition.low else _hull(a, b) if condition.high else b


@_rule("ConstantOfShape")
def _filled(node: Node, dtype: int, _: ValueRange) -> ValueRange:
    given = node.operation.attributes.get("value")
    return _ZERO if given is None else of_numbers(attribute_array(given))


@_rule("Range")
def _counted(node: Node, dtype: int, start: ValueRange, limit: ValueRange, delta: ValueRange) -> ValueRange | None:
    if dtype in FLOATS or delta.holds(0) or max(-start.low, start.high, -limit.low, limit.high) > _EXACT_IN_DOUBLE:
        return None
    if delta.low > 0:
        return ValueRange(start.low, max(limit.high - 1, start.low))
    return ValueRange(min(limit.low + 1, start.high), start.high)


@_rule("Cast")
def _cast(node: Node, dtype: int, x: ValueRange) -> ValueRange | None:
    source = operand(node).fact.dtype
    if source not in RANGED_DTYPES:
        return None
    if dtype == BOOL:
        return _truth(not x.holds(0), x.number == 0) if source != DOUBLE or x.number in (0, 1) else None
    if dtype in FLOATS:
        if source not in FLOATS and max(-x.low, x.high) > _EXACT_IN_DOUBLE:  # it would be rounded twice here
            return _stored(dtype, [2 * min(x.low, 0), 2 * max(x.high, 0)])
        return _stored(dtype, [x.low, x.high], x.nan, source in FLOATS and _may_be_negative(x))
    if x.nan or _is_unbounded(x):
        return None
    kept = _stored(dtype, [trunc(x.low), trunc(x.high)])
    return kept and kept._replace(size=x.size)


@_rule("Add", "Sub")
def _sum(node: Node, dtype: int, a: ValueRange, b: ValueRange) -> ValueRange | None:
    if dtype in FLOATS and _is_unbounded(a) and _is_unbounded(b) and -inf in (a.low, b.low):
        return None
    corners = [(add if node.kind == "Add" else sub)(x, y) for x in a[:2] for y in b[:2]]
    return _stored(dtype, corners, a.nan or b.nan, a.minus_zero and (b.minus_zero or node.kind == "Sub"))


@_rule("Mul", "Div")
def _product(node: Node, dtype: int, a: ValueRange, b: ValueRange) -> ValueRange | None:
    if node.kind == "Div" and b.holds(0):
        keeps_sign = dtype in FLOATS and a.low >= 0 and not _may_be_negative(b)
        return ValueRange(0, inf, nan=True, minus_zero=a.minus_zero) if keeps_sign else None
    if node.kind == "Div" and dtype not in FLOATS and min(a.low, b.low) < 0:
        return None
    if node.kind == "Mul" and dtype in FLOATS and node.inputs[0] is node.inputs[1] and a.holds(0):
        return _stored(dtype, [0, a.low * a.low, a.high * a.high], a.nan)
    operator: Callable[[float, float], float] = mul if node.kind == "Mul" else truediv if dtype in FLOATS else floordiv
    nan = a.nan or b.nan or (a.holds(0) and _is_unbounded(b)) or (b.holds(0) and _is_unbounded(a))
    corners = [operator(x, y) for x in a[:2] for y in b[:2]]
    return _stored(dtype, corners, nan, _may_be_negative(a) or _may_be_negative(b))


@_rule("Sqrt")
def _root(node: Node, dtype: int, x: ValueRange) -> ValueRange:
    least = sqrt(x.low) / 2 if _SMALLEST_NORMAL < x.low < inf else 0  # a runtime may only approximate the root
    return ValueRange(least, inf, x.nan or x.low < 0, _may_be_negative(x))


@_rule("Pow")
def _power(node: Node, dtype: int, x: ValueRange, exponent: ValueRange) -> ValueRange | None:
    is_even = exponent.number is not None and exponent.number % 2 == 0
    has_no_sign = dtype in FLOATS and (is_even or not _may_be_negative(x))
    return ValueRange(0, inf, x.nan or exponent.nan) if has_no_sign else None


@_rule("Neg", "Abs")
def _signed(node: Node, dtype: int, x: ValueRange) -> ValueRange | None:
    if node.kind == "Neg":
        return _stored(dtype, [-x.low, -x.high], x.nan, minus_zero=True)
    return _stored(dtype, [abs(x.low), abs(x.high), *([0] if x.holds(0) else [])], x.nan)


def _extreme(pick: Callable[[float, float], float], a: ValueRange, b: ValueRange) -> ValueRange:
    return ValueRange(pick(a.low, b.low), pick(a.high, b.high), a.nan or b.nan, a.minus_zero or b.minus_zero)


@_rule("Max", "Or", "Min", "And", "Relu")
def _extremes(node: Node, dtype: int, *operands: ValueRange) -> ValueRange:
    pick = min if node.kind in ("Min", "And") else max
    return reduce(lambda a, b: _extreme(pick, a, b), (*operands, _ZERO) if node.kind == "Relu" else operands)


@_rule("Clip")
def _clip(
    node: Node, dtype: int, x: ValueRange, least: ValueRange | None = None, most: ValueRange | None = None
) -> ValueRange | None:
    """Clip a range. A bound that is left out is the largest finite number, or none where float16 is widened."""
    attributes, whole, largest = node.operation.attributes, of_dtype(dtype), largest_finite(dtype)
    if node.operation.version < 11:
        least, most = (_stored(dtype, [attributes[name]], minus_zero=True) for name in ("min", "max"))
    least = least or ValueRange(whole.low, -largest if dtype in FLOATS else whole.low)
    most = most or ValueRange(largest, whole.high)
    return None if least.nan or most.nan else _extreme(min, _extreme(max, x, least), most)


# For each function: the bounds of its results, and whether an infinite input gives NaN.
_BOUNDED = {
    "Sigmoid": (0, _ABOUT_ONE, False),
    "HardSigmoid": (0, 1, True),
    **dict.fromkeys(("Tanh", "Erf"), (-_ABOUT_ONE, _ABOUT_ONE, False)),
    **dict.fromkeys(("Sin", "Cos", "Softsign"), (-_ABOUT_ONE, _ABOUT_ONE, True)),
    **dict.fromkeys(("Exp", "Softplus"), (0, inf, False)),
    "Softmax": (0, _ABOUT_ONE, True),
}


@_rule(*_BOUNDED)
def _bounded(node: Node, dtype: int, x: ValueRange) -> ValueRange | None:
    least, most, minds_inf = _BOUNDED[node.kind]
    is_tame = all(abs(node.operation.attributes.get(name, 0)) < inf for name in ("alpha", "beta"))
    nan = x.nan or (minds_inf and _is_unbounded(x)) or not is_tame
    return ValueRange(least, most, nan, minus_zero=least < 0 or node.kind == "HardSigmoid")


@_rule("Less", "LessOrEqual", "Greater", "GreaterOrEqual")
def _ordered(node: Node, dtype: int, a: ValueRange, b: ValueRange) -> ValueRange:
    if node.kind.startswith("Greater"):
        a, b = b, a
    if node.kind.endswith("Equal"):
        return _truth(a.high <= b.low and not (a.nan or b.nan), a.low > b.high)
    return _truth(a.high < b.low and not (a.nan or b.nan), a.low >= b.high)


@_rule("Equal", "Xor")
def _equal(node: Node, dtype: int, a: ValueRange, b: ValueRange) -> ValueRange:
    same, differ = a.number is not None and a.number == b.number, a.high < b.low or b.high < a.low
    return _truth(same, differ) if node.kind == "Equal" else _truth(differ, same)


@_rule("Not")
def _negated(node: Node, dtype: int, x: ValueRange) -> ValueRange:
    return ValueRange(1 - x.high, 1 - x.low)


@_rule("IsNaN", "IsInf")
def _special(node: Node, dtype: int, x: ValueRange) -> ValueRange:
    return _truth(False, not (x.nan if node.kind == "IsNaN" else _is_unbounded(x)))


def terms_of_reduction(node: Node) -> Dim:
    """Count the elements that go into each result of a reduction."""
    shape = shape_of(operand(node))
    return product(tuple(shape[axis] for axis in reduced_by(node)))


@_rule("ReduceMax", "ReduceMin")
def _reduced_extreme(node: Node, dtype: int, x: ValueRange, *_: ValueRange | None) -> ValueRange | None:
    if x.nan or low(terms_of_reduction(node)) > 0:
        return None if x.nan else x
    of_nothing = of_dtype(dtype).low if node.kind == "ReduceMax" else of_dtype(dtype).high
    return _hull(x, ValueRange(of_nothing, of_nothing))


@_rule("ReduceSum", "CumSum")
def _total(node: Node, dtype: int, x: ValueRange, *_: ValueRange | None) -> ValueRange | None:
    if dtype in FLOATS:
        return ValueRange(0, inf if x.high else 0, x.nan, x.minus_zero) if x.low >= 0 else None
    if node.kind == "CumSum":
        counts = [0, max(map(high, shape_of(operand(node))), default=0)]
    else:
        counts = [max(low(terms := terms_of_reduction(node)), 0), high(terms)]
    corners = [bound * count for bound in x[:2] for count in counts]
    return _stored(dtype, corners) if max(map(abs, corners)) <= _EXACT_IN_DOUBLE else None


@_rule("ReduceMean", "ReduceL1", "ReduceL2", "ReduceSumSquare")
def _mean_or_norm(node: Node, dtype: int, x: ValueRange, *_: ValueRange | None) -> ValueRange | None:
    """Tell only the sign. The mean of nothing is NaN, and without axes some runtimes hand the input on as it is."""
    drops_sign = node.kind != "ReduceMean" and not node.operation.attributes.get("noop_with_empty_axes")
    return ValueRange(0, inf, nan=True, minus_zero=True) if dtype in FLOATS and (drops_sign or x.low >= 0) else None
