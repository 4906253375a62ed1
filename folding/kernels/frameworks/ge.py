"""Graph Engine: a begin and a size for every axis."""

from folding.dtypes import INT64_MAX, Array
from folding.errors import Reason, require
from folding.kernels.checks import integers
from folding.kernels.frameworks.conventions import (
    DATA,
    Extent,
    Sizes,
    indices,
    of_rank,
    signature,
    slice_convention,
    within,
)
from folding.kernels.slicing import Cut


@slice_convention("onnxfold.ge", signature([DATA, indices("begin"), indices("size")], range(3, 4), {}))
def slice_(sizes: Sizes | None, begin: Array, size: Array) -> Extent:
    starts, lengths = integers(begin, "begin"), integers(size, "size")
    require(len(starts) == len(lengths), Reason.SHAPE_MISMATCH, "begin and size differ in length")
    cuts = {}
    for axis, (start, length, whole) in enumerate(zip(starts, lengths, of_rank(sizes, len(starts)))):
        within(start, start + max(length, 0), whole, axis)
        require(length and start != whole, Reason.BAD_ARGUMENT, "GE makes no empty slice, as this is on axis {}", axis)
        cuts[axis] = Cut(start, INT64_MAX if length < 0 else min(start + length, INT64_MAX))
    return Extent(cuts)
