"""Pad, in all its modes."""

from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np

from folding.dtypes import Array
from folding.errors import Reason, require
from folding.kernels.checks import checked_axes, integers, reserve
from folding.kernels.movement import zero_of
from folding.kernels.registry import kernel
from folding.kernels.slicing import Ranges, take

Size = TypeVar("Size")


def margins(pads: Sequence[Size], axes: Sequence[int] | None, rank: int) -> list[tuple[Size | int, Size | int]]:
    """List what is added before and after each axis."""
    listed = range(rank) if axes is None else checked_axes(axes, rank)
    require(len(pads) == 2 * len(listed), Reason.SHAPE_MISMATCH, "{} pads for {} axes", len(pads), len(listed))
    result: list[tuple[Size | int, Size | int]] = [(0, 0)] * rank
    for position, axis in enumerate(listed):
        result[axis] = (pads[position], pads[position + len(listed)])
    return result


def embed(data: Array, shape: Sequence[int], window: Ranges, fill: Array | None = None) -> Array:
    """Make a tensor of this shape with `data` in the window, and zeros or `fill` around it. `take` undoes this."""
    reserve(shape, data.dtype)
    result = np.full(shape, zero_of(data) if fill is None else fill, data.dtype)
    take(result, window)[...] = data
    return result


@kernel("Pad", since=2)
def pad(
    data: Array,
    pads: Array,
    constant_value: Array | None = None,
    axes: Array | None = None,
    *,
    mode: str,
    value: float | None = None,
    version: int,
) -> Array:
    known = mode in ("constant", "reflect", "edge") or (mode == "wrap" and version >= 19)
    require(known, Reason.BAD_ATTRIBUTE, 'there is no mode "{}" at this opset', mode)
    require(data.ndim, Reason.RANK_MISMATCH, "data has rank 0")
    widths = margins(integers(pads, "pads"), None if axes is None else integers(axes, "axes"), data.ndim)
    kept = [range(max(-before, 0), size - max(-after, 0)) for size, (before, after) in zip(data.shape, widths)]
    require(all(r.start <= r.stop for r in kept), Reason.UNDEFINED_RESULT, "it removes more than an axis holds")
    data = take(data, kept)
    widths = [(max(before, 0), max(after, 0)) for before, after in widths]
    shape = [size + sum(width) for size, width in zip(data.shape, widths)]
    if mode == "constant":
        fill = constant_value if value is None else np.array(value, data.dtype)
        require(fill is None or fill.size == 1, Reason.RANK_MISMATCH, "constant_value is not a scalar")
        window = [range(before, before + size) for size, (before, _) in zip(data.shape, widths)]
        return embed(data, shape, window, None if fill is None else fill.reshape(()))
    require(data.size, Reason.UNDEFINED_RESULT, "there are no elements to pad with")
    too_wide = mode == "reflect" and any(max(width) >= size for size, width in zip(data.shape, widths))
    require(not too_wide, Reason.UNDEFINED_RESULT, "it reflects further than an axis reaches")
    reserve(shape, data.dtype)
    how: Any = mode
    return np.asarray(np.pad(data, widths, how))


@kernel("CenterCropPad")
def center_crop_pad(data: Array, shape: Array, *, axes: Sequence[int] | None = None) -> Array:
    listed = range(data.ndim) if axes is None else checked_axes(axes, data.ndim)
    sizes = integers(shape, "shape")
    require(len(sizes) == len(listed), Reason.SHAPE_MISMATCH, "{} sizes for {} axes", len(sizes), len(listed))
    require(min(sizes, default=0) >= 0, Reason.BAD_ARGUMENT, "{} is not a valid shape", sizes)
    target = [dict(zip(listed, sizes)).get(axis, size) for axis, size in enumerate(data.shape)]

    def middle(outer: int, inner: int) -> range:
        return range(outer)[max(outer - inner, 0) // 2 :][:inner]

    return embed(take(data, list(map(middle, data.shape, target))), target, list(map(middle, target, data.shape)))
