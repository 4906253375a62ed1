"""Conv and ConvTranspose."""

from math import prod

import numpy as np

from folding.dtypes import Array
from folding.errors import Reason, require
from folding.kernels.checks import reserve, spend
from folding.kernels.registry import kernel
from folding.kernels.rounding import approximate, finite
from folding.kernels.slicing import take
from folding.kernels.sliding import CALL, Slide, centred, checked_slides, placed_slides, taps_of, with_padding
from folding.ops.operations import Operation


def _with_bias(result: Array, bias: Array | None) -> Array:
    if bias is None:
        return result
    require(bias.shape == result.shape[1:2], Reason.SHAPE_MISMATCH, "the bias does not fit the channels")
    return np.asarray(result + finite(bias).reshape(bias.shape + (1,) * (result.ndim - 2)))


@kernel("Conv")
def conv(x: Array, weights: Array, bias: Array | None = None, *, group: int, operation: Operation) -> Array:
    placed, counts = placed_slides(x, operation, weights.shape[2:])
    filters, depth = weights.shape[:2]
    fits = weights.size and depth * group == x.shape[1] and not filters % group
    require(fits, Reason.SHAPE_MISMATCH, "the weights do not fit {} channels in {} groups", x.shape[1], group)
    shape = (len(x), filters, *counts)
    reserve(shape, x.dtype)
    spend(prod(weights.shape[2:]) * (prod(shape) * (depth // 8 + 2) + len(x) * x.shape[1] * prod(counts) + CALL))
    padded, result = (
        with_padding(finite(x), placed, counts, 0),
        np.zeros((len(x), group, filters // group, prod(counts))),
    )
    grouped = finite(weights).reshape(group, filters // group, *weights.shape[1:])
    for tap, index in taps_of(placed, counts):
        result += np.ascontiguousarray(grouped[tap]) @ padded[index].reshape(len(x), group, depth, -1)
    return approximate(_with_bias(result.reshape(shape), bias), x.dtype, "a convolution")


def _cropped(slide: Slide, full: int, wanted: int | None, operation: Operation) -> tuple[int, int]:
    """Give where the result of a ConvTranspose starts on one axis of the whole spread, and its length."""
    if wanted is not None:
        excess, auto_pad = full - wanted, operation.attributes["auto_pad"]
        # One more than the spread is added at the end. Opset 1 puts the odd one of an excess on the other side.
        settled = (excess >= 0 or (excess == -1 and auto_pad == "NOTSET")) and (
            operation.version >= 11 or not excess % 2
        )
        require(settled, Reason.RUNTIMES_DISAGREE, "runtimes differ on where a result of this shape starts")
        return centred(slide, max(excess, 0), auto_pad == "SAME_UPPER").before, wanted
    return slide.before, full - slide.before - slide.after


@kernel("ConvTranspose")
def conv_transpose(x: Array, weights: Array, bias: Array | None = None, *, group: int, operation: Operation) -> Array:
    get, sizes = operation.attributes.get, x.shape[2:]
    placed = checked_slides(x, operation.attributes, weights.shape[2:])
    fits = weights.size and group > 0 and len(weights) == x.shape[1] and not len(weights) % group
    require(fits, Reason.SHAPE_MISMATCH, "the weights do not fit {} channels in {} groups", x.shape[1], group)
    extras, same = get("output_padding") or [0] * len(sizes), get("auto_pad", "").startswith("SAME")
    wanted = get("output_shape") or [size * slide.stride if same else None for size, slide in zip(sizes, placed)]
    fits = len(extras) == len(wanted) == len(sizes) and all(0 <= e < max(s[1:3]) for e, s in zip(extras, placed))
    require(fits, Reason.BAD_ATTRIBUTE, "output_padding or output_shape does not fit the window")
    spread = [slide.span(size) + extra for slide, size, extra in zip(placed, sizes, extras)]
    crops = [_cropped(*axis, operation) for axis in zip(placed, spread, wanted)]
    require(min(length for _, length in crops) > 0, Reason.SHAPE_MISMATCH, "the padding leaves nothing of an axis")
    depth, filters = len(weights) // group, weights.shape[1] * group
    shape = (len(x), filters, *(size + 1 for size in spread))
    reserve(shape, x.dtype)
    spend(prod(weights.shape[2:]) * (len(x) * filters * prod(sizes) * (depth // 8 + 2) + CALL))
    result, columns = np.zeros(shape), finite(x).reshape(len(x), group, depth, -1)
    grouped = finite(weights).reshape(group, depth, *weights.shape[1:])
    for tap, index in taps_of(placed, sizes):
        result[index] += (grouped[tap].swapaxes(1, 2).copy() @ columns).reshape(len(x), filters, *sizes)
    result = take(result, [range(len(x)), range(filters), *(range(start, start + length) for start, length in crops)])
    return approximate(_with_bias(result, bias), x.dtype, "a convolution")
