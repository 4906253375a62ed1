"""How the window of a Conv or a pool slides over an image. Each kernel element is one operation on whole arrays."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from folding.dtypes import Array
from folding.errors import Reason, require
from folding.kernels.padding import embed
from folding.ops.operations import Operation

CALL = 30_000  # what one tap costs before it touches an element, in element visits


class Slide(NamedTuple):
    """How a window moves along one axis."""

    taps: int
    dilation: int
    stride: int
    before: int  # padding
    after: int

    @property
    def reach(self) -> int:
        return (self.taps - 1) * self.dilation + 1

    def span(self, count: int) -> int:
        """Give the length that this many windows cover."""
        return (count - 1) * self.stride + self.reach


def slides(attributes: Mapping[str, Any], taps: Sequence[int]) -> list[Slide]:
    """Read the slide of each spatial axis from the attributes. `auto_pad` is not applied yet."""
    rank, get = len(taps), attributes.get
    strides, dilations = get("strides") or (1,) * rank, get("dilations") or (1,) * rank
    pads, auto_pad = get("pads") or (0,) * (2 * rank), get("auto_pad", "NOTSET")
    fits = len(strides) == len(dilations) == rank and len(pads) == 2 * rank
    require(fits and min((*taps, *strides, *dilations), default=0) > 0, Reason.BAD_ATTRIBUTE, "an invalid window")
    known = auto_pad in ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")
    require(known, Reason.BAD_ATTRIBUTE, 'there is no auto_pad "{}"', auto_pad)
    require(auto_pad == "NOTSET" or not any(pads), Reason.BAD_ATTRIBUTE, "has both pads and auto_pad")
    return list(map(Slide, taps, dilations, strides, pads, pads[rank:]))


def checked_slides(x: Array, attributes: Mapping[str, Any], taps: Sequence[int]) -> list[Slide]:
    require(x.ndim == len(taps) + 2 >= 3, Reason.RANK_MISMATCH, "the window does not fit rank {}", x.ndim)
    require(x.size, Reason.UNDEFINED_RESULT, "data is empty")
    require(min(attributes.get("pads") or [0]) >= 0, Reason.BAD_ATTRIBUTE, "a pad is negative")
    same = tuple(attributes.get("kernel_shape", taps)) == tuple(taps)
    require(same, Reason.SHAPE_MISMATCH, "kernel_shape is not that of the weights")
    return slides(attributes, taps)


def centred(slide: Slide, padding: int, upper: bool) -> Slide:
    before = padding // 2 if upper else padding - padding // 2
    return slide._replace(before=before, after=padding - before)


def placed_slides(x: Array, operation: Operation, taps: Sequence[int]) -> tuple[list[Slide], list[int]]:
    """Give the slides with their final padding, and the number of windows along each axis."""
    auto_pad, ceil_mode = operation.attributes["auto_pad"], operation.attributes.get("ceil_mode", 0)
    placed, counts = [], []
    for size, slide in zip(x.shape[2:], checked_slides(x, operation.attributes, taps)):
        if auto_pad.startswith("SAME"):
            padding = slide.span(-(-size // slide.stride)) - size
            detail = "runtimes pad differently for a window that is dilated, or shorter than its stride"
            require(padding >= 0 and slide.reach == slide.taps, Reason.RUNTIMES_DISAGREE, detail)
            slide = centred(slide, padding, auto_pad == "SAME_UPPER")
        slack = size + slide.before + slide.after - slide.reach
        require(slack >= 0, Reason.SHAPE_MISMATCH, "the window is larger than an axis of size {}", size)
        count = slack // slide.stride + 1
        if ceil_mode and slack % slide.stride:
            starts_inside = count * slide.stride < size + slide.before
            settled = auto_pad == "NOTSET" and (starts_inside or operation.version >= 22)
            require(settled, Reason.RUNTIMES_DISAGREE, "the spec and onnxruntime differ on the last window")
            count += starts_inside
        placed.append(slide)
        counts.append(count)
    return placed, counts


def taps_of(placed: Sequence[Slide], counts: Sequence[int]) -> Iterator[tuple[Any, Any]]:
    """Yield, for each tap of the window, its index in the weights and the index of all it reads in the padded data."""
    for tap in product(*(range(slide.taps) for slide in placed)):
        starts = (t * slide.dilation for t, slide in zip(tap, placed))
        yield (
            (..., *tap),
            (..., *(slice(a, a + n * s.stride - s.stride + 1, s.stride) for a, n, s in zip(starts, counts, placed))),
        )


def with_padding(x: Array, placed: Sequence[Slide], counts: Sequence[int], fill: float) -> Array:
    """Pad the last axes of x, and leave room for a last window that reaches past the padding."""
    leading = x.shape[: x.ndim - len(placed)]
    sizes = x.shape[len(leading) :]
    shape = [max(s.before + size + s.after, s.span(n)) for size, s, n in zip(sizes, placed, counts)]
    window = [*map(range, leading), *(range(s.before, s.before + size) for size, s in zip(sizes, placed))]
    return embed(x, (*leading, *shape), window, np.array(fill, x.dtype))
