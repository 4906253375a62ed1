"""A linear layer: weights and a bias along one axis of channels. Two such layers can be merged into one."""

from collections.abc import Hashable
from math import gcd
from typing import NamedTuple

import numpy as np

from folding.dtypes import Array
from folding.errors import Reason, require
from folding.graph.ir import Node
from folding.kernels.sliding import Slide
from passes.linear.weights import (
    Weights,
    applied,
    held,
    inputs_scaled,
    outputs_scaled,
    product,
    regrouped,
    summed,
)

POINT = Slide(taps=1, dilation=1, stride=1, before=0, after=0)
_SPREADS = "the merged layer would multiply by zero what the original does not read, and that may be NaN"


class Layer(NamedTuple):
    weights: Weights
    bias: Array | None  # for each output channel; a Gemm's may have rows too
    axis: int  # of the channels, counted from the end
    slides: tuple[Slide, ...]  # none for a matrix
    groups: int = 1
    node: Node | None = None  # whose op can compute it; a scale, a shift or a pick has none
    fixed: Hashable = None  # how the node reads its input, if the slides do not say all of that
    is_stored: bool = False  # whether the weights are still the node's own

    @property
    def outputs(self) -> int:
        return self.weights.shape[0]

    @property
    def inputs(self) -> int:
        return self.weights.shape[1] * self.groups

    @property
    def is_pointwise(self) -> bool:
        return not self.fixed and all(slide == POINT for slide in self.slides)

    @property
    def is_diagonal(self) -> bool:
        return self.is_pointwise and self.groups == self.inputs == self.outputs and not self.node

    @property
    def is_padded(self) -> bool:
        """Whether it may read zeros beside its input."""
        return bool(self.fixed) or any(slide.before or slide.after for slide in self.slides)

    @property
    def shifts(self) -> bool:
        return self.bias is not None and bool(self.bias.any())

    def scale(self) -> Array:
        """Give the factor of each channel of a diagonal layer."""
        return self.weights.values().ravel()


def diagonal(scale: Array | float, shift: Array | None, channels: int, like: Layer) -> Layer:
    """Give the layer x * scale + shift, on the axes of another layer."""
    rank = len(like.slides)
    weights = held(np.full(channels, scale, np.float64).reshape(-1, 1, *[1] * rank))
    return Layer(weights, None if shift is None else np.full(channels, shift), like.axis, (POINT,) * rank, channels)


def _plus(a: Array | None, b: Array | None) -> Array | None:
    return b if a is None else a if b is None else a + b


def _in_groups(layer: Layer, groups: int) -> Weights:
    return regrouped(layer.weights, layer.groups // groups, layer.groups)


def _require_alike(a: Layer, b: Layer) -> None:
    require((a.axis, len(a.slides)) == (b.axis, len(b.slides)), Reason.BAD_AXIS, "the channels lie on other axes")


def composed(first: Layer, second: Layer) -> Layer:
    """Give the layer that computes second(first(x))."""
    _require_alike(first, second)
    require(first.outputs == second.inputs, Reason.SHAPE_MISMATCH, "the channels do not fit")
    if second.is_diagonal:
        scale = second.scale()
        first = first._replace(bias=_plus(None if first.bias is None else first.bias * scale, second.bias))
        return (
            first
            if (scale == 1).all()
            else first._replace(weights=outputs_scaled(first.weights, scale), is_stored=False)
        )
    require(not (first.shifts and second.is_padded), Reason.BAD_ARGUMENT, "the padding would be shifted too")
    require(second.slides or not second.fixed, Reason.BAD_AXIS, "the input is transposed")
    if not first.is_diagonal:
        layer = _multiplied(first, second)
    elif (first.scale() == 1).all():
        layer = second
    else:
        layer = second._replace(weights=inputs_scaled(second.weights, first.scale()), is_stored=False)
    if first.bias is None:
        return layer._replace(bias=second.bias)
    require(first.bias.ndim == 1, Reason.RANK_MISMATCH, "the bias has rows")
    return layer._replace(bias=_plus(applied(second.weights, first.bias) if first.shifts else None, second.bias))


def _multiplied(first: Layer, second: Layer) -> Layer:
    if first.fixed or second.fixed:
        require(first.is_pointwise or second.is_pointwise, Reason.BAD_ATTRIBUTE, "the window cannot change")
    slides = tuple(_chained(a, b, is_pick=not first.node) for a, b in zip(first.slides, second.slides))
    groups = min(first.groups, second.groups)
    # Any other groups would need zeros between them, and so would a reordering before several groups.
    is_nested = not max(first.groups, second.groups) % groups and (first.node or first.groups > 1 or second.groups == 1)
    require(is_nested, Reason.UNDEFINED_RESULT, _SPREADS)
    weights = product(_in_groups(first, groups), _in_groups(second, groups), groups)
    host = first if first.fixed or not second.node else second
    return Layer(weights, None, first.axis, slides, groups, host.node, host.fixed)


def _chained(first: Slide, second: Slide, is_pick: bool) -> Slide:
    """Make one window of two in a row. Those that overlap are refused: it would have more taps than the two."""
    stride = first.stride * second.stride
    if second._replace(stride=1) == POINT:
        return first._replace(stride=stride)
    tiles = first.taps == first.stride and (first.taps == 1 or first.dilation == second.dilation == 1)
    # Other tiles than those of a pick may leave a rest of the axis unread, which would take the padding's place.
    leaves_rest = first.stride > 1 and second.after and not is_pick
    require(tiles and not leaves_rest, Reason.BAD_ATTRIBUTE, "the windows do not make one")
    before, after = first.before + first.stride * second.before, first.after + first.stride * second.after
    return Slide(first.taps * second.taps, second.dilation, stride, before, after)


def added(a: Layer, b: Layer) -> Layer:
    """Give the layer that computes a(x) + b(x)."""
    _require_alike(a, b)
    require((a.inputs, a.outputs) == (b.inputs, b.outputs), Reason.SHAPE_MISMATCH, "the channels differ")
    same_window = a.fixed == b.fixed and (not a.fixed or a.slides == b.slides)
    require(same_window, Reason.BAD_ATTRIBUTE, "the window cannot change")
    slides = a.slides if a.slides == b.slides else tuple(map(_covering, a.slides, b.slides))
    groups = gcd(a.groups, b.groups)
    taps = [slide.taps for slide in slides]
    is_filled = any(each.groups == groups and list(each.weights.shape[2:]) == taps for each in (a, b))
    require(is_filled, Reason.UNDEFINED_RESULT, _SPREADS)
    terms = [(_in_groups(layer, groups), list(map(_places, layer.slides, slides))) for layer in (a, b)]
    weights = summed(taps, *terms)
    return Layer(weights, _plus(a.bias, b.bias), a.axis, slides, groups, a.node or b.node, a.fixed)


def _covering(a: Slide, b: Slide) -> Slide:
    """Give the window with the fewest taps that has those of both."""
    overhangs = {slide.before + slide.after - slide.reach for slide in (a, b)}
    require(a.stride == b.stride and len(overhangs) == 1, Reason.SHAPE_MISMATCH, "the results may differ in size")
    before, after = max(a.before, b.before), max(a.after, b.after)
    dilation = gcd(a.before - b.before, *(slide.dilation for slide in (a, b) if slide.taps > 1)) or 1
    return Slide((before + after - overhangs.pop() - 1) // dilation + 1, dilation, a.stride, before, after)


def _places(slide: Slide, cover: Slide) -> slice:
    start, step = (cover.before - slide.before) // cover.dilation, max(slide.dilation // cover.dilation, 1)
    return slice(start, start + (slide.taps - 1) * step + 1, step)
