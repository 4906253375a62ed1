"""Caffe2: starts and ends for the leading axes, where -1 is the end of an axis."""

from collections.abc import Sequence

from onnx import AttributeProto

from folding.dtypes import CODES, INT64_MAX, Array
from folding.errors import Reason, require
from folding.kernels.checks import integers
from folding.kernels.frameworks.conventions import DATA, Extent, Sizes, indices, signature, slice_convention
from folding.kernels.padding import embed
from folding.kernels.registry import kernel
from folding.kernels.slicing import Cut
from folding.ops.operations import Operation
from folding.ops.schemas import Attribute, Parameter

_ATTRIBUTES = dict.fromkeys(("starts", "ends"), Attribute(AttributeProto.INTS))
_SLICE = signature([DATA, indices("starts", optional=True), indices("ends", optional=True)], range(1, 4), _ATTRIBUTES)
_GRADIENT = signature([DATA, Parameter("an input", "", frozenset())], range(2, 5, 2), _ATTRIBUTES)


@slice_convention("onnxfold.caffe2", _SLICE)
def slice_(sizes: Sizes | None, *inputs: Array | None, **attributes: Sequence[int]) -> Extent:
    given = [bound for bound in inputs if bound is not None]
    one_form = sorted((len(given), len(attributes))) == [0, 2]
    require(one_form, Reason.BAD_ARITY, "starts and ends must be either two inputs or two attributes")
    require(all(bound.dtype in ("i4", "i8") for bound in given), Reason.DTYPE_MISMATCH, "a bound is not int32 or int64")
    starts, ends = map(integers, given or (attributes["starts"], attributes["ends"]), ("starts", "ends"))
    require(len(starts) == len(ends), Reason.SHAPE_MISMATCH, "starts and ends differ in length")
    sizes = [None] * len(starts) if sizes is None else sizes
    require(
        len(starts) <= len(sizes), Reason.RANK_MISMATCH, "bounds for {} axes, but x has {}", len(starts), len(sizes)
    )
    cuts, narrowed = {}, []
    for axis, (start, end, size) in enumerate(zip(starts, ends, sizes)):
        if size is not None:
            start, end = (min(bound, size) if bound >= 0 else size + 1 + bound for bound in (start, end))
            require(min(start, end) >= 0, Reason.OUT_OF_BOUNDS, "a bound lies before axis {}, of size {}", axis, size)
            require(start <= end, Reason.BAD_ARGUMENT, "the end lies before the start on axis {}", axis)
            narrowed += [axis] * (end - start < size)
        else:
            require(not end < start < 0, Reason.BAD_ARGUMENT, "the end lies before the start on axis {}", axis)
        cuts[axis] = Cut(*(bound if bound >= 0 else bound + 1 or INT64_MAX for bound in (start, end)))
    require(len(narrowed) <= 1, Reason.BAD_ARGUMENT, "Caffe2 slices only one axis, not the axes {}", narrowed)
    return Extent(cuts)


def check_gradient(dtypes: Sequence[int], sizes: Sizes | None, window: Sizes | None) -> None:
    """Refuse unless dy has the dtype of x and the shape of the slice, as far as these are known."""
    require(dtypes[0] == dtypes[1] or 0 in dtypes, Reason.DTYPE_MISMATCH, "x and dy differ in dtype")
    if sizes is not None and window is not None:
        fits = len(sizes) == len(window) and all(a == b or None in (a, b) for a, b in zip(sizes, window))
        require(fits, Reason.SHAPE_MISMATCH, "dy has the shape {}, but the slice {}", list(sizes), list(window))


@kernel("SliceGradient", domain="onnxfold.caffe2", until=1, signature=_GRADIENT)
def slice_gradient(x: Array, *others: Array, operation: Operation) -> Array:
    *bounds, dy = others
    window = slice_(x.shape, *bounds, **operation.attributes).window(x.shape)
    check_gradient([CODES[x.dtype], CODES[dy.dtype]], dy.shape, list(map(len, window)))
    return embed(dy, x.shape, window)
