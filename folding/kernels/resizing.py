"""Resize and Upsample, one axis after another.

Runtimes work out positions in float32. Each choice that hangs on a position is made in both precisions, and must
come out the same.
"""

from collections.abc import Mapping
from math import ceil, frexp, prod
from typing import Any, NamedTuple

import numpy as np

from folding.dtypes import Array
from folding.errors import NotChanged, Reason, require
from folding.kernels.checks import checked_axes, integers, reserve, spend
from folding.kernels.registry import kernel
from folding.kernels.rounding import approximate, finite
from folding.ops.operations import Operation

_CROP = "tf_crop_and_resize"
_TIE = 2**-19  # relative: a position so near to a tie may fall on either side of it in a runtime
_BEFORE_OPSET_11 = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}


class Axis(NamedTuple):
    size: int
    resized: int
    scale: float
    start: float = 0.0  # of the region of interest
    end: float = 1.0


def _agreed(exact: Array, single: Array, what: str) -> Array:
    require(np.array_equal(exact, single), Reason.RUNTIMES_DISAGREE, "{} depends on the runtime's rounding", what)
    return exact


def _positions(axis: Axis, transformation: str, real: type[np.floating[Any]]) -> Array:
    """Compute where each element of the result lies on the axis of the data."""
    size, resized, scale, start, end = map(real, axis)
    x: Array = np.arange(axis.resized, dtype=real)
    match transformation:
        case "half_pixel":
            x = (x + 0.5) / scale - 0.5
        case "half_pixel_symmetric":
            x = size / 2 * (1 - resized / (scale * size)) + (x + 0.5) / scale - 0.5
        case "pytorch_half_pixel":
            x = (x + 0.5) / scale - 0.5 if resized > 1 else x
        case "tf_half_pixel_for_nn":
            x = (x + 0.5) / scale
        case "align_corners":
            x = x * (size - 1) / max(resized - 1, real(1))
        case "asymmetric":
            x = x / scale
        case "tf_crop_and_resize" if resized > 1:
            x = start * (size - 1) + x * (end - start) * (size - 1) / (resized - 1)
        case "tf_crop_and_resize":
            x = x + 0.5 * (start + end) * (size - 1)
        case _:
            raise NotChanged(Reason.BAD_ATTRIBUTE, f'there is no coordinate transformation "{transformation}"')
    return x


def _near_misses(x: Array, axis: Axis, transformation: str) -> list[Array]:
    """Give the positions a little lower and a little higher, where a runtime may have them.

    A position that lies exactly on a tie stays there, except in `half_pixel_symmetric`. For that one runtimes mix
    the two precisions, so it is exact only with a power of two as the scale.
    """
    is_exact = frexp(axis.scale)[0] == 0.5 and axis.scale * axis.size == axis.resized
    is_settled = (np.abs(2 * x - np.round(2 * x)) < _TIE**2) & (is_exact or transformation != "half_pixel_symmetric")
    return [np.where(is_settled, x, x + side * _TIE * (1 + np.abs(x))) for side in (-1, 1)]


def _nearest(x: Array, size: int, mode: str) -> Array:
    below = np.floor(x)
    up = {
        "floor": False,
        "ceil": x > below,
        "round_prefer_floor": x > below + 0.5,
        "round_prefer_ceil": x >= below + 0.5,
    }
    require(mode in up, Reason.BAD_ATTRIBUTE, 'there is no nearest_mode "{}"', mode)
    return np.asarray(np.clip(below + up[mode], 0, size - 1)).astype(np.int64)


def _interpolated(data: Array, position: int, x: Array, axis: Axis, attributes: Mapping[str, Any]) -> Array:
    cubic, a = attributes["mode"] == "cubic", attributes.get("cubic_coeff_a", 0)
    stretch = max(1 / axis.scale, 1) if attributes.get("antialias") else 1
    radius = ceil((2 if cubic else 1) * stretch)
    reserve((x.size, 2 * radius), np.float64)
    spend(2 * radius * (4 * data.size // axis.size * x.size + 2000))
    taps = np.floor(x)[:, None] + np.arange(1 - radius, radius + 1)
    d = np.abs(taps - x[:, None]) / stretch
    if cubic:
        weights = np.where(d <= 1, ((a + 2) * d - (a + 3)) * d**2 + 1, (((d - 5) * d + 8) * d - 4) * a * (d < 2))
    else:
        weights = np.maximum(1 - d, 0)
    if attributes.get("exclude_outside"):
        weights *= (taps >= 0) & (taps < axis.size)
    weights = finite(weights / weights.sum(1, keepdims=True)).reshape(taps.shape + (1,) * (data.ndim - position - 1))
    indices = np.clip(taps, 0, axis.size - 1).astype(np.int64)
    return np.asarray(sum(data.take(indices[:, tap], position) * weights[:, tap] for tap in range(2 * radius)))


def _lengths(sizes: list[int], scales: Array | None, targets: Array | None, policy: str) -> list[Axis]:
    if targets is None:
        assert scales is not None
        require(scales.shape == (len(sizes),), Reason.SHAPE_MISMATCH, "the scales do not fit {} axes", len(sizes))
        require(((scales > 0) & (scales < 2**31)).all(), Reason.BAD_ARGUMENT, "the scales are {}", scales.tolist())
        lengths = _agreed(np.floor(scales.astype(float) * sizes), np.floor(scales * np.array(sizes, "f")), "a length")
        return list(map(Axis, sizes, map(int, lengths), scales.tolist()))
    wanted = integers(targets, "sizes")
    require(len(wanted) == len(sizes), Reason.SHAPE_MISMATCH, "the sizes do not fit {} axes", len(sizes))
    require(min(wanted) > 0, Reason.BAD_ARGUMENT, "the sizes are {}", wanted)
    ratios = [length / size for length, size in zip(wanted, sizes)]
    if policy == "stretch":
        return list(map(Axis, sizes, wanted, ratios))
    require(policy in ("not_larger", "not_smaller"), Reason.BAD_ATTRIBUTE, 'there is no policy "{}"', policy)
    scale = min(ratios) if policy == "not_larger" else max(ratios)
    lengths = _agreed(np.floor(np.array(sizes) * scale + 0.5), np.floor(np.array(sizes, "f") * scale + 0.5), "a length")
    return [Axis(size, int(length), scale) for size, length in zip(sizes, lengths)]


def _axes(
    shape: tuple[int, ...], roi: Array | None, scales: Array | None, sizes: Array | None, attributes: Mapping[str, Any]
) -> dict[int, Axis]:
    """Describe each axis that is resized, by its position. Refuse the forms on which runtimes differ."""
    scales, sizes = (None if given is None or not given.size else given for given in (scales, sizes))
    require((scales is None) != (sizes is None), Reason.BAD_ARITY, "it needs either scales or sizes")
    listed = checked_axes(attributes.get("axes") or range(len(shape)), len(shape))
    policy = attributes.get("keep_aspect_ratio_policy", "stretch")
    settled = policy == "stretch" or min(attributes.get("axes") or [0]) >= 0
    require(settled, Reason.RUNTIMES_DISAGREE, "onnxruntime keeps the aspect ratio only for axes from 0 up")
    axes = _lengths([shape[i] for i in listed], scales, sizes, policy)
    if attributes["coordinate_transformation_mode"] == _CROP:
        require(roi is not None and roi.shape == (2 * len(axes),), Reason.SHAPE_MISMATCH, "roi does not fit the axes")
        assert roi is not None
        axes = [axis._replace(start=a, end=b) for axis, (a, b) in zip(axes, finite(roi).reshape(2, -1).T.tolist())]
        settled = all(axis[3:] == (0, 1) or (scales is None and axis.scale != 1) for axis in axes)
        require(settled, Reason.RUNTIMES_DISAGREE, "onnxruntime ignores the roi beside scales, or a scale of 1")
    settled = all(axis.resized and (axis.resized != axis.size or axis.scale == 1) for axis in axes)
    require(
        settled, Reason.RUNTIMES_DISAGREE, "runtimes differ where a scale leaves an axis empty, or as long as before"
    )
    return {position: axis for position, axis in zip(listed, axes) if axis.scale != 1}


def _resized(data: Array, axes: dict[int, Axis], attributes: Mapping[str, Any]) -> Array:
    mode, transformation = attributes["mode"], attributes["coordinate_transformation_mode"]
    require(mode in ("nearest", "linear", "cubic"), Reason.BAD_ATTRIBUTE, 'there is no mode "{}"', mode)
    shape = [axes[i].resized if i in axes else size for i, size in enumerate(data.shape)]
    reserve(shape, data.dtype)
    reserve([max(shape)], np.float64)
    spend(prod(shape))
    result = data if mode == "nearest" else finite(data)
    outside: Array = np.zeros((), bool)
    for position, axis in sorted(axes.items(), key=lambda item: item[1].scale):  # so that no step exceeds both ends
        exact, single = (_positions(axis, transformation, real) for real in (np.float64, np.float32))
        if transformation == _CROP:
            last = axis.size - 1
            beyond = _agreed((exact < 0) | (exact > last), (single < 0) | (single > last), "what lies outside")
            outside = outside | beyond.reshape((-1,) + (1,) * (data.ndim - position - 1))
            exact = np.where(beyond, 0, exact)
            single = np.where(beyond, 0, single)
        if mode == "nearest":
            places = [exact, single, *_near_misses(exact, axis, transformation)]
            chosen, *others = (_nearest(x, axis.size, attributes["nearest_mode"]) for x in places)
            for other in others:
                _agreed(chosen, other, "the nearest element")
            result = result.take(chosen, position)
        else:
            result = _interpolated(result, position, exact, axis, attributes)
    if outside.any():
        finite(data)
        result = np.where(outside, np.array(attributes["extrapolation_value"], result.dtype), result)
    return result if mode == "nearest" else approximate(result, data.dtype, "an interpolation")


@kernel("Resize", since=11)
def resize(
    data: Array,
    roi: Array | None = None,
    scales: Array | None = None,
    sizes: Array | None = None,
    *,
    operation: Operation,
) -> Array:
    attributes = operation.attributes
    require(data.ndim and data.size, Reason.UNDEFINED_RESULT, "data is empty, or has rank 0")
    axes = _axes(data.shape, roi, scales, sizes, attributes)
    if attributes["coordinate_transformation_mode"] == "tf_half_pixel_for_nn" and len(axes) < data.ndim:
        keeps = attributes["mode"] == "nearest" and attributes["nearest_mode"] in ("floor", "round_prefer_floor")
        require(keeps, Reason.RUNTIMES_DISAGREE, "onnxruntime does not shift an axis whose scale is 1")
    return _resized(data, axes, attributes)


@kernel("Resize", until=10)
@kernel("Upsample", since=7, until=9)
def upsample(data: Array, scales: Array, *, mode: str, operation: Operation) -> Array:
    """Resize as the `asymmetric` mode of later versions does.

    The spec of these versions gives no positions, and all runtimes take them so.
    """
    require(data.ndim and data.size, Reason.UNDEFINED_RESULT, "data is empty, or has rank 0")
    require(mode != "cubic", Reason.BAD_ATTRIBUTE, 'there is no mode "cubic" at this opset')
    attributes = operation.attributes | _BEFORE_OPSET_11
    axes = _axes(data.shape, None, np.asarray(scales, np.float32), None, attributes)
    grows = all(axis.scale > 1 for axis in axes.values())
    require(grows, Reason.UNDEFINED_RESULT, "the spec says where a smaller result samples only from opset 11")
    return _resized(data, axes, attributes)
