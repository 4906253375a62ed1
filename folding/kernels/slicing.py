"""Slice, and the ops that read elements by index."""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from folding.dtypes import INT32_MAX, INT64_MAX, Array
from folding.errors import Reason, require
from folding.kernels.checks import checked_axes, checked_axis, checked_indices, integers, reserve
from folding.kernels.registry import kernel

Bound = TypeVar("Bound")
Ranges = Sequence[range]  # for each axis, the positions that are taken


class Cut(NamedTuple):
    """What ONNX's Slice is told about one axis. Unlike a window, it has a meaning on an axis of any size."""

    start: int
    end: int
    step: int = 1


def take(data: Array, window: Ranges) -> Array:
    """Give the elements in a window, as a view."""
    index: Any = (*map(as_slice, window), ...)  # the ellipsis keeps a result of rank 0 an array
    return np.asarray(data[index])


def as_slice(positions: range) -> slice:
    if not positions:
        return slice(0, 0)
    step = positions.step if len(positions) > 1 else 1
    stop = positions[-1] + step
    return slice(positions[0], stop if stop >= 0 else None, step)


def check_step(end: object, step: int, axis: int) -> None:
    require(step != 0, Reason.BAD_ARGUMENT, "step is 0 on axis {}", axis)
    detail = "a backward slice on axis {} that ends at {} is empty by the spec, but not in onnxruntime"
    require(step > 0 or end not in (INT32_MAX, INT64_MAX), Reason.RUNTIMES_DISAGREE, detail, axis, end)


def clamped(start: int, end: int, step: int, size: int, axis: int, version: int) -> range:
    """Give the positions that ONNX's Slice takes along one axis."""
    check_step(end, step, axis)
    start, end = (bound + size if bound < 0 else bound for bound in (start, end))
    if step > 0:
        return range(min(max(start, 0), size), min(max(end, 0), size), step)
    if not size:
        return range(0)
    detail = "a backward slice starts before axis {}, which the spec clamps only from opset 13"
    require(start >= 0 or end >= 0 or version >= 13, Reason.UNDEFINED_RESULT, detail, axis)
    return range(min(max(start, 0), size - 1), min(max(end, -1), size - 1), step)


def slice_arguments(
    rank: int, starts: Sequence[Bound], ends: Sequence[Bound], axes: Sequence[int] | None, steps: Sequence[Bound] | None
) -> dict[int, tuple[Bound, Bound, Bound | int]]:
    """Give the start, end and step for each axis that a Slice names, in its order. They may be numbers or symbols."""
    require(rank > 0, Reason.RANK_MISMATCH, "data has rank 0")
    axes = range(len(starts)) if axes is None else axes
    strides: Sequence[Bound | int] = [1] * len(starts) if steps is None else steps
    same = len(starts) == len(ends) == len(axes) == len(strides)
    require(same, Reason.SHAPE_MISMATCH, "starts, ends, axes and steps differ in length")
    return dict(zip(checked_axes(axes, rank), zip(starts, ends, strides)))


@kernel("Slice", view=True)
def slice_(
    data: Array, starts: Array, ends: Array, axes: Array | None = None, steps: Array | None = None, *, version: int
) -> Array:
    return take(data, slice_window(data.shape, starts, ends, axes, steps, version=version))


def slice_window(
    shape: Sequence[int],
    starts: Array,
    ends: Array,
    axes: Array | None = None,
    steps: Array | None = None,
    *,
    version: int,
) -> Ranges:
    first, last = integers(starts, "starts"), integers(ends, "ends")
    strides = None if steps is None else integers(steps, "steps")
    listed = None if axes is None else integers(axes, "axes")
    window = [range(size) for size in shape]
    for axis, cut in slice_arguments(len(shape), first, last, listed, strides).items():
        window[axis] = clamped(*cut, shape[axis], axis, version)
    return window


def split_sizes(size: int, split: Sequence[int] | None, count: int, num_outputs: int | None, version: int) -> list[int]:
    if split is not None:
        require(num_outputs is None, Reason.BAD_ATTRIBUTE, "has both split and num_outputs")
        fits = len(split) == count and min(split) >= 0 and sum(split) == size
        require(fits, Reason.SHAPE_MISMATCH, "{} does not split {} elements into {} parts", split, size, count)
        return list(split)
    require(version < 18 or num_outputs == count, Reason.BAD_ATTRIBUTE, "num_outputs is not {}", count)
    part = -(-size // count)
    last = size - part * (count - 1)
    fits = last == part or (version >= 18 and last >= 0)
    require(fits, Reason.SHAPE_MISMATCH, "{} elements cannot be split into {} parts", size, count)
    return [part] * (count - 1) + [last]


def pieces(data: Array, sizes: Sequence[int], axis: int) -> list[Array]:
    return np.split(data, np.cumsum(sizes[:-1], dtype=np.int64), axis) if sizes else []


@kernel("Split", since=2, view=True)
def split_(
    data: Array, split: Array | None = None, *, axis: int, num_outputs: int | None = None, outputs: int, version: int
) -> tuple[Array, ...]:
    axis = checked_axis(axis, data.ndim)
    given = None if split is None else integers(split, "split")
    return tuple(pieces(data, split_sizes(data.shape[axis], given, outputs, num_outputs, version), axis))


@kernel("Gather")
def gather(data: Array, indices: Array, *, axis: int) -> Array:
    axis = checked_axis(axis, data.ndim)
    indices = checked_indices(indices, data.shape[axis])
    reserve(data.shape[:axis] + indices.shape + data.shape[axis + 1 :], data.dtype)
    return data[(slice(None),) * axis + (indices if indices.ndim else int(indices), ...)]


def element_coordinates(shape: tuple[int, ...], indices: Array, axis: int) -> tuple[Array, ...]:
    """Give the coordinates that each entry of `indices` names: its own position, but with its value on `axis`."""
    rank = len(shape)
    require(rank > 0, Reason.RANK_MISMATCH, "data has rank 0")
    require(indices.ndim == rank, Reason.RANK_MISMATCH, "indices have rank {}, data {}", indices.ndim, rank)
    axis = checked_axis(axis, rank)
    fits = all(have <= size for i, (have, size) in enumerate(zip(indices.shape, shape)) if i != axis)
    require(fits, Reason.SHAPE_MISMATCH, "indices {} are larger than data {}", list(indices.shape), list(shape))
    coordinates: list[Array] = list(np.indices(indices.shape, sparse=True))
    coordinates[axis] = checked_indices(indices, shape[axis])
    return tuple(coordinates)


@kernel("GatherElements")
def gather_elements(data: Array, indices: Array, *, axis: int) -> Array:
    return data[element_coordinates(data.shape, indices, axis)]


def tuple_coordinates(shape: tuple[int, ...], indices: Array) -> tuple[Array, ...]:
    """Give one array for each component of the index tuples that lie along the last axis of `indices`."""
    require(shape and indices.ndim, Reason.RANK_MISMATCH, "data and indices need a rank of 1 or more")
    length = indices.shape[-1]
    require(length <= len(shape), Reason.RANK_MISMATCH, "index tuples of length {} for rank {}", length, len(shape))
    return tuple(checked_indices(indices[..., axis], shape[axis]) for axis in range(length))


@kernel("GatherND")
def gather_nd(data: Array, indices: Array, *, batch_dims: int = 0) -> Array:
    require(0 <= batch_dims < min(data.ndim, indices.ndim), Reason.BAD_ATTRIBUTE, "batch_dims is {}", batch_dims)
    same = data.shape[:batch_dims] == indices.shape[:batch_dims]
    require(same, Reason.SHAPE_MISMATCH, "data and indices differ in their batch axes")
    coordinates = tuple_coordinates(data.shape[batch_dims:], indices)
    require(coordinates, Reason.BAD_ARGUMENT, "the index tuples are empty")
    reserve(indices.shape[:-1] + data.shape[batch_dims + len(coordinates) :], data.dtype)
    index: Any = (*np.indices(indices.shape[:-1], sparse=True)[:batch_dims], *coordinates, ...)
    return np.asarray(data[index])


@kernel("Compress")
def compress(data: Array, condition: Array, *, axis: int | None = None) -> Array:
    require(data.ndim and condition.ndim == 1, Reason.RANK_MISMATCH, "needs data of rank 1 or more and a 1-D condition")
    data, axis = (data.reshape(-1), 0) if axis is None else (data, checked_axis(axis, data.ndim))
    require(condition.size <= data.shape[axis], Reason.SHAPE_MISMATCH, "the condition is longer than the axis")
    return np.compress(condition, data, axis)


@kernel("NonZero")
def non_zero(data: Array) -> Array:
    require(data.ndim, Reason.RUNTIMES_DISAGREE, "the spec and onnxruntime give a scalar's indices different shapes")
    require(data.dtype != object, Reason.UNDEFINED_RESULT, "the spec does not say which strings are zero")
    found = data != np.zeros((), data.dtype)
    reserve((data.ndim, int(np.count_nonzero(found))), np.int64)
    return np.stack(np.nonzero(found))
