"""Kernels compute floats in float64 and round once. These functions convert to float64 and back."""

import numpy as np

from folding.dtypes import Array, DType, is_float
from folding.errors import Reason, require
from folding.kernels.checks import SETTINGS, inexact


def wide(array: Array) -> Array:
    return array.astype(np.float64, copy=False)


def is_half(dtype: DType) -> bool:
    return dtype.itemsize == 2 and is_float(dtype)


def rounded(result: Array, dtype: DType) -> Array:
    """Round a float64 result to its type.

    Runtimes without 16-bit arithmetic carry float32 from node to node. So a 16-bit result that needed rounding is
    not exact, and one that overflowed or vanished may not do so there.
    """
    result = np.asarray(result)
    narrow = result.astype(dtype)
    if is_half(dtype):
        settings = SETTINGS.get()
        infinite = np.isinf(narrow)
        overflows = infinite.any() and np.isfinite(result[infinite]).any()
        require(not overflows, Reason.RUNTIMES_DISAGREE, "it overflows {}, but not in runtimes that widen it", dtype)
        vanishes = settings.whole and result.any() and not wide(narrow).any()
        require(
            not vanishes,
            Reason.RUNTIMES_DISAGREE,
            "it becomes 0 in {}, but not in runtimes that compute in float32",
            dtype,
        )
        if (settings.exact or settings.budget) and not np.array_equal(wide(narrow), result, equal_nan=True):
            inexact(f"a {dtype} result")
    return narrow


def approximate(result: Array, dtype: DType, what: str) -> Array:
    """Round a float64 result whose last bits differ between runtimes in any type."""
    inexact(what)
    return rounded(result, dtype)


def finite(array: Array) -> Array:
    """Widen floats as `wide` does, but refuse inf and NaN, which each runtime carries through in its own way."""
    require(is_float(array.dtype), Reason.UNDEFINED_RESULT, "the spec does not say how the result rounds to integers")
    values = wide(array)
    require(np.isfinite(values).all(), Reason.RUNTIMES_DISAGREE, "runtimes differ on inf and NaN here")
    return values
