"""The scatters. Each finds its coordinates in its own way, and all then share `scatter`."""

from math import prod

import numpy as np

from folding.dtypes import Array, DType, is_float
from folding.errors import Reason, require
from folding.kernels.checks import checked_axis, inexact, no_nan, reserve
from folding.kernels.registry import kernel
from folding.kernels.rounding import is_half, wide
from folding.kernels.slicing import element_coordinates, tuple_coordinates

_FIRST_VERSION = {"none": 1, "add": 16, "mul": 16, "min": 18, "max": 18, "mean": 29}
_UFUNCS: dict[str, np.ufunc] = {"add": np.add, "mul": np.multiply, "min": np.minimum, "max": np.maximum}


def scatter(data: Array, coordinates: tuple[Array, ...], updates: Array, reduction: str) -> Array:
    """Give a copy of `data` with the updates applied in row-major order.

    The coordinates are valid, non-negative, and address the leading axes of `data`. They broadcast to the leading axes
    of `updates`, whose other axes are those of `data`.
    """
    reserve(data.shape, data.dtype)
    if reduction != "none":
        check_reduction(data.dtype, reduction)
        if data.dtype.kind == "c":
            inexact("complex arithmetic")
    if not updates.size:
        return data
    depth = len(coordinates)
    width = prod(data.shape[depth:])
    targets: Array = np.zeros(updates.shape[: updates.ndim - data.ndim + depth], np.int64)
    for coordinate, size in zip(coordinates, data.shape):
        targets *= size
        targets += coordinate
    targets = targets.reshape(-1)
    rows = (-1, width) if width > 1 else (-1,)  # ufunc.at is many times faster on one axis
    result, updates = data.copy().reshape(rows), updates.reshape(rows)
    hit = np.zeros(len(result), bool)
    hit[targets] = True
    unique = np.count_nonzero(hit) == targets.size
    if reduction == "none":
        require(unique, Reason.DUPLICATE_INDICES, "two updates have the same target, and no reduction combines them")
        result[targets] = updates
    elif reduction == "mean":
        result[hit] = _means(result, targets, updates, hit)
    else:
        if reduction in ("min", "max"):
            no_nan(result[hit], updates)
        elif not unique and is_float(data.dtype):
            inexact("a float reduction over repeated indices")
        if unique:
            result[targets] = _UFUNCS[reduction](result[targets], updates)
        else:
            _UFUNCS[reduction].at(result, targets, updates)
    return result.reshape(data.shape)


def check_reduction(dtype: DType, reduction: str) -> None:
    meaningless = dtype.kind in "bO" or (dtype.kind == "c" and reduction not in ("add", "mul"))
    require(not meaningless, Reason.UNDEFINED_RESULT, "the spec gives {} no meaning for {}", reduction, dtype)
    rounds = is_half(dtype) and reduction in ("add", "mul")
    require(not rounds, Reason.RUNTIMES_DISAGREE, "runtimes round or reject {} on {}", reduction, dtype)


def _means(data: Array, targets: Array, updates: Array, hit: Array) -> Array:
    """Compute, for each row that is hit, the mean of its value and its updates."""
    counts = 1 + np.bincount(targets)[np.flatnonzero(hit)].reshape((-1,) + (1,) * (data.ndim - 1))
    sums = data.astype(np.float64)
    if is_float(data.dtype):
        inexact("a mean")
    else:
        largest = max(np.abs(sums).max(), np.abs(wide(updates)).max()) * counts.max()
        require(largest < 2**53, Reason.UNDEFINED_RESULT, "the sum behind the mean may overflow")
    np.add.at(sums, targets, wide(updates))
    means: Array = sums[hit] / counts if is_float(data.dtype) else sums[hit] // counts
    return means.astype(data.dtype)


def _known_reduction(reduction: str, version: int) -> str:
    known = _FIRST_VERSION.get(reduction, version + 1) <= version
    require(known, Reason.BAD_ATTRIBUTE, 'there is no reduction "{}" at this opset', reduction)
    return reduction


@kernel("Scatter", since=9, until=10)
@kernel("ScatterElements")
def scatter_elements(
    data: Array, indices: Array, updates: Array, *, axis: int, reduction: str = "none", version: int
) -> Array:
    reduction = _known_reduction(reduction, version)
    coordinates = element_coordinates(data.shape, indices, axis)
    detail = "updates have the shape {}, indices {}"
    require(updates.shape == indices.shape, Reason.SHAPE_MISMATCH, detail, list(updates.shape), list(indices.shape))
    return scatter(data, coordinates, updates, reduction)


@kernel("ScatterND")
def scatter_nd(data: Array, indices: Array, updates: Array, *, reduction: str = "none", version: int) -> Array:
    reduction = _known_reduction(reduction, version)
    coordinates = tuple_coordinates(data.shape, indices)
    expected = indices.shape[:-1] + data.shape[len(coordinates) :]
    detail = "updates have the shape {}, not {}"
    require(updates.shape == expected, Reason.SHAPE_MISMATCH, detail, list(updates.shape), list(expected))
    rounds = is_half(data.dtype) and reduction in ("min", "max")
    require(not rounds, Reason.RUNTIMES_DISAGREE, "onnxruntime rejects {} on {}", reduction, data.dtype)
    return scatter(data, coordinates, updates, reduction)


@kernel("TensorScatter")
def tensor_scatter(cache: Array, update: Array, starts: Array | None = None, *, axis: int, mode: str) -> Array:
    require(mode in ("linear", "circular"), Reason.BAD_ATTRIBUTE, 'there is no mode "{}"', mode)
    axis = checked_axis(axis, cache.ndim)
    require(axis, Reason.BAD_AXIS, "the axis is that of the batch")
    starts = np.zeros(len(cache), np.int64) if starts is None else starts
    others = [shape[:axis] + shape[axis + 1 :] for shape in (cache.shape, update.shape)]
    fits = update.ndim == cache.ndim and others[0] == others[1] and starts.shape == cache.shape[:1]
    require(
        fits and update.shape[axis] <= cache.shape[axis], Reason.SHAPE_MISMATCH, "the update does not fit the cache"
    )
    room = cache.shape[axis] - update.shape[axis] if mode == "linear" else 2**62
    require(((starts >= 0) & (starts <= room)).all(), Reason.OUT_OF_BOUNDS, "the update lies outside the cache")
    *leading, steps = list[Array](np.indices(update.shape[: axis + 1], sparse=True))
    return scatter(cache, (*leading, (starts[leading[0]] + steps) % max(cache.shape[axis], 1)), update, "none")
