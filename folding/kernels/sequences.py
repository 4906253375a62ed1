"""Ops between tensors and sequences. Those that only arrange a sequence's items need no values: see the shape rules."""

import numpy as np

from folding import limits
from folding.dtypes import Array
from folding.errors import Reason, require
from folding.kernels.checks import checked_axis, integers
from folding.kernels.movement import joined
from folding.kernels.registry import kernel
from folding.kernels.slicing import pieces


def chunk_sizes(size: int, split: Array | None) -> list[int]:
    """List the sizes of the parts into which SplitToSequence cuts an axis."""
    if split is not None and split.ndim:
        sizes = integers(split, "split")
        fits = min(sizes, default=0) >= 0 and sum(sizes) == size
        require(fits, Reason.SHAPE_MISMATCH, "{} does not add up to {}", sizes, size)
        return sizes
    chunk = 1 if split is None else int(split)
    require(chunk > 0, Reason.BAD_ARGUMENT, "split is {}", chunk)
    whole, rest = divmod(size, chunk)
    require(whole < limits.SEQUENCE_ITEMS, Reason.TOO_LARGE, "the sequence would have {:,} items", whole)
    return [chunk] * whole + [rest] * bool(rest)


def drops_axis(split: object, keepdims: int) -> bool:
    detail = "the spec ignores keepdims=0 beside a split, and onnxruntime does not always"
    require(keepdims or split is None, Reason.RUNTIMES_DISAGREE, detail)
    return not keepdims


@kernel("SplitToSequence")
def split_to_sequence(data: Array, split: Array | None = None, *, axis: int, keepdims: int) -> list[Array]:
    axis = checked_axis(axis, data.ndim)
    parts = pieces(data, chunk_sizes(data.shape[axis], split), axis)
    return [part.squeeze(axis) for part in parts] if drops_axis(split, keepdims) else parts


@kernel("ConcatFromSequence")
def concat_from_sequence(items: list[Array], *, axis: int, new_axis: int) -> Array:
    require(isinstance(items, list) and items, Reason.BAD_ARGUMENT, "there are no items to join")
    require(len({item.dtype for item in items}) == 1, Reason.DTYPE_MISMATCH, "the items differ in dtype")
    if new_axis:
        items = [np.expand_dims(item, checked_axis(axis, item.ndim + 1)) for item in items]
    return joined(items, axis)
