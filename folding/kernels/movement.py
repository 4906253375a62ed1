"""Ops that rearrange or repeat elements. The functions on shapes serve the shape rules too."""

from collections.abc import Sequence
from math import prod
from typing import TypeVar

import numpy as np

from folding.dtypes import Array
from folding.errors import Reason, require
from folding.kernels.checks import broadcast_shape, checked_axes, checked_axis, integers, reserve
from folding.kernels.registry import kernel

Size = TypeVar("Size")


@kernel("Identity", view=True)
def identity(data: Array) -> Array:
    return data


def inferred_axis(target: Sequence[object]) -> int | None:
    """Check a Reshape's target, whose entries may be numbers or symbols, and give the place of its -1."""
    numbers = [entry for entry in target if isinstance(entry, int)]
    valid = min(numbers, default=0) >= -1 and numbers.count(-1) <= 1
    require(valid, Reason.BAD_ARGUMENT, "{} is not a valid shape", numbers)
    return target.index(-1) if -1 in numbers else None


@kernel("Reshape", since=5, view=True)
def reshape(data: Array, shape: Array, *, allowzero: int = 0) -> Array:
    target = integers(shape, "shape")
    inferred = inferred_axis(target)
    if not allowzero:
        require(0 not in target[data.ndim :], Reason.BAD_ARGUMENT, "a 0 in {} has no axis to copy", target)
        target = [size or data.shape[axis] for axis, size in enumerate(target)]
    if inferred is not None:
        require(0 not in target, Reason.UNDEFINED_RESULT, "-1 beside an axis of size 0 could be any size")
        target[inferred] = data.size // -prod(target)
    require(prod(target) == data.size, Reason.SHAPE_MISMATCH, "{} elements do not fill {}", data.size, shape.tolist())
    reserve(target, bool)
    return data.reshape(target)


def flatten_axis(axis: int, rank: int) -> int:
    return axis if axis == rank else checked_axis(axis, rank)


@kernel("Flatten", view=True)
def flatten(data: Array, *, axis: int) -> Array:
    axis = flatten_axis(axis, data.ndim)
    return data.reshape(prod(data.shape[:axis]), prod(data.shape[axis:]))


def squeezed(shape: Sequence[Size], axes: Sequence[int] | None) -> tuple[Size, ...]:
    if axes is None:
        return tuple(size for size in shape if size != 1)
    require(axes, Reason.RUNTIMES_DISAGREE, "with empty axes the spec keeps the shape, and onnxruntime drops every 1")
    dropped = checked_axes(axes, len(shape))
    for axis in dropped:
        size = shape[axis]
        require(size == 1 or not isinstance(size, int), Reason.SHAPE_MISMATCH, "axis {} has size {}", axis, size)
    return tuple(size for axis, size in enumerate(shape) if axis not in dropped)


@kernel("Squeeze", view=True)
def squeeze(data: Array, axes: Array | None = None) -> Array:
    return data.reshape(squeezed(data.shape, None if axes is None else integers(axes, "axes")))


def unsqueezed(shape: Sequence[Size], axes: Sequence[int]) -> tuple[Size | int, ...]:
    result: list[Size | int] = list(shape)
    for axis in sorted(checked_axes(axes, len(shape) + len(axes))):
        result.insert(axis, 1)
    return tuple(result)


@kernel("Unsqueeze", view=True)
def unsqueeze(data: Array, axes: Array) -> Array:
    # Exporters write a single axis as a scalar, and runtimes accept it.
    shape = unsqueezed(data.shape, integers(np.atleast_1d(axes), "axes"))
    reserve([1] * len(shape), bool)
    return data.reshape(shape)


def permutation(perm: Sequence[int] | None, rank: int) -> Sequence[int]:
    if perm is None:
        return range(rank)[::-1]
    require(sorted(perm) == list(range(rank)), Reason.BAD_AXIS, "perm {} does not fit rank {}", list(perm), rank)
    return perm


@kernel("Transpose", view=True)
def transpose(data: Array, *, perm: Sequence[int] | None = None) -> Array:
    return data.transpose(permutation(perm, data.ndim))


def joined(arrays: Sequence[Array], axis: int) -> Array:
    first = arrays[0]
    require(all(a.ndim == first.ndim for a in arrays), Reason.RANK_MISMATCH, "the inputs differ in rank")
    axis = checked_axis(axis, first.ndim)
    others = {array.shape[:axis] + array.shape[axis + 1 :] for array in arrays}
    require(len(others) == 1, Reason.SHAPE_MISMATCH, "the inputs differ in shape off axis {}", axis)
    reserve((*others.pop(), sum(array.shape[axis] for array in arrays)), first.dtype)
    return np.concatenate(arrays, axis)


@kernel("Concat", since=4)
def concat(*inputs: Array, axis: int) -> Array:
    return joined(inputs, axis)


@kernel("Expand", view=True)
def expand(data: Array, shape: Array) -> Array:
    target = integers(shape, "shape")
    require(min(target, default=0) >= 0, Reason.BAD_ARGUMENT, "{} is not a valid shape", target)
    result = broadcast_shape(data.shape, target)
    reserve(result, data.dtype)
    return np.broadcast_to(data, result)


@kernel("Tile", since=6)
def tile(data: Array, repeats: Array) -> Array:
    counts = integers(repeats, "repeats")
    require(len(counts) == data.ndim, Reason.RANK_MISMATCH, "{} repeats for rank {}", len(counts), data.ndim)
    require(min(counts, default=0) >= 0, Reason.BAD_ARGUMENT, "repeats {} are negative", counts)
    shape = [size * count for size, count in zip(data.shape, counts)]
    reserve(shape, data.dtype)
    return np.tile(data, counts) if prod(shape) else np.empty(shape, data.dtype)


@kernel("Trilu")
def trilu(data: Array, k: Array | None = None, *, upper: int) -> Array:
    require(data.ndim >= 2, Reason.RANK_MISMATCH, "data has rank {}", data.ndim)
    require(k is None or (k.size == 1 and k.ndim <= 1), Reason.RANK_MISMATCH, "k is not a scalar")
    reserve(data.shape, data.dtype)
    rows, columns = data.shape[-2:]
    diagonal = np.arange(rows)[:, None] + min(max(0 if k is None else k.item(), -rows - 1), columns + 1)
    kept = np.arange(columns) >= diagonal if upper else np.arange(columns) <= diagonal
    return np.where(kept, data, zero_of(data)) if data.size else data


def zero_of(data: Array) -> Array:
    """Give the zero or the empty string that fills the places which an op masks or adds."""
    return np.array("", object) if data.dtype == object else np.zeros((), data.dtype)


def _check_blocks(data: Array, blocksize: int, mode: str) -> None:
    require(data.ndim == 4, Reason.RANK_MISMATCH, "data has rank {}, not 4", data.ndim)
    require(0 < blocksize < 2**15 and mode in ("DCR", "CRD"), Reason.BAD_ATTRIBUTE, "invalid blocksize or mode")


@kernel("DepthToSpace")
def depth_to_space(data: Array, *, blocksize: int, mode: str = "DCR") -> Array:
    _check_blocks(data, blocksize, mode)
    n, channels, height, width = data.shape
    depth, rest = divmod(channels, blocksize**2)
    require(not rest, Reason.SHAPE_MISMATCH, "{} channels do not make blocks of {}", channels, blocksize)
    if mode == "DCR":
        blocks = data.reshape(n, blocksize, blocksize, depth, height, width).transpose(0, 3, 4, 1, 5, 2)
    else:
        blocks = data.reshape(n, depth, blocksize, blocksize, height, width).transpose(0, 1, 4, 2, 5, 3)
    return blocks.reshape(n, depth, height * blocksize, width * blocksize)


@kernel("SpaceToDepth")
def space_to_depth(data: Array, *, blocksize: int, mode: str = "DCR") -> Array:
    _check_blocks(data, blocksize, mode)
    n, channels, height, width = data.shape
    fits = not height % blocksize and not width % blocksize
    require(fits, Reason.SHAPE_MISMATCH, "{} by {} does not make blocks of {}", height, width, blocksize)
    height, width = height // blocksize, width // blocksize
    blocks = data.reshape(n, channels, height, blocksize, width, blocksize)
    blocks = blocks.transpose((0, 3, 5, 1, 2, 4) if mode == "DCR" else (0, 1, 3, 5, 2, 4))
    return blocks.reshape(n, channels * blocksize**2, height, width)


@kernel("ReverseSequence")
def reverse_sequence(data: Array, lengths: Array, *, batch_axis: int, time_axis: int) -> Array:
    require({batch_axis, time_axis} == {0, 1}, Reason.BAD_ATTRIBUTE, "batch_axis and time_axis must be 0 and 1")
    require(data.ndim >= 2, Reason.RANK_MISMATCH, "data has rank {}", data.ndim)
    require(lengths.shape == (data.shape[batch_axis],), Reason.SHAPE_MISMATCH, "the lengths do not fit the batch")
    steps = np.arange(data.shape[time_axis])[:, None]
    require(
        ((lengths >= 0) & (lengths <= len(steps))).all(), Reason.OUT_OF_BOUNDS, "a length does not fit the time axis"
    )
    require(lengths.all(), Reason.RUNTIMES_DISAGREE, "runtimes copy or clear a sequence of length 0")
    sources = np.where(steps < lengths, lengths - 1 - steps, steps)
    return data.swapaxes(0, time_axis)[sources, np.arange(len(lengths))].swapaxes(0, time_axis)
