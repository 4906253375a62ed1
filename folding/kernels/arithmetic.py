"""Elementwise ops whose results the spec and IEEE 754 fix bit for bit: arithmetic, comparison, logic, selection."""

from collections.abc import Callable
from functools import reduce

import ml_dtypes
import numpy as np

from folding.dtypes import Array, integer_range, is_float
from folding.errors import Reason, require
from folding.kernels.checks import inexact, no_nan, scalar
from folding.kernels.registry import kernel
from folding.kernels.rounding import approximate, is_half, rounded, wide


def _ieee(function: Callable[..., Array], *operands: Array) -> Array:
    """Compute one correctly rounded operation. Integers wrap."""
    dtype = operands[0].dtype
    return rounded(function(*map(wide, operands)), dtype) if is_half(dtype) else function(*operands)


def _register(op_type: str, function: Callable[..., Array], since: int = 1, rounds: bool = False) -> None:
    @kernel(op_type, since=since, elementwise=True)
    def apply(*operands: Array) -> Array:
        return _ieee(function, *operands) if rounds else function(*operands)


# Before version 7 the binary ops broadcast in another way.
_register("Add", np.add, 7, rounds=True)
_register("Sub", np.subtract, 7, rounds=True)
_register("Mul", np.multiply, 7, rounds=True)
_register("Sqrt", np.sqrt, 6, rounds=True)
_register("Reciprocal", np.reciprocal, 6, rounds=True)
_register("Neg", np.negative, 6)
_register("Abs", np.abs, 6)
_register("Floor", np.floor, 6)
_register("Ceil", np.ceil, 6)
_register("Round", np.rint)
_register("Equal", np.equal, 7)
_register("Less", np.less, 7)
_register("Greater", np.greater, 7)
_register("LessOrEqual", np.less_equal)
_register("GreaterOrEqual", np.greater_equal)
_register("And", np.logical_and, 7)
_register("Or", np.logical_or, 7)
_register("Xor", np.logical_xor, 7)
_register("Not", np.logical_not)
_register("BitwiseAnd", np.bitwise_and)
_register("BitwiseOr", np.bitwise_or)
_register("BitwiseXor", np.bitwise_xor)
_register("BitwiseNot", np.invert)
_register("IsNaN", np.isnan)
_register("Where", np.where)


@kernel("Div", since=7, elementwise=True)
def div(a: Array, b: Array) -> Array:
    if is_float(a.dtype):
        return _ieee(np.divide, a, b)
    require(b.all(), Reason.UNDEFINED_RESULT, "an integer is divided by 0")
    if a.dtype.kind == "i":
        overflows = ((a == integer_range(a.dtype)[0]) & (b == -1)).any()
        require(not overflows, Reason.UNDEFINED_RESULT, "the lowest {} is divided by -1", a.dtype)
    return np.asarray((a - np.fmod(a, b)) // b)  # truncates


@kernel("Mod", elementwise=True)
def mod(a: Array, b: Array, *, fmod: int, version: int) -> Array:
    require(fmod in (0, 1), Reason.BAD_ATTRIBUTE, "fmod is {}", fmod)
    if is_float(a.dtype):
        require(fmod or version >= 28, Reason.BAD_ATTRIBUTE, "floats need fmod=1 before opset 28")
    else:
        require(b.all(), Reason.UNDEFINED_RESULT, "an integer is divided by 0")
        if fmod and a.dtype.itemsize == 8:
            small = all((np.abs(wide(x)) < 2**53).all() for x in (a, b))
            require(small, Reason.RUNTIMES_DISAGREE, "runtimes may take fmod through double, which rounds above 2^53")
    return _ieee(np.fmod if fmod else np.mod, a, b)


@kernel("Sign", elementwise=True)
def sign(x: Array) -> Array:
    no_nan(x)
    return np.asarray((x > 0).astype(np.int8) - (x < 0).astype(np.int8))


@kernel("IsInf", elementwise=True)
def is_inf(x: Array, *, detect_negative: int, detect_positive: int) -> Array:
    values = wide(x)
    return np.asarray(((values == np.inf) & bool(detect_positive)) | ((values == -np.inf) & bool(detect_negative)))


@kernel("BitShift", elementwise=True)
def bit_shift(x: Array, amount: Array, *, direction: str, version: int) -> Array:
    require(direction in ("LEFT", "RIGHT"), Reason.BAD_ATTRIBUTE, 'there is no direction "{}"', direction)
    defined = version >= 28 or (amount < 8 * x.itemsize).all()
    require(defined, Reason.UNDEFINED_RESULT, "a shift by the whole width is defined only from opset 28")
    return np.asarray(np.left_shift(x, amount) if direction == "LEFT" else np.right_shift(x, amount))


def _check_variadic(operands: tuple[Array, ...], version: int) -> None:
    same = version >= 8 or len({operand.shape for operand in operands}) == 1
    require(same, Reason.SHAPE_MISMATCH, "the inputs broadcast only from opset 8")


@kernel("Min", since=6, elementwise=True)
def minimum(*operands: Array, version: int) -> Array:
    _check_variadic(operands, version)
    no_nan(*operands)
    return reduce(lambda a, b: np.where(a < b, a, b), operands)


@kernel("Max", since=6, elementwise=True)
def maximum(*operands: Array, version: int) -> Array:
    _check_variadic(operands, version)
    no_nan(*operands)
    return reduce(lambda a, b: np.where(a > b, a, b), operands)


@kernel("Sum", since=6, elementwise=True)
def sum_(*operands: Array, version: int) -> Array:
    _check_variadic(operands, version)
    if len(operands) > 2:
        inexact("a sum of more than two terms")
    return rounded(reduce(np.add, map(wide, operands)), operands[0].dtype)


@kernel("Mean", since=6, elementwise=True)
def mean(*operands: Array, version: int) -> Array:
    _check_variadic(operands, version)
    return approximate(reduce(np.add, map(wide, operands)) / len(operands), operands[0].dtype, "a mean")


@kernel("Relu", since=6, elementwise=True)
def relu(x: Array) -> Array:
    return np.where(x < 0, np.zeros((), x.dtype), x)


@kernel("Clip", since=6)
def clip(x: Array, min: Array | float | None = None, max: Array | float | None = None, *, version: int) -> Array:
    if is_float(x.dtype):
        largest = float(ml_dtypes.finfo(x.dtype).max)
        limits: tuple[float, float] = (-largest, largest)
    else:
        limits = integer_range(x.dtype)
    low, high = (np.asarray(limit if b is None else b, x.dtype) for b, limit in zip((min, max), limits))
    low, high = (scalar(bound.reshape(()) if bound.shape == (1,) else bound, "a bound") for bound in (low, high))
    no_nan(low, high)
    require(low <= high or version >= 13, Reason.UNDEFINED_RESULT, "min above max is defined only from opset 13")
    if is_half(x.dtype) and (min is None or max is None or version < 11):
        require(not np.isinf(x).any(), Reason.RUNTIMES_DISAGREE, "runtimes that widen {} clip inf elsewhere", x.dtype)
    raised = np.where(x < low, low, x)
    return np.where(raised > high, high, raised)
