"""Elementwise functions, such as Exp, that each runtime rounds in its own way."""

import math
from collections.abc import Callable

import numpy as np

from folding.dtypes import Array, integer_range, is_float
from folding.errors import Reason, require
from folding.kernels.checks import spend
from folding.kernels.registry import kernel
from folding.kernels.rounding import approximate, wide


def erf(x: Array) -> Array:
    spend(200 * x.size)  # NumPy has none, so each element costs a call
    return np.fromiter(map(math.erf, x.flat), np.float64, x.size).reshape(x.shape)


def sigmoid(x: Array) -> Array:
    return np.asarray(1 / (1 + np.exp(-x)))


def _register(op_type: str, function: Callable[[Array], Array], since: int = 1) -> None:
    @kernel(op_type, since=since, elementwise=True)
    def apply(x: Array) -> Array:
        require(is_float(x.dtype), Reason.UNDEFINED_RESULT, "the spec does not say how {} rounds to integers", op_type)
        return approximate(function(wide(x)), x.dtype, op_type)


_register("Exp", np.exp, 6)
_register("Log", np.log, 6)
_register("Tanh", np.tanh, 6)
_register("Sigmoid", sigmoid, 6)
_register("Expm1", np.expm1)
_register("Log1p", np.log1p)
_register("Erf", erf)
_register("Sin", np.sin)
_register("Cos", np.cos)
_register("Tan", np.tan)
_register("Asin", np.arcsin)
_register("Acos", np.arccos)
_register("Atan", np.arctan)
_register("Sinh", np.sinh)
_register("Cosh", np.cosh)
_register("Asinh", np.arcsinh)
_register("Acosh", np.arccosh)
_register("Atanh", np.arctanh)


@kernel("Pow", since=7, elementwise=True)
def power(base: Array, exponent: Array) -> Array:
    x, y = wide(base), wide(exponent)
    result = np.power(x, y)
    if is_float(base.dtype):
        like_sqrt = ((y == 0.5) & np.signbit(x) & ((x == 0) | np.isinf(x))).any()
        require(not like_sqrt, Reason.RUNTIMES_DISAGREE, "pow and sqrt differ on -0.0 and -inf")
        return approximate(result, base.dtype, "Pow")
    require(((y >= 0) & (y % 1 == 0)).all(), Reason.UNDEFINED_RESULT, "an integer has a negative or fractional power")
    low, high = integer_range(base.dtype)
    fits = ((result >= max(low, -(2**53) + 1)) & (result <= min(high, 2**53 - 1)) & (y < 2**53)).all()
    require(fits, Reason.RUNTIMES_DISAGREE, "the power overflows, or is rounded by runtimes that use double")
    return np.asarray(np.power(base.astype(np.int64), exponent.astype(np.int64)))
