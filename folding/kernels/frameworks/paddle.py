"""Paddle: starts and ends for the axes that are listed."""

from collections.abc import Sequence

from onnx import AttributeProto

from folding.errors import Reason, require
from folding.kernels.checks import checked_axis
from folding.kernels.frameworks.conventions import DATA, Extent, Sizes, signature, slice_convention, within
from folding.kernels.slicing import Cut
from folding.ops.schemas import Attribute

_ATTRIBUTES = dict.fromkeys(("axes", "starts", "ends"), Attribute(AttributeProto.INTS, required=True))


@slice_convention("onnxfold.paddle", signature([DATA], range(1, 2), _ATTRIBUTES))
def slice_(sizes: Sizes | None, *, axes: Sequence[int], starts: Sequence[int], ends: Sequence[int]) -> Extent:
    require(len(axes) == len(starts) == len(ends), Reason.SHAPE_MISMATCH, "axes, starts and ends differ in length")
    require(sizes is None or sizes, Reason.RANK_MISMATCH, "x has rank 0")
    cuts = {}
    for axis, start, end in zip(axes, starts, ends):
        require(sizes or axis >= 0, Reason.DYNAMIC_AXIS, "axis {} counts from the end of an unknown rank", axis)
        require(start < end, Reason.BAD_ARGUMENT, "Paddle needs the end after the start, not {}:{}", start, end)
        cuts[checked_axis(axis, len(sizes)) if sizes else axis] = Cut(
            start, end
        )  # a repeated axis keeps its last entry
    for axis, cut in cuts.items():
        within(cut.start, cut.end, sizes[axis] if sizes else None, axis)
    return Extent(cuts)
