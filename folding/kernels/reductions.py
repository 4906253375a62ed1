"""Reductions and scans along axes."""

from collections.abc import Callable
from math import prod

import numpy as np

from folding.dtypes import Array, DType, integer_range, is_float
from folding.errors import Reason, require
from folding.kernels.checks import checked_axes, checked_axis, inexact, integers, no_nan, reserve, scalar
from folding.kernels.registry import kernel
from folding.kernels.rounding import approximate, is_half, rounded, wide

Axes = tuple[int, ...]
Reducer = Callable[[Array, Axes], Array]  # keeps the reduced axes


def reduced_axes(axes: list[int] | None, rank: int, noop_with_empty_axes: int) -> Axes:
    return tuple(checked_axes(axes, rank) if axes else () if noop_with_empty_axes else range(rank))


def _reduction(op_type: str) -> Callable[[Reducer], Reducer]:
    def register(reducer: Reducer) -> Reducer:
        @kernel(op_type)
        def apply(data: Array, axes: Array | None = None, *, keepdims: int, noop_with_empty_axes: int = 0) -> Array:
            over = reduced_axes(None if axes is None else integers(axes, "axes"), data.ndim, noop_with_empty_axes)
            reserve([size for axis, size in enumerate(data.shape) if axis not in over], data.dtype)
            result = np.asarray(reducer(data, over))
            return result if keepdims else result.squeeze(over)

        return reducer

    return register


def _check_magnitude(magnitude: Array, dtype: DType) -> None:
    """Refuse an integer result that may be too large for its dtype or for a double.

    onnxruntime reduces integers in double, and saturates where the spec's arithmetic would wrap.
    """
    fits = (magnitude <= min(integer_range(dtype)[1], 2**53 - 1)).all()
    require(fits, Reason.RUNTIMES_DISAGREE, "the result may overflow, or be rounded by runtimes that use double")


def sums_exactly(terms: Array, magnitude: Array, dtype: DType) -> bool:
    """Tell whether every partial sum is a whole number that the float type holds, so that no order rounds."""
    limit = 2**8 if is_half(dtype) else 2 ** (np.finfo(dtype).nmant + 1)
    return bool((magnitude < limit).all() and (terms == np.rint(terms)).all())


def _summed(terms: Array, axes: Axes, dtype: DType) -> Array:
    total, magnitude = terms.sum(axes, keepdims=True), np.abs(terms).sum(axes, keepdims=True)
    if not is_float(dtype):
        _check_magnitude(magnitude, dtype)
        return np.asarray(total)
    if prod(terms.shape[axis] for axis in axes) > 1 and not sums_exactly(terms, magnitude, dtype):
        inexact("a float sum")
    if terms.size and (np.signbit(terms).all(axes, keepdims=True) & (magnitude == 0)).any():
        inexact("a sum of negative zeros")  # onnxruntime keeps their sign along some axes only
    return rounded(total, dtype)


def _floats_only(data: Array) -> Array:
    require(is_float(data.dtype), Reason.UNDEFINED_RESULT, "the spec does not say how the result rounds to integers")
    return wide(data)


@_reduction("ReduceSum")
def reduce_sum(data: Array, axes: Axes) -> Array:
    return _summed(wide(data), axes, data.dtype)


@_reduction("ReduceL1")
def reduce_l1(data: Array, axes: Axes) -> Array:
    return _summed(np.abs(wide(data)), axes, data.dtype)


@_reduction("ReduceSumSquare")
def reduce_sum_square(data: Array, axes: Axes) -> Array:
    return _summed(np.square(wide(data)), axes, data.dtype)


@_reduction("ReduceProd")
def reduce_prod(data: Array, axes: Axes) -> Array:
    result = wide(data).prod(axes, keepdims=True)
    if is_float(data.dtype):
        return approximate(result, data.dtype, "a float product")
    _check_magnitude(np.abs(result), data.dtype)
    return np.asarray(result)


@_reduction("ReduceMean")
def reduce_mean(data: Array, axes: Axes) -> Array:
    count = prod(data.shape[axis] for axis in axes)
    require(count, Reason.UNDEFINED_RESULT, "it is the mean of no elements")
    if is_float(data.dtype):
        return approximate(wide(data).mean(axes, keepdims=True), data.dtype, "a mean")
    total = _summed(wide(data), axes, data.dtype)
    require(not (total % count).any(), Reason.UNDEFINED_RESULT, "the spec does not say how an integer mean rounds")
    return total // count


@_reduction("ReduceL2")
def reduce_l2(data: Array, axes: Axes) -> Array:
    return approximate(np.sqrt(np.square(_floats_only(data)).sum(axes, keepdims=True)), data.dtype, "a norm")


@_reduction("ReduceLogSum")
def reduce_log_sum(data: Array, axes: Axes) -> Array:
    return approximate(np.log(_floats_only(data).sum(axes, keepdims=True)), data.dtype, "a logarithm")


@_reduction("ReduceLogSumExp")
def reduce_log_sum_exp(data: Array, axes: Axes) -> Array:
    values = _floats_only(data)
    peak = values.max(axes, keepdims=True, initial=-np.inf)
    peak = np.where(np.isfinite(peak), peak, 0)
    return approximate(np.log(np.exp(values - peak).sum(axes, keepdims=True)) + peak, data.dtype, "a logarithm")


def _extreme(data: Array, axes: Axes, highest: bool) -> Array:
    no_nan(data)
    require(data.size or data.dtype != bool, Reason.RUNTIMES_DISAGREE, "onnxruntime rejects an empty bool tensor")
    ends = (-np.inf, np.inf) if is_float(data.dtype) else integer_range(data.dtype)
    if highest:
        return np.asarray(data.max(axes, keepdims=True, initial=data.dtype.type(ends[0])))
    return np.asarray(data.min(axes, keepdims=True, initial=data.dtype.type(ends[1])))


@_reduction("ReduceMax")
def reduce_max(data: Array, axes: Axes) -> Array:
    return _extreme(data, axes, highest=True)


@_reduction("ReduceMin")
def reduce_min(data: Array, axes: Axes) -> Array:
    return _extreme(data, axes, highest=False)


def _register_position(op_type: str, find: Callable[..., Array]) -> None:
    @kernel(op_type)
    def position(data: Array, *, axis: int, keepdims: int, select_last_index: int = 0) -> Array:
        axis = checked_axis(axis, data.ndim)
        require(data.shape[axis], Reason.UNDEFINED_RESULT, "axis {} is empty", axis)
        no_nan(data)
        if select_last_index:
            return np.asarray(data.shape[axis] - 1 - find(np.flip(data, axis), axis, keepdims=bool(keepdims)))
        return find(data, axis, keepdims=bool(keepdims))


_register_position("ArgMax", np.argmax)
_register_position("ArgMin", np.argmin)


def _register_scan(op_type: str, step: np.ufunc) -> None:
    @kernel(op_type)
    def scan(data: Array, axis: Array, *, exclusive: int, reverse: int) -> Array:
        require({exclusive, reverse} <= {0, 1}, Reason.BAD_ATTRIBUTE, "exclusive and reverse must be 0 or 1")
        along = checked_axis(int(scalar(axis, "axis")), data.ndim)
        if is_float(data.dtype):
            values = wide(data)
            if step is not np.add or not sums_exactly(values, np.abs(values).sum(along), data.dtype):
                inexact("a running float sum or product")
        # Runtimes round after each step, and over a long axis that adds up: so the type stays, as it does there.
        terms = np.moveaxis(data.astype(np.float32) if is_half(data.dtype) else data, along, 0)
        terms = terms[::-1] if reverse else terms
        result = step.accumulate(terms, dtype=terms.dtype)
        if exclusive:
            result = np.concatenate([np.full_like(result[:1], step.identity), result[:-1]])
        result = np.moveaxis(result[::-1] if reverse else result, 0, along)
        return rounded(wide(result), data.dtype) if is_half(data.dtype) else result


_register_scan("CumSum", np.add)
_register_scan("CumProd", np.multiply)
