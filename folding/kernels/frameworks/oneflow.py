"""OneFlow: a strided slice that may be sharded over a mesh of devices, and the scatters along one axis."""

from bisect import bisect_left
from collections.abc import Sequence

import numpy as np
from onnx import AttributeProto

from folding.dtypes import Array
from folding.errors import Reason, require
from folding.kernels.checks import reserve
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
from folding.kernels.frameworks.sharding import shares
from folding.kernels.movement import zero_of
from folding.kernels.registry import kernel
from folding.kernels.scatter import scatter
from folding.kernels.slicing import Cut, element_coordinates, take
from folding.ops.schemas import Attribute

REDUCTIONS = {"update": "none", "add": "add", "mul": "mul"}  # with ONNX's name for each

_SLICE = dict.fromkeys(("start", "stop", "step"), Attribute(AttributeProto.INTS, required=True))
_SLICE |= {"mesh": Attribute(AttributeProto.INTS)} | dict.fromkeys(
    ("x_sbp", "y_sbp"), Attribute(AttributeProto.STRINGS)
)
_SCATTER = {
    "dim": Attribute(AttributeProto.INT, required=True),
    "reduction": Attribute(AttributeProto.STRING, default="update"),
    "like": Attribute(AttributeProto.INT, default=0),
}


@slice_convention("onnxfold.oneflow", signature([DATA], range(1, 2), _SLICE))
def slice_(
    sizes: Sizes | None,
    *,
    start: Sequence[int],
    stop: Sequence[int],
    step: Sequence[int],
    mesh: Sequence[int] = (),
    x_sbp: Sequence[str] = (),
    y_sbp: Sequence[str] = (),
) -> Extent:
    require(len(start) == len(stop) == len(step), Reason.SHAPE_MISMATCH, "start, stop and step differ in length")
    sizes, cuts, margins = of_rank(sizes, len(start)), dict(enumerate(map(Cut, start, stop, step))), {}
    for axis, cut in cuts.items():
        require(cut.step > 0, Reason.BAD_ARGUMENT, "step is {} on axis {}", cut.step, axis)
        within(cut.start, cut.end, sizes[axis], axis)
    for axis, (held, owned) in shares(sizes, cuts, mesh, x_sbp, y_sbp).items():
        taken = held or range(*cuts[axis])
        first, last = bisect_left(taken, owned.start), bisect_left(taken, owned.stop)
        own = taken[first:last]
        cuts[axis] = Cut(own[0], own[-1] + 1, own.step if len(own) > 1 else 1) if own else Cut(0, 0)
        if len(own) < len(taken):
            margins[axis] = (first, len(taken) - last)
    return Extent(cuts, margins)


def check_scatter(data: Sizes, index: Sizes, src: Sizes, *, dim: int, reduction: str, like: int) -> None:
    """Refuse a scatter whose attributes or shapes do not fit.

    A tensor of rank 0 counts as one of shape [1]; as `src`, it is repeated.
    """
    require(reduction in REDUCTIONS, Reason.BAD_ATTRIBUTE, 'there is no reduction "{}"', reduction)
    require(like in (0, 1), Reason.BAD_ATTRIBUTE, "like is {}", like)
    data, index = data or [1], index or [1]
    ranks = [len(data), len(index), len(src or index)]
    require(len(set(ranks)) == 1, Reason.RANK_MISMATCH, "input, index and src have the ranks {}", ranks)
    require(0 <= dim < len(data), Reason.BAD_AXIS, "dim {} is not an axis of rank {}", dim, len(data))
    for name, sizes in (("input", [None if axis == dim else size for axis, size in enumerate(data)]), ("src", src)):
        fits = all(have is None or size is None or have <= size for have, size in zip(index, sizes))
        require(fits, Reason.SHAPE_MISMATCH, "index is larger than {}", name)


def check_index(index: Array, size: int | None) -> None:
    inside = index.min(initial=0) >= 0 and (size is None or not index.size or index.max() < size)
    require(inside, Reason.OUT_OF_BOUNDS, "an index is negative, or not below the size of the axis")


@kernel(
    "DimScatter",
    domain="onnxfold.oneflow",
    until=1,
    signature=signature(
        [DATA._replace(name="input"), indices("index"), DATA._replace(name="src")], range(3, 4), _SCATTER
    ),
)
def dim_scatter(data: Array, index: Array, src: Array, *, dim: int, reduction: str, like: int) -> Array:
    check_scatter(data.shape, index.shape, src.shape, dim=dim, reduction=reduction, like=like)
    reserve(data.shape, data.dtype)
    start, index = np.atleast_1d(np.broadcast_to(zero_of(data), data.shape) if like else data), np.atleast_1d(index)
    check_index(index, start.shape[dim])
    coordinates = element_coordinates(start.shape, index, dim)
    if src.ndim:
        updates = take(src, list(map(range, index.shape)))
    elif reduction == "update" and index.size:  # whichever of two equal updates wins, the result is the same
        coordinates = np.unravel_index(np.unique(np.ravel_multi_index(coordinates, start.shape)), start.shape)
        updates = np.broadcast_to(src, coordinates[0].shape)
    else:
        updates = np.broadcast_to(src, index.shape)
    return scatter(start, coordinates, updates, REDUCTIONS[reduction]).reshape(data.shape)
