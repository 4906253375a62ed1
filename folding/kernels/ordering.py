"""Ops that sort."""

import numpy as np

from folding.dtypes import Array, is_float
from folding.errors import Reason, require
from folding.kernels.checks import checked_axis, no_nan, reserve, spend
from folding.kernels.registry import kernel
from folding.kernels.rounding import wide


def _sortable(data: Array) -> Array:
    no_nan(data)
    reserve(data.shape, np.int64)
    spend(data.size * (2000 if data.dtype == object else 200))
    return wide(data) if is_float(data.dtype) else data


@kernel("TopK")
def top_k(data: Array, k: Array | int, *, axis: int, largest: int = 1, sorted: int = 1) -> tuple[Array, Array]:
    axis = checked_axis(axis, data.ndim)
    require(isinstance(k, int) or k.shape == (1,), Reason.SHAPE_MISMATCH, "K does not have the shape [1]")
    count, size = np.asarray(k).item(), data.shape[axis]
    require(0 < count <= size, Reason.BAD_ARGUMENT, "K is {}, on an axis of size {}", count, size)
    require(sorted, Reason.UNDEFINED_RESULT, "with sorted=0 the order is up to the runtime")
    keys = _sortable(data)
    if largest:  # among equals the lower index still comes first
        keys = -keys if is_float(keys.dtype) else ~keys
    indices = keys.argsort(axis, kind="stable").take(range(count), axis)
    return np.take_along_axis(data, indices, axis), indices


@kernel("Unique")
def unique(data: Array, *, axis: int | None = None, sorted: int) -> tuple[Array, ...]:
    require(data.dtype.kind != "c", Reason.UNDEFINED_RESULT, "complex numbers have no order")
    data, along = (data.reshape(-1), 0) if axis is None else (data, checked_axis(axis, data.ndim))
    require(data.size or data.ndim == 1, Reason.UNDEFINED_RESULT, "the slices to compare are empty")
    ranks: Array = np.unique(_sortable(data), return_inverse=True)[1].reshape(data.shape)
    if data.ndim > 1:  # as big-endian bytes, a slice sorts like its elements
        rows = np.ascontiguousarray(np.moveaxis(ranks, along, 0).reshape(data.shape[along], -1), ">u8")
        ranks = rows.view(f"V{rows[0].nbytes}").reshape(-1)
    _, first, inverse, counts = np.unique(ranks, True, True, True)
    order = np.arange(first.size) if sorted else first.argsort()
    return data.take(first[order], along), first[order], order.argsort()[inverse.reshape(-1)], counts[order]
