"""Pooling, by window and over whole planes."""

from collections.abc import Sequence
from math import prod

import numpy as np

from folding.dtypes import Array, integer_range, is_float
from folding.errors import Reason, require
from folding.kernels.checks import reserve, spend
from folding.kernels.registry import kernel
from folding.kernels.rounding import approximate, finite, wide
from folding.kernels.sliding import CALL, Slide, placed_slides, taps_of, with_padding
from folding.ops.operations import Operation


def _pooling(x: Array, operation: Operation) -> tuple[list[Slide], list[int]]:
    placed, counts = placed_slides(x, operation, operation.attributes["kernel_shape"])
    reserve((*x.shape[:2], *counts), x.dtype)
    spend(prod(slide.taps for slide in placed) * (4 * prod(x.shape[:2]) * prod(counts) + CALL))
    require(_summed(np.ones(x.shape[2:]), placed, counts).all(), Reason.UNDEFINED_RESULT, "a window holds only padding")
    return placed, counts


def _summed(x: Array, placed: Sequence[Slide], counts: Sequence[int]) -> Array:
    padded = with_padding(x, placed, counts, 0)
    return np.asarray(sum(padded[index] for _, index in taps_of(placed, counts)))


@kernel("AveragePool")
def average_pool(x: Array, *, count_include_pad: int = 0, operation: Operation) -> Array:
    placed, counts = _pooling(x, operation)
    if count_include_pad:
        padded = np.ones([slide.before + size + slide.after for size, slide in zip(x.shape[2:], placed)])
        divisors = _summed(padded, [slide._replace(before=0, after=0) for slide in placed], counts)
        overhangs = divisors.min() < prod(slide.taps for slide in placed)
        detail = "the spec and onnxruntime count a dilated window that reaches past the padding differently"
        require(not overhangs or all(slide.dilation == 1 for slide in placed), Reason.RUNTIMES_DISAGREE, detail)
    else:
        divisors = _summed(np.ones(x.shape[2:]), placed, counts)
    return approximate(_summed(finite(x), placed, counts) / divisors, x.dtype, "a mean")


@kernel("LpPool", since=2)
def lp_pool(x: Array, *, p: int, operation: Operation) -> Array:
    require(p > 0, Reason.BAD_ATTRIBUTE, "p is {}", p)
    powers = finite((np.abs(wide(x)) ** p).astype(np.promote_types(x.dtype, np.float32)))
    return approximate(_summed(powers, *_pooling(x, operation)) ** (1 / p), x.dtype, "a norm")


@kernel("MaxPool")
def max_pool(x: Array, *, storage_order: int = 0, outputs: int, operation: Operation) -> tuple[Array, ...]:
    placed, counts = _pooling(x, operation)
    values, sizes = finite(x) if is_float(x.dtype) else wide(x), x.shape[2:]
    if outputs > 1:
        lowest = np.finfo(np.float32).min if is_float(x.dtype) else integer_range(x.dtype)[0]
        require((values > lowest).all(), Reason.RUNTIMES_DISAGREE, "onnxruntime gives the lowest value no index")
    padded = with_padding(values, placed, counts, -np.inf)
    places = with_padding(np.arange(prod(sizes)).reshape(sizes, order="F" if storage_order else "C"), placed, counts, 0)
    best, where = np.full((*x.shape[:2], *counts), -np.inf), np.zeros((*x.shape[:2], *counts), np.int64)
    for _, index in taps_of(placed, counts):
        better = padded[index] > best
        np.copyto(best, padded[index], where=better)
        np.copyto(where, places[index], where=better)
    planes = np.arange(prod(x.shape[:2])).reshape(x.shape[:2] + (1,) * len(sizes))
    return best.astype(x.dtype), where + planes * prod(sizes)


def _planes(x: Array) -> tuple[Array, tuple[int, ...]]:
    require(x.ndim >= 3, Reason.RANK_MISMATCH, "data has rank {}", x.ndim)
    require(x.size, Reason.UNDEFINED_RESULT, "data is empty")
    return finite(x), tuple(range(2, x.ndim))


@kernel("GlobalAveragePool")
def global_average_pool(x: Array) -> Array:
    return approximate(np.mean(*_planes(x), keepdims=True), x.dtype, "a mean")


@kernel("GlobalMaxPool")
def global_max_pool(x: Array) -> Array:
    return np.asarray(np.max(*_planes(x), keepdims=True))


@kernel("GlobalLpPool", since=2)
def global_lp_pool(x: Array, *, p: int) -> Array:
    require(p > 0, Reason.BAD_ATTRIBUTE, "p is {}", p)
    values, axes = _planes(x)
    return approximate(finite((np.abs(values) ** p).sum(axes, keepdims=True)) ** (1 / p), x.dtype, "a norm")
